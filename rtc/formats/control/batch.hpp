// The control protocol's version, and the head of a batch of telemetry.
#pragma once

#include <array>
#include <cstdint>

#include "rtc/realtime/monitoring/telemetry.hpp"

namespace tau0::control {

/// Of the routes, their JSON and the telemetry's batches. docs/control.md describes them.
constexpr int format = 1;

/// The entries follow, and then the pictures. It goes over the wire as it is: see docs/control.md.
struct BatchHead {
  std::array<char, 4> magic{'t', 'a', 'u', '0'};
  std::uint32_t version = format;
  std::uint64_t run = 0;
  std::uint64_t next = 0;    ///< The serial to ask from next.
  std::uint64_t missed = 0;  ///< Entries that were overwritten before the first one here.
  std::uint32_t entries = 0;
  std::uint32_t entry_bytes = 0;
  std::uint32_t pictures = 0;
  std::uint32_t has_ended = 0;  ///< 1 if no entry will ever follow.
  std::uint64_t picture_bytes = 0;
};
static_assert(sizeof(BatchHead) == 56);

}  // namespace tau0::control
