// The control protocol's version, and a batch of telemetry: its head, and its reader.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "rtc/model/system.hpp"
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

/// Reads a batch as GET /v1/telemetry returns it. All failures are Errors.
class BatchReader {
 public:
  BatchReader() = default;
  /// Refuses bytes that are not as many as their head says.
  explicit BatchReader(std::string bytes);

  [[nodiscard]] const BatchHead& head() const noexcept { return head_; }
  /// Returns the head of an entry, and fills as much of its arrays as is asked for: each one whole, up to some.
  /// The coefficients are each mode's residual, and then each one's command.
  [[nodiscard]] EntryHead entry(std::size_t index, std::span<float> slopes = {}, std::span<float> command = {},
                                std::span<float> coefficients = {}) const;
  /// Each sensor's raw pixels, in one of the frames that came with them.
  [[nodiscard]] std::vector<std::span<const std::byte>> picture(std::size_t index, const System& system) const;

 private:
  std::string bytes_;
  BatchHead head_;
};

/// What the pixels of one frame take in a batch.
std::size_t batch_picture_bytes(const System& system);

}  // namespace tau0::control
