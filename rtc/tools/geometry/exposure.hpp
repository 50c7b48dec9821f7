// The image in which a sensor's geometry is sought: a frame or the mean of a cube, less its dark or its
// overscan's level, and with its known bad pixels filled in.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "rtc/base/error.hpp"
#include "rtc/model/kinds.hpp"
#include "rtc/tools/geometry/metadata.hpp"

namespace tau0::geometry {

/// The image does not show what was searched for.
class NotFound : public InputError {
 public:
  using InputError::InputError;
};

struct Exposure {
  std::string name;
  std::vector<std::filesystem::path> inputs;

  PixelType pixel_type = PixelType::u16;
  Image image;
  std::optional<Image> dark;
  bool is_dark_one_frame = false;  ///< Then its file, the last input, will do for a configuration as it is.
  ImagingArea imaging_area;        ///< The metadata around it has the level of unlit pixels in `image`.
  Image strip_levels;              ///< What the image has lost in strips such as an overscan; 0 elsewhere.
  Image bad_pixels;  ///< Not 0 for those that were masked before, or that the frames or the dark show to be faulty.
  std::vector<Spike> cold_pixels;  ///< They are filled in too.
  Image deviations;                ///< Of each pixel from frame to frame; 0 for a single frame.
  float noise = 0;                 ///< Of a pixel of `image`.
  float frame_noise = 0;           ///< Of a pixel of one frame.
  float quantum = 0;  ///< What rounding or a single photon adds to the noise of `image`, even if that measures 0.
  float highest = 0;  ///< The highest raw value.
  Image saturated;    ///< 1 where a pixel was at the camera's limit in most frames, else 0.

  /// Those that every frame shows. The others are a restless spot, a few photons, or an EMCCD's spurious charge.
  [[nodiscard]] std::vector<Spike> steady(std::vector<Spike> spikes) const;
  [[nodiscard]] std::vector<Spike> steady_spikes() const { return steady(find_spikes(image, noise)); }
  /// Whether more than noise, hot pixels and the detector's own levels shows. Undersampled spots do not count.
  [[nodiscard]] bool shows_light() const;
  /// Throws if more than this share of the `things` is saturated.
  void refuse_saturation(std::size_t count, std::size_t total, double share, const std::string& things) const;
};

/// The pixel type is the file's own integer type, or else the first of u16, i16 and f32 that holds its values. A mask
/// of `bad_pixels` counts if it has the frame's size.
Exposure read_exposure(const std::string& frame, const std::optional<std::string>& dark,
                       std::span<const float> bad_pixels);

}  // namespace tau0::geometry
