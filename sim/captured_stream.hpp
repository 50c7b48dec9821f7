// One sensor's stream, picked out of a capture that may hold much else.
#pragma once

#include "drivers/datagram/frame_assembler.hpp"
#include "drivers/datagram/packet_camera.hpp"
#include "rtc/base/pages.hpp"
#include "rtc/model/system.hpp"
#include "sim/capture.hpp"

namespace tau0::sim {

struct CapturedStream {
  net::WireFormat format{};
  std::uint16_t port = 0;
  std::optional<std::uint32_t> topic;
  std::vector<CapturedDatagram> datagrams;
  std::uint64_t frames = 0;  ///< Whole or not.
};

/// Whether FILE or FILE[PORT] names a capture.
bool names_capture(const std::string& name);
/// The one stream that has whole frames of this sensor. Throws InputError if there is none, or several.
CapturedStream open_stream(const std::string& name, const Sensor& sensor, double rate_hz,
                           std::optional<std::uint32_t> topic);

/// Follows a stream's frames, as a controller would.
class StreamReader {
 public:
  StreamReader(const CapturedStream& stream, const Sensor& sensor, double rate_hz);

  /// True if it begins a frame.
  bool take(const CapturedDatagram& datagram) noexcept;
  [[nodiscard]] const net::FrameAssembler& frames() const noexcept { return assembler_; }

 private:
  Pages memory_;
  net::FrameAssembler assembler_;
};

}  // namespace tau0::sim
