// A frame's background: the mean of its unlit pixels, less their darks. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

/// The part of that mean which comes from every `step`th pixel from `first` on.
TAU0_DEVICE float background_part(const SensorLayout& sensor, const std::byte* pixels, const float* tables,
                                  std::uint32_t first, std::uint32_t step) noexcept {
  constexpr std::uint32_t in_flight = 8;  // On the GPU, each may be a round trip over PCIe.
  const auto& unlit = struct_at<BackgroundPixels>(tables, sensor.background);
  float sum = 0;
  with_pixel_type(sensor.pixel_type, [&]<class Pixel>(Pixel) {
    for (std::uint32_t i = first; i < unlit.count; i += in_flight * step) {
      std::array<float, in_flight> levels{};
      TAU0_UNROLL
      for (std::uint32_t k = 0; k < in_flight; ++k) {
        const bool is_due = i + k * step < unlit.count;
        const std::uint32_t pixel = unlit.pixels[is_due ? i + k * step : i];
        const float level =
            static_cast<float>(reinterpret_cast<const Pixel*>(pixels)[pixel]) - tables[sensor.dark + pixel];
        levels[k] = is_due ? level : 0;
      }
      TAU0_UNROLL
      for (const float level : levels) sum += level;
    }
  });
  return sum / static_cast<float>(unlit.count);
}

}  // namespace tau0
