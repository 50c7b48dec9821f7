// A source that is fed from within the process, with images from a file or a test. Real-time, once it is made.
#pragma once

#include <cstring>

#include "rtc/base/clock.hpp"
#include "rtc/base/pages.hpp"
#include "rtc/model/system.hpp"
#include "rtc/realtime/rings/frame_writer.hpp"
#include "rtc/realtime/transport/transport.hpp"

namespace tau0 {

class LocalSource final : public Source {
 public:
  LocalSource(const Sensor& sensor, double rate_hz)
      : memory_(FrameRing::bytes_for(sensor.frame_bytes())),
        ring_(memory_.bytes().data(), sensor.frame_bytes(), sensor.raw_rows()),
        writer_(ring_, rate_hz) {}

  [[nodiscard]] FrameRing ring() const noexcept override { return ring_; }
  [[nodiscard]] std::string_view timing_method() const noexcept override { return "stamped by the producer"; }
  [[nodiscard]] FrameWriter& writer() noexcept { return writer_; }

  /// Writes a frame, or its first part, at once. False if the number is ignored.
  bool write(std::uint32_t number, std::span<const std::byte> pixels) noexcept {
    if (!writer_.begin(number, now_ns())) return false;
    std::memcpy(writer_.pixels().data(), pixels.data(), pixels.size());
    writer_.publish(pixels.size(), now_ns());
    return true;
  }

 private:
  Pages memory_;
  FrameRing ring_;
  FrameWriter writer_;
};

}  // namespace tau0
