#include "rtc/tools/geometry/bad_pixels.hpp"

namespace tau0::geometry {

std::vector<float> lasting_bad_pixels(std::vector<float> mask) {
  std::ranges::replace(mask, masked_until_dark, 0.0F);
  return mask;
}

Image bad_pixel_mask(const Exposure& exposure, const Image& in_use, std::span<const Spike> hot_pixels, float pedestal) {
  Image mask = exposure.bad_pixels;
  const auto add = [&](const Spike& spike) {
    if (in_use.at(spike.x, spike.y) > 0 && mask.at(spike.x, spike.y) == 0)
      mask.at(spike.x, spike.y) = masked_until_dark;
  };
  const float contrast = contrast_of(exposure.image);
  for (const Spike& spike : hot_pixels) {
    // The mask takes the pixel's light too, and a masked line cuts through every spot that strays onto it.
    const float harmless = (spike.is_in_line ? 0.05F : 0.01F) * contrast;
    if (spike.height > std::max(harmless, spike.surroundings - pedestal)) add(spike);
  }
  // A frame counter may have just begun, and passes the pedestal later.
  Image negative = exposure.image;
  for (float& value : negative.values) value = -value;
  for (const Spike& spike : find_spikes(negative, exposure.noise)) {
    const bool is_header = spike.y == 0 || spike.y == negative.height - 1;
    if ((!spike.is_in_line || is_header) &&
        exposure.image.at(spike.x, spike.y) < pedestal - std::max(6 * exposure.noise, 0.001F * contrast))
      add(spike);
  }
  return mask;
}

}  // namespace tau0::geometry
