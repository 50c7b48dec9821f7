#include "drivers/gige/camera_registers.hpp"

#include <fmt/format.h>

#include <cstring>

#include "drivers/gige/gvcp.hpp"
#include "rtc/base/big_endian.hpp"
#include "rtc/base/clock.hpp"

namespace tau0::gige {

enum class CameraRegisters::Status : std::uint16_t {
  success = 0,
  not_implemented = 0x8001,
  invalid_parameter = 0x8002,
  invalid_address = 0x8003,
  access_denied = 0x8006,
};

namespace {

constexpr std::size_t most_read_bytes = 536;
constexpr std::uint32_t least_packet_bytes = 576;

namespace own {
constexpr std::uint32_t vendor = 0x48;
constexpr std::uint32_t model = 0x68;
constexpr std::uint32_t width = 0xa000;
constexpr std::uint32_t height = 0xa004;
constexpr std::uint32_t format = 0xa008;
constexpr std::uint32_t is_acquiring = 0xa00c;
constexpr std::uint32_t mode = 0xa010;  // These five are kept, and change nothing: the simulator has its own pace.
constexpr std::uint32_t exposure_us = 0xa014;
constexpr std::uint32_t rate_hz = 0xa018;
constexpr std::uint32_t trigger_mode = 0xa01c;
constexpr std::uint32_t trigger_source = 0xa020;
constexpr std::uint32_t description = 0xb000;
}  // namespace own

std::string register_node(std::string_view kind, std::string_view name, std::uint32_t address) {
  const bool is_text = kind == "StringReg";
  return fmt::format(
      R"(<{0} Name="{1}"><Address>{2:#x}</Address><Length>{3}</Length><AccessMode>{4}</AccessMode><pPort>Device</pPort>{5}</{0}>)",
      kind, name, address, is_text ? 32 : 4, is_text ? "RO" : "RW", is_text ? "" : "<Endianess>BigEndian</Endianess>");
}

std::string enumeration_node(std::string_view name, std::initializer_list<std::string_view> choices,
                             std::uint32_t address) {
  std::string entries;
  for (int value = 0; const std::string_view choice : choices)
    entries += fmt::format(R"(<EnumEntry Name="{}"><Value>{}</Value></EnumEntry>)", choice, value++);
  return fmt::format(R"(<Enumeration Name="{0}">{1}<pValue>{0}Value</pValue></Enumeration>)", name, entries) +
         register_node("IntReg", fmt::format("{}Value", name), address);
}

std::string describe(const PixelFormat& like) {
  std::string entries;
  for (const PixelFormat& format : pixel_formats) {
    if (!format.is_like(like)) continue;
    entries += fmt::format(R"(<EnumEntry Name="{}"><Value>{}</Value></EnumEntry>)", format.name, format.code);
  }
  return R"(<?xml version="1.0" encoding="utf-8"?>
<RegisterDescription ModelName="simulator" VendorName="tau0" SchemaMajorVersion="1" SchemaMinorVersion="1"
  SchemaSubMinorVersion="0" MajorVersion="1" MinorVersion="0" SubMinorVersion="0">
<Port Name="Device"/>
<Command Name="AcquisitionStart"><pValue>Acquiring</pValue><CommandValue>1</CommandValue></Command>
<Command Name="AcquisitionStop"><pValue>Acquiring</pValue><CommandValue>0</CommandValue></Command>
<Enumeration Name="PixelFormat">)" +
         entries + "<pValue>Format</pValue></Enumeration>" +
         register_node("StringReg", "DeviceVendorName", own::vendor) +
         register_node("StringReg", "DeviceModelName", own::model) + register_node("IntReg", "Width", own::width) +
         register_node("IntReg", "SensorWidth", own::width) + register_node("IntReg", "Height", own::height) +
         register_node("IntReg", "SensorHeight", own::height) + register_node("IntReg", "Format", own::format) +
         register_node("IntReg", "Acquiring", own::is_acquiring) +
         enumeration_node("AcquisitionMode", {"Continuous"}, own::mode) +
         enumeration_node("TriggerMode", {"Off", "On"}, own::trigger_mode) +
         enumeration_node("TriggerSource", {"Line0", "Line1", "Line2", "Line3", "Software"}, own::trigger_source) +
         register_node("FloatReg", "ExposureTime", own::exposure_us) +
         register_node("FloatReg", "AcquisitionFrameRate", own::rate_hz) + "</RegisterDescription>\n";
}

}  // namespace

CameraRegisters::CameraRegisters(const Sensor& sensor) : default_format_(pixel_format_for(sensor)) {
  std::string description = describe(default_format_);
  description.resize(round_up<std::size_t>(description.size(), 4), '\n');
  memory_.resize(own::description + description.size());
  set_text(own::description, description);
  set_text(bootstrap::description_url, fmt::format("Local:tau0.xml;{:x};{:x}", own::description, description.size()));
  set_text(own::vendor, "tau0");
  set_text(own::model, "simulator");
  set_word(bootstrap::heartbeat_timeout_ms, 3000);
  set_word(bootstrap::packet_bytes, 1500);
  set_word(own::width, sensor.raw_width());
  set_word(own::height, sensor.raw_rows());
  set_word(own::format, default_format_.code);
}

std::vector<std::byte> CameraRegisters::answer(std::span<const std::byte> request, std::uint64_t sender,
                                               std::int64_t now_ns) {
  if (request.size() < control_header_bytes || request[0] != std::byte{request_key}) return {};
  const auto command = get_big_endian<std::uint16_t>(request, 2);
  const std::size_t length = get_big_endian<std::uint16_t>(request, 4);
  if (length > request.size() - control_header_bytes) return {};

  stream(now_ns);  // It lets go of a controller that has died.
  std::vector<std::byte> reply(control_header_bytes);
  const Status status = perform(command, request.subspan(control_header_bytes, length), sender, reply);
  if (controller_ == sender) heard_ns_ = now_ns;
  put_big_endian(reply, 0, static_cast<std::uint16_t>(status));
  put_big_endian(reply, 2, static_cast<std::uint16_t>(command + 1));
  put_big_endian(reply, 4, static_cast<std::uint16_t>(reply.size() - control_header_bytes));
  put_big_endian(reply, 6, get_big_endian<std::uint16_t>(request, 6));
  return reply;
}

// One register at a time, as the camera's capability register says by being 0.
CameraRegisters::Status CameraRegisters::perform(std::uint16_t command, std::span<const std::byte> body,
                                                 std::uint64_t sender, std::vector<std::byte>& reply) {
  const auto kind = static_cast<Command>(command);
  if (kind < Command::read_register || kind > Command::write_memory || command % 2 != 0) return Status::not_implemented;
  if (body.size() != (kind == Command::read_register ? 4 : 8)) return Status::invalid_parameter;
  const auto address = get_big_endian<std::uint32_t>(body, 0);
  if (kind == Command::read_register) return read(address, 4, reply);
  if (kind == Command::read_memory) {
    reply.insert(reply.end(), body.begin(), body.begin() + 4);
    return read(address, get_big_endian<std::uint16_t>(body, 6), reply);
  }
  reply.resize(control_header_bytes + 4);
  const Status status = write(address, get_big_endian<std::uint32_t>(body, 4), sender);
  if (status == Status::success) reply.back() = static_cast<std::byte>(kind == Command::write_register ? 1 : 4);
  return status;
}

CameraRegisters::Status CameraRegisters::read(std::uint32_t address, std::size_t bytes,
                                              std::vector<std::byte>& reply) const {
  if (bytes > most_read_bytes || address + bytes > memory_.size()) return Status::invalid_address;
  const auto found = std::span(memory_).subspan(address, bytes);
  reply.insert(reply.end(), found.begin(), found.end());
  return Status::success;
}

CameraRegisters::Status CameraRegisters::write(std::uint32_t address, std::uint32_t value, std::uint64_t sender) {
  if (controller_ ? controller_ != sender : address != bootstrap::privilege) return Status::access_denied;
  switch (address) {
    case bootstrap::privilege:
      controller_ = sender;
      if (value == 0) release();
      break;
    case own::width:
    case own::height:
      if (value != word(address)) return Status::invalid_parameter;
      break;
    case own::format:
      if (!carries(value, default_format_)) return Status::invalid_parameter;
      break;
    case bootstrap::packet_bytes:
      if ((value & UINT16_MAX) < least_packet_bytes) return Status::invalid_parameter;
      break;
    case bootstrap::heartbeat_timeout_ms:
    case bootstrap::stream_port:
    case bootstrap::stream_host:
    case own::is_acquiring:
    case own::mode:
    case own::trigger_mode:
    case own::trigger_source:
    case own::exposure_us:
    case own::rate_hz: break;
    default: return Status::invalid_address;
  }
  set_word(address, value);
  return Status::success;
}

std::optional<Stream> CameraRegisters::stream(std::int64_t now_ns) {
  if (controller_ && now_ns - heard_ns_ > word(bootstrap::heartbeat_timeout_ms) * ns_per_ms) release();
  const auto port = static_cast<std::uint16_t>(word(bootstrap::stream_port));
  if (port == 0 || word(own::is_acquiring) == 0) return std::nullopt;
  return Stream{word(bootstrap::stream_host),
                port,
                static_cast<std::uint16_t>(word(bootstrap::packet_bytes)),
                {word(own::format), word(own::width), word(own::height)}};
}

void CameraRegisters::release() noexcept {
  controller_.reset();
  for (const std::uint32_t address : {bootstrap::privilege, bootstrap::stream_port, own::is_acquiring})
    set_word(address, 0);
}

std::uint32_t CameraRegisters::word(std::uint32_t address) const noexcept {
  return get_big_endian<std::uint32_t>(memory_, address);
}

void CameraRegisters::set_word(std::uint32_t address, std::uint32_t value) noexcept {
  put_big_endian(memory_, address, value);
}

void CameraRegisters::set_text(std::uint32_t address, const std::string& text) {
  std::memcpy(&memory_.at(address), text.data(), text.size());
}

}  // namespace tau0::gige
