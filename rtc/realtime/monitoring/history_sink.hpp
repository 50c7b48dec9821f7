// Receives a loop's parameter changes, faults and the supervisor's own commands, to record them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "rtc/model/parameters.hpp"

namespace tau0 {

/// A parameter set that the loop has taken up.
struct Change {
  std::uint64_t version = 0;
  std::optional<std::uint32_t> first_frame;  ///< Nothing if no frame had come by then.
  std::int64_t utc_ns = 0;
  std::string reason;
  std::shared_ptr<const Parameters> parameters;
  std::shared_ptr<const CompressedMatrix> compressed;  ///< As the engine gives it.
};

/// Any thread but a real-time one may call these. None but `wait_for_room` waits for a disk.
class HistorySink {
 public:
  virtual ~HistorySink() = default;
  virtual void note_change(const Change& change) = 0;
  /// A command that the supervisor has sent in the engine's place.
  virtual void note_command(std::uint32_t frame, std::span<const float> command) = 0;
  virtual void note_fault(const std::string& reason) = 0;
  /// Keeps an operator from making changes faster than they can be stored.
  virtual void wait_for_room() = 0;
};

}  // namespace tau0
