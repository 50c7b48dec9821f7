// Both ends of isio:// for frames. A stream has no progress within a frame, so each is copied whole.
#include <fmt/format.h>

#include <cstring>
#include <utility>

#include "drivers/isio/attachment.hpp"
#include "drivers/isio/isio.hpp"
#include "drivers/isio/ownership.hpp"
#include "rtc/base/pages.hpp"
#include "rtc/model/stream_shape.hpp"
#include "rtc/realtime/rings/frame_writer.hpp"

namespace tau0::isio {
namespace {

constexpr std::uint32_t unread_frames_for_alarm = 16;

Layout frames_of(const Sensor& sensor) {
  const StreamShape shape = StreamShape::of(sensor);
  return {static_cast<PixelType>(shape.pixel_type), shape.width, shape.height};
}

void check_frames(const Layout& found, const Layout& needed, SensorType type) {
  const bool is_slopes = type == SensorType::slopes;
  if (found.type == needed.type && found.cells() == needed.cells() && (is_slopes || found.width == needed.width))
    return;
  throw Error(fmt::format("the stream's frames are {}, but the sensor's are {}", found.describe(), needed.describe()),
              is_slopes ? "see to the sensor's count" : "see to the sensor's width, height and pixel_type");
}

class StreamSource final : public Source {
 public:
  StreamSource(const std::string& name, const Sensor& sensor, double rate_hz,
               std::shared_ptr<ExposureNumbers> exposures)
      : memory_(FrameRing::bytes_for(sensor.raw_bytes())),
        ring_(memory_.bytes().data(), sensor.raw_bytes(), sensor.raw_rows()),
        rate_hz_(rate_hz),
        writer_(ring_, rate_hz),
        exposures_(std::move(exposures)),
        camera_(exposures_->add_camera(sensor.frame_offset)),
        attachment_(name, [needed = frames_of(sensor), type = sensor.type](const Layout& found) {
          check_frames(found, needed, type);
        }) {}

  [[nodiscard]] FrameRing ring() const noexcept override { return ring_; }
  [[nodiscard]] std::string_view timing_method() const noexcept override {
    return "the stream's write time, or when a whole frame was seen";
  }
  [[nodiscard]] Counters counters() const override { return {{"torn_frames", torn_frames_}}; }

  void start() override { attachment_.start(); }
  void poll() noexcept override {
    attachment_.use([&](Attached& attached) { read(attached); });
  }

  std::vector<std::string> take_notices() override {
    std::vector<std::string> lines = attachment_.take_notices();
    if (exposures_->corrections(camera_) > 0 && !std::exchange(has_reported_lag_, true)) {
      lines.emplace_back(
          "the stream fell behind the others in its count, and was renumbered by its frames' arrival; if frames keep "
          "being held, see that all cameras share one trigger, and that none misses it");
    }
    return lines;
  }

  std::string alarm() override {
    std::string fault = attachment_.alarm();
    if (!fault.empty() || unread_frames_ < unread_frames_for_alarm) return fault;
    return "cnt0 rises, but no frame can be read whole; the writer must clear \"write\" between frames, and in a "
           "circular buffer keep cnt1 below the number of slices";
  }

 private:
  void read(Attached& attached) noexcept {
    const Stream& stream = *attached.stream;
    const std::uint64_t count = stream.count();
    if (count == attached.count) return;
    if (std::exchange(seen_count_, count) != count) ++unread_frames_;
    const std::optional<Update> update = stream.newest();
    if (!update || !begin(attached, *update)) return;
    std::memcpy(writer_.pixels().data(), stream.slice(update->slice).data(), ring_.frame_bytes());
    if (stream.has_kept(*update)) {
      writer_.publish(ring_.frame_bytes(), arrival_ns_);
      unread_frames_.store(0, std::memory_order_relaxed);
    } else {
      writer_.mark_overrun(writer_.current().number);
      ++torn_frames_;
    }
  }

  bool begin(Attached& attached, const Update& update) noexcept {
    const bool has_missed = update.count - std::exchange(attached.count, update.count) > 1;
    if (std::exchange(attached.is_new, false)) writer_ = FrameWriter(ring_, rate_hz_);
    // A write time that is not after the last frame's is of another clock, or is not kept up.
    const std::int64_t now = now_ns();
    const bool is_dated = update.age_ns >= 0 && update.age_ns < now - arrival_ns_;
    arrival_ns_ = is_dated ? now - update.age_ns : now;
    auto number = static_cast<std::uint32_t>(update.count);
    if (exposures_->is_on()) {
      // After a stall, nothing else tells which of the others' frames this one goes with.
      if (has_missed && !is_dated) return false;
      exposures_->arrive(camera_, number, true, arrival_ns_);
      number += exposures_->shift(camera_);
    }
    if (has_missed) writer_.mark_overrun(number);
    return writer_.begin(number, arrival_ns_);
  }

  Pages memory_;
  FrameRing ring_;
  double rate_hz_;
  FrameWriter writer_;
  std::shared_ptr<ExposureNumbers> exposures_;
  std::size_t camera_;
  std::int64_t arrival_ns_ = now_ns();
  std::uint64_t seen_count_ = 0;
  std::atomic<std::uint32_t> unread_frames_{0};  ///< Counts that were seen since a frame was last read.
  std::uint64_t torn_frames_ = 0;
  bool has_reported_lag_ = false;
  Attachment attachment_;
};

class StreamCamera final : public CameraLink {
 public:
  StreamCamera(const std::string& name, const Sensor& sensor)
      : stream_(own_stream(name, frames_of(sensor), "tau0 sim", Existing::replace)) {}

  bool connect() override { return has_controller(*stream_); }

  void begin(std::uint32_t number, std::span<const std::byte> pixels) override {
    number_ = number;
    pixels_ = pixels;
  }

  void advance(std::size_t bytes) override {
    if (pixels_.empty() || bytes < pixels_.size()) return;
    // cnt0 must change, even for frame 0 in a new stream.
    const std::uint64_t count = number_ == stream_->count() ? number_ + (std::uint64_t{1} << 32) : number_;
    const std::span<std::byte> slice = stream_->begin_write();
    std::copy_n(std::exchange(pixels_, {}).begin(), slice.size(), slice.begin());
    stream_->end_write(number_, count);
  }

 private:
  std::unique_ptr<Stream> stream_;
  std::uint32_t number_ = 0;
  std::span<const std::byte> pixels_;  ///< Until they are written.
};

}  // namespace

std::unique_ptr<Source> make_source(const std::string& name, const Sensor& sensor, double rate_hz,
                                    std::shared_ptr<ExposureNumbers> exposures) {
  return std::make_unique<StreamSource>(name, sensor, rate_hz, std::move(exposures));
}

std::unique_ptr<CameraLink> make_camera(const std::string& name, const Sensor& sensor) {
  return std::make_unique<StreamCamera>(name, sensor);
}

}  // namespace tau0::isio
