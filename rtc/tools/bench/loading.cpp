// Times the loading of a matrix.
#include <fstream>

#include "kernels/cpu/cpu_engine.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/config/config.hpp"
#include "rtc/tools/bench/trial.hpp"

namespace tau0::bench {

Loading time_loading(const Workload& workload, Precision precision, std::size_t rounds) {
  const TemporaryFolder folder;
  Config config{.path = folder.path() / "config.json",
                .system = workload.system,
                .parameters = workload.parameters,
                .matrix_file = "matrix.fits",
                .conventions = Conventions::plain(workload.system)};
  config.system.precision = precision;
  const std::filesystem::path file = folder.path() / config.matrix_file;
  const Matrix& matrix = *workload.parameters.matrix;
  FitsWriter writer(file, {matrix.outputs(), matrix.slopes()}, "matrix");
  std::vector<float> row(matrix.slopes());
  for (std::size_t a = 0; a < matrix.outputs(); ++a) writer.append(matrix.rows(a, row));
  writer.commit();

  std::vector<double> read_us;
  std::vector<double> load_us;
  while (read_us.size() < rounds + 1) {
    {
      const std::int64_t start_ns = now_ns();
      const Pages memory(file_size(file));
      std::ifstream(file, std::ios::binary)
          .read(memory.as<char>(), static_cast<std::streamsize>(memory.bytes().size()));
      read_us.push_back(us_since(start_ns));
    }
    const auto engine = make_cpu_engine(config.system, 1);
    const std::int64_t start_ns = now_ns();
    config.parameters.matrix = load_matrix(config);
    engine->stage(config.parameters);
    load_us.push_back(us_since(start_ns));
    config.parameters.matrix.reset();
  }
  // The first round may get memory that a hypervisor has yet to provide.
  read_us.erase(read_us.begin());
  load_us.erase(load_us.begin());
  return {median_of(read_us), Ratio::of(load_us, read_us)};
}

}  // namespace tau0::bench
