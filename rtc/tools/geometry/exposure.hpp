// The image in which a sensor's geometry is sought: a frame or the mean of a cube, less its dark or its
// overscan's level.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "rtc/base/error.hpp"
#include "rtc/model/kinds.hpp"
#include "rtc/tools/geometry/image.hpp"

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
  float noise = 0;                 ///< Of a pixel of `image`.
  float frame_noise = 0;           ///< Of a pixel of one frame.
  float highest = 0;               ///< The highest raw value.
  Image saturated;                 ///< 1 where a pixel was at the camera's limit in most frames, else 0.

  /// Whether more than noise, hot pixels and the detector's own levels shows. Undersampled spots do not count.
  [[nodiscard]] bool shows_light() const;
  /// Throws if more than this share of the `things` is saturated.
  void refuse_saturation(std::size_t count, std::size_t total, double share, const std::string& things) const;
};

/// The pixel type is the file's own integer type, or else the first of u16, i16 and f32 that holds its values.
Exposure read_exposure(const std::string& frame, const std::optional<std::string>& dark);

}  // namespace tau0::geometry
