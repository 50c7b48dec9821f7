#include "rtc/base/algebra/open_blas.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <cstdlib>
#include <optional>

namespace tau0::algebra {

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment.
namespace {

/// Sets an environment variable within a scope, so that programs started later get the user's environment.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    if (!value.empty()) setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

}  // namespace

OpenBlas::OpenBlas(const std::string& kernel, int flags) {
  const ScopedVariable threads("OPENBLAS_NUM_THREADS", "1");
  const ScopedVariable core_type("OPENBLAS_CORETYPE", kernel);
  library_ = SharedLibrary({"libopenblas.so.0"}, flags);
  sgemv_ = library_.find<Sgemv>("cblas_sgemv");
}

std::vector<std::string> OpenBlas::candidates() {
  std::vector<std::string> kernels{""};
  if (std::getenv("OPENBLAS_CORETYPE") != nullptr) return kernels;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    kernels.insert(kernels.end(), {"Haswell", "Zen"});
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) kernels.emplace_back("SkylakeX");
#endif
  return kernels;
}
// NOLINTEND(concurrency-mt-unsafe)

std::string OpenBlas::name() const {
  const std::string build = library_.find<const char*()>("openblas_get_config")();
  return fmt::format("{}, {} kernel", build.substr(0, build.find(' ', build.find(' ') + 1)),
                     library_.find<const char*()>("openblas_get_corename")());
}

void OpenBlas::use_cpus(std::span<const unsigned> cpus) const {
  library_.find<void(int)>("openblas_set_num_threads")(static_cast<int>(cpus.size()));
  auto* pin = library_.find<int(int, std::size_t, cpu_set_t*)>("openblas_setaffinity");
  for (std::size_t worker = 0; pin != nullptr && worker + 1 < cpus.size(); ++worker) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpus[worker + 1], &set);
    pin(static_cast<int>(worker), sizeof set, &set);
  }
}

void OpenBlas::multiply(std::span<const float> matrix, bool by_columns, std::span<const float> vector,
                        std::span<float> product) const noexcept {
  constexpr int row_major = 101;
  constexpr int column_major = 102;
  constexpr int no_transpose = 111;
  const auto rows = static_cast<int>(product.size());
  const auto columns = static_cast<int>(vector.size());
  sgemv_(by_columns ? column_major : row_major, no_transpose, rows, columns, 1, matrix.data(),
         by_columns ? rows : columns, vector.data(), 1, 0, product.data(), 1);
}

}  // namespace tau0::algebra
