// What a calibration measures with the mirrors at rest: raw pixels, the light, darks, spots and reference slopes.
#pragma once

#include "rtc/tools/calibration/remote_loop.hpp"

namespace tau0::calibration {

/// A value for each pixel, in the camera's counts.
struct Exposure {
  std::size_t frames = 0;
  std::vector<float> mean;
  std::vector<float> deviation;  ///< From frame to frame.
  std::vector<float> highest;
  std::vector<std::uint32_t> times_highest;
  std::vector<float> stack;  ///< The first frames, one after the other, if they were asked for.
};

/// The fewest that tell a pixel's noise.
constexpr std::size_t least_dark_frames = 8;

using PixelVisitor = std::function<void(std::size_t sensor, std::span<const std::byte> pixels)>;

/// Visits so many raw frames of each of these sensors. The first few are skipped, since a shutter or a mirror may still
/// be moving. A slow sensor's frames come once each, and a very slow one gives fewer, down to `least_frames`.
void take_pixels(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames, std::size_t least_frames,
                 const std::string& task, const PixelVisitor& visit);
/// Of those: one for each sensor, and empty for those that are not named.
std::vector<Exposure> expose(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames,
                             const std::string& task, std::size_t stacked_frames = 0,
                             std::size_t least_frames = least_dark_frames);

/// The pixels that the slopes are made from.
std::vector<std::size_t> pixels_in_use(const Sensor& sensor);

/// How far the spots or the pupils stand above their surroundings, in counts, if that is more than the noise and the
/// detector's own pattern explain. It needs no dark.
std::optional<double> visible_light(const Sensor& sensor, const Exposure& exposure);

struct Clipping {
  float level = 0;
  double pixels = 0;  ///< That are at it, in an average frame; 0 if nothing is clipped.
};

/// Looks among these pixels. A level counts if it is a converter's full scale, or if pixels never leave it while others
/// are noisy.
Clipping find_clipping(const Exposure& exposure, std::span<const std::size_t> pixels);
std::string describe(const Clipping& clipping);

/// What makes a whole frame unfit to find the geometry in, as in "is saturated: …".
std::optional<std::string> frame_problem(const Exposure& exposure);

/// Looks at a few frames. Throws Error if one of these sensors has no light or is saturated.
void require_light(RemoteLoop& loop, std::span<const std::size_t> sensors);

/// For a dark or a reference.
constexpr std::size_t default_frames = 100;
/// Noise passes this threshold in one pixel of 740.
constexpr double default_threshold_sigmas = 3;

struct Dark {
  std::size_t sensor = 0;
  Shape shape;
  std::vector<float> image;
  double noise = 0;           ///< Of a typical pixel from frame to frame, after the flat.
  std::size_t frames = 0;     ///< That `image` is the mean of.
  std::vector<float> sample;  ///< The first of them, one after the other.
  std::vector<std::size_t> noisy_hot_pixels;
  /// The mask in force and the faulty pixels, less those that were masked for want of a dark. Empty if there are none
  /// of any of those.
  std::vector<float> bad_pixels;

  /// So many times the noise, as the text of a setting.
  [[nodiscard]] std::string threshold(double sigmas) const;
  /// As a PNG file, with the bad pixels marked.
  void draw(const std::filesystem::path& file) const;
};

/// Measures and reports those of the sensors that have pixels. Throws Error if one has light, unless that is allowed.
std::vector<Dark> measure_darks(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames,
                                bool allows_light);

struct Spot {
  std::size_t sensor = 0;
  Shape shape;
  std::vector<float> images;
};

/// Measures and reports them, for sensors whose centroider has one. Throws Error if most of a sensor's are too faint.
std::vector<Spot> measure_spots(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames);

struct Reference {
  std::size_t sensor = 0;
  std::vector<float> slopes;  ///< They do not depend on the reference that was in force.
};

/// Measures and reports them. Throws Error if a sensor has no light.
std::vector<Reference> measure_references(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames);

}  // namespace tau0::calibration
