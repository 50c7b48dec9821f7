#include "rtc/tools/reconstruction/laser_low_orders.hpp"

#include <fmt/format.h>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/tools/reconstruction/optical_model.hpp"
#include "rtc/tools/reconstruction/weighted_fit.hpp"

namespace tau0::reconstruction {
namespace {

/// Of a steering mirror's measured response in one of its sensors, in sums of squares.
constexpr double least_steered_share = 0.5;

}  // namespace

FalseModes::FalseModes(const Interaction& measured, const System& system, const Optics& optics, std::size_t index,
                       bool has_tilt, bool has_focus)
    : sensor(index), first_slope(system.first_slope(index)), tilts(has_tilt ? 2 : 0) {
  const algebra::Dense all = SensorModel(system.sensors[sensor], optics.sensors[sensor], optics).low_orders();
  slopes = algebra::Dense(tilts + (has_focus ? 1 : 0), all.columns);
  for (std::size_t i = 0; i < all.columns; ++i) {
    const auto row = measured.values.subspan((first_slope + i) * measured.actuators, measured.actuators);
    if (std::ranges::all_of(row, [](float value) { return value == 0; })) continue;
    for (std::size_t mode = 0; mode < slopes.rows; ++mode) slopes(mode, i) = all(mode < tilts ? mode : 2, i);
  }
  if (auto fit = weighted_fit(slopes, std::vector(all.columns, 1.0))) {
    coefficients = std::move(*fit);
  } else {
    tilts = 0;  // It has too few slopes in use.
    slopes = coefficients = algebra::Dense(0, all.columns);
  }
}

void FalseModes::remove_from(std::span<float> matrix, std::size_t columns) const {
  const std::span<float> own = matrix.subspan(first_slope * columns, slopes.columns * columns);
  algebra::Dense found(slopes.rows, columns);
  for (std::size_t mode = 0; mode < slopes.rows; ++mode) {
    for (std::size_t i = 0; i < slopes.columns; ++i) {
      for (std::size_t c = 0; c < columns; ++c) found(mode, c) += coefficients(mode, i) * own[i * columns + c];
    }
  }
  for (std::size_t mode = 0; mode < slopes.rows; ++mode) {
    for (std::size_t i = 0; i < slopes.columns; ++i) {
      for (std::size_t c = 0; c < columns; ++c)
        own[i * columns + c] -= static_cast<float>(slopes(mode, i) * found(mode, c));
    }
  }
}

SteeringMirror::SteeringMirror(const Interaction& measured, const System& system, const Optics& optics,
                               std::size_t mirror, std::span<const FalseModes> lasers,
                               std::span<const std::size_t> unused_actuators) {
  for (std::size_t a = system.first_actuator(mirror); a < system.first_actuator(mirror + 1); ++a) {
    if (std::ranges::count(unused_actuators, a) == 0) actuators_.push_back(a);
  }
  const MirrorOptics& described = optics.mirrors[mirror];
  for (const FalseModes& laser : lasers) {
    for (std::size_t mode = 0; described.is_seen_by(laser.sensor) && mode < laser.slopes.rows; ++mode) {
      if ((mode < laser.tilts) == described.tilts()) inputs_.push_back({&laser, mode});
    }
  }
  responses_ = algebra::Dense(actuators_.size(), inputs_.size());
  for (std::size_t row = 0; is_driven() && row < actuators_.size(); ++row) {
    double explained = 0;
    double total = 0;
    for (std::size_t slope = 0; slope < measured.slopes; ++slope)
      total += std::pow(measured.at(slope, actuators_[row]), 2);
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      const auto [laser, mode] = inputs_[input];
      for (std::size_t i = 0; i < laser->slopes.columns; ++i)
        responses_(row, input) += laser->coefficients(mode, i) * measured.at(laser->first_slope + i, actuators_[row]);
      explained += std::pow(responses_(row, input), 2) * algebra::dot(laser->slopes.row(mode), laser->slopes.row(mode));
    }
    if (explained > least_steered_share * total) continue;
    throw InputError(
        fmt::format(R"(the interaction matrix does not agree with {}: mirror "{}" does not make {} in its sensors)",
                    optics.path.string(), system.mirrors[mirror].name, described.tilts() ? "tilt" : "focus"),
        fmt::format("check that it moves, and its list of sensors; --ignore {} leaves that actuator out",
                    actuators_[row]));
  }
}

void SteeringMirror::write_rows(std::span<float> matrix, std::size_t slopes, std::optional<std::size_t> lost) const {
  if (!is_driven()) return;
  auto fit = weighted_fit(responses_,
                          mapped(inputs_, [&](const Input& input) { return input.laser->sensor == lost ? 0.0 : 1.0; }));
  // A lost sensor's slopes count as 0, but POLC needs its columns to keep the state.
  if (!fit) fit = weighted_fit(responses_, std::vector(inputs_.size(), 1.0));
  if (!fit) throw InputError("a jitter mirror's two actuators move the spots along the same line", "check its wiring");
  for (std::size_t row = 0; row < actuators_.size(); ++row) {
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      const auto [laser, mode] = inputs_[input];
      for (std::size_t i = 0; i < laser->slopes.columns; ++i) {
        matrix[actuators_[row] * slopes + laser->first_slope + i] +=
            static_cast<float>((*fit)(row, input) * laser->coefficients(mode, i));
      }
    }
  }
}

void SteeringMirror::write_columns(std::span<float> interaction, std::size_t actuators) const {
  for (std::size_t row = 0; row < actuators_.size(); ++row) {
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      const auto [laser, mode] = inputs_[input];
      for (std::size_t i = 0; i < laser->slopes.columns; ++i) {
        interaction[(laser->first_slope + i) * actuators + actuators_[row]] +=
            static_cast<float>(responses_(row, input) * laser->slopes(mode, i));
      }
    }
  }
}

}  // namespace tau0::reconstruction
