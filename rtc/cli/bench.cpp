// tau0 bench: each engine's speed, beside BLAS and the limit of the memory.
#include "rtc/cli/commands.hpp"
#include "rtc/tools/bench/benchmark.hpp"

namespace tau0::cli {

void declare_bench(Arguments& program) {
  program.command(
      "bench", "Time each engine, precision, CUDA mode and thread count beside BLAS and the memory's limit",
      bench::run_benchmark, [](Arguments& command, bench::BenchOptions& options) {
        command
            .text("presets", options.presets,
                  preset_help() +
                      "; or configuration files. The default is all presets but lgs-mcao, which has no matrix")
            .suggests(preset_names());
        command.file("--matrix", options.matrix,
                     "An array file, or \"random\" for the worst case (default: the system's own)");
        command.file("--json", options.json, "Write the results to this file too");
        command.text("--precision", options.precision, "Only this one")
            .one_of({precision_names.begin(), precision_names.end()});
        command.number<std::size_t>("--rounds", options.rounds, 1, 10000,
                                    "Turns that each side takes (default: 15, or 5 for elt-mcao)");
        command.number<std::uint64_t>("--frames", options.frames, 1, 1'000'000,
                                      "Timed frames in each turn (default: by the matrix)");
        command.flag("--pseudo-open-loop", options.has_pseudo_open_loop,
                     "Time that control law too, beside the integrator");
        command.flag("--predictor", options.has_predictor, "Time a predictor too, beside the integrator");
        command.flag("--evict-first", options.has_evict_first,
                     "Time the persistent kernel also with a matrix that leaves the GPU's cache first");
        command.number<std::uint32_t>("--modes", options.modes, 1, 1'000'000,
                                      "Time modal control with so many modes too, beside zonal control");
        add_engine(command, options.engine);
      });
}

}  // namespace tau0::cli
