// The mask of the pixels that would bias a sensor's slopes.
#pragma once

#include <span>

#include "rtc/tools/geometry/exposure.hpp"

namespace tau0::geometry {

/// In a mask, marks a pixel that stood out in a lit frame. A dark may well remove it, so measuring one judges it anew.
/// Any other value but 0 is for good.
constexpr float masked_until_dark = 0.5F;

/// The mask without those marks.
std::vector<float> lasting_bad_pixels(std::vector<float> mask);

/// The exposure's own bad pixels, and those `in_use` that are hot, cold or metadata.
Image bad_pixel_mask(const Exposure& exposure, const Image& in_use, std::span<const Spike> hot_pixels, float pedestal);

}  // namespace tau0::geometry
