// Serves the telemetry in batches. The controller keeps nothing about a reader: each says where it wants to go on.
#pragma once

#include <optional>
#include <string>

#include "rtc/server/http/service.hpp"

namespace tau0::control {

struct BatchQuery {
  std::optional<std::uint64_t> from;  ///< By default, the next one that comes.
  std::uint64_t last = 0;             ///< Without `from`: start so many entries back.
  std::uint64_t max_entries = UINT64_MAX;
  bool wants_arrays = true;
  std::uint32_t pixels_every = 0;
  std::int64_t wait_ns = ns_per_s;
};

/// Waits for up to `wait_ns` if there is nothing yet. Throws Error.
std::string make_batch(const Service& service, const BatchQuery& query);

}  // namespace tau0::control
