// What a configuration asks of a machine. It follows from the sizes alone: the matrix is never opened.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rtc/formats/config/config.hpp"

namespace tau0::doctor {

enum class Scheme { none, shm, udp, gige, rdma };

struct Camera {
  std::string name;
  Scheme scheme = Scheme::none;
  std::string address;
  std::string interface;         ///< That its frames arrive on; empty if none is known.
  bool is_unreachable = false;   ///< No interface has the address that it listens on, or a route to the camera.
  bool allows_gpudirect = true;  ///< Its "gpudirect" is not "off".
  double frame_bytes = 0;
  double ring_bytes = 0;
  std::optional<double> packet_bytes;  ///< Of whole IP packets, if the configuration says.

  [[nodiscard]] bool uses_socket() const noexcept { return scheme == Scheme::udp || scheme == Scheme::gige; }
};

struct Requirements {
  double rate_hz = 0;
  Budget budget;
  Precision precision = Precision::f32;
  std::vector<Camera> cameras;
  bool has_shm_sink = false;
  double matrix_bytes = 0;  ///< As packed.
  double read_bytes = 0;    ///< For each frame: the matrix, and a pseudo open loop's product.
  double host_bytes = 0;    ///< Of a plain `tau0 run`.
  double swap_bytes = 0;    ///< With telemetry, while its matrix is replaced.
  double gpu_bytes = 0;

  [[nodiscard]] double period_us() const noexcept { return 1e6 / rate_hz; }
  /// The time that a stage has for one frame. Stages overlap, so each has all of it.
  [[nodiscard]] double allowed_us() const noexcept;
  [[nodiscard]] double ring_bytes(Scheme scheme) const noexcept;
  /// Those that its cameras use, each once.
  [[nodiscard]] std::vector<std::string> interfaces() const;
};

/// The cameras' interfaces are left to the caller.
Requirements requirements_of(const Config& config);

}  // namespace tau0::doctor
