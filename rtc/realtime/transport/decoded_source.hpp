// A source of raw frames, seen as one of images. It keeps a second ring in step with the camera's, and decodes each row
// into it as that arrives. So engines, telemetry and recordings all have images. Real-time, once it is made.
#pragma once

#include "rtc/base/pages.hpp"
#include "rtc/realtime/stages/decode.hpp"
#include "rtc/realtime/transport/transport.hpp"

namespace tau0 {

class DecodedSource final : public Source {
 public:
  /// The sensor has a readout, and the raw ring lies in host memory.
  DecodedSource(std::shared_ptr<Source> raw, const Sensor& sensor);

  /// Its rows are those of the raw frame.
  [[nodiscard]] FrameRing ring() const noexcept override { return images_; }
  void poll() noexcept override;

  void start() override { raw_->start(); }
  [[nodiscard]] std::string path() const override { return raw_->path(); }
  std::vector<std::string> take_notices() override { return raw_->take_notices(); }
  std::string alarm() override { return raw_->alarm(); }
  [[nodiscard]] Counters counters() const override { return raw_->counters(); }
  [[nodiscard]] std::uint64_t activity() const noexcept override { return raw_->activity(); }
  [[nodiscard]] std::string_view timing_method() const noexcept override { return raw_->timing_method(); }
  [[nodiscard]] bool is_stamped_in_ring() const noexcept override { return raw_->is_stamped_in_ring(); }
  Arrival arrival_of(std::uint32_t number) noexcept override { return raw_->arrival_of(number); }
  [[nodiscard]] bool has_ignored(std::uint32_t number) const noexcept override { return raw_->has_ignored(number); }
  [[nodiscard]] FrameRingHeader final_header() const override { return raw_->final_header(); }

 private:
  void follow_slot(std::uint32_t number) noexcept;

  std::shared_ptr<Source> raw_;
  FrameRing frames_;
  Pages memory_;
  FrameRing images_;
  FrameDecoder decoder_;
};

}  // namespace tau0
