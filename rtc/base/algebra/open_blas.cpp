#include "rtc/base/algebra/open_blas.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <sys/mman.h>

#include <cstdlib>
#include <optional>

#include "rtc/base/memory_check.hpp"

namespace tau0::algebra {

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment.
namespace {

// OpenBLAS maps a work buffer for each thread, and tries again for ever if that fails. It touches little of it.
constexpr std::size_t buffer_bytes = std::size_t{129} << 20;
constexpr std::size_t thread_bytes = buffer_bytes + (std::size_t{72} << 20);  // With a stack and a malloc arena.
constexpr std::size_t library_bytes = std::size_t{48} << 20;
constexpr const char* library_file = "libopenblas.so.0";

/// Trying it covers `ulimit -v`, `ulimit -d` and a kernel that does not overcommit.
bool can_map(std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start != MAP_FAILED && munmap(start, bytes) == 0;
}

void require_mappable(std::size_t bytes) {
  if (can_map(bytes)) return;
  throw MemoryShortage(fmt::format("OpenBLAS needs {} MB of memory, but less is available", bytes / 1'000'000),
                       "raise the limit of ulimit -v or ulimit -d");
}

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
  const bool is_new = !SharedLibrary({library_file}, RTLD_NOLOAD);
  if (is_new) require_mappable(library_bytes + buffer_bytes);
  library_ = SharedLibrary({library_file}, flags);
  sgemv_ = library_.find<Sgemv>("cblas_sgemv");
  auto* take_buffer = library_.find<void*(int)>("blas_memory_alloc");
  auto* return_buffer = library_.find<void(void*)>("blas_memory_free");
  if (!is_new || take_buffer == nullptr || return_buffer == nullptr) return;
  // The buffer stays mapped for the next call, so the caller's own arrays cannot take its room.
  require_mappable(buffer_bytes);
  return_buffer(take_buffer(0));
}

int OpenBlas::affordable_threads(int wanted) {
  while (wanted > 1 && !can_map(4 * static_cast<std::size_t>(wanted - 1) * thread_bytes)) --wanted;
  return wanted;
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
  if (cpus.size() > 1) require_mappable((cpus.size() - 1) * thread_bytes);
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
