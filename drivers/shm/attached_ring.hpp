// A camera's attachment to a controller's frame ring in shared memory. It finds the ring again when the controller
// restarts.
#pragma once

#include <optional>

#include "drivers/shm/segment.hpp"
#include "rtc/model/system.hpp"
#include "rtc/realtime/rings/frame_writer.hpp"

namespace tau0::shm {

class AttachedRing {
 public:
  AttachedRing(const std::string& name, const Sensor& sensor, double rate_hz)
      : segment_(name, StreamShape::of(sensor), FrameRing::bytes_for(sensor.raw_bytes())),
        frame_bytes_(sensor.raw_bytes()),
        rows_(sensor.raw_rows()),
        rate_hz_(rate_hz) {}

  /// Null while no controller is there. It takes a system call, and what it gave before is no longer valid.
  FrameWriter* writer() {
    const auto state = segment_.refresh();
    if (state == AttachedSegment::State::fresh)
      writer_.emplace(FrameRing(segment_.body(), frame_bytes_, rows_), rate_hz_);
    return state == AttachedSegment::State::absent ? nullptr : &*writer_;
  }

 private:
  AttachedSegment segment_;
  std::size_t frame_bytes_;
  std::uint32_t rows_;
  double rate_hz_;
  std::optional<FrameWriter> writer_;
};

}  // namespace tau0::shm
