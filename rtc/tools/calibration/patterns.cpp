#include "rtc/tools/calibration/patterns.hpp"

#include <fmt/format.h>

#include <cmath>

#include "rtc/tools/calibration/poke_sequencer.hpp"

namespace tau0::calibration {
namespace {

constexpr std::size_t push_pull_blanks = 4;
constexpr std::size_t least_hadamard_blanks = 2;
constexpr double safe_share = 0.5;      // Of the headroom.
constexpr double most_steps = 2;        // Of max_step, since each costs frames.
constexpr double useless_share = 0.05;  // An actuator that can move less of the amplitude is left alone.

/// Paley's is for a matrix that can be denoised, and is large enough to compress. Where the error stays, Sylvester's
/// gives a slightly better Strehl ratio.
HadamardKind zonal_kind(const System& system, std::size_t mirror) {
  constexpr std::size_t least_actuators = 400;
  const auto is_local = [](SensorType type) {
    return type == SensorType::shack_hartmann || type == SensorType::slopes;
  };
  const bool is_large = system.mirrors[mirror].actuators >= least_actuators;
  return is_large && std::ranges::all_of(system.sensors, is_local, &Sensor::type) ? HadamardKind::paley
                                                                                  : HadamardKind::sylvester;
}

}  // namespace

Patterns::Patterns(std::vector<std::size_t> columns, Method method, HadamardKind kind)
    : columns_(std::move(columns)),
      method_(method),
      hadamard_(kind, columns_.size() + least_hadamard_blanks),
      count_(method == Method::hadamard ? hadamard_.order() : columns_.size() + push_pull_blanks) {}

// One of the Hadamard matrix's own rows is piston. With these signs all are alike to a sensor.
float Patterns::member_sign(std::size_t member) const noexcept {
  return method_ == Method::hadamard ? random_sign(1, columns_[member]) : 1;
}

Patterns Patterns::zonal(const System& system, const Stroke& stroke, std::size_t mirror, Method method) {
  std::vector<std::size_t> columns(system.mirrors[mirror].actuators);
  std::iota(columns.begin(), columns.end(), system.first_actuator(mirror));
  Patterns patterns(std::move(columns), method, zonal_kind(system, mirror));
  std::vector<float> of_active;
  for (const std::size_t actuator : patterns.columns_) {
    patterns.headroom_.push_back(stroke.headroom[actuator]);
    if (stroke.is_active[actuator]) of_active.push_back(stroke.headroom[actuator]);
    if (stroke.headroom[actuator] > 0)
      patterns.max_step_ = std::min<double>(patterns.max_step_, stroke.max_step[actuator]);
  }
  const std::string& name = system.mirrors[mirror].name;
  if (of_active.empty())
    throw Error(fmt::format("mirror \"{}\" cannot move: all of its actuators are disabled or slaved", name));
  patterns.most_amplitude_ = lower_quantile(of_active, 0.5);
  patterns.safe_amplitude_ = std::min(safe_share * patterns.most_amplitude_, most_steps * patterns.max_step_);
  if (patterns.most_amplitude_ > 0) return patterns;
  throw Error(
      fmt::format("mirror \"{}\" cannot move both ways: its offset is at an end of its range, or at another limit",
                  name),
      fmt::format("set {} to a flat with room on either side, such as the middle of the range",
                  mirror_key(mirror, "offset")));
}

Patterns Patterns::modal(const Stroke& stroke, const algebra::Dense& modes, std::span<const double> responses,
                         std::vector<std::size_t> columns, Method method) {
  Patterns patterns(std::move(columns), method, HadamardKind::sylvester);
  const std::size_t actuators = stroke.headroom.size();
  std::vector<float>& shapes = patterns.shapes_;
  shapes.resize(patterns.count_ * actuators);
  for (std::size_t member = 0; member < patterns.columns_.size(); ++member) {
    const auto mode = modes.row(patterns.columns_[member]);
    const double scale =
        1 / (responses.empty() ? std::sqrt(algebra::dot(mode, mode)) : responses[patterns.columns_[member]]);
    patterns.scales_.push_back(static_cast<float>(scale));
    for (std::size_t a = 0; a < actuators; ++a)
      shapes[member * actuators + a] = patterns.member_sign(member) * static_cast<float>(scale * mode[a]);
  }
  if (method == Method::hadamard) patterns.hadamard_.multiply_transposed(shapes);  // Sylvester's is symmetric.

  std::vector<float> reach(actuators);
  for (std::size_t first = 0; first < shapes.size(); first += actuators) {
    for (std::size_t a = 0; a < actuators; ++a) reach[a] = std::max(reach[a], std::abs(shapes[first + a]));
  }
  const float peak = std::ranges::max(reach);
  for (float& value : shapes) value /= peak;
  for (float& scale : patterns.scales_) scale /= peak;
  patterns.most_amplitude_ = patterns.safe_amplitude_ = INFINITY;
  for (std::size_t a = 0; a < actuators; ++a) {
    if (reach[a] == 0 || !stroke.is_active[a]) continue;  // A closed loop will not move it by the mode either.
    if (stroke.headroom[a] == 0)
      throw InputError(fmt::format("the modes move actuator {}, whose offset is at the limit", a),
                       "zero it in the modes");
    const double leverage = peak / reach[a];
    patterns.most_amplitude_ = std::min(patterns.most_amplitude_, leverage * stroke.headroom[a]);
    patterns.safe_amplitude_ = std::min(
        {patterns.safe_amplitude_, safe_share * patterns.most_amplitude_, most_steps * leverage * stroke.max_step[a]});
  }
  if (std::isinf(patterns.most_amplitude_))
    throw InputError("the modes move only actuators that are disabled or slaved");
  return patterns;
}

double Patterns::weight(std::size_t member, double amplitude) const {
  if (!scales_.empty()) return amplitude * scales_[member];
  return headroom_[member] < useless_share * amplitude ? 0 : std::min<double>(amplitude, headroom_[member]);
}

void Patterns::fill(std::size_t index, double amplitude, std::span<float> shape) const {
  if (!shapes_.empty()) {
    for (std::size_t a = 0; a < shape.size(); ++a)
      shape[a] = static_cast<float>(amplitude * shapes_[index * shape.size() + a]);
    return;
  }
  for (std::size_t member = 0; member < columns_.size(); ++member) {
    float share = member == index ? 1 : 0;
    if (method_ == Method::hadamard) share = hadamard_.at(index, member);
    shape[columns_[member]] = share * member_sign(member) * static_cast<float>(weight(member, amplitude));
  }
}

void Patterns::decode(std::span<float> rows) const {
  if (method_ != Method::hadamard) return;
  hadamard_.multiply_transposed(rows);
  const std::size_t length = rows.size() / count_;
  for (std::size_t member = 0; member < count_; ++member) {
    const float factor = (member < columns_.size() ? member_sign(member) : 1) / static_cast<float>(count_);
    for (float& value : rows.subspan(member * length, length)) value *= factor;
  }
}

}  // namespace tau0::calibration
