// The shapes that measure some columns of an interaction matrix, and the way back from their responses to the columns.
// A few columns are blanks that move nothing: what comes out for them is the error of the others.
#pragma once

#include <cmath>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/tools/calibration/hadamard.hpp"
#include "rtc/tools/calibration/remote_loop.hpp"

namespace tau0::calibration {

enum class Method : std::uint8_t {
  hadamard,   ///< Each shape moves all columns, with signs that can be told apart.
  push_pull,  ///< Each moves one.
};
constexpr std::array<std::string_view, 2> method_names{"hadamard", "push-pull"};

/// An amplitude is the most that any actuator moves from its base.
class Patterns {
 public:
  /// An actuator with less headroom than the amplitude moves as far as it can.
  static Patterns zonal(const System& system, const Stroke& stroke, std::size_t mirror, Method method);
  /// For these rows of `modes`. Throws InputError if they move an actuator that has no headroom. Each mode is
  /// played in inverse proportion to its entry in `responses`, or without those to its length.
  static Patterns modal(const Stroke& stroke, const algebra::Dense& modes, std::span<const double> responses,
                        std::vector<std::size_t> columns, Method method);

  [[nodiscard]] Method method() const noexcept { return method_; }
  [[nodiscard]] std::size_t count() const noexcept { return count_; }
  /// Whether a sensor's non-linear error gathers in a few entries, of which the blanks get less than their share.
  [[nodiscard]] bool gathers_errors() const noexcept {
    return method_ == Method::hadamard && hadamard_.kind() == HadamardKind::sylvester;
  }
  /// Those of the interaction matrix, without the blanks.
  [[nodiscard]] const std::vector<std::size_t>& columns() const noexcept { return columns_; }
  /// The largest amplitude that the limits allow.
  [[nodiscard]] double most_amplitude() const noexcept { return most_amplitude_; }
  [[nodiscard]] std::optional<double> within_limit(std::optional<double> amplitude) const {
    return amplitude ? std::optional(std::min(*amplitude, most_amplitude_)) : std::nullopt;
  }
  /// The largest amplitude that is tried without --amplitude.
  [[nodiscard]] double safe_amplitude() const noexcept { return safe_amplitude_; }
  /// Zonal: the most that all the actuators which move can do so in one command.
  [[nodiscard]] double max_step() const noexcept { return max_step_; }

  /// Sets the actuators that the patterns move, and leaves the others.
  void fill(std::size_t index, double amplitude, std::span<float> shape) const;
  /// Turns a row of slopes for each shape into one for each column and then each blank, in place. A column's is the
  /// response to `weight` of its actuator or mode.
  void decode(std::span<float> rows) const;
  [[nodiscard]] double weight(std::size_t member, double amplitude) const;

 private:
  Patterns(std::vector<std::size_t> columns, Method method, HadamardKind kind);
  [[nodiscard]] float member_sign(std::size_t member) const noexcept;

  std::vector<std::size_t> columns_;
  Method method_;
  HadamardMatrix hadamard_;
  std::size_t count_;
  double most_amplitude_ = 0;
  double safe_amplitude_ = 0;
  double max_step_ = INFINITY;
  std::vector<float> headroom_;  ///< Zonal: of each column's actuator.
  std::vector<float> scales_;    ///< Modal: each column's weight at an amplitude of 1.
  std::vector<float> shapes_;    ///< Modal: a row for each shape, at an amplitude of 1.
};

}  // namespace tau0::calibration
