// The tip, tilt and focus that a laser guide star (LGS) shows falsely: their removal from its slopes, and the jitter
// mirrors and focus stages that follow them.
#pragma once

#include "rtc/formats/config/optics.hpp"
#include "rtc/tools/reconstruction/reconstructor.hpp"

namespace tau0::reconstruction {

/// Of a sensor that does not see tilt, or not focus.
struct FalseModes {
  /// Those that are asked for, over the slopes whose rows of `measured` are not all zero.
  FalseModes(const Interaction& measured, const System& system, const Optics& optics, std::size_t index, bool has_tilt,
             bool has_focus);

  /// From the sensor's rows of a matrix that has all slopes × `columns`.
  void remove_from(std::span<float> matrix, std::size_t columns) const;

  std::size_t sensor;
  std::size_t first_slope;
  std::size_t tilts;            ///< The first 2 modes, or none. Focus follows.
  algebra::Dense slopes;        ///< Modes × the sensor's slopes.
  algebra::Dense coefficients;  ///< Likewise: how much of each mode some slopes have.
};

/// A jitter mirror or a focus stage, which nulls the mean of its sensors' false modes.
class SteeringMirror {
 public:
  /// `lasers` must outlive it. Throws InputError if it should move their spots, but does not.
  SteeringMirror(const Interaction& measured, const System& system, const Optics& optics, std::size_t mirror,
                 std::span<const FalseModes> lasers, std::span<const std::size_t> unused_actuators);

  /// False if its sensors have no such false modes: it is then left at rest.
  [[nodiscard]] bool is_driven() const noexcept { return !inputs_.empty(); }
  /// Writes its rows of a control matrix. If it has no sensor but `lost`, it holds its position.
  void write_rows(std::span<float> matrix, std::size_t slopes, std::optional<std::size_t> lost) const;
  /// Writes its columns of POLC's interaction matrix, which have nothing but those modes.
  void write_columns(std::span<float> interaction, std::size_t actuators) const;

 private:
  struct Input {
    const FalseModes* laser = nullptr;
    std::size_t mode = 0;
  };

  std::vector<std::size_t> actuators_;
  std::vector<Input> inputs_;
  algebra::Dense responses_;  ///< Actuators × inputs.
};

}  // namespace tau0::reconstruction
