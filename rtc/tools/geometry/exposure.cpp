#include "rtc/tools/geometry/exposure.hpp"

#include <fmt/format.h>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/tools/geometry/detector_pattern.hpp"
#include "rtc/tools/geometry/pixel_series.hpp"

namespace tau0::geometry {
namespace {

constexpr std::size_t least_side = 6;
constexpr std::size_t most_side = 65535;
constexpr std::size_t most_pixels = 1 << 26;
constexpr double largest_value = 1e30;  // Sums over a frame must fit an f32.

/// From one pass over a file's frames.
struct CubeStatistics {
  Image times_highest;  ///< In how many frames each pixel had the highest value.
  PixelSeries series;
  ImagingArea imaging_area;
  float highest_pixel = -HUGE_VALF;  ///< Within that area.
  double lowest = HUGE_VAL;
  double highest = -HUGE_VAL;
  double least_step = HUGE_VAL;  ///< Between unequal neighbours.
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

/// Notes which pixels of a frame have the highest value so far.
void count_highest(CubeStatistics& cube, const Image& frame) {
  const float highest = std::ranges::max(cube.imaging_area.cut_from(frame).values);
  if (highest > cube.highest_pixel) std::ranges::fill(cube.times_highest.values, 0);
  cube.highest_pixel = std::max(cube.highest_pixel, highest);
  frame.each_pixel([&](int x, int y) {
    if (frame.at(x, y) == cube.highest_pixel && cube.imaging_area.has(x, y)) ++cube.times_highest.at(x, y);
  });
}

CubeStatistics read_cube(ArrayFile& file) {
  file.expect_frames({});
  Image image = blank_frame(file);
  CubeStatistics cube{image, PixelSeries(image.width, image.height)};
  std::vector<double> frame(image.values.size());
  for (std::size_t first = 0; first < size_of(file.shape()); first += frame.size()) {
    file.read(first, std::span(frame));
    for (std::size_t i = 0; i < frame.size(); ++i) {
      if (!(std::abs(frame[i]) <= largest_value)) {
        throw InputError(fmt::format("{} has {} at {}, but every pixel needs to be finite and within ±{}", file.name(),
                                     frame[i], describe_position(file.shape(), first + i), largest_value),
                         "give bad pixels the value of their neighbours, or take another frame");
      }
      image.values[i] = static_cast<float>(frame[i]);
      cube.lowest = std::min(cube.lowest, frame[i]);
      cube.highest = std::max(cube.highest, frame[i]);
      if (i > 0 && frame[i] != frame[i - 1])
        cube.least_step = std::min(cube.least_step, std::abs(frame[i] - frame[i - 1]));
      cube.is_integral = cube.is_integral && frame[i] == std::floor(frame[i]);
    }
    if (first == 0) cube.imaging_area = find_imaging_area(image);
    count_highest(cube, image);
    cube.series.add(image.values);
  }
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

/// Whether the highest value is a limit: a last code, or a plateau such as noise would never leave.
bool is_clipped(const CubeStatistics& cube, const Image& at_highest, float noise) {
  std::size_t plateaus = 0;
  at_highest.each_pixel([&](int x, int y) {
    if (at_highest.at(x, y) > 0 && at_highest.sample({x + 0.5, y + 0.5}) == 1) ++plateaus;
  });
  return is_full_scale_code(cube.highest_pixel) || (noise > 0 && plateaus >= 4);
}

void mark_faults(Image& bad_pixels, const std::vector<PixelFault>& faults) {
  for (std::size_t p = 0; p < faults.size(); ++p) {
    if (faults[p] != PixelFault::none && bad_pixels.values[p] == 0) bad_pixels.values[p] = 1;
  }
}

void blank_metadata(Exposure& exposure) {
  Image& image = exposure.image;
  const float unlit = exposure.dark ? 0 : quantile(exposure.imaging_area.cut_from(image).values, 0.05);
  image.each_pixel([&](int x, int y) {
    if (!exposure.imaging_area.has(x, y)) image.at(x, y) = unlit;
  });
}

/// Gives each the median of its sound neighbours, or else the frame's lowest level.
void fill_bad_pixels(Exposure& exposure) {
  Image& image = exposure.image;
  const float floor = quantile(image.values, 0.1);
  image.each_pixel([&](int x, int y) {
    if (exposure.bad_pixels.at(x, y) == 0) return;
    std::vector<float> sound;
    for (int i = 0; i < 9; ++i) {
      const int column = x + i % 3 - 1;
      const int row = y + i / 3 - 1;
      if (image.has(column, row) && exposure.bad_pixels.at(column, row) == 0) sound.push_back(image.at(column, row));
    }
    image.at(x, y) = sound.empty() ? floor : median(sound);
    exposure.saturated.at(x, y) = 0;
  });
}

void subtract_dark(Exposure& exposure, const std::string& name) {
  const auto file = ArrayFile::open(name);
  const PixelSeries series = read_cube(*file).series;
  Image dark = series.mean();
  Image& image = exposure.image;
  if (dark.width != image.width || dark.height != image.height) {
    throw InputError(fmt::format("{} has frames of {} × {}, but {} has {} × {}", name, dark.height, dark.width,
                                 exposure.name, image.height, image.width));
  }
  image.each_pixel([&](int x, int y) { image.at(x, y) -= dark.at(x, y); });
  mark_faults(exposure.bad_pixels, series.faults_in_the_dark());
  exposure.inputs.push_back(file->path());
  exposure.is_dark_one_frame = size_of(file->shape()) == dark.values.size() && file->path() == name;
  exposure.dark = std::move(dark);
}

}  // namespace

std::vector<Spike> Exposure::steady(std::vector<Spike> spikes) const {
  std::erase_if(spikes, [&](const Spike& spike) {
    return spike.height < std::max(2 * deviations.at(spike.x, spike.y), 6 * quantum);
  });
  return spikes;
}

bool Exposure::shows_light() const {
  return contrast_of(image) > 4 * noise && (dark || noise == 0 || exceeds_detector_levels(image, noise));
}

void Exposure::refuse_saturation(std::size_t count, std::size_t total, double share, const std::string& things) const {
  if (static_cast<double>(count) <= share * static_cast<double>(total)) return;
  throw InputError(fmt::format("{} is saturated: {} of its {} {} reach {}", name, count, total, things, highest),
                   "dim the lamp, or shorten the exposure");
}

Exposure read_exposure(const std::string& frame, const std::optional<std::string>& dark,
                       std::span<const float> bad_pixels) {
  const auto file = ArrayFile::open(frame);
  const CubeStatistics cube = read_cube(*file);
  const Image blank(cube.times_highest.width, cube.times_highest.height);
  const auto frames = static_cast<float>(cube.series.frames());
  Exposure exposure{
      .name = frame,
      .inputs = {file->path()},

      .pixel_type = pixel_type_of(*file, cube),
      .image = cube.series.mean_without_cosmic_rays(),
      .imaging_area = cube.imaging_area,
      .strip_levels = blank,
      .bad_pixels = blank,
      .deviations = cube.series.trimmed_deviations(),
      .quantum = static_cast<float>(std::min(cube.least_step, cube.highest - cube.lowest)) / std::sqrt(frames),
      .highest = cube.highest_pixel,
      .saturated = cube.times_highest};
  if (bad_pixels.size() == blank.values.size()) std::ranges::copy(bad_pixels, exposure.bad_pixels.values.begin());
  mark_faults(exposure.bad_pixels, cube.series.faults_in_the_light());
  if (dark) with_context("--dark", [&] { subtract_dark(exposure, *dark); });
  blank_metadata(exposure);
  fill_bad_pixels(exposure);
  exposure.noise = noise_of(exposure.imaging_area.cut_from(exposure.image));
  if (!dark) {
    exposure.strip_levels = exposure.image;
    const Image overscan = level_overscan(exposure.image, exposure.noise);
    overscan.each_pixel([&](int x, int y) {
      exposure.saturated.at(x, y) *= 1 - overscan.at(x, y);
      exposure.strip_levels.at(x, y) -= exposure.image.at(x, y);
    });
    exposure.noise = std::max(exposure.noise, noise_of(exposure.imaging_area.cut_from(exposure.image)));
  }
  exposure.cold_pixels = find_cold_pixels(exposure.image, std::max(exposure.noise, exposure.quantum));
  exposure.image = without(std::move(exposure.image), exposure.cold_pixels);
  // The mean has a share of the temporal noise already, and all of a fixed pattern.
  const float averaged_out = cube.series.temporal_noise() * std::sqrt(1 - 1 / frames);
  exposure.frame_noise = std::hypot(exposure.noise, averaged_out);

  std::vector<float>& saturated = exposure.saturated.values;
  for (float& times : saturated) times = 2 * times > frames ? 1 : 0;
  if (!is_clipped(cube, exposure.saturated, exposure.noise)) std::fill(saturated.begin(), saturated.end(), 0);
  exposure.refuse_saturation(static_cast<std::size_t>(std::ranges::count(saturated, 1.0F)), saturated.size(), 0.05,
                             "pixels");
  return exposure;
}

}  // namespace tau0::geometry
