#include "rtc/server/supervisor/spot_renewal.hpp"

#include <fmt/format.h>

#include "rtc/base/error.hpp"
#include "rtc/base/host_memory.hpp"
#include "rtc/model/spot_average.hpp"

namespace tau0 {
namespace {

class SpotRenewal final : public SlowLoop {
 public:
  SpotRenewal(const System& system, std::size_t sensor, const FrameRing& ring)
      : sensor_(system.sensors[sensor]), index_(sensor), ring_(ring), average_(sensor_) {}

  [[nodiscard]] std::string_view kind() const noexcept override { return "spot"; }

  [[nodiscard]] std::uint32_t frames_needed(const Parameters& set) const noexcept override {
    const std::uint32_t frames = set.sensors[index_].spot_frames;
    return frames == 0 ? 0 : std::max(frames, SpotAverage::least_frames);
  }

  [[nodiscard]] bool carries_over(const Parameters& before, const Parameters& after) const override {
    const auto arrays = [&](const Parameters& set) {
      const SensorCalibration& own = set.sensors[index_];
      return std::tie(own.spot, own.dark, own.flat, own.bad_pixels);
    };
    return arrays(before) == arrays(after);
  }

  bool add(const Parameters& set, std::span<const float> /*slopes*/, bool is_newest) override {
    if (!is_newest || !copy_new_frame()) return false;
    average_.add(set.sensors[index_], frame_);
    return true;
  }

  void clear() override { average_.clear(); }

  [[nodiscard]] SlowUpdate work_out(const Parameters& set) const override {
    auto [spot, kept] = average_.renewed(set.sensors[index_]);
    SlowUpdate update{{}, ""};
    if (kept < sensor_.subapertures.size())
      update.arrays.push_back({index_, &SensorCalibration::spot, std::move(spot)});
    if (kept > sensor_.subapertures.size() / 2) {
      update.alarm = fmt::format(
          "{} of the {} subapertures of sensor \"{}\" keep their old spot, since their mean is too faint or too noisy. "
          "Raise sensors[{}].spot_frames",
          kept, sensor_.subapertures.size(), sensor_.name, index_);
    }
    return update;
  }

 private:
  /// The newest whole one, unless it has had that. The camera does not wait, so there is a lap check like the engine's.
  bool copy_new_frame() {
    const Progress head = Progress::unpack(HostMemory::load_acquire(ring_.header().head));
    for (const std::uint32_t number : {head.number, head.number - 1}) {
      const std::uint64_t whole = Progress{number, head.epoch, static_cast<std::uint16_t>(ring_.rows())}.pack();
      if (HostMemory::load_acquire(ring_.slot(number).progress) != whole) continue;
      if (std::exchange(last_frame_, whole) == whole) return false;
      frame_.assign(ring_.pixels(number), ring_.pixels(number) + ring_.frame_bytes());
      HostMemory::fence_reads();
      return HostMemory::load_acquire(ring_.slot(number).progress) == whole;
    }
    return false;
  }

  const Sensor& sensor_;
  std::size_t index_;
  FrameRing ring_;
  SpotAverage average_;
  std::vector<std::byte> frame_;
  std::uint64_t last_frame_ = 0;  ///< Its `Progress`.
};

}  // namespace

std::unique_ptr<SlowLoop> make_spot_renewal(const System& system, std::size_t sensor, const FrameRing& ring) {
  return std::make_unique<SpotRenewal>(system, sensor, ring);
}

void require_spot_pixels(std::span<const SensorPort> ports, const Parameters& set) {
  for (std::size_t s = 0; s < ports.size(); ++s) {
    const RingLocation location = ports[s].ring.location();
    if (set.sensors[s].spot_frames == 0 || location == RingLocation::host) continue;
    const bool is_remote = location == RingLocation::other_rank;
    throw InputError(
        fmt::format("sensors[{}].spot_frames: this sensor's pixels {}, so the controller cannot average them", s,
                    is_remote ? "stay with another rank" : "go straight into the GPU"),
        is_remote ? "set it to 0, give the sensor rank 0, or start tau0 without mpirun"
                  : R"(set it to 0, the sensor's "gpudirect" to "off" or its "assembled_by" to "cpu")");
  }
}

}  // namespace tau0
