// Loads OpenBLAS on demand, with a chosen kernel. Linked in, it would start its threads in every controller. And on a
// processor that is newer than its release, its own detection falls back to a kernel of 2004.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "rtc/base/shared_library.hpp"

namespace tau0::algebra {

class OpenBlas {
 public:
  /// With this kernel, or with the library's own choice for none. Only one may exist at a time. It starts no thread.
  /// `flags` are dlopen's. Throws MemoryShortage if a limit leaves no room for it.
  explicit OpenBlas(const std::string& kernel, int flags = 0);
  /// The kernels worth trying, the widest last; only the library's own choice if OPENBLAS_CORETYPE is set.
  static std::vector<std::string> candidates();
  /// As many of these as fit in a quarter of the memory that may still be mapped; at least one.
  static int affordable_threads(int wanted);

  explicit operator bool() const noexcept { return sgemv_ != nullptr; }
  /// As the library gives them: its release and its kernel.
  [[nodiscard]] std::string name() const;
  template <class Function>
  [[nodiscard]] Function* find(const char* name) const noexcept {
    return library_.find<Function>(name);
  }

  /// Pins a thread to each CPU. The caller must be on the first.
  void use_cpus(std::span<const unsigned> cpus) const;
  /// `by_columns` takes the same bytes for the other layout.
  void multiply(std::span<const float> matrix, bool by_columns, std::span<const float> vector,
                std::span<float> product) const noexcept;

 private:
  using Sgemv = void(int, int, int, int, float, const float*, int, const float*, int, float, float*, int);

  SharedLibrary library_;
  Sgemv* sgemv_ = nullptr;
};

}  // namespace tau0::algebra
