// POLC's error is e = u[n−1] + R·(s − D·u[n−d]), so it integrates wherever R·D is the identity. The D that is written
// for it makes that so for the stars' modes and the steering mirrors, and hides them from the lasers' tomography.
#include "rtc/tools/reconstruction/split_tomography.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/formats/config/snapshot.hpp"
#include "rtc/model/keys.hpp"
#include "rtc/tools/reconstruction/derived_config.hpp"
#include "rtc/tools/reconstruction/laser_low_orders.hpp"
#include "rtc/tools/reconstruction/natural_stars.hpp"
#include "rtc/tools/reconstruction/truth_matrix.hpp"

namespace tau0::reconstruction {
namespace {

using algebra::Dense;

constexpr std::size_t most_low_order_subapertures = 9;

template <class Test>
std::vector<std::size_t> sensors_where(const System& system, Test test) {
  std::vector<std::size_t> found = indices_below(system.sensors.size());
  std::erase_if(found, [&](std::size_t s) { return !test(s); });
  return found;
}

/// Which sensors control which modes.
struct Split {
  Split(const System& system, Optics described, const LowOrderChoice& choice) : optics(std::move(described)) {
    const auto lasers = sensors_where(system, [&](std::size_t s) { return !optics.sensors[s].sees_tilt; });
    if (choice) {
      modes = *choice;
    } else if (calls_for_split(system, optics)) {
      modes = {LowOrder::tilt};
      if (std::ranges::none_of(picked(optics.sensors, lasers), &SensorOptics::sees_focus))
        modes.push_back(LowOrder::focus);
      if (has_several_dm_altitudes(optics)) modes.push_back(LowOrder::plate_scale);
    }
    if (modes.empty()) return;
    stars = sensors_where(system,
                          [&](std::size_t s) { return optics.sensors[s].sees_tilt && !system.sensors[s].is_truth; });
    check(system, !lasers.empty());
    for (const std::size_t s : lasers) optics.sensors[s].sees_focus &= !has(LowOrder::focus);
  }

  [[nodiscard]] bool has(LowOrder kind) const { return std::ranges::count(modes, kind) > 0; }

  void check(const System& system, bool has_lasers) const {
    if (!has_lasers || stars.empty()) {
      throw InputError(
          fmt::format(R"(--low-orders needs sensors with "sees_tilt": false and others without, but {} has )"
                      "only one kind",
                      optics.path.string()));
    }
    if (!finest_dm_pitch_m(optics)) throw InputError("tomography needs a deformable mirror that is in use");
    if (has(LowOrder::plate_scale) && !has_several_dm_altitudes(optics))
      throw InputError("--low-orders: the plate-scale modes need DMs at two altitudes", "leave plate-scale out");
    for (const Sensor& sensor : picked(system.sensors, stars)) {
      if (sensor.type == SensorType::shack_hartmann) continue;
      throw InputError(
          fmt::format(R"(split tomography has a model of Shack-Hartmann sensors only, but "{}" is of type {})",
                      sensor.name, name_of(sensor.type)),
          "a tip-tilt camera is a Shack-Hartmann with one subaperture");
    }
  }

  Optics optics;  ///< With the lasers' focus left out, if the stars have that.
  std::vector<LowOrder> modes;
  std::vector<std::size_t> stars;
};

/// With zeros for what is left out, which may be NaN.
std::vector<float> used_entries(const Interaction& interaction, const InteractionMetadata& metadata) {
  std::vector<float> values(interaction.values.size());
  const std::vector<std::size_t> actuators = all_but(interaction.actuators, metadata.unused_actuators, "actuator");
  for (const std::size_t slope : all_but(interaction.slopes, metadata.unused_slopes, "slope")) {
    for (const std::size_t a : actuators) values[slope * interaction.actuators + a] = interaction.at(slope, a);
  }
  return values;
}

/// The modes' commands and coefficients, in the matrices' own precision.
class ModeRemoval {
 public:
  explicit ModeRemoval(const LowOrderModes& modes)
      : count_(modes.commands.rows),
        actuators_(modes.commands.columns),
        commands_(modes.commands.values.begin(), modes.commands.values.end()),
        coefficients_(modes.coefficients.values.begin(), modes.coefficients.values.end()) {}

  /// A control matrix then commands none of them.
  void from_outputs(std::span<float> matrix) const {
    const std::size_t slopes = matrix.size() / actuators_;
    std::vector<float> found(count_ * slopes);
    algebra::add_product(found, view(coefficients_), {matrix, slopes});
    algebra::add_product(matrix, view(commands_).transposed(), {found, slopes}, -1);
  }
  /// An interaction matrix then responds to none of them.
  void from_inputs(std::span<float> interaction) const {
    std::vector<float> found(interaction.size() / actuators_ * count_);
    algebra::add_product(found, view(interaction), view(commands_).transposed());
    algebra::add_product(interaction, {found, count_}, view(coefficients_), -1);
  }

 private:
  [[nodiscard]] algebra::View<float> view(std::span<const float> values) const { return {values, actuators_}; }

  std::size_t count_;
  std::size_t actuators_;
  std::vector<float> commands_;
  std::vector<float> coefficients_;
};

class SplitTomography {
 public:
  SplitTomography(const Interaction& interaction, const System& system, const Split& split,
                  const TomographySettings& settings, Reconstructor& result)
      : system_(system),
        split_(split),
        optics_(split.optics),
        unused_(settings.metadata),
        result_(result),
        values_(used_entries(interaction, unused_)),
        measured_{interaction.slopes, interaction.actuators, values_} {
    for (std::size_t s = 0; s < system.sensors.size(); ++s) {
      const SensorOptics& sensor = optics_.sensors[s];
      const bool is_star = std::ranges::count(split.stars, s) > 0;
      if (!is_star && !system.sensors[s].is_truth && !(sensor.sees_tilt && sensor.sees_focus))
        lasers_.emplace_back(measured_, system, optics_, s, !sensor.sees_tilt, !sensor.sees_focus);
    }
    add_steering_mirrors();
    if (!split.modes.empty()) add_stars();
  }

  /// Makes a control matrix of the tomography's.
  void complete(std::span<float> matrix, std::optional<std::size_t> lost) const {
    for (const SteeringMirror& mirror : steering_) mirror.write_rows(matrix, measured_.slopes, lost);
    if (!stars_) return;
    ModeRemoval(stars_->modes()).from_outputs(matrix);
    const Dense block = product(transposed(stars_->outputs().commands), stars_->estimator(lost));
    for (std::size_t at = 0; at < block.values.size(); ++at) {
      matrix[at / block.columns * measured_.slopes + stars_->slopes()[at % block.columns]] =
          static_cast<float>(block.values[at]);
    }
  }

  void add_matrix_without(std::size_t sensor, std::vector<float> matrix) {
    complete(matrix, sensor);
    result_.companions.push_back({entry_key(Owner::sensor, sensor, "matrix_without"),
                                  file_for_sensor("without", system_, sensor),
                                  {measured_.actuators, measured_.slopes},
                                  "reconstructor, actuators x slopes",
                                  std::move(matrix)});
    if (!stars_ || std::ranges::count(split_.stars, sensor) == 0) return;
    const std::string unseen = stars_->unseen_without(sensor);
    result_.notes.push_back(fmt::format("without {}: {}, and the noise is {:.0f} nm", system_.sensors[sensor].name,
                                        unseen.empty() ? "all modes are still seen" : "no control of " + unseen,
                                        1e9 * stars_->noise_m(stars_->estimator(sensor))));
  }

  void add_truth_matrix(std::size_t sensor) {
    TruthMatrix matrix = truth_matrix(measured_, system_, optics_, sensor, result_.sensor_gains, unused_.unused_slopes);
    result_.companions.push_back({entry_key(Owner::sensor, sensor, "truth.matrix"),
                                  file_for_sensor("truth", system_, sensor),
                                  {measured_.slopes, system_.sensors[sensor].slope_count()},
                                  "truth matrix, all slopes x its own",
                                  std::move(matrix.values)});
    result_.notes.push_back(fmt::format("{} corrects the lasers' references up to radial order {}",
                                        system_.sensors[sensor].name, matrix.radial_order));
  }

  /// The last step, since it changes the measured matrix in place.
  void add_polc_interaction() {
    if (!stars_ && steering_.empty()) return;
    const std::size_t actuators = measured_.actuators;
    for (const FalseModes& laser : lasers_) laser.remove_from(values_, actuators);
    for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
      if (optics_.mirrors[m].kind == MirrorKind::deformable) continue;
      for (std::size_t slope = 0; slope < measured_.slopes; ++slope)
        std::ranges::fill(system_.part_of(m, row(slope)), 0);
    }
    if (stars_) {
      ModeRemoval(stars_->modes()).from_inputs(values_);
      const Dense block = product(transposed(stars_->responses()), stars_->outputs().coefficients);
      for (std::size_t i = 0; i < block.rows; ++i) std::ranges::copy(block.row(i), row(stars_->slopes()[i]).begin());
    }
    for (const SteeringMirror& mirror : steering_) mirror.write_columns(values_, actuators);
    result_.companions.push_back({polc_interaction_key,
                                  "polc",
                                  {measured_.slopes, actuators},
                                  "interaction matrix for POLC, slopes x actuators",
                                  std::move(values_)});
  }

 private:
  [[nodiscard]] std::span<float> row(std::size_t slope) {
    return std::span(values_).subspan(slope * measured_.actuators, measured_.actuators);
  }

  void add_steering_mirrors() {
    for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
      if (optics_.mirrors[m].is_common()) continue;
      SteeringMirror mirror(measured_, system_, optics_, m, lasers_, unused_.unused_actuators);
      if (mirror.is_driven()) {
        steering_.push_back(std::move(mirror));
      } else {
        result_.warnings.push_back(fmt::format(R"(mirror "{}" stays at rest: none of its sensors has "{}": false)",
                                               system_.mirrors[m].name,
                                               optics_.mirrors[m].tilts() ? "sees_tilt" : "sees_focus"));
      }
    }
  }

  void add_stars() {
    std::vector<double> gains = mapped(actuator_positions(optics_), [&](const ActuatorPosition& position) {
      return result_.mirror_gains[position.mirror];
    });
    for (const std::size_t a : unused_.unused_actuators) gains[a] = 0;
    for (const std::size_t a : result_.dead) gains[a] = 0;
    stars_.emplace(measured_, system_, optics_, split_.stars, split_.modes, gains);
    result_.method = "split tomography";
    // That error is the lasers' alone, with all the tilt in it.
    std::erase_if(result_.notes, [](const std::string& note) { return note.starts_with("expected"); });
    result_.notes.push_back(fmt::format(
        "{} control {} modes ({}), with a noise of {:.0f} nm in a frame",
        fmt::join(mapped(picked(system_.sensors, split_.stars), &Sensor::name), ", "), stars_->modes().kinds.size(),
        fmt::join(mapped(split_.modes, low_order_name), ", "), 1e9 * stars_->noise_m(stars_->estimator())));
    const auto sees_focus = [](const SensorOptics& sensor) { return !sensor.sees_tilt && sensor.sees_focus; };
    if (!split_.has(LowOrder::focus) && std::ranges::none_of(optics_.sensors, sees_focus))
      result_.warnings.emplace_back("no sensor controls focus, so most of it will stay uncorrected");
  }

  const System& system_;
  const Split& split_;
  const Optics& optics_;
  const InteractionMetadata& unused_;
  Reconstructor& result_;
  std::vector<float> values_;
  Interaction measured_;
  std::vector<FalseModes> lasers_;
  std::vector<SteeringMirror> steering_;
  std::optional<NaturalStars> stars_;
};

}  // namespace

LowOrderChoice parse_low_orders(const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  std::vector<LowOrder> modes;
  if (text == "none") return modes;
  std::istringstream words(*text);
  for (std::string word; std::getline(words, word, ',');) {
    std::erase(word, ' ');
    if (word == "none") throw InputError("--low-orders: none cannot go with other modes");
    const auto* found = std::ranges::find(low_order_names, word);
    if (found == low_order_names.end())
      throw InputError(fmt::format("--low-orders: there is no \"{}\"", word), suggest(word, low_order_names));
    modes.push_back(static_cast<LowOrder>(found - low_order_names.begin()));
  }
  std::ranges::sort(modes);
  modes.erase(std::unique(modes.begin(), modes.end()), modes.end());
  if (modes.empty() || modes[0] != LowOrder::tilt)
    throw InputError("--low-orders needs tilt among its modes", "give tilt,focus,plate-scale, a part of it, or none");
  return modes;
}

bool calls_for_split(const System& system, const Optics& optics) {
  bool has_star = false;
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    const Sensor& sensor = system.sensors[s];
    if (sensor.is_truth || !optics.sensors[s].sees_tilt) continue;
    if (!sensor.is_slow() && sensor.subapertures.size() > most_low_order_subapertures) return false;
    has_star = true;
  }
  return has_star && !std::ranges::all_of(optics.sensors, &SensorOptics::sees_tilt);
}

void leave_out_truth_sensors(const System& system, InteractionMetadata& metadata) {
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    for (std::size_t i = 0; system.sensors[s].is_truth && i < system.sensors[s].slope_count(); ++i)
      metadata.unused_slopes.push_back(system.first_slope(s) + i);
  }
}

void check_low_orders(const System& system, const Optics& optics, const LowOrderChoice& choice) {
  const Split split(system, optics, choice);
  if (split.modes.empty()) return;
  NaturalStars::check_model(system, split.optics, split.stars, split.modes);
}

Reconstructor split_tomography(const Interaction& interaction, const System& system, const Optics& optics,
                               const TomographySettings& settings, const LowOrderChoice& choice) {
  check_low_orders(system, optics, choice);  // Before the tomography, which can take hours.
  const Split split(system, optics, choice);
  const auto truths = sensors_where(system, [&](std::size_t s) { return system.sensors[s].is_truth; });
  const auto optional = sensors_where(
      system, [&](std::size_t s) { return system.sensors[s].is_optional && !system.sensors[s].is_truth; });
  std::vector<std::vector<std::size_t>> left_out{truths};
  left_out[0].insert(left_out[0].end(), split.stars.begin(), split.stars.end());
  if (left_out[0].empty() && optional.empty() && std::ranges::all_of(optics.mirrors, &MirrorOptics::is_common))
    return tomography(interaction, system, optics, settings);
  require_memory(static_cast<double>(sizeof(float) * interaction.values.size() * (optional.size() + 2)),
                 "a matrix for each optional sensor", "make fewer sensors optional");

  const bool has_others = system.sensors.size() > left_out[0].size() + 1;
  const auto changes_tomography = [&](std::size_t s) { return has_others && std::ranges::count(left_out[0], s) == 0; };
  for (const std::size_t s : optional) {
    if (changes_tomography(s)) left_out.emplace_back(left_out[0]).push_back(s);
  }
  std::vector<Reconstructor> parts = tomography_without(interaction, system, split.optics, settings, left_out);
  Reconstructor result = std::move(parts[0]);
  SplitTomography tomography(interaction, system, split, settings, result);
  for (std::size_t next = 1; const std::size_t s : optional) {
    if (changes_tomography(s)) {
      tomography.add_matrix_without(s, std::move(parts[next++].matrix));
    } else {
      // Without the only laser, the high orders relax.
      const bool is_star = std::ranges::count(split.stars, s) > 0;
      tomography.add_matrix_without(s, is_star ? result.matrix : std::vector<float>(result.matrix.size()));
    }
  }
  tomography.complete(result.matrix, {});
  for (const std::size_t s : truths) tomography.add_truth_matrix(s);
  tomography.add_polc_interaction();
  return result;
}

}  // namespace tau0::reconstruction
