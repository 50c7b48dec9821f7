#include "rtc/base/algebra/routines.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include <mutex>
#include <optional>

#include "rtc/base/algebra/dense.hpp"

namespace tau0::algebra {
namespace {

int most_threads = CPU_SETSIZE;

std::optional<OpenBlas>& loaded_library() {
  // Not unloaded at the exit, since its threads may outlive `main`.
  static auto* const blas = new std::optional<OpenBlas>;  // NOLINT(cppcoreguidelines-owning-memory)
  return *blas;
}

int threads_for(double multiplications) {
#if defined(__SANITIZE_THREAD__)
  constexpr double worth_threads = 1e300;  // The sanitizer cannot see how OpenBLAS orders its threads.
#else
  constexpr double worth_threads = 2e9;
#endif
  cpu_set_t allowed;
  if (multiplications < worth_threads || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  const char* requested = std::getenv("OPENBLAS_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe): nobody sets it now.
  const long most = requested == nullptr ? 0 : std::strtol(requested, nullptr, 10);
  const int wanted = most > 0 && most < CPU_COUNT(&allowed) ? static_cast<int>(most) : CPU_COUNT(&allowed);
  static const int affordable = OpenBlas::affordable_threads(CPU_SETSIZE);  // Once, since threads keep their buffers.
  return std::min({wanted, affordable, most_threads});
}

}  // namespace

const OpenBlas& library() {
  static std::mutex loading;
  const std::scoped_lock lock(loading);
  std::optional<OpenBlas>& blas = loaded_library();
  if (!blas) blas.emplace(OpenBlas::candidates().back());
  if (!*blas) throw Error("this needs OpenBLAS, which is not installed", "apt-get install libopenblas0");
  return *blas;
}

std::string load_library() {
  return library().name();
}

void unload_library() {
  loaded_library().reset();
}

void limit_threads(int most) {
  most_threads = std::max(most, 1);
}

void prepare_threads(double multiplications) {
  library().find<void(int)>("openblas_set_num_threads")(threads_for(multiplications));
}

void for_each_in_parallel(std::size_t count, double multiplications, const std::function<void(std::size_t)>& work,
                          const std::function<void(double)>& progress) {
  std::atomic<std::size_t> next = 0;
  const auto take_turns = [&](bool reports) {
    for (std::size_t index = next++; index < count; index = next++) {
      if (reports) progress(static_cast<double>(index) / static_cast<double>(count));
      work(index);
    }
  };
  std::vector<std::future<void>> others(static_cast<std::size_t>(threads_for(multiplications) - 1));
  for (std::future<void>& other : others) other = std::async(std::launch::async, take_turns, false);
  take_turns(true);
  for (std::future<void>& other : others) other.get();
}

}  // namespace tau0::algebra
