#include "rtc/tools/geometry/exposure.hpp"

#include <fmt/format.h>

#include <bit>

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/tools/geometry/detector_pattern.hpp"

namespace tau0::geometry {
namespace {

constexpr std::size_t least_side = 6;
constexpr std::size_t most_side = 65535;
constexpr std::size_t most_pixels = 1 << 26;
constexpr double largest_value = 1e30;  // Sums over a frame must fit an f32.

/// From one pass over a file's frames.
struct CubeStatistics {
  std::size_t frames = 0;
  Image mean;
  Image times_highest;       ///< In how many frames each pixel had the highest value.
  float temporal_noise = 0;  ///< A typical pixel's noise from frame to frame.
  double lowest = HUGE_VAL;
  double highest = -HUGE_VAL;
  bool is_integral = true;
};

Image blank_frame(const ArrayFile& file) {
  const Shape shape = squeezed(file.shape());
  if (shape.size() == 2 || shape.size() == 3) {
    const std::size_t width = shape.back();
    const std::size_t height = shape[shape.size() - 2];
    if (std::min(width, height) >= least_side && std::max(width, height) <= most_side && width * height <= most_pixels)
      return {static_cast<int>(width), static_cast<int>(height)};
  }
  throw InputError(
      fmt::format("{} is {}, but needs to be a frame of height × width, alone or stacked on the first "
                  "axis, with sides of {} to {} and at most 2²⁶ pixels",
                  file.name(), describe(file.shape()), least_side, most_side));
}

CubeStatistics read_cube(ArrayFile& file) {
  file.expect_frames({});
  CubeStatistics cube{.mean = blank_frame(file), .times_highest = cube.mean};
  std::vector<float>& times = cube.times_highest.values;
  std::vector<double> frame(times.size());
  std::vector<double> sum(times.size());
  std::vector<double> before;
  std::vector<float> steps(times.size());
  cube.frames = size_of(file.shape()) / frame.size();
  for (std::size_t first = 0; first < size_of(file.shape()); first += frame.size()) {
    file.read(first, std::span(frame));
    const double highest = *std::max_element(frame.begin(), frame.end());
    if (highest > cube.highest) std::fill(times.begin(), times.end(), 0);
    cube.highest = std::max(cube.highest, highest);
    for (std::size_t i = 0; i < frame.size(); ++i) {
      if (!(std::abs(frame[i]) <= largest_value)) {
        throw InputError(fmt::format("{} has {} at {}, but every pixel needs to be finite and within ±{}", file.name(),
                                     frame[i], describe_position(file.shape(), first + i), largest_value),
                         "give bad pixels the value of their neighbours, or take another frame");
      }
      sum[i] += frame[i];
      if (first > 0) steps[i] += static_cast<float>(std::pow(frame[i] - before[i], 2));
      if (frame[i] == cube.highest) ++times[i];
      cube.lowest = std::min(cube.lowest, frame[i]);
      cube.is_integral = cube.is_integral && frame[i] == std::floor(frame[i]);
    }
    before = frame;
  }
  if (cube.frames > 1) cube.temporal_noise = std::sqrt(median(steps) / static_cast<float>(2 * (cube.frames - 1)));
  std::ranges::transform(sum, cube.mean.values.begin(),
                         [&](double total) { return static_cast<float>(total / static_cast<double>(cube.frames)); });
  return cube;
}

PixelType pixel_type_of(const ArrayFile& file, const CubeStatistics& cube) {
  if (const auto own = file.camera_type()) return *own;
  const auto fits = [&](int least, int most) {
    return cube.is_integral && cube.lowest >= least && cube.highest <= most;
  };
  if (fits(0, UINT16_MAX)) return PixelType::u16;
  return fits(INT16_MIN, INT16_MAX) ? PixelType::i16 : PixelType::f32;
}

/// Whether it is the last code of a converter of 8 bits or more, at either end of its word.
bool is_full_scale_code(double value) {
  if (value < 255 || value > UINT32_MAX || value != std::floor(value)) return false;
  const auto code = static_cast<std::uint32_t>(value);
  return code == (1ULL << std::countr_one(code)) - 1 || code == 0xFFF0 || code == 0xFFFC || code == 0xFFC0;
}

/// Whether the highest value is a limit: a last code, or a plateau such as noise would never leave.
bool is_clipped(const CubeStatistics& cube, const Image& at_highest, float noise) {
  std::size_t plateaus = 0;
  at_highest.each_pixel([&](int x, int y) {
    if (at_highest.at(x, y) > 0 && at_highest.sample({x + 0.5, y + 0.5}) == 1) ++plateaus;
  });
  return is_full_scale_code(cube.highest) || (noise > 0 && plateaus >= 4);
}

void subtract_dark(Exposure& exposure, const std::string& name) {
  const auto file = ArrayFile::open(name);
  Image dark = read_cube(*file).mean;
  Image& image = exposure.image;
  if (dark.width != image.width || dark.height != image.height) {
    throw InputError(fmt::format("{} has frames of {} × {}, but {} has {} × {}", name, dark.height, dark.width,
                                 exposure.name, image.height, image.width));
  }
  image.each_pixel([&](int x, int y) { image.at(x, y) -= dark.at(x, y); });
  exposure.inputs.push_back(file->path());
  exposure.is_dark_one_frame = size_of(file->shape()) == dark.values.size() && file->path() == name;
  exposure.dark = std::move(dark);
}

}  // namespace

bool Exposure::shows_light() const {
  const float contrast = contrast_of(image);
  if (contrast <= 4 * noise) return false;
  if (dark || noise == 0) return true;
  if (contrast_of(without_line_levels(image)) > std::max(4 * noise, 0.2F * contrast)) return true;
  // A lit rectangle in a corner looks like an amplifier, but for its photon noise.
  return noise_from(image, quantile(image.values, 0.01) + contrast / 2) > 3 * noise;
}

void Exposure::refuse_saturation(std::size_t count, std::size_t total, double share, const std::string& things) const {
  if (static_cast<double>(count) <= share * static_cast<double>(total)) return;
  throw InputError(fmt::format("{} is saturated: {} of its {} {} reach {}", name, count, total, things, highest),
                   "dim the lamp, or shorten the exposure");
}

Exposure read_exposure(const std::string& frame, const std::optional<std::string>& dark) {
  const auto file = ArrayFile::open(frame);
  const CubeStatistics cube = read_cube(*file);
  Exposure exposure{.name = frame,
                    .inputs = {file->path()},

                    .pixel_type = pixel_type_of(*file, cube),
                    .image = cube.mean,
                    .highest = static_cast<float>(cube.highest),
                    .saturated = cube.times_highest};
  if (dark) with_context("--dark", [&] { subtract_dark(exposure, *dark); });
  exposure.noise = noise_of(exposure.image);
  if (!dark) {
    const Image overscan = level_overscan(exposure.image, exposure.noise);
    overscan.each_pixel([&](int x, int y) { exposure.saturated.at(x, y) *= 1 - overscan.at(x, y); });
    exposure.noise = noise_of(exposure.image);
  }
  // The mean has a share of the temporal noise already, and all of a fixed pattern.
  const float averaged_out = cube.temporal_noise * std::sqrt(1 - 1 / static_cast<float>(cube.frames));
  exposure.frame_noise = std::hypot(exposure.noise, averaged_out);

  std::vector<float>& saturated = exposure.saturated.values;
  for (float& times : saturated) times = 2 * times > static_cast<float>(cube.frames) ? 1 : 0;
  if (!is_clipped(cube, exposure.saturated, exposure.noise)) std::fill(saturated.begin(), saturated.end(), 0);
  exposure.refuse_saturation(static_cast<std::size_t>(std::ranges::count(saturated, 1.0F)), saturated.size(), 0.05,
                             "pixels");
  return exposure;
}

}  // namespace tau0::geometry
