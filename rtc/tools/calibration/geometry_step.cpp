#include "rtc/tools/calibration/geometry_step.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <sstream>

#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/formats/control/saving.hpp"
#include "rtc/tools/calibration/solution.hpp"
#include "rtc/tools/calibration/steps.hpp"
#include "rtc/tools/reconstruction/derived_config.hpp"

namespace tau0::calibration {
namespace {

/// With the controller's dark, if that was measured and no other is given.
void take_frames(RemoteLoop& loop, std::size_t s, const std::filesystem::path& folder,
                 geometry::SensorRequest& request) {
  const Sensor& sensor = loop.system().sensors[s];
  const Exposure exposure = expose(loop, std::vector{s}, default_raw_frames, "geometry", default_raw_frames)[s];
  request.frame = folder / "frames.fits";
  write_fits(request.frame, {exposure.frames, sensor.height, sensor.width}, "raw frames", exposure.stack);
  const std::vector<float> dark = loop.array(sensor_key(s, "dark"));
  if (request.dark || std::ranges::count(dark, dark[0]) == std::ssize(dark)) return;
  request.dark = folder / "measured-dark.fits";
  write_fits(*request.dark, {sensor.height, sensor.width}, "dark", dark);
}

/// The entry's keys take the place of all that holds for the former geometry only.
reconstruction::ConfigChanges changes_for(const RemoteLoop& loop, std::size_t s,
                                          const geometry::SensorRequest& request) {
  reconstruction::ConfigChanges changes{{"reconstructor.matrix", "null"}};
  if (loop.is_pseudo_open()) changes[polc_interaction_key] = "null";
  for (std::size_t any = 0; any < loop.system().sensors.size(); ++any) {
    for (const char* key : {"matrix_without", "truth.matrix", "truth_offset"}) changes[sensor_key(any, key)] = "";
  }
  for (const KeyRow* row : keys_in(Owner::sensor, "")) {
    const bool is_outdated = row->name == "corners" || row->name == "grid" || row->name == "reference" ||
                             row->name == "min_flux" || row->name == "bad_pixels" || row->name == "window_thresholds";
    if (is_outdated || !row->applies_to(request.type)) changes[sensor_key(s, std::string(row->name))] = "";
  }
  const std::filesystem::path folder = absolute(std::filesystem::path(request.out));
  auto leaves = nlohmann::json::parse(read_json_text(folder / "sensor.json")).flatten();
  for (const char* key : {"/dark", "/valid", "/corners", "/bad_pixels", "/grid/valid"}) {
    if (leaves.contains(key) && leaves[key].is_string())
      leaves[key] = (folder / leaves[key].get<std::string>()).string();
  }
  const nlohmann::json entry = leaves.unflatten();
  for (const auto& item : entry.items()) changes[sensor_key(s, item.key())] = item.value().dump();
  const Sensor& sensor = loop.system().sensors[s];
  const std::size_t window = entry.value("window", std::size_t{0});
  if (window == 0 || !uses_spot(sensor.centroider) || loop.array(sensor_key(s, "spot")).size() == window * window)
    return changes;
  changes[sensor_key(s, "spot")] = "";
  // A matched filter does without, until a calibration measures another.
  if (sensor.centroider != Centroider::matched_filter || window < least_matched_window || window > max_held_window) {
    for (const char* key : {"centroider", "spot_frames", "max_shift", "read_noise", "counts_per_electron"})
      changes[sensor_key(s, key)] = "";
    loop.listener().warn(
        fmt::format("the spot of the {} centroider is for the former windows, so new ones get the "
                    "centre of gravity",
                    name_of(sensor.centroider)));
  }
  return changes;
}

void apply_bad_pixels(RemoteLoop& loop, std::size_t s, std::span<const float> wanted, std::span<const float> former) {
  if (std::ranges::equal(wanted, former)) return;
  const Sensor& sensor = loop.system().sensors[s];
  const std::string key = sensor_key(s, "bad_pixels");
  loop.set(std::array{wanted.empty() ? Setting{key, "null"} : loop.upload(key, {sensor.height, sensor.width}, wanted)});
  loop.listener().result("set", key);
}

void apply_geometry(RemoteLoop& loop, std::size_t s, const control::Client& client,
                    const geometry::SensorRequest& request) {
  const TemporaryFolder folder;
  const control::SavedConfig saved = control::save_configuration(client, folder.path());
  const Sensor former = load_config(saved.config, Role::simulator).system.sensors.at(s);
  write_text(saved.config, reconstruction::derived_config(saved.config, folder.path(), changes_for(loop, s, request)));
  if (const Config wanted = load_config(saved.config, Role::simulator); wanted.system.sensors.at(s) == former) {
    loop.listener().result("", "the controller has this geometry already, and keeps its calibration");
    return apply_bad_pixels(loop, s, wanted.parameters.sensors.at(s).bad_pixels, request.bad_pixels);
  }
  if (saved.has_matrix) {
    std::filesystem::path kept;
    for (int number = 1; kept.empty() || exists(kept); ++number)
      kept = std::filesystem::path(request.out) / fmt::format("former-{:04}", number);
    control::save_configuration(client, kept);
    loop.listener().result("", "the matrix does not fit it; tau0 ctl load " + kept.string() + " goes back");
  }
  static_cast<void>(client.load(saved.config));
  loop.listener().result("", "the controller has this geometry now");
}

}  // namespace

void run_geometry_step(const GeometryOptions& options, ProgressListener& listener) {
  RemoteLoop loop(options.connection, listener);
  const std::vector<std::size_t> sensors = chosen_sensors(loop.system(), options.sensor, true);
  if (sensors.size() > 1) throw InputError("the controller has several sensors", "give --name, for one at a time");
  const Sensor& sensor = loop.system().sensors[sensors[0]];
  geometry::SensorRequest request = options.request;
  request.name = sensor.name;
  request.pixel_type = sensor.pixel_type;
  request.bad_pixels = loop.optional_array(sensor_key(sensors[0], "bad_pixels"));
  const TemporaryFolder frames;
  if (request.frame.empty()) {
    take_frames(loop, sensors[0], frames.path(), request);
    request.frame_name = fmt::format("sensor \"{}\"", sensor.name);
  }
  const auto [text, warnings] = write_sensor_files(request);
  std::istringstream lines(text + "check " + (std::filesystem::path(request.out) / "overlay.png").string());
  std::string step = "geometry";
  for (std::string line; std::getline(lines, line); step.clear())
    listener.result(step, (step.empty() ? "" : sensor.name + ": ") + line);
  for (const std::string& warning : warnings) listener.warn(warning);
  if (options.applies) apply_geometry(loop, sensors[0], options.connection.open(), request);
}

}  // namespace tau0::calibration
