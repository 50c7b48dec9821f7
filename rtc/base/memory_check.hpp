// Refuses work that does not fit in memory before it starts, rather than leave it to the kernel's OOM killer.
#pragma once

#include <string>

#include "rtc/base/error.hpp"

namespace tau0 {

class MemoryShortage : public InputError {
 public:
  using InputError::InputError;
};

/// Throws MemoryShortage if this process cannot take `bytes` more, given the machine, its control group and its limits.
void require_memory(double bytes, const std::string& what, const std::string& hint);

}  // namespace tau0
