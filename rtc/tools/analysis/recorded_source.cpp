// Reads telemetry and parameters from a recording.
#include <cmath>
#include <cstring>

#include "rtc/base/error.hpp"
#include "rtc/base/frame_number.hpp"
#include "rtc/formats/recording/change_log.hpp"
#include "rtc/formats/recording/description.hpp"
#include "rtc/formats/recording/frame_reader.hpp"
#include "rtc/tools/analysis/telemetry_source.hpp"

namespace tau0::analysis {
namespace {

/// A camera may clip below its pixels' type, so this counts the windows that share the frame's highest value.
double clipped_windows(const Sensor& sensor, std::span<const std::byte> bytes) {
  if (sensor.type != SensorType::shack_hartmann || sensor.is_slow()) return 0;
  std::vector<double> peaks(sensor.subapertures.size(), -HUGE_VAL);
  with_pixel_type(sensor.pixel_type, [&](auto pixel) {
    for (std::size_t i = 0; i < peaks.size() * sensor.window_pixels(); ++i) {
      const std::size_t window = i / sensor.window_pixels();
      const std::size_t x = static_cast<std::size_t>(sensor.subapertures[window].x) + i % sensor.window;
      const std::size_t y = static_cast<std::size_t>(sensor.subapertures[window].y) + i / sensor.window % sensor.window;
      std::memcpy(&pixel, &bytes[(y * sensor.width + x) * sizeof pixel], sizeof pixel);
      peaks[window] = std::max<double>(peaks[window], pixel);
    }
  });
  const double top = std::ranges::max(peaks);
  const auto count = std::ranges::count(peaks, top);
  return top < UINT8_MAX || count < 3 ? 0 : static_cast<double>(count) / static_cast<double>(peaks.size());
}

class RecordedSource final : public TelemetrySource {
 public:
  explicit RecordedSource(const std::filesystem::path& folder)
      : folder_(folder),
        system_(recording::read_description(folder).system),
        changes_(folder, system_),
        frames_(folder, system_, recording::FrameReader::Parts::vectors) {
    if (changes_.count() == 0) throw InputError(folder.string() + " has no parameter set");
    system_.allows_polc = changes_.has_array("PRODUCT");
  }

  [[nodiscard]] const System& system() const override { return system_; }

  std::shared_ptr<const Parameters> main_parameters(std::optional<std::uint32_t> first_frame) override {
    FitsTable table(folder_ / recording::changes_name);
    std::size_t index = 0;
    for (std::size_t next = 1; first_frame && next < changes_.count(); ++next) {
      const std::int64_t begins = table.whole("FIRST_FRAME", next);
      if (begins < 0) continue;
      if (frames_between(static_cast<std::uint32_t>(begins), *first_frame) < 0) break;
      index = next;
    }
    while (index + 1 < changes_.count() && table.text("MODE", index) != name_of(LoopMode::closed)) ++index;
    return changes_.read(index).parameters;
  }

  std::shared_ptr<const Parameters> parameters(std::uint64_t version) override {
    while (index_ + 1 < changes_.count() && changes_.version(index_) < version) ++index_;
    return changes_.version(index_) == version ? changes_.read(index_).parameters : nullptr;
  }

  double clipped_share(std::optional<std::uint32_t> first_frame) override {
    if (!exists(folder_ / recording::segment_name("pixels", 0))) return 0;
    constexpr double most_pictures = 16;
    std::vector<double> sums(system_.sensors.size());
    double pictures = 0;
    recording::FrameReader reader(folder_, system_);
    for (const auto* frame = reader.next(); frame != nullptr && pictures < most_pictures; frame = reader.next()) {
      if (!frame->has_pixels || (first_frame && frames_between(*first_frame, frame->head.frame) < 0)) continue;
      for (std::size_t s = 0; s < sums.size(); ++s) sums[s] += clipped_windows(system_.sensors[s], frame->pixels[s]);
      ++pictures;
    }
    return std::ranges::max(sums) / std::max(pictures, 1.0);
  }

  std::optional<SourceEntry> next() override {
    const recording::RecordedFrame* frame = frames_.next();
    if (frame == nullptr) return std::nullopt;
    return SourceEntry{frame->head, frame->slopes, frame->command, frame->modal_command};
  }

 private:
  std::filesystem::path folder_;
  System system_;
  recording::ChangeReader changes_;
  recording::FrameReader frames_;
  std::size_t index_ = 0;
};

}  // namespace

std::unique_ptr<TelemetrySource> open_recording(const std::filesystem::path& folder) {
  return std::make_unique<RecordedSource>(folder);
}

}  // namespace tau0::analysis
