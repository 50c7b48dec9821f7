#include "rtc/formats/recording/description.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/config/plugins.hpp"
#include "rtc/formats/recording/array_store.hpp"
#include "rtc/realtime/monitoring/journal.hpp"

namespace tau0::recording {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::int64_t most_count = 100'000'000;

/// Pixel numbers, as pairs that an f32 holds exactly.
std::string store_pixels(const std::string& kind, std::span<const std::uint32_t> pixels, std::uint32_t width,
                         ArrayStore& store) {
  std::vector<float> values;
  for (const std::uint32_t pixel : pixels) {
    const std::uint32_t row = pixel / width;
    values.insert(values.end(), {static_cast<float>(pixel % width), static_cast<float>(row)});
  }
  return store.keep(kind, {pixels.size(), 2}, values);
}

Json describe(const Sensor& sensor, const StoredGeometry::Names& arrays) {
  Json pupils = Json::array();
  for (const Point& pupil : sensor.pupils) pupils.push_back({pupil.x, pupil.y});
  Json json{{"name", sensor.name},
            {"type", name_of(sensor.type)},
            {"width", sensor.width},
            {"height", sensor.height},
            {"pixel_type", name_of(sensor.pixel_type)},
            {"window", sensor.window},
            {"centroider", name_of(sensor.centroider)},
            {"max_shift", sensor.max_shift},
            {"pupils", pupils},
            {"sites", arrays.sites},
            {"slopes", sensor.slope_count()},
            {"frame_offset", sensor.frame_offset}};
  if (sensor.is_slow()) json["rate_divisor"] = sensor.rate_divisor;
  if (sensor.is_optional) json["optional"] = true;
  if (sensor.is_truth) json["truth"] = true;
  if (!arrays.background.empty()) json["background"] = arrays.background;
  if (const auto& readout = sensor.readout) {
    json["readout"] = {{"packing", packing_names.at(static_cast<std::size_t>(readout->packing))},
                       {"width", readout->width},
                       {"pixels", readout->pixels},
                       {"header_pixels", readout->header_pixels}};
    if (!arrays.pixel_map.empty()) json["readout"]["pixel_map"] = arrays.pixel_map;
  }
  return json;
}

std::uint32_t count_at(const JsonNode& node, const char* key, std::int64_t least, std::int64_t most = most_count) {
  return static_cast<std::uint32_t>(node.at(key).whole(least, most));
}

/// An engine reads their pixels unchecked, so each is checked here.
std::vector<Point> read_subapertures(const JsonNode& node, const Sensor& sensor, std::size_t count) {
  const std::vector<float> values =
      with_context(node.where(), [&] { return load_array(node.folder(), node.text(), 2 * count); });
  std::vector<Point> subapertures;
  for (std::size_t i = 0; i < count; ++i) {
    const double x = sensor.type == SensorType::slopes ? static_cast<double>(i) : values[2 * i];
    const double y = values[2 * i + 1];
    for (const Point& pupil : sensor.pupils) {
      if (x < 0 || y < 0 || x + pupil.x < 0 || y + pupil.y < 0 || x + pupil.x + sensor.window > sensor.width ||
          y + pupil.y + sensor.window > sensor.height)
        node.fail(fmt::format("subaperture {} lies outside the frame", i));
    }
    subapertures.push_back({static_cast<std::int32_t>(x), static_cast<std::int32_t>(y)});
  }
  return subapertures;
}

std::vector<std::uint32_t> read_pixels(const JsonNode& node, std::uint32_t width, std::size_t end, std::size_t most) {
  const std::vector<float> values = with_context(node.where(), [&] {
    const std::size_t size = size_of(open_stored(node.folder(), node.text())->shape());
    return load_array(node.folder(), node.text(), 2 * std::min(size / 2, most));
  });
  std::vector<std::uint32_t> pixels;
  for (std::size_t i = 0; i < values.size(); i += 2) {
    const double pixel = values[i] + double{values[i + 1]} * width;
    if (pixel < 0 || pixel >= static_cast<double>(end))
      node.fail(fmt::format("pixel {} lies outside the frame", i / 2));
    pixels.push_back(static_cast<std::uint32_t>(pixel));
  }
  return pixels;
}

/// The recorded pixels are images, but the order of their arrival fixes that of the sums.
Readout read_recorded_readout(const JsonNode& node, const Sensor& sensor) {
  Readout readout{.packing = node.at("packing").choice<Packing>(packing_names),
                  .width = count_at(node, "width", 1, max_frame_side),
                  .pixels = count_at(node, "pixels", 1, max_frame_pixels),
                  .header_pixels = count_at(node, "header_pixels", 0, max_frame_pixels)};
  const auto map = node.find("pixel_map");
  if (map) readout.map = read_pixels(*map, readout.width, readout.pixels, sensor.pixel_count());
  const bool holds_image =
      map ? readout.map.size() == sensor.pixel_count()
          : readout.width >= sensor.width && readout.raw_pixel(sensor.pixel_count() - 1, sensor.width) < readout.pixels;
  if (!holds_image || readout.rows() > max_frame_side || readout.pixels % group_of(readout.packing).pixels != 0)
    node.fail("it does not fit the image");
  return readout;
}

Sensor read_sensor(const JsonNode& node) {
  Sensor sensor{.name = node.at("name").text(),
                .type = node.at("type").choice<SensorType>(sensor_type_names),
                .pixel_type = node.at("pixel_type").choice<PixelType>(pixel_type_names),
                .width = count_at(node, "width", 1),
                .height = count_at(node, "height", 1),
                .frame_offset = count_at(node, "frame_offset", 0, UINT32_MAX)};
  if (node.find("rate_divisor")) sensor.rate_divisor = count_at(node, "rate_divisor", 1, max_rate_divisor);
  node.read("optional", sensor.is_optional);
  node.read("truth", sensor.is_truth);
  if (sensor.frame_bytes() > INT32_MAX) node.fail("the frame is too large");
  sensor.window = count_at(node, "window", 1, sensor.type == SensorType::shack_hartmann ? sensor.width : 1);
  node.read("centroider", sensor.centroider, centroider_names);
  if (sensor.centroider != Centroider::centre_of_gravity) {
    if (sensor.type != SensorType::shack_hartmann || sensor.window > max_held_window)
      node.at("centroider").fail("this sensor cannot have it");
    sensor.max_shift = count_at(node, "max_shift", 0, (sensor.window - 1) / 2);
  }
  const std::vector<JsonNode> pupils = node.at("pupils").items(4, 4);
  for (std::size_t p = 0; p < pupils.size(); ++p) {
    const std::vector<JsonNode> pair = pupils[p].items(2, 2);
    const std::int64_t most = sensor.type == SensorType::pyramid ? most_count : 0;
    sensor.pupils.at(p) = {static_cast<std::int32_t>(pair[0].whole(-most, most)),
                           static_cast<std::int32_t>(pair[1].whole(-most, most))};
  }
  const std::uint32_t axes = has_two_axes(sensor.type) ? 2 : 1;
  sensor.subapertures = read_subapertures(node.at("sites"), sensor, count_at(node, "slopes", axes) / axes);
  if (const auto readout = node.find("readout")) sensor.readout = read_recorded_readout(*readout, sensor);
  if (const auto unlit = node.find("background"))
    sensor.background_pixels = read_pixels(*unlit, sensor.width, sensor.pixel_count(), max_background_pixels);
  return sensor;
}

void read_modal_description(const JsonNode& root, System& system) {
  if (!root.find("modes")) return;
  system.modes = count_at(root, "modes", 0, static_cast<std::int64_t>(system.actuator_count()));
  for (const JsonNode& node : root.at("blocks").items(0, max_blocks)) {
    const std::uint32_t first = count_at(node, "first", 0, std::int64_t{system.modes} - 1);
    system.blocks.push_back({node.at("name").text(), first, count_at(node, "count", 1, system.modes - first)});
  }
  for (const JsonNode& node : root.at("offsets").items(0, max_offsets))
    system.offsets.push_back({node.at("name").text(), count_at(node, "mirror", 0, std::ssize(system.mirrors) - 1)});
}

}  // namespace

std::string segment_name(const std::string& stem, std::size_t number) {
  return fmt::format("{}-{:06}.fits", stem, number);
}

std::vector<std::string> StoredGeometry::files() const {
  std::vector<std::string> all;
  for (const Names& names : sensors) all.insert(all.end(), {names.sites, names.pixel_map, names.background});
  std::erase(all, "");
  return all;
}

StoredGeometry store_geometry(const System& system, ArrayStore& store) {
  StoredGeometry stored;
  for (const Sensor& sensor : system.sensors) {
    std::vector<float> values;
    for (const Point& subaperture : sensor.subapertures)
      values.insert(values.end(), {static_cast<float>(subaperture.x), static_cast<float>(subaperture.y)});
    stored.sensors.push_back(
        {store.keep("sites", {sensor.subapertures.size(), 2}, values),
         sensor.readout ? store_pixels("pixel_map", sensor.readout->map, sensor.raw_width(), store) : "",
         store_pixels("background", sensor.background_pixels, sensor.width, store)});
  }
  return stored;
}

void write_description(const std::filesystem::path& folder, const Description& description,
                       const StoredGeometry& geometry) {
  const System& system = description.system;
  Json json{{"format", format},
            {"label", description.label.empty() ? Json() : Json(description.label)},
            {"created", utc_text(utc_ns())},
            {"fault", description.fault.empty() ? Json() : Json(description.fault)},
            {"engine", description.engine.name},
            {"engine_variant", description.engine.variant},
            {"engine_detail", description.engine.detail},
            {"rate_hz", system.rate_hz},
            {"precision", name_of(system.precision)},
            {"pixels_every", description.pixels_every},
            {"first_serial", description.first_serial}};
  if (system.precision == Precision::compressed) json["tolerance"] = system.tolerance;
  for (std::size_t s = 0; s < system.sensors.size(); ++s)
    json["sensors"].push_back(describe(system.sensors[s], geometry.sensors.at(s)));
  for (const Mirror& mirror : system.mirrors) {
    json["mirrors"].push_back({{"name", mirror.name},
                               {"actuators", mirror.actuators},
                               {"remove_piston", mirror.removes_piston},
                               {"offload_from", mirror.offloaded_mirror ? Json(*mirror.offloaded_mirror) : Json()}});
  }
  json["modes"] = system.modes;
  json["blocks"] = json["offsets"] = Json::array();
  for (const auto& [name, first, count] : system.blocks)
    json["blocks"].push_back({{"name", name}, {"first", first}, {"count", count}});
  for (const auto& [name, mirror] : system.offsets) json["offsets"].push_back({{"name", name}, {"mirror", mirror}});
  json["plugins"] = describe_plugins(system);
  write_text(folder / description_name, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

Description read_description(const std::filesystem::path& folder) {
  if (std::error_code ignored; !exists(folder / description_name, ignored)) {
    throw InputError(fmt::format("{} holds no recording: there is no {}", folder.string(), description_name),
                     "name the folder that --record was given, or a fault-NNNN folder in it");
  }
  const JsonNode root = JsonNode::parse_file(folder / description_name);
  root.require_format(format);
  Description description{
      .engine = EngineInfo{root.at("engine").text(), root.at("engine_detail").text(), root.at("engine_variant").text()},
      .pixels_every = count_at(root, "pixels_every", 0, UINT32_MAX)};
  if (root.at("label").is_text()) description.label = root.at("label").text();
  if (root.at("fault").is_text()) description.fault = root.at("fault").text();
  if (const auto serial = root.find("first_serial"))
    description.first_serial = static_cast<std::uint64_t>(serial->whole(0, std::int64_t{1} << 53));
  System& system = description.system;
  system.rate_hz = root.at("rate_hz").number_within(0.001, 1e7);
  system.precision = root.at("precision").choice<Precision>(precision_names);
  if (system.precision == Precision::compressed) system.tolerance = root.at("tolerance").positive();
  for (const JsonNode& node : root.at("sensors").items(1, max_sensors)) system.sensors.push_back(read_sensor(node));
  const std::vector<JsonNode> mirrors = root.at("mirrors").items(1, max_mirrors);
  for (const JsonNode& node : mirrors) {
    system.mirrors.push_back({node.at("name").text(), count_at(node, "actuators", 1)});
    node.read("remove_piston", system.mirrors.back().removes_piston);
    if (const auto from = node.find("offload_from"); from && !from->is_null())
      system.mirrors.back().offloaded_mirror = count_at(node, "offload_from", 0, std::ssize(mirrors) - 1);
  }
  read_modal_description(root, system);
  read_plugin_descriptions(root, system);
  return description;
}

}  // namespace tau0::recording
