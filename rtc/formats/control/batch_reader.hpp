// Reads a batch of telemetry as GET /v1/telemetry returns it. docs/control.md describes the bytes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "rtc/formats/control/batch.hpp"
#include "rtc/model/system.hpp"

namespace tau0::control {

/// All failures are Errors.
class BatchReader {
 public:
  BatchReader() = default;
  /// Refuses bytes that are not as many as their head says.
  explicit BatchReader(std::string bytes);

  [[nodiscard]] const BatchHead& head() const noexcept { return head_; }
  /// Returns the head of an entry, and fills as much of its arrays as is asked for: all of both, or nothing.
  [[nodiscard]] EntryHead entry(std::size_t index, std::span<float> slopes = {}, std::span<float> command = {}) const;
  /// Each sensor's raw pixels, in one of the frames that came with them.
  [[nodiscard]] std::vector<std::span<const std::byte>> picture(std::size_t index, const System& system) const;

 private:
  std::string bytes_;
  BatchHead head_;
};

/// What the pixels of one frame take in a batch.
std::size_t batch_picture_bytes(const System& system);

}  // namespace tau0::control
