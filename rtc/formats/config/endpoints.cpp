#include "rtc/formats/config/endpoints.hpp"

#include <charconv>

#include "rtc/base/device_code.hpp"
#include "rtc/formats/arrays/input_file.hpp"

namespace tau0 {
namespace {

constexpr std::string_view doorbell_scheme = "doorbell://";
constexpr std::int64_t max_window_offset = std::int64_t{1} << 36;

/// A key that only one transport takes. With another, it would be ignored without a word, so it is refused.
std::optional<JsonNode> find_for(const JsonNode& node, std::string_view key, const Endpoint& endpoint,
                                 std::string_view scheme) {
  auto found = node.find(key);
  if (found && !endpoint.address.empty() && !endpoint.address.starts_with(scheme)) {
    found->fail("this key is for " + std::string(scheme) + ", but the address is \"" + endpoint.address + "\"",
                "remove it");
  }
  return found;
}

Endpoint read_endpoint(const JsonNode& node, const std::string& key) {
  Endpoint endpoint{.where = node.where() + "." + key};
  if (const auto address = node.find(key)) endpoint.address = address->text();
  if (const std::size_t scheme = endpoint.address.find("://"); scheme != std::string::npos)
    endpoint.address.replace(0, scheme, lower_case(endpoint.address.substr(0, scheme)));
  if (const auto topic = find_for(node, "topic", endpoint, "udp://"))
    endpoint.udp.topic = static_cast<std::uint32_t>(topic->whole(0, UINT32_MAX));
  if (const auto interface = find_for(node, "interface", endpoint, "udp://"))
    endpoint.udp.interface = interface->text();
  return endpoint;
}

CameraSettings read_camera(const JsonNode& node, const Sensor& sensor) {
  node.allow_keys({"pixel_format", "origin", "exposure_us", "packet_bytes", "features"});
  CameraSettings camera;
  if (const auto format = node.find("pixel_format")) {
    constexpr std::array<std::string_view, 5> formats{"Mono8", "Mono10", "Mono12", "Mono14", "Mono16"};
    const auto index = format->choice<std::size_t>(formats);
    if (sensor.pixel_type != (index == 0 ? PixelType::u8 : PixelType::u16)) {
      format->fail(format->text() + " needs a pixel_type of " + (index == 0 ? "u8" : "u16") + ", but the sensor has " +
                   std::string(name_of(sensor.pixel_type)));
    }
    camera.pixel_format = formats.at(index);
  }
  if (const auto origin = node.find("origin")) {
    const auto pair = origin->items(2, 2);
    for (std::size_t i = 0; i < 2; ++i) camera.origin.at(i) = static_cast<std::uint32_t>(pair[i].whole(0, UINT16_MAX));
  }
  if (const auto exposure = node.find("exposure_us")) camera.exposure_us = exposure->positive();
  if (const auto bytes = node.find("packet_bytes"))
    camera.packet_bytes = static_cast<std::uint32_t>(bytes->whole(576, UINT16_MAX));
  if (const auto features = node.find("features")) camera.features = features->text();
  return camera;
}

/// Data sheets give registers in hexadecimal, which JSON has only as text.
std::uint64_t read_register_number(const JsonNode& node, std::int64_t most, std::uint64_t alignment = 1) {
  std::uint64_t value = 0;
  if (node.is_text()) {
    const std::string text = node.text();
    const bool has_prefix = text.starts_with("0x") || text.starts_with("0X");
    const auto parsed = std::from_chars(text.data() + (has_prefix ? 2 : 0), text.data() + text.size(), value, 16);
    if (!has_prefix || parsed.ec != std::errc{} || parsed.ptr != text.data() + text.size() ||
        value > static_cast<std::uint64_t>(most)) {
      node.expected("a whole number from 0 to " + std::to_string(most),
                    R"(hexadecimal is written as "0x40", and a "value" may be "count")");
    }
  } else {
    value = static_cast<std::uint64_t>(node.whole(0, most));
  }
  if (value % alignment != 0) node.expected("a multiple of " + std::to_string(alignment));
  return value;
}

DoorbellSettings read_doorbell(const JsonNode& node) {
  node.allow_keys({"offset", "value", "buffer", "buffer_offset", "rung_by"});
  DoorbellSettings bell{.offset = read_register_number(node.at("offset"), max_window_offset, sizeof(std::uint32_t))};
  if (const JsonNode value = node.at("value"); !value.is_text() || lower_case(value.text()) != "count") {
    bell.value = static_cast<std::uint32_t>(read_register_number(value, UINT32_MAX));
  }
  if (const auto buffer = node.find("buffer")) bell.buffer = node.folder() / buffer->text();
  if (const auto offset = node.find("buffer_offset")) {
    bell.buffer_offset = read_register_number(*offset, max_window_offset, cache_line_bytes);
  } else if (bell.buffer.empty()) {
    // No guess is made at where a device's window may be written to.
    node.fail(R"(it needs "buffer" or "buffer_offset", to say where the card fetches commands from)");
  }
  if (const auto ringer = node.find("rung_by")) bell.ringer = ringer->choice<Ringer>(ringer_names);
  return bell;
}

}  // namespace

Endpoint read_source(const JsonNode& node, const Sensor& sensor) {
  Endpoint endpoint = read_endpoint(node, "source");
  if (const auto camera = find_for(node, "camera", endpoint, "gige://")) endpoint.camera = read_camera(*camera, sensor);
  if (const auto direct = find_for(node, "gpudirect", endpoint, "rdma://"))
    endpoint.gpu_direct = direct->choice<GpuDirect>(gpu_direct_names);
  return endpoint;
}

Endpoint read_sink(const JsonNode& node) {
  Endpoint endpoint = read_endpoint(node, "sink");
  find_for(node, "doorbell", endpoint, doorbell_scheme);
  if (endpoint.address.starts_with(doorbell_scheme)) {
    const std::string window = endpoint.address.substr(doorbell_scheme.size());
    if (window.empty()) node.at("sink").expected("the path of a register window", "for example doorbell:///dev/uio0");
    endpoint.address = std::string(doorbell_scheme) + (node.folder() / window).string();
    endpoint.doorbell = read_doorbell(node.at("doorbell"));
  }
  return endpoint;
}

}  // namespace tau0
