// Notices an optional star that has become far brighter than when its light was measured, as one does that was not
// there when the loop closed. Real-time.
#pragma once

#include <array>
#include <numeric>
#include <span>

#include "rtc/model/system.hpp"

namespace tau0 {

/// So much brighter, a star's light limits are measured again.
constexpr double brighter_factor = 4;

class BrightnessWatch {
 public:
  /// The system must outlive this.
  explicit BrightnessWatch(const System& system) : system_(system) {}

  /// As the loop's light has been measured. The fluxes are as the command ring has them.
  void restart(std::span<const float> fluxes) noexcept {
    for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
      if (is_watched(s)) tracks_[s] = {total(s, fluxes)};
    }
  }

  /// For each later frame that was sent.
  [[nodiscard]] bool has_brightened(std::span<const float> fluxes) noexcept {
    bool has_any = false;
    for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
      Track& track = tracks_[s];
      if (!is_watched(s) || ++track.frames % std::max(look_frames, system_.sensors[s].rate_divisor) != 0) continue;
      const double now = total(s, fluxes);
      track.bright_looks = now > brighter_factor * track.measured ? track.bright_looks + 1 : 0;
      if (track.bright_looks < lasting_looks) continue;
      track = {now};
      has_any = true;
    }
    return has_any;
  }

 private:
  static constexpr std::uint32_t look_frames = 16;
  static constexpr std::uint32_t lasting_looks = 4;  // A cosmic ray or a flash is no star.

  struct Track {
    double measured = 0;
    std::uint32_t frames = 0;
    std::uint32_t bright_looks = 0;
  };

  [[nodiscard]] bool is_watched(std::size_t s) const noexcept {
    return system_.sensors[s].is_optional && has_pixels(system_.sensors[s].type);
  }
  [[nodiscard]] double total(std::size_t s, std::span<const float> fluxes) const noexcept {
    const auto own = fluxes.subspan(system_.first_slope(s), system_.sensors[s].subapertures.size());
    return std::reduce(own.begin(), own.end(), 0.0);
  }

  const System& system_;
  std::array<Track, max_sensors> tracks_{};
};

}  // namespace tau0
