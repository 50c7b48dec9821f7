// Reads a sensor's source and a mirror's sink.
#include <fmt/format.h>

#include "rtc/formats/arrays/input_file.hpp"
#include "rtc/formats/config/readers.hpp"

namespace tau0 {
namespace {

constexpr std::string_view doorbell_scheme = "doorbell://";

Endpoint read_endpoint(const JsonNode& node, const std::string& key) {
  Endpoint endpoint{.where = node.where() + "." + key};
  node.read(key, endpoint.address);
  if (const std::size_t scheme = endpoint.address.find("://"); scheme != std::string::npos)
    endpoint.address.replace(0, scheme, lower_case(endpoint.address.substr(0, scheme)));
  node.read("topic", endpoint.udp.topic);
  node.read("interface", endpoint.udp.interface);
  node.read("sender", endpoint.udp.sender);
  return endpoint;
}

CameraSettings read_camera(const JsonNode& node, const Sensor& sensor) {
  CameraSettings camera;
  if (const auto format = node.find("pixel_format")) {
    const auto index = format->choice<std::size_t>(pixel_format_names);
    if (sensor.pixel_type != (index == 0 ? PixelType::u8 : PixelType::u16)) {
      format->fail(format->text() + " needs a pixel_type of " + (index == 0 ? "u8" : "u16") + ", but the sensor has " +
                   std::string(name_of(sensor.pixel_type)));
    }
    camera.pixel_format = pixel_format_names.at(index);
  }
  node.read("origin", camera.origin);
  node.read("exposure_us", camera.exposure_us);
  node.read("packet_bytes", camera.packet_bytes);
  node.read("features", camera.features);
  node.read("trigger", camera.trigger);
  node.read("big_endian", camera.is_big_endian);
  return camera;
}

void check_raw_frames(const JsonNode& node, const Sensor& sensor, const Endpoint& endpoint) {
  if (endpoint.udp.assembled_by != PacketPath::cpu || endpoint.gpu_direct == GpuDirect::flush) {
    node.fail("the CPU decodes packed pixels and a readout, so such frames cannot go straight to the GPU",
              R"(remove "assembled_by" or "gpudirect")");
  }
  const bool takes_any_length =
      endpoint.address.empty() || endpoint.address.starts_with("udp://") || node.find("static");
  if (takes_any_length || (sensor.readout->is_rectangle() && sensor.raw_bytes() % sensor.raw_rows() == 0)) return;
  node.fail(fmt::format("the raw frame has {} pixels in rows of {}, but {} carries only whole rows of whole bytes",
                        sensor.readout->pixels, sensor.raw_width(), endpoint.address),
            "give the size that the camera sends, in readout.width and readout.height");
}

StaticRdmaSettings read_static_rdma(const JsonNode& node) {
  StaticRdmaSettings settings{.sender = node.at("sender").text(),
                              .settings_file = (node.folder() / node.at("settings_file").text()).lexically_normal(),
                              .payload_bytes = 1408};
  node.read("payload_bytes", settings.payload_bytes);
  if (settings.payload_bytes % 128 != 0) node.at("payload_bytes").expected("a multiple of 128");
  node.read("page_bits", settings.page_bits);
  if (settings.page_bits != 8 && settings.page_bits != 12) node.at("page_bits").expected("8 or 12");
  return settings;
}

DoorbellSettings read_doorbell(const JsonNode& node) {
  DoorbellSettings bell{.offset = register_number_of(node.at("offset")).value()};
  if (const auto value = register_number_of(node.at("value"))) bell.value = static_cast<std::uint32_t>(*value);
  bell.names_slot = !bell.value && lower_case(node.at("value").text()) == "slot";
  if (const auto buffer = node.find("buffer")) bell.buffer = node.folder() / buffer->text();
  if (const auto offset = node.find("buffer_offset")) {
    bell.buffer_offset = register_number_of(*offset).value();
  } else if (bell.buffer.empty()) {
    // No guess is made at where a device's window may be written to.
    node.fail(R"(it needs "buffer" or "buffer_offset", to say where the card fetches commands from)");
  }
  node.read("rung_by", bell.rung_by, doorbell_writer_names);
  return bell;
}

}  // namespace

Endpoint read_source(const JsonNode& node, const Sensor& sensor) {
  Endpoint endpoint = read_endpoint(node, "source");
  node.read("assembled_by", endpoint.udp.assembled_by, packet_path_names);
  if (const auto camera = node.find("camera")) {
    endpoint.camera = read_camera(*camera, sensor);
    camera->read("assembled_by", endpoint.udp.assembled_by, packet_path_names);
  }
  node.read("gpudirect", endpoint.gpu_direct, gpu_direct_names);
  if (const auto settings = node.find("static")) {
    endpoint.static_rdma = read_static_rdma(*settings);
    if (endpoint.gpu_direct == GpuDirect::flush)
      node.at("gpudirect").fail("a static sender's frames cannot be checked in the GPU's memory", "remove this key");
    endpoint.gpu_direct = GpuDirect::off;
  }
  if (!sensor.readout) return endpoint;
  check_raw_frames(node, sensor, endpoint);
  endpoint.gpu_direct = GpuDirect::off;
  return endpoint;
}

Endpoint read_sink(const JsonNode& node) {
  Endpoint endpoint = read_endpoint(node, "sink");
  node.read("posted_by", endpoint.posted_by, doorbell_writer_names);
  if (endpoint.address.starts_with(doorbell_scheme)) {
    const std::string window = endpoint.address.substr(doorbell_scheme.size());
    if (window.empty()) node.at("sink").expected("the path of a register window", "for example doorbell:///dev/uio0");
    endpoint.address = std::string(doorbell_scheme) + (node.folder() / window).string();
    endpoint.doorbell = read_doorbell(node.at("doorbell"));
  }
  return endpoint;
}

}  // namespace tau0
