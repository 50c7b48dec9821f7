// The arithmetic of docs/conventions.md, written plainly and in double precision. It shares no layout and no formula
// with the fast engines, which are tested against it.
#pragma once

#include <span>
#include <vector>

#include "rtc/model/frame_record.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

class ReferenceModel {
 public:
  /// The system must outlive the model.
  explicit ReferenceModel(const System& system);

  /// The set must last until the next one is adopted.
  void adopt(const Parameters& parameters) noexcept;
  /// Measures one sensor's whole frame.
  void measure(std::size_t sensor, const std::byte* pixels) noexcept;
  /// Runs the control law on what was measured. The state and the command change only if it says `sent`.
  Verdict control(std::uint32_t frame = 0) noexcept;

  [[nodiscard]] std::span<const double> slopes() const noexcept { return slopes_; }
  [[nodiscard]] std::span<const double> command() const noexcept { return command_; }

 private:
  [[nodiscard]] Verdict judge_sensors() const noexcept;
  [[nodiscard]] double base(std::size_t actuator, std::uint32_t frame) const noexcept;
  void remove_piston(std::span<double> values) const noexcept;
  /// R·s, or what a pseudo open loop has in its place.
  [[nodiscard]] std::vector<double> correction() const;
  /// The state that the law asks for, before the limits.
  [[nodiscard]] std::vector<double> filtered(std::span<const double> input) const;
  /// Sets the command, within the limits. False, and no change, if it is not finite.
  bool move_to(std::vector<double> state, std::uint32_t frame) noexcept;

  const System& system_;
  const Parameters* parameters_ = nullptr;
  std::vector<std::span<double>> sensor_slopes_;
  std::vector<Verdict> sensor_verdicts_;
  std::vector<double> slopes_;
  std::vector<double> command_;
  std::vector<std::vector<double>> states_;  ///< The newest first.
  std::vector<std::vector<double>> inputs_;  ///< Of the filter; likewise.
  bool has_past_ = false;
  std::uint64_t closed_frames_ = 0;
};

}  // namespace tau0
