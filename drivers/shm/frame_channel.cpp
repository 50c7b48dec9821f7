// Both ends of shm:// for frames. The segment's body is the frame ring itself.
#include <cstring>

#include "drivers/shm/attached_ring.hpp"
#include "drivers/shm/shm.hpp"
#include "rtc/base/clock.hpp"

namespace tau0::shm {
namespace {

class ShmSource final : public Source {
 public:
  ShmSource(const std::string& name, const Sensor& sensor)
      : segment_(name, StreamShape::of(sensor), FrameRing::bytes_for(sensor.raw_bytes())),
        ring_(segment_.body(), sensor.raw_bytes(), sensor.raw_rows()) {}

  [[nodiscard]] FrameRing ring() const noexcept override { return ring_; }
  void start() override { segment_.open(); }
  std::string alarm() override { return segment_.alarm(); }
  [[nodiscard]] std::string_view timing_method() const noexcept override { return "stamped by the producer"; }

 private:
  OwnedSegment segment_;
  FrameRing ring_;
};

class ShmCamera final : public CameraLink {
 public:
  ShmCamera(const std::string& name, const Sensor& sensor, double rate_hz) : ring_(name, sensor, rate_hz) {}

  bool connect() override {
    writer_ = nullptr;  // The segment may change.
    return ring_.writer() != nullptr;
  }

  void begin(std::uint32_t number, std::span<const std::byte> pixels) override {
    writer_ = ring_.writer();
    if (writer_ != nullptr && !writer_->begin(number, now_ns())) writer_ = nullptr;
    pixels_ = pixels;
    written_ = 0;
  }

  void advance(std::size_t bytes) override {
    if (writer_ == nullptr || bytes <= written_) return;
    std::memcpy(&writer_->pixels()[written_], &pixels_[written_], bytes - written_);
    written_ = bytes;
    writer_->publish(bytes, now_ns());
  }

 private:
  AttachedRing ring_;
  FrameWriter* writer_ = nullptr;  ///< Null while the frame has nowhere to go.
  std::span<const std::byte> pixels_;
  std::size_t written_ = 0;
};

}  // namespace

std::unique_ptr<Source> make_source(const std::string& name, const Sensor& sensor) {
  return std::make_unique<ShmSource>(name, sensor);
}

std::unique_ptr<CameraLink> make_camera(const std::string& name, const Sensor& sensor, double rate_hz) {
  return std::make_unique<ShmCamera>(name, sensor, rate_hz);
}

}  // namespace tau0::shm
