#include "rtc/tools/geometry/bad_pixels.hpp"

namespace tau0::geometry {

std::vector<float> lasting_bad_pixels(std::vector<float> mask) {
  std::ranges::replace(mask, masked_until_dark, 0.0F);
  return mask;
}

Image bad_pixel_mask(const Exposure& exposure, const Image& in_use, std::span<const Spike> hot_pixels, float pedestal) {
  Image mask = exposure.bad_pixels;
  mask.each_pixel([&](int x, int y) {
    if (in_use.at(x, y) > 0 && mask.at(x, y) == 0 && !exposure.imaging_area.has(x, y)) mask.at(x, y) = 1;
  });
  const auto add = [&](const Spike& spike) {
    if (in_use.at(spike.x, spike.y) > 0 && mask.at(spike.x, spike.y) == 0)
      mask.at(spike.x, spike.y) = masked_until_dark;
  };
  const float contrast = contrast_of(exposure.image);
  // Where the camera clips its black level, or counts photons, the dark pixels do not tell how far noise reaches.
  const std::vector<float>& values = exposure.image.values;
  const bool is_noise_hidden = exposure.noise == 0 || quantile(values, 0.25) == std::ranges::min(values);
  const float noise_reach = std::max(10 * exposure.noise, is_noise_hidden ? contrast : 0);
  for (const Spike& spike : hot_pixels) {
    // The mask takes the pixel's light too, and a masked line cuts through every spot that strays onto it.
    const float harmless = (spike.is_in_line ? 0.05F : 0.01F) * contrast;
    const float light = std::max(spike.surroundings - pedestal, 0.0F);
    const float shot_noise = std::sqrt(exposure.quantum * light);
    if (spike.height > std::max({harmless, noise_reach, light}) && spike.height > 6 * (exposure.quantum + shot_noise))
      add(spike);
  }
  std::ranges::for_each(exposure.cold_pixels, add);
  return mask;
}

}  // namespace tau0::geometry
