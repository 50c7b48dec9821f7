#include "rtc/tools/calibration/result_folder.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <fstream>

#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/config/json_node.hpp"

namespace tau0::calibration {
namespace {

namespace fs = std::filesystem;
using OrderedJson = nlohmann::ordered_json;

/// "sensors[0].dark" is "/sensors/0/dark".
OrderedJson::json_pointer pointer_to(std::string key) {
  std::erase(key, ']');
  std::ranges::replace_if(
      key, [](char letter) { return letter == '.' || letter == '['; }, '/');
  return OrderedJson::json_pointer(fmt::format("/{}", key));
}

void move_paths(OrderedJson& config, const fs::path& from, const fs::path& to) {
  const OrderedJson leaves = config.flatten();
  for (const auto& leaf : leaves.items()) {
    if (!leaf.value().is_string() || leaf.key().ends_with("/name") || leaf.key() == "/label") continue;
    const auto& text = leaf.value().get_ref<const std::string&>();
    const std::string file = split_extension(text).first;
    if (std::error_code ignored; fs::path(file).is_absolute() || !is_regular_file(from / file, ignored)) continue;
    config[OrderedJson::json_pointer(leaf.key())] =
        relative(absolute(from / file), absolute(to)).string() + text.substr(file.size());
  }
}

/// A new array is in tau0's own order and sign, whatever was declared for the one that it replaces.
void drop_conventions(OrderedJson& section, const std::string& array) {
  if (array != "matrix" && array != "reference") return;
  for (const char* key : {"transpose", "negate", "interleaved", "side_by_side", "valid_slopes"})
    section.erase((array == "reference" ? "reference_" : "") + std::string(key));
}

}  // namespace

Trial::~Trial() {
  if (undoing_.empty()) return;
  try {
    loop_.set(undoing_);
  } catch (const std::exception& error) {
    loop_.listener().warn(
        fmt::format("the controller's former darks and thresholds could not be put back: {}", error.what()));
  }
}

void Trial::set_array(const std::string& key, const Shape& shape, std::span<const float> values) {
  const fs::path former = former_.path() / (key + ".fits");
  write_fits(former, shape, "from before the calibration", loop_.array(key));
  undoing_.push_back({key, "former.fits", former});
  loop_.set(std::array{loop_.upload(key, shape, values)});
}

void Trial::set_number(const std::string& key, const std::string& value) {
  undoing_.push_back({key, fmt::format("{}", loop_.number(key).value_or(0))});
  loop_.set(std::array{Setting{key, value}});
}

ResultFolder::ResultFolder(fs::path folder)
    : folder_(std::move(folder)), aside_(folder_ / fmt::format("calibration.{}.partial", getpid())) {
  std::error_code ignored;
  is_new_ = !exists(folder_, ignored);
  prepare_folder(folder_);
  remove_all(aside_, ignored);
}

fs::path ResultFolder::pending(const std::string& name) const {
  prepare_folder(aside_);  // Only now, so that a step that is killed while it measures leaves nothing.
  return aside_ / name;
}

ResultFolder::~ResultFolder() {
  std::error_code ignored;
  remove_all(aside_, ignored);
  if (is_new_) remove(folder_, ignored);  // Only if it is empty.
}

void ResultFolder::carry_over(const RemoteLoop& loop, const Config& config,
                              std::map<std::string, std::string>& changes) const {
  const auto carry_array = [&](const std::string& key, const std::string& file, const Shape& shape,
                               std::span<const float> configured) {
    if (changes.contains(key)) return;
    const std::vector<float> live = loop.array(key);
    if (std::ranges::equal(live, configured)) return;
    write_fits(pending(file), shape, key, live);
    changes[key] = OrderedJson(file).dump();
  };
  const auto carry_number = [&](const std::string& key, double configured) {
    const double live = loop.number(key).value_or(configured);
    if (std::abs(live - configured) > 1e-5 * std::abs(configured)) changes[key] = fmt::format("{}", live);
  };
  const System& system = config.system;
  const Parameters& parameters = config.parameters;
  carry_number("controller.gain", parameters.gain);
  carry_number("controller.leak", parameters.leak);
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    const Sensor& sensor = system.sensors[s];
    const SensorCalibration& own = parameters.sensors[s];
    carry_array(sensor_key(s, "reference"), file_for_sensor("reference.fits", system, s), {sensor.slope_count()},
                own.reference);
    if (sensor.type == SensorType::slopes) continue;
    carry_array(sensor_key(s, "dark"), file_for_sensor("dark.fits", system, s), {sensor.height, sensor.width},
                own.dark);
    carry_array(sensor_key(s, "flat"), file_for_sensor("flat.fits", system, s), {sensor.height, sensor.width},
                own.flat);
    carry_number(sensor_key(s, "threshold"), own.threshold);
    carry_number(sensor_key(s, "min_flux"), own.min_flux);
  }
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const std::size_t first = system.first_actuator(m);
    const std::size_t count = system.mirrors[m].actuators;
    carry_number(mirror_key(m, "limit"), parameters.limit[first]);
    carry_array(mirror_key(m, "offset"), fmt::format("offset-{}.fits", m), {count},
                std::span(parameters.offset).subspan(first, count));
    carry_array(mirror_key(m, "user_offset"), fmt::format("user-offset-{}.fits", m), {count},
                std::span(parameters.user_offset).subspan(first, count));
  }
}

void ResultFolder::derive_config(const fs::path& config, const std::map<std::string, std::string>& changes) const {
  OrderedJson json = OrderedJson::parse(read_json_text(config), nullptr, true, true);
  move_paths(json, config.parent_path(), folder_);
  for (const auto& [key, value] : changes) {
    const auto pointer = pointer_to(key);
    if (!value.empty()) {
      json[pointer] = OrderedJson::parse(value);
      drop_conventions(json[pointer.parent_pointer()], pointer.back());
    } else if (json.contains(pointer)) {
      json[pointer.parent_pointer()].erase(pointer.back());
    }
  }
  write_text(pending("config.json"), json.dump(2) + "\n");
}

void ResultFolder::refuse_to_replace(std::span<const fs::path> inputs) const {
  for (const auto& entry : fs::directory_iterator(aside_))
    tau0::refuse_to_replace(folder_ / entry.path().filename(), inputs);
}

void ResultFolder::commit() const {
  const std::vector<fs::path> files{fs::directory_iterator(aside_), fs::directory_iterator()};
  for (const fs::path& file : files) rename(file, folder_ / file.filename());
}

fs::path file_for_sensor(const fs::path& file, const System& system, std::size_t sensor) {
  if (system.sensors.size() == 1) return file;
  const std::string& name = system.sensors[sensor].name;
  const bool is_plain = std::ranges::all_of(
      name, [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '-' || letter == '_'; });
  return file.parent_path() / fmt::format("{}-{}{}", file.stem().string(), is_plain ? name : fmt::format(".{}", sensor),
                                          file.extension().string());
}

}  // namespace tau0::calibration
