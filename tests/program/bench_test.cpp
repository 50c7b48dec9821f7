// tau0 bench: what it writes, and that it checks what it times. No figure is judged here.
#include <nlohmann/json.hpp>

#include <csignal>
#include <set>

#include "kernels/cpu/cpu_engine.hpp"
#include "kernels/cuda/cuda_engine.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/tools/bench/trial.hpp"
#include "tests/host_gpu/host_gpu.hpp"
#include "tests/program/program.hpp"
#include "tests/support/systems.hpp"

namespace tau0::testing {
namespace {

bench::Workload small_workload() {
  Random random(1);
  const System system = make_system({grid_sensor(5, 6), grid_sensor(2, 4)}, {20, 3});
  return {"small", system, random_parameters(system, random)};
}

TEST_SUITE_BEGIN("bench");

TEST_CASE("a row for each precision and thread count, with its baselines and its error") {
  const Scratch scratch;
  const std::string said =
      Tau0({"bench", "bench-sh", "--engine=cpu", "--rounds=3", "--frames=40", "--json", scratch / "new/rows.json"})
          .ends_with(0);
  check_mentions(said, {"OpenBLAS", "kernel", "p99.9", "frame", "tail", "÷ read"});
  std::set<std::string> kinds;
  for (const auto& row : nlohmann::json::parse(read_text(scratch / "new/rows.json"))) {
    kinds.insert(row["preset"].get<std::string>() + row["engine"].dump() + row["precision"].dump() +
                 row["threads"].dump());
    for (const char* key : {"frame_us", "tail_us", "sgemv_us", "read_us", "error"}) CHECK(row[key] > 0);
    CHECK(row["error"] < (row["precision"] == "f32" ? 1e-5 : 1e-3));
    CHECK(row["matrix"] == "physical");
    CHECK(row["frame"]["samples"] == 120);
    CHECK(row["frame"]["p99"] <= row["frame"]["max"]);
    CHECK(row["frame"]["p99.9"].is_null());
    CHECK(row["frame_to_sgemv"]["q1"] <= row["frame_to_sgemv"]["q3"]);
  }
  CHECK(kinds.size() == 2 * std::min(2U, Placement().core_count()));
}

TEST_CASE("a configuration is timed with its own matrix, a file's or a random one, and the results say which") {
  const Scratch scratch;
  const std::string config = init_bench(scratch, fresh_addresses("shm"));
  const auto bench = [&](const std::string& matrix) {
    std::vector<std::string> arguments{"bench",      config,       "--engine=cpu", "--threads=1",
                                       "--rounds=1", "--frames=8", "--json",       scratch / "rows.json"};
    if (!matrix.empty()) arguments.push_back("--matrix=" + matrix);
    return arguments;
  };
  // Its commands are far beyond the configuration's limits, where f16 would show no error.
  const std::string large = scratch.write_array("large.npy", {241, 416}, {1001.3, -2002.7, 3003.1});
  for (const std::string& matrix : {std::string(), std::string("random"), large}) {
    const std::string name = matrix.empty() ? "matrix.fits" : matrix;
    check_mentions(Tau0(bench(matrix)).ends_with(0), {"matrix: " + name});
    const auto f16 = nlohmann::json::parse(read_text(scratch / "rows.json")).at(1);
    CHECK(f16["matrix"] == name);
    CHECK(f16["error"] > 1e-5);
  }
  check_mentions(Tau0(bench(scratch.write_array("small.npy", {3, 4}, {1}))).ends_with(2), {"--matrix", "241 × 416"});
  check_mentions(Tau0(bench(scratch.write_array("zero.npy", {241, 416}, {0}))).ends_with(2), {"command of zero"});
}

TEST_CASE("a predictor is timed beside the zonal and the modal integrator, and checked") {
  const Scratch scratch;
  Tau0({"bench", "bench-sh", "--engine=cpu", "--threads=1", "--precision=f32", "--rounds=1", "--frames=8",
        "--predictor", "--modes=50", "--json", scratch / "rows.json"})
      .ends_with(0);
  std::set<int> modes;
  for (const auto& row : nlohmann::json::parse(read_text(scratch / "rows.json"))) {
    if (row["law"] != "predictor") continue;
    modes.insert(row["modes"].get<int>());
    CHECK((row["error"] > 0 && row["error"] < 1e-5));
    CHECK(row["tail_to_integrator"]["median"] > 0);
    CHECK(row["period"]["max"] > row["frame"]["max"]);
  }
  CHECK(modes == std::set{0, 50});
}

TEST_CASE("a benchmark that is killed leaves its results so far") {
  const Scratch scratch;
  Tau0 bench({"bench", "bench-sh", "--engine=cpu", "--threads=1", "--rounds=10000", "--frames=4", "--json",
              scratch / "rows.json"});
  REQUIRE(eventually([&] { return std::filesystem::exists(scratch / "rows.json"); }));
  bench.signal(SIGKILL);
  const auto row = nlohmann::json::parse(read_text(scratch / "rows.json")).at(0);
  CHECK(row["rounds"] < 10000);
  CHECK(row["tail"]["samples"] == 4 * row["rounds"].get<int>());
}

TEST_CASE("the CUDA modes side by side, on the host-run GPU [slow]") {
  const Scratch scratch;
  Tau0({"bench", "bench-sh", "--engine=cuda", "--precision=f32", "--rounds=1", "--frames=1", "--evict-first", "--json",
        scratch / "rows.json"},
       Build::host_gpu)
      .ends_with(0);
  std::set<std::string> kinds;
  int hinted = 0;
  for (const auto& row : nlohmann::json::parse(read_text(scratch / "rows.json"))) {
    kinds.insert(row["mode"].get<std::string>() + " " + row["ring"].get<std::string>() + " " +
                 row["doorbell"].get<std::string>());
    CHECK(row["error"] < 1e-5);
    CHECK(row["tail_us"] > 0);
    CHECK(row["gpu_stages_us"].size() == (row["mode"] == "persistent" ? 10 : 0));
    for (const auto& time_us : row["gpu_stages_us"]) CHECK(time_us >= 0);
    hinted += row["evict_first"] == true ? 1 : 0;
    CHECK(row["tail_to_integrator"]["median"].is_number() == row["evict_first"]);
  }
  CHECK(hinted == 6);
  CHECK(kinds == std::set<std::string>{
                     "persistent host cpu", "persistent host kernel", "persistent host kernel, by slot",
                     "persistent gpu (stand-in for a card) kernel, by slot", "persistent gpu (stand-in for a card) cpu",
                     "persistent gpu (stand-in for a card) kernel", "launch host cpu", "graph host cpu"});
}

TEST_CASE("loading is timed through the configuration's own reader") {
  CHECK(bench::time_loading(small_workload(), Precision::f16, 2).read_us > 0);
}

TEST_CASE("an engine that computes something else is found out") {
  const bench::Workload workload = small_workload();
  Parameters wrong = workload.parameters;
  wrong.gain *= 1.01;
  const auto engine = make_cpu_engine(workload.system, 1);
  bench::Feeder feeder(workload, *engine);
  engine->stage(workload.parameters);
  CHECK(feeder.run({.frames = 10}, {}).size() == 10);
  CHECK(bench::Row{.error = feeder.error()}.is_right());
  engine->stage(wrong);
  feeder.run({.frames = 1}, {});
  CHECK_FALSE(bench::Row{.error = feeder.error()}.is_right());
}

TEST_CASE("no command comes before its frame's last row is due, wherever the ring lies [real time]") {
  const bench::Workload workload = small_workload();
  for (const bool is_ring_on_gpu : {false, true}) {
    auto runtime = open_host_gpu({.blocks = 2, .block_threads = 32});
    const bench::Route route{runtime.get(), is_ring_on_gpu, bench::Doorbell::kernel};
    const auto engine = make_cuda_engine(workload.system, std::move(runtime), std::chrono::hours(1));
    engine->stage(workload.parameters);
    bench::Feeder feeder(workload, *engine, route);
    for (const double time_us : feeder.run({.frames = 9, .readout_ns = 30 * ns_per_ms, .is_paced = true}, {}))
      CHECK(time_us > 0);
    CHECK(feeder.error() < 1e-5);
  }
}

TEST_CASE("ratios are of each round's own figures") {
  const auto ratio = bench::Ratio::of({2, 30, 400, 5000}, {1, 10, 100, 1000});
  CHECK((ratio.lower_quartile == 2 && ratio.median == 3 && ratio.upper_quartile == 4));
  CHECK(std::isnan(bench::Ratio::of({1}, {NAN}).median));
}

TEST_CASE("bad arguments are refused before anything is timed") {
  const Scratch scratch;
  check_mentions(Tau0({"bench", "bench-sh", "vlt"}).ends_with(2), {"no preset \"vlt\""});
  check_mentions(Tau0({"bench", "lgs-mcao"}).ends_with(2), {"no matrix", "tau0 init lgs-mcao"});
  check_mentions(Tau0({"bench", "bench-sh", scratch / "none.json"}).ends_with(2), {"none.json"});
  check_mentions(Tau0({"bench", "--matrix=r.npy"}).ends_with(2), {"--matrix", "one system"});
  check_mentions(Tau0({"bench", "--json", scratch / ""}).ends_with(2), {"--json", "folder"});
  check_mentions(Tau0({"bench", "--engine=cpu", "--cuda-mode=graph"}).ends_with(2), {"--cuda-mode", "--engine cuda"});
}

TEST_CASE("a mode may be chosen for any loop") {
  const Scratch scratch;
  const std::string config = init_bench(scratch, fresh_addresses("shm"));
  Tau0 controller({"run", config, "--cuda-mode=graph", "--frames=3", "--out", scratch / "out"}, Build::host_gpu);
  Tau0({"sim", config, "--frames=3", "--lock-step"}).ends_with(0);
  check_mentions(controller.ends_with(0), {"graph with", "3 sent"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
