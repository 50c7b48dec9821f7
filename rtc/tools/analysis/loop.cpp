#include "rtc/tools/analysis/loop.hpp"

#include <fmt/format.h>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/tools/analysis/telemetry_source.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"

namespace tau0::analysis {
namespace {

std::optional<std::string> given_or_kept(const std::optional<std::string>& given, const TelemetryOptions& options,
                                         const char* name) {
  if (given || !options.folder) return given;
  const std::filesystem::path kept = std::filesystem::path(*options.folder) / name;
  std::error_code ignored;
  return exists(kept, ignored) ? std::optional(kept.string()) : std::nullopt;
}

/// From slopes × modes to slopes × actuators.
std::vector<float> for_actuators(std::span<const float> modal, const Loop& loop) {
  std::vector<float> zonal(loop.system.slope_count() * loop.system.actuator_count());
  algebra::add_product(zonal, {modal, loop.system.modes},
                       {*loop.parameters->modal.inverse, loop.system.actuator_count()});
  return zonal;
}

/// That of a modal loop may have been measured in its modes.
void read_measured(const std::string& name, Loop& loop) {
  const System& system = loop.system;
  reconstruction::ExpectedShape expected{system.actuator_count(),
                                         fmt::format("the loop has {} actuators", system.actuator_count())};
  for (const Sensor& sensor : system.sensors) expected.sensors.push_back(sensor.slope_count());
  if (system.modes > 0) {
    expected.source += fmt::format(" and {} modes", system.modes);
    if (ArrayFile::open(name)->shape() == Shape{system.slope_count(), system.modes}) expected.columns = system.modes;
  }
  loop.is_interaction_zonal = expected.columns == system.actuator_count();
  std::vector<float> values = reconstruction::read_interaction(name, {}, expected).values;
  const std::size_t columns = loop.is_interaction_zonal ? system.actuator_count() : system.modes;
  if (values.size() != system.slope_count() * columns || first_non_finite(values) < values.size()) {
    throw InputError(fmt::format("{} needs to be {} × {} (slopes × actuators), and finite", name, system.slope_count(),
                                 system.actuator_count()));
  }
  loop.interaction = loop.is_interaction_zonal ? std::move(values) : for_actuators(values, loop);
}

/// Nothing for a matrix of zeros.
std::vector<float> pseudo_inverse(const Matrix& matrix) {
  const algebra::Dense inverse = transpose(dual_rows(to_dense(matrix), rounding_share));
  if (std::ranges::all_of(inverse.values, [](double value) { return value == 0; })) return {};
  return {inverse.values.begin(), inverse.values.end()};
}

/// Lasers that share the low orders with natural stars, or with mirrors of their own.
bool may_be_split(const Loop& loop) {
  if (!loop.optics) return std::ranges::any_of(loop.system.sensors, &Sensor::is_slow);
  const std::vector<SensorOptics>& sensors = loop.optics->sensors;
  const auto is_blind = [](const SensorOptics& sensor) { return !sensor.sees_tilt; };
  return (std::ranges::any_of(sensors, is_blind) && !std::ranges::all_of(sensors, is_blind)) ||
         !std::ranges::all_of(loop.optics->mirrors, &MirrorOptics::is_common);
}

void find_interaction(const TelemetryOptions& options, Loop& loop) {
  const auto& in_use = loop.parameters->pseudo_open_loop.interaction;
  const auto file = given_or_kept(options.interaction, options, kept_interaction_name);
  loop.is_interaction_measured = file || in_use;
  if (file) {
    read_measured(*file, loop);
  } else if (in_use) {
    loop.interaction = *in_use;
    loop.is_interaction_zonal = true;
    if (may_be_split(loop)) {
      loop.obstacles.modes = InputError("with split tomography, POLC's interaction matrix lacks the lasers' low orders",
                                        "give --interaction FILE, with the measured one");
    }
  } else {
    loop.interaction = pseudo_inverse(*loop.parameters->matrix);
    if (loop.system.modes > 0 && !loop.interaction.empty()) loop.interaction = for_actuators(loop.interaction, loop);
    if (loop.parameters->mode != LoopMode::closed) return;
    loop.assumptions.emplace_back(
        loop.system.modes > 0
            ? "the matrix is taken to measure each mode in full; if it is regularised, give --interaction FILE"
            : "the interaction matrix is taken to be the reconstructor's inverse, which is wrong if that has modal "
              "gains or damping: give --interaction FILE");
  }
}

/// Such as one that only takes an offload.
void note_mirrors_without_modes(Loop& loop) {
  const System& system = loop.system;
  for (std::size_t m = 0; system.modes > 0 && !loop.is_interaction_zonal && m < system.mirrors.size(); ++m) {
    const auto rows =
        std::span(*loop.parameters->modal.basis)
            .subspan(system.first_actuator(m) * system.modes, std::size_t{system.mirrors[m].actuators} * system.modes);
    if (std::ranges::any_of(rows, [](float value) { return value != 0; })) continue;
    loop.assumptions.push_back(fmt::format(
        R"(no mode moves the mirror "{}", so what it does counts as turbulence: give --interaction FILE, of slopes × actuators)",
        system.mirrors[m].name));
  }
}

void find_delays(const TelemetryOptions& options, Loop& loop) {
  const PseudoOpenLoop& law = loop.parameters->pseudo_open_loop;
  const Predictor& predictor = loop.parameters->predictor;
  const double in_law = predictor.weights && !law.interaction ? predictor.delay_frames : law.delay_frames;
  for (std::size_t m = 0; m < loop.system.mirrors.size(); ++m) {
    const double known = loop.has_mirror_model() && !law.interaction ? loop.optics->mirrors[m].delay_frames : in_law;
    loop.delay_frames.push_back(options.delay_frames.value_or(known));
  }
  loop.is_delay_stated = options.delay_frames || loop.has_mirror_model();
  if (loop.is_delay_stated || law.interaction || loop.parameters->mode != LoopMode::closed) return;
  loop.assumptions.push_back(fmt::format(
      "the loop's delay is taken to be {:g} frames: give --delay FRAMES, from tau0 calibrate delay", in_law));
}

}  // namespace

bool Loop::has_plain_centroids(std::size_t sensor) const noexcept {
  return system.sensors[sensor].centroider == Centroider::centre_of_gravity &&
         !parameters->sensors[sensor].thresholds_windows() &&
         std::ranges::none_of(system.plugins, [&](const Plugin& plugin) { return plugin.sensor == sensor; });
}

std::optional<Optics> optics_of(const TelemetryOptions& options, const System& system) {
  if (!options.diameter_m && !options.pixel_arcsec && !options.obstruction) {
    const auto file = given_or_kept(options.optics, options, kept_optics_name);
    return file ? std::optional(load_optics(*file, system)) : std::nullopt;
  }
  if (options.optics)
    throw InputError("--optics has the telescope's dimensions, so --diameter, --obstruction and --pixel-arcsec cannot");
  if (!options.diameter_m) throw InputError("the telescope's diameter is missing", "give --diameter METRES");
  if (!options.pixel_arcsec) throw InputError("the sensors' pixel scale is missing", "give --pixel-arcsec ARCSEC");
  Optics optics;
  optics.telescope.diameter_m = *options.diameter_m;
  optics.telescope.obstruction = options.obstruction.value_or(0);
  optics.sensors.resize(system.sensors.size(), SensorOptics{.pixel_arcsec = *options.pixel_arcsec});
  return optics;
}

algebra::Dense dual_rows(const algebra::Dense& rows, double least_share) {
  if (rows.empty()) return {};
  auto [values, vectors] = algebra::eigensystem(algebra::product(rows, transposed(rows)));
  if (!(values[0] > 0)) return {rows.rows, rows.columns};
  const auto is_kept = [least = least_share * least_share * values[0]](double value) { return value > least; };
  vectors.resize_rows(static_cast<std::size_t>(std::ranges::count_if(values, is_kept)));
  algebra::Dense scaled = algebra::product(vectors, rows);
  for (std::size_t mode = 0; mode < scaled.rows; ++mode) algebra::scale(scaled.row(mode), 1 / values[mode]);
  return algebra::product(transposed(vectors), scaled);
}

algebra::Dense to_dense(const Matrix& matrix) {
  algebra::Dense rows(matrix.outputs(), matrix.slopes());
  std::vector<float> buffer(matrix.slopes());
  for (std::size_t a = 0; a < rows.rows; ++a) std::ranges::copy(matrix.rows(a, buffer), rows.row(a).begin());
  return rows;
}

std::optional<InputError> obstacle_of_sensors(const System& system, const Parameters& parameters) {
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    const Sensor& sensor = system.sensors[s];
    if (!sensor.is_slow() && parameters.sensors[s].gain == 1) continue;
    return InputError(
        fmt::format("sensor \"{}\" has a {} of its own, so no one transfer function describes a mode's loop",
                    sensor.name, sensor.is_slow() ? "rate" : "gain"),
        sensor.is_slow() ? "set its gain and its filter by hand" : "set its gain to 1");
  }
  return std::nullopt;
}

Loop describe_loop(const TelemetryOptions& options, TelemetrySource& source) {
  if (const Loop* own = source.own_loop()) return *own;
  Loop loop;
  loop.source = options.folder.value_or(options.at.value_or(""));
  loop.system = source.system();
  loop.parameters = source.main_parameters(options.first_frame);
  loop.optics = optics_of(options, loop.system);
  loop.obstacles.law = loop.obstacles.tuning = obstacle_of_sensors(loop.system, *loop.parameters);
  find_interaction(options, loop);
  note_mirrors_without_modes(loop);
  find_delays(options, loop);
  loop.clipped_share = source.clipped_share(options.first_frame);
  return loop;
}

}  // namespace tau0::analysis
