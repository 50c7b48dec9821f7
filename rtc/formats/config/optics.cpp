#include "rtc/formats/config/optics.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/config/geometry.hpp"

namespace tau0 {
namespace {

constexpr int optics_format = 1;
constexpr std::size_t max_layers = 64;
constexpr std::size_t max_vibrations = 64;
constexpr std::size_t max_seeing_changes = 10'000;
constexpr std::size_t max_outages = 1000;
constexpr std::size_t max_zernikes = 230;  // Up to the radial order 20.
constexpr std::size_t max_directions = 441;
constexpr std::size_t max_grid_side = 1024;
constexpr double highest_m = 50'000;
constexpr double widest_arcsec = 1800;
constexpr std::array<std::string_view, 4> mirror_kind_names{"deformable", "tip-tilt", "jitter", "focus"};

/// Leaves the target alone if the key is not there.
template <class Target>
void read_within(const JsonNode& node, std::string_view key, double least, double most, Target& target) {
  if (const auto value = node.find(key)) target = value->number_within(least, most);
}

Xy read_xy(const JsonNode& node, double most) {
  const auto pair = node.items(2, 2);
  return {pair[0].number_within(-most, most), pair[1].number_within(-most, most)};
}

TelescopeOptics read_telescope(const JsonNode& node) {
  node.allow_keys({"diameter_m", "obstruction", "vibrations"});
  TelescopeOptics telescope{.diameter_m = node.at("diameter_m").number_within(0.001, 200)};
  read_within(node, "obstruction", 0, 0.9, telescope.obstruction);
  const auto lines = node.find("vibrations");
  for (const JsonNode& line : lines ? lines->items(0, max_vibrations) : std::vector<JsonNode>{}) {
    line.allow_keys({"frequency_hz", "rms_arcsec", "direction_deg"});
    Vibration vibration{line.at("frequency_hz").positive(), line.at("rms_arcsec").number_within(0, 100)};
    read_within(line, "direction_deg", -360, 360, vibration.direction_deg);
    telescope.vibrations.push_back(vibration);
  }
  return telescope;
}

double read_r0_m(const JsonNode& node) {
  return node.at("r0_m").number_within(1e-4, 1e6);
}

std::vector<SeeingChange> read_seeing_changes(const JsonNode& node) {
  std::vector<SeeingChange> changes;
  for (const JsonNode& entry : node.items(0, max_seeing_changes)) {
    entry.allow_keys({"time_s", "r0_m"});
    const JsonNode time = entry.at("time_s");
    const double before_s = changes.empty() ? 0 : changes.back().time_s;
    if (time.number() <= before_s)
      time.expected(fmt::format("a time after {:g} s", before_s), "the changes go in order; atmosphere.r0_m is at 0 s");
    changes.push_back({time.number(), read_r0_m(entry)});
  }
  return changes;
}

AtmosphereOptics read_atmosphere(const JsonNode& node) {
  node.allow_keys({"r0_m", "outer_scale_m", "layers", "changes"});
  AtmosphereOptics atmosphere{.r0_m = read_r0_m(node)};
  if (const auto changes = node.find("changes")) atmosphere.changes = read_seeing_changes(*changes);
  read_within(node, "outer_scale_m", 0.001, 10'000, atmosphere.outer_scale_m);
  double sum = 0;
  for (const JsonNode& entry : node.at("layers").items(1, max_layers)) {
    entry.allow_keys({"altitude_m", "share", "wind_m_s", "wind_deg"});
    TurbulentLayer layer{entry.at("altitude_m").number_within(0, highest_m), entry.at("share").positive()};
    read_within(entry, "wind_m_s", 0, 200, layer.wind_m_s);
    read_within(entry, "wind_deg", -360, 360, layer.wind_deg);
    atmosphere.layers.push_back(layer);
    sum += layer.share;
  }
  for (TurbulentLayer& layer : atmosphere.layers) layer.share /= sum;
  return atmosphere;
}

SodiumLayer read_sodium(const JsonNode& node, const std::vector<SensorOptics>& sensors, double top_m) {
  node.allow_keys({"thickness_m", "drift_m", "drift_hz"});
  SodiumLayer sodium;
  read_within(node, "thickness_m", 0, highest_m, sodium.thickness_m);
  read_within(node, "drift_m", 0, highest_m, sodium.drift_m);
  if (sodium.drift_m > 0 || node.find("drift_hz")) sodium.drift_hz = node.at("drift_hz").positive();
  const double depth_m = sodium.drift_m + sodium.thickness_m / 2;
  for (const SensorOptics& sensor : sensors) {
    if (!sensor.star.altitude_m || *sensor.star.altitude_m - depth_m > top_m) continue;
    node.fail(fmt::format("this reaches down to {:g} m, but must stay above all layers and mirrors, which reach {:g} m",
                          *sensor.star.altitude_m - depth_m, top_m),
              "its mean height is each laser's altitude_m");
  }
  return sodium;
}

std::vector<Outage> read_outages(const JsonNode& node) {
  std::vector<Outage> outages;
  for (const JsonNode& entry : node.items(0, max_outages)) {
    entry.allow_keys({"time_s", "duration_s", "silent"});
    outages.push_back({entry.at("time_s").number_within(0, 1e9), entry.at("duration_s").positive()});
    entry.read("silent", outages.back().silent);
  }
  return outages;
}

void read_uplink(const JsonNode& node, SensorOptics& optics) {
  for (const char* key : {"launch_m", "jitter_arcsec"}) {
    const auto value = node.find(key);
    if (value && !optics.star.altitude_m)
      value->fail("this is for a laser guide star, but the sensor has no altitude_m", "sodium is at about 90000 m");
  }
  if (const auto launch = node.find("launch_m")) optics.launch_m = read_xy(*launch, 1000);
  read_within(node, "jitter_arcsec", 0, 100, optics.jitter_arcsec);
}

std::vector<float> read_window_gains(const JsonNode& node, const Sensor& sensor) {
  const auto file = node.array();
  if (size_of(file->shape()) != sensor.subapertures.size()) {
    node.fail(fmt::format("{} is {}, but needs a value for each of {} windows", file->name(), describe(file->shape()),
                          sensor.subapertures.size()));
  }
  std::vector<float> gains = file->read_all<float>();
  if (!std::ranges::all_of(gains, [](float gain) { return std::abs(gain) <= 10; }))
    node.fail(file->name() + " needs values from -10 to 10");
  return gains;
}

SensorOptics read_sensor_optics(const JsonNode& node, const Sensor& sensor, double top_m) {
  node.allow_keys({"direction_arcsec", "altitude_m", "sees_tilt", "wavelength_nm", "pixel_arcsec", "modulation",
                   "photons", "lamp_photons", "read_noise", "counts_per_electron", "bias", "gains", "sees_focus",
                   "launch_m", "spot_arcsec", "jitter_arcsec", "outages"});
  const auto refuse_unless = [&](std::string_view key, SensorType type) {
    const auto value = node.find(key);
    if (!value || sensor.type == type) return;
    value->fail(fmt::format("this is for a {} sensor, but \"{}\" is of type {}", name_of(type), sensor.name,
                            name_of(sensor.type)),
                "the sensors go in the configuration's order");
  };
  refuse_unless("pixel_arcsec", SensorType::shack_hartmann);
  refuse_unless("gains", SensorType::shack_hartmann);
  refuse_unless("spot_arcsec", SensorType::shack_hartmann);
  refuse_unless("modulation", SensorType::pyramid);

  SensorOptics optics;
  if (const auto direction = node.find("direction_arcsec"))
    optics.star.direction_arcsec = read_xy(*direction, widest_arcsec);
  if (const auto altitude = node.find("altitude_m")) {
    optics.star.altitude_m = altitude->number();
    if (altitude->number() <= top_m) {
      altitude->expected(fmt::format("an altitude above all layers and mirrors, which reach {:g} m", top_m),
                         "it is in metres; leave it out for a natural star");
    }
  }
  node.read("sees_tilt", optics.sees_tilt);
  node.read("sees_focus", optics.sees_focus);
  read_uplink(node, optics);
  read_within(node, "spot_arcsec", 0, 100, optics.spot_arcsec);
  if (const auto outages = node.find("outages")) optics.outages = read_outages(*outages);
  if (sensor.type == SensorType::shack_hartmann) optics.pixel_arcsec = node.at("pixel_arcsec").number_within(1e-4, 1e4);
  read_within(node, "wavelength_nm", 200, 30'000, optics.wavelength_nm);
  read_within(node, "modulation", 0, 30, optics.modulation);
  read_within(node, "photons", 0, 1e12, optics.photons);
  read_within(node, "lamp_photons", 0, 1e12, optics.lamp_photons);
  read_within(node, "read_noise", 0, 1e6, optics.read_noise);
  read_within(node, "counts_per_electron", 1e-6, 1e6, optics.counts_per_electron);
  read_within(node, "bias", -1e9, 1e9, optics.bias);
  if (const auto gains = node.find("gains")) optics.gains = read_window_gains(*gains, sensor);
  return optics;
}

void read_actuator_grid(const JsonNode& node, MirrorOptics& optics) {
  const auto file = node.array();
  const Shape& shape = file->shape();
  if (shape.size() != 2 || shape[0] > max_grid_side || shape[1] > max_grid_side) {
    node.fail(fmt::format("{} is {}, but needs two axes, y × x, of up to {} each", file->name(), describe(shape),
                          max_grid_side));
  }
  optics.rows = static_cast<std::uint32_t>(shape[0]);
  optics.columns = static_cast<std::uint32_t>(shape[1]);
  optics.cells = read_valid_points(node, *file, optics.columns);
}

std::vector<std::uint32_t> read_sensor_numbers(const JsonNode& node, std::size_t sensor_count) {
  std::vector<std::uint32_t> numbers;
  for (const JsonNode& item : node.items(1, max_sensors)) {
    const auto number = static_cast<std::uint32_t>(item.whole(0, static_cast<std::int64_t>(sensor_count) - 1));
    if (std::ranges::count(numbers, number) > 0) item.fail(fmt::format("sensor {} is listed twice", number));
    numbers.push_back(number);
  }
  return numbers;
}

MirrorOptics read_mirror_optics(const JsonNode& node, const Mirror& mirror, std::size_t sensor_count,
                                double diameter_m) {
  MirrorOptics optics;
  node.read("kind", optics.kind, mirror_kind_names);
  if (optics.kind == MirrorKind::tip_tilt) {
    node.allow_keys({"kind", "unit_arcsec", "delay_frames", "rotation_deg", "dead"});
  } else if (optics.kind == MirrorKind::jitter) {
    node.allow_keys({"kind", "sensors", "unit_arcsec", "delay_frames", "rotation_deg", "dead"});
  } else if (optics.kind == MirrorKind::focus) {
    node.allow_keys({"kind", "sensors", "unit_m", "delay_frames", "dead"});
  } else {
    node.allow_keys({"kind", "altitude_m", "pitch_m", "grid", "coupling", "unit_m", "delay_frames", "shift_m",
                     "rotation_deg", "dead"});
    read_within(node, "altitude_m", -highest_m, highest_m, optics.altitude_m);
    optics.pitch_m = node.at("pitch_m").number_within(diameter_m / max_grid_side, 10 * diameter_m);
    read_actuator_grid(node.at("grid"), optics);
    read_within(node, "coupling", 0.001, 0.9, optics.coupling);
    if (const auto shift = node.find("shift_m")) optics.shift_m = read_xy(*shift, diameter_m);
  }
  if (optics.tilts())
    optics.unit_arcsec = node.at("unit_arcsec").number_within(-1e6, 1e6);
  else
    optics.unit_m = node.at("unit_m").number_within(-10, 10);
  if (!optics.is_common()) optics.sensors = read_sensor_numbers(node.at("sensors"), sensor_count);
  if (optics.actuator_count() != mirror.actuators) {
    node.fail(fmt::format("this mirror has {} actuators, but \"{}\" of the configuration has {}",
                          optics.actuator_count(), mirror.name, mirror.actuators),
              "the mirrors go in the configuration's order");
  }
  if (const auto delay = node.find("delay_frames"))
    optics.delay_frames = static_cast<std::uint32_t>(delay->whole(1, 100));
  read_within(node, "rotation_deg", -360, 360, optics.rotation_deg);
  const auto dead = node.find("dead");
  for (const JsonNode& actuator : dead ? dead->items(0, mirror.actuators) : std::vector<JsonNode>{})
    optics.dead.push_back(static_cast<std::uint32_t>(actuator.whole(0, std::int64_t{mirror.actuators} - 1)));
  return optics;
}

ScienceOptics read_science(const JsonNode& node) {
  node.allow_keys({"wavelength_nm", "directions_arcsec", "ncpa_nm"});
  ScienceOptics science;
  read_within(node, "wavelength_nm", 200, 30'000, science.wavelength_nm);
  if (const auto directions = node.find("directions_arcsec")) {
    science.directions_arcsec.clear();
    for (const JsonNode& direction : directions->items(1, max_directions))
      science.directions_arcsec.push_back(read_xy(direction, widest_arcsec));
  }
  const auto ncpa = node.find("ncpa_nm");
  for (const JsonNode& rms : ncpa ? ncpa->items(0, max_zernikes) : std::vector<JsonNode>{})
    science.ncpa_nm.push_back(rms.number_within(-1e5, 1e5));
  return science;
}

std::vector<JsonNode> one_for_each(const JsonNode& root, const char* key, std::size_t count) {
  std::vector<JsonNode> nodes = root.at(key).items(1, std::max(max_sensors, max_mirrors));
  if (nodes.size() != count) {
    root.at(key).fail(fmt::format("found {} {}, but the configuration has {}", nodes.size(), key, count),
                      "give an entry for each, in the configuration's order");
  }
  return nodes;
}

}  // namespace

Optics load_optics(const std::filesystem::path& path, const System& system) {
  const JsonNode root = JsonNode::parse_file(path);
  root.require_format(optics_format);
  if (root.find("rate_hz")) {
    root.fail("this is a controller's configuration, but needs to be an optics file",
              "tau0 init PRESET DIR --optics writes one to start from");
  }
  root.allow_keys({"format", "telescope", "atmosphere", "sensors", "mirrors", "science", "sodium"});

  Optics optics{path, root.named_files(), read_telescope(root.at("telescope")), read_atmosphere(root.at("atmosphere"))};
  optics.inputs.push_back(path);
  double top_m = 0;
  for (const TurbulentLayer& layer : optics.atmosphere.layers) top_m = std::max(top_m, layer.altitude_m);
  for (const JsonNode& node : one_for_each(root, "mirrors", system.mirrors.size())) {
    optics.mirrors.push_back(read_mirror_optics(node, system.mirrors[optics.mirrors.size()], system.sensors.size(),
                                                optics.telescope.diameter_m));
    top_m = std::max(top_m, optics.mirrors.back().altitude_m);
  }
  for (const JsonNode& node : one_for_each(root, "sensors", system.sensors.size()))
    optics.sensors.push_back(read_sensor_optics(node, system.sensors[optics.sensors.size()], top_m));
  if (const auto sodium = root.find("sodium")) optics.sodium = read_sodium(*sodium, optics.sensors, top_m);
  if (const auto science = root.find("science")) optics.science = read_science(*science);
  return optics;
}

}  // namespace tau0
