// Keeps another program that truncates a mapped file from killing this one with SIGBUS. The mapping then turns into
// private zeros.
#pragma once

#include <cstddef>

namespace tau0::isio {

class TruncationGuard {
 public:
  /// For a whole mapping, which must outlive it. Throws Error if there are too many.
  TruncationGuard(void* mapping, std::size_t bytes);
  TruncationGuard(const TruncationGuard&) = delete;
  TruncationGuard& operator=(const TruncationGuard&) = delete;
  ~TruncationGuard();

 private:
  std::size_t index_ = 0;
};

}  // namespace tau0::isio
