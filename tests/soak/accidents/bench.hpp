// The soak's tiny system: two image sensors, a 3 × 3 deformable mirror (DM) and a tip-tilt mirror, all over UDP.
#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>

namespace soak {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::nanoseconds period = 20us;
constexpr std::chrono::milliseconds silence_limit = 40ms;
constexpr std::size_t unsent_frames = 300;
constexpr unsigned telemetry_frames = 12500;
constexpr double walk_share = 0.05;

constexpr std::size_t dm_side = 3;
constexpr std::size_t dm_actuators = dm_side * dm_side;
constexpr std::size_t actuators = dm_actuators + 2;
constexpr std::size_t mirror_count = 2;
constexpr std::array<std::size_t, mirror_count + 1> first_actuator{0, dm_actuators, actuators};
using Shape = std::array<float, actuators>;

template <class Values>
auto part_of(std::size_t mirror, Values& all) {
  return std::span(all).subspan(first_actuator.at(mirror), first_actuator.at(mirror + 1) - first_actuator.at(mirror));
}

// A Shack-Hartmann of 3 × 3 quad cells, and a pyramid with pupils of 2 × 2. The first and last row of each picture lie
// outside those, and begin with the exposure's index, a byte in each pixel.
constexpr std::size_t windows = 9;
constexpr std::size_t pupil_pixels = 4;
constexpr std::size_t slope_count = 2 * (windows + pupil_pixels);
constexpr std::size_t hartmann_width = 6;
constexpr std::size_t hartmann_height = 8;
constexpr std::size_t pyramid_width = 4;
constexpr std::size_t pyramid_height = 6;
constexpr std::size_t tag_pixels = 4;

// The soak has a network namespace to itself.
constexpr std::uint16_t first_camera_port = 5000;
constexpr std::uint16_t mirror_port = 6000;
constexpr std::uint16_t control_port = 7070;
constexpr std::array<const char*, mirror_count> mirror_hosts{"127.0.0.2", "127.0.0.3"};

/// The interaction matrix. Its columns are orthogonal, so its transpose times `inverse_scale` is its pseudo-inverse.
inline float interaction(std::size_t slope, std::size_t actuator) {
  const double phase = (static_cast<double>(slope) + 0.5) * static_cast<double>(2 * actuator + 1) / slope_count;
  return static_cast<float>(std::cos(std::numbers::pi * phase) / 5);
}
constexpr float inverse_scale = 2 * 25.0F / slope_count;

/// The parameters that say what a mirror may get. A coupled limit of 0 is none.
struct Limits {
  Shape low{};
  Shape high{};
  double max_difference = 0;  ///< Of the DM.
  double max_stroke = 0;      ///< Of the DM.
  double max_step = 0;        ///< Of the tip-tilt mirror.
  Shape offset{};
  Shape safe_shape{};
  std::array<bool, actuators> is_disabled{};
  std::array<bool, actuators> is_slaved{};

  [[nodiscard]] double walk_step(std::size_t actuator) const {
    return actuator < dm_actuators ? walk_share * (double{high.at(actuator)} - low.at(actuator)) : max_step;
  }

  /// Where a disabled or slaved actuator is when the others have the safe shape.
  [[nodiscard]] double masked_place(std::size_t actuator) const {
    double sum = 0;
    double masters = 0;
    for (std::size_t other = 0; other < dm_actuators && !is_disabled.at(actuator); ++other) {
      const std::size_t apart = std::max(actuator, other) - std::min(actuator, other);
      const bool is_neighbour = apart == dm_side || (apart == 1 && actuator / dm_side == other / dm_side);
      if (!is_neighbour || is_disabled.at(other) || is_slaved.at(other)) continue;
      sum += safe_shape.at(other) - offset.at(other);
      ++masters;
    }
    return offset.at(actuator) + sum / std::max(masters, 1.0);
  }
};

/// SplitMix64, so that a seed means the same with any standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }
  std::size_t below(std::size_t end) { return next() % end; }
  float between(float low, float high) { return low + (high - low) * static_cast<float>(next() >> 40) * 0x1p-24F; }
  bool chance(float probability) { return between(0, 1) < probability; }

 private:
  std::uint64_t state_;
};

inline std::uint32_t hash_of(std::span<const float> values) {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  return static_cast<std::uint32_t>(std::hash<std::string_view>()(bytes));
}

/// As docs/formats.md has it. All is big-endian.
struct PacketHeader {
  std::uint32_t topic = 0;
  std::array<std::uint16_t, 3> unused{};
  std::uint16_t version = htons(1);
  std::uint32_t frame = 0;
  std::array<std::uint32_t, 2> time{};
  std::uint16_t packet = 0;
  std::uint16_t packets = 0;
  std::uint16_t payload_bytes = 0;
  std::uint16_t reserved = 0;
};
static_assert(sizeof(PacketHeader) == 32);

template <class Result>
Result checked(Result result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

class UdpSocket {
 public:
  UdpSocket() = default;
  UdpSocket(const UdpSocket&) = delete;
  UdpSocket& operator=(const UdpSocket&) = delete;
  ~UdpSocket() { close(descriptor_); }

  [[nodiscard]] int get() const { return descriptor_; }
  /// What it sends then comes from another port.
  void reopen() { close(std::exchange(descriptor_, open())); }

 private:
  static int open() { return checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"); }

  int descriptor_ = open();
};

}  // namespace soak
