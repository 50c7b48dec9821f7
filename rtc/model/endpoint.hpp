// Where a sensor's frames come from or a mirror's commands go, with the settings of each kind of transport.
// docs/configuration.md says what they mean.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tau0 {

/// What puts a camera's packets together, and how they reach the GPU for that.
enum class PacketPath : std::uint8_t { cpu, gpu, gpu_by_socket };
constexpr std::array<std::string_view, 3> packet_path_names{"cpu", "gpu", "gpu-by-socket"};

/// For udp://.
struct UdpSettings {
  std::optional<std::uint32_t> topic;
  std::string interface;  ///< For a multicast group; by default the routing table picks it.
  std::string sender;     ///< The only host whose frames are taken, or "any"; by default, whoever sends first.
  PacketPath assembled_by = PacketPath::cpu;
};

constexpr std::array<std::string_view, 9> pixel_format_names{
    "Mono8", "Mono10", "Mono12", "Mono14", "Mono16", "Mono10p", "Mono12p", "Mono10Packed", "Mono12Packed"};

/// For gige://. What is not given stays as the camera has it.
struct CameraSettings {
  std::string pixel_format;  ///< By default Mono8 or Mono16, as the sensor's pixel type asks.
  std::array<std::uint32_t, 2> origin{};
  std::optional<double> exposure_us;
  std::optional<std::uint32_t> packet_bytes;
  std::string features;
  std::string trigger;  ///< The source of the FrameStart trigger.
  bool is_big_endian = false;
};

/// For rdma://.
enum class GpuDirect : std::uint8_t { automatic, flush, off };
constexpr std::array<std::string_view, 3> gpu_direct_names{"auto", "flush", "off"};

/// For an rdma:// source whose sender does not connect, but is configured beforehand, as an FPGA is.
struct StaticRdmaSettings {
  std::string sender;         ///< Its address. Empty for a camera that connects.
  std::string settings_file;  ///< Where tau0 writes what the sender must be configured with.
  std::uint32_t payload_bytes = 0;
  std::uint32_t page_bits = 12;  ///< Of the immediate data.
};

enum class DoorbellWriter : std::uint8_t { automatic, kernel, cpu };
constexpr std::array<std::string_view, 3> doorbell_writer_names{"auto", "kernel", "cpu"};

/// For doorbell://.
struct DoorbellSettings {
  std::uint64_t offset = 0;
  std::optional<std::uint32_t> value;  ///< Without one, the register gets the count of commands.
  bool names_slot = false;             ///< The card reads only the slot of that count.
  std::string buffer;                  ///< By default, the register's own window.
  std::uint64_t buffer_offset = 0;
  DoorbellWriter rung_by = DoorbellWriter::automatic;
};

struct Endpoint {
  std::string where;    ///< The file and the key, for messages.
  std::string address;  ///< Empty if none is configured.
  UdpSettings udp;
  CameraSettings camera;
  GpuDirect gpu_direct = GpuDirect::automatic;
  StaticRdmaSettings static_rdma;
  DoorbellWriter posted_by = DoorbellWriter::cpu;  ///< For an rdma:// sink.
  DoorbellSettings doorbell;
};

}  // namespace tau0
