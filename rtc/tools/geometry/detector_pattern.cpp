#include "rtc/tools/geometry/detector_pattern.hpp"

#include <fmt/format.h>

#include <array>
#include <numbers>
#include <numeric>
#include <optional>
#include <span>

#include "rtc/tools/geometry/spectrum.hpp"

namespace tau0::geometry {
namespace {

std::vector<float> column_of(const Image& image, int x, int first, int end) {
  std::vector<float> values;
  for (int y = first; y < end; ++y) values.push_back(image.at(x, y));
  return values;
}

/// Where it has no light.
float floor_of_column(const Image& image, int x, int first, int end) {
  return quantile(column_of(image, x, first, end), 0.1);
}

/// The height of the step between two columns, or 0 unless it runs all along them, as light never makes it.
float even_step(const Image& image, int x, int next, float noise) {
  std::vector<float> steps = column_of(image, x, 0, image.height);
  for (int y = 0; float& step : steps) step -= image.at(next, y++);
  const float step = median(steps);
  const bool is_even = quantile(steps, 0.75) - quantile(steps, 0.25) < 0.2F * std::abs(step) + 3 * noise;
  const bool is_unbroken = std::ranges::all_of(steps, [&](float one) { return one * step > 0.25F * step * step; });
  return is_even || is_unbroken ? std::abs(step) : 0;
}

/// How much the dimmest part of a column varies: about its noise.
float floor_spread(const std::vector<float>& column) {
  return quantile(column, 0.15) - quantile(column, 0.03);
}

/// The first column that is not overscan, and the end of those. An overscan has up to a quarter of the frame, is off
/// its usual level, and ends in one sharp step.
std::array<int, 2> imaging_columns(const Image& image, float noise, float least_step) {
  Image floors(image.width, 1);
  floors.each_pixel([&](int x, int) { floors.at(x, 0) = floor_of_column(image, x, 0, image.height); });
  const float usual = median(floors.values);
  const auto count_from = [&](int edge, int inwards) {
    int count = 0;
    float least_off = HUGE_VALF;
    for (int depth = 1; depth <= image.width / 4; ++depth) {
      const int x = edge + depth * inwards;
      least_off = std::min(least_off, std::abs(floors.at(x - inwards, 0) - usual));
      if (least_off < least_step) break;
      const float step = even_step(image, x - inwards, x, noise);
      if (step > least_step && step > 2 * std::abs(floors.at(x, 0) - usual)) count = depth;
    }
    return count;
  };
  return {count_from(0, 1), image.width - count_from(image.width - 1, -1)};
}

/// Levels the columns outside `inner`. The rows outside `across` are overscan too, and their corners may have any
/// level. One that is noisy or has a ramp keeps nothing, since that would look like spots.
void level_columns(Image& image, std::array<int, 2> inner, std::array<int, 2> across, float noise) {
  for (int x = 0; x < image.width; ++x) {
    if (x >= inner[0] && x < inner[1]) continue;
    const int nearest = std::clamp(x, inner[0], inner[1] - 1);
    const float wanted = floor_of_column(image, nearest, across[0], across[1]);
    const auto spread_of = [&](int column) { return floor_spread(column_of(image, column, across[0], across[1])); };
    const bool is_erased = spread_of(x) > 3 * std::max(noise, spread_of(nearest));
    for (const auto& [first, end] : {std::array{0, across[0]}, across, std::array{across[1], image.height}}) {
      const float excess = floor_of_column(image, x, first, end) - wanted;
      for (int y = first; y < end; ++y) image.at(x, y) = is_erased ? wanted : image.at(x, y) - excess;
    }
  }
}

/// Levels strips among the columns `inner`, such as the overscan between two amplifiers or a hot column, and marks them
/// in `strips`. They have no photon noise, as a band of light has.
void level_inner_columns(Image& image, std::array<int, 2> inner, float noise, float least_step, Image& strips) {
  Image floors(image.width, 1);
  floors.each_pixel([&](int x, int) { floors.at(x, 0) = floor_of_column(image, x, 0, image.height); });
  const auto step_to = [&](int x) { return floors.at(x, 0) - floors.at(x - 1, 0); };
  for (int first = inner[0] + 1; first < inner[1]; ++first) {
    const float step = step_to(first);
    if (std::abs(step) <= least_step) continue;
    int end = first + 1;
    while (end < inner[1] && std::abs(floors.at(end, 0) - floors.at(first, 0)) < 0.5F * std::abs(step)) ++end;
    if (end == inner[1] || end - first > image.width / 4 || std::abs(step_to(end) / step + 1) > 0.5F) continue;
    const std::vector<float> column = column_of(image, first, 0, image.height);
    if (noise == 0 || floor_spread(column) > 2.5F * noise) continue;
    // The floor also steps where a line begins to miss the light.
    std::vector<float> misfits = column;
    for (int y = 0; float& misfit : misfits) misfit = std::abs(misfit - image.at(first - 1, y++) - step);
    if (median(misfits) > 0.5F * std::abs(step)) continue;
    for (int x = first; x < end; ++x) {
      for (int y = 0; y < image.height; ++y) {
        image.at(x, y) -= floors.at(x, 0) - floors.at(first - 1, 0);
        strips.at(x, y) = 1;
      }
    }
    first = end;
  }
}

/// What the levels of the columns look like, if they differ.
std::optional<std::string> name_column_levels(const Image& image, float noise, const std::string& lines) {
  std::vector<float> levels;
  levels.reserve(static_cast<std::size_t>(image.width));
  // Further down, other amplifiers may have other levels.
  for (int x = 0; x < image.width; ++x) levels.push_back(median(column_of(image, x, 0, image.height / 3)));
  const float least = 8 * noise / std::sqrt(static_cast<float>(image.height) / 3) + noise;
  const auto [lowest, highest] = std::ranges::minmax(levels);
  if (highest - lowest <= 2 * least) return std::nullopt;
  int steps = 0;
  for (std::size_t x = 1; x < levels.size(); ++x) {
    if (std::abs(levels[x] - levels[x - 1]) > std::max(least, 0.15F * (highest - lowest))) ++steps;
  }
  if (steps == 0) return "a gradient";
  return steps < 8 ? "steps between amplifiers or to an overscan" : "a pattern of " + lines;
}

void subtract_row_medians(Image& image) {
  for (auto row = image.values.begin(); row != image.values.end(); row += image.width) {
    const float level = median(std::vector(row, row + image.width));
    for (float& value : std::span(row, row + image.width)) value -= level;
  }
}

/// The upper rows lose the column levels of the top third, and the lower rows those of the bottom third.
Image without_column_levels(Image image) {
  subtract_row_medians(image);
  std::array<Image, 2> rests{image, image};
  for (int x = 0; x < image.width; ++x) {
    const float top = median(column_of(image, x, 0, image.height / 3));
    const float bottom = median(column_of(image, x, image.height - image.height / 3, image.height));
    for (int y = 0; y < image.height; ++y) {
      rests[0].at(x, y) -= top;
      rests[1].at(x, y) -= bottom;
    }
  }
  for (Image& rest : rests) subtract_row_medians(rest);
  int split = 0;
  double gain = 0;
  double best = 0;
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) gain += std::abs(rests[1].at(x, y)) - std::abs(rests[0].at(x, y));
    if (gain > best) split = y + 1;
    best = std::max(best, gain);
  }
  image.each_pixel([&](int x, int y) { image.at(x, y) = rests.at(y < split ? 0 : 1).at(x, y); });
  return image;
}

/// The first column of each block, and the end of the last.
std::vector<int> block_edges(const Image& image, float noise) {
  Image steps(image.width, 1);
  image.each_pixel([&](int x, int y) {
    if (x > 0) steps.at(x, 0) += std::abs(image.at(x, y) - image.at(x - 1, y));
  });
  const float least = median(steps.values) + 3.5F * noise * std::sqrt(static_cast<float>(image.height));
  std::vector edges{0};
  for (int x = 1; x < image.width; ++x) {
    if (steps.at(x, 0) > least) edges.push_back(x);
  }
  edges.push_back(image.width);
  return edges;
}

/// Light with straight edges is in blocks too, but it leaves most of the frame's border at the lowest level.
bool has_unlit_border(const Image& image, float noise) {
  const float highest = quantile(median_filtered(image).values, 0.01) + 4 * noise;
  int count = 0;
  image.each_pixel([&](int x, int y) {
    if (!(image.has(x - 1, y - 1) && image.has(x + 1, y + 1)) && image.at(x, y) <= highest) ++count;
  });
  return count > 1.5 * (image.width + image.height);
}

/// Whether the image is a table of rectangles, each of which has one level to within this tolerance.
bool is_in_blocks(const Image& image, float noise, float tolerance) {
  Image rest = without(image, find_spikes(image, noise));
  const std::vector<int> columns = block_edges(rest, noise);
  const std::vector<int> rows = block_edges(transposed(rest), noise);
  if (std::ssize(columns) > 2 + image.width / 6 || std::ssize(rows) > 2 + image.height / 6 ||
      has_unlit_border(rest, noise))
    return false;
  for (std::size_t row = 1; row < rows.size(); ++row) {
    for (std::size_t column = 1; column < columns.size(); ++column) {
      const auto each_value = [&](auto visit) {
        for (int y = rows[row - 1]; y < rows[row]; ++y)
          std::for_each_n(&rest.at(columns[column - 1], y), columns[column] - columns[column - 1], visit);
      };
      std::vector<float> values;
      each_value([&](float value) { values.push_back(value); });
      each_value([level = median(values)](float& value) { value -= level; });
    }
  }
  return contrast_of(rest) <= tolerance;
}

/// Less its strongest plane wave, of four periods or more.
Image without_wave(Image image, float noise) {
  Image varying = without(image, find_spikes(image, noise));
  const double mean =
      std::accumulate(varying.values.begin(), varying.values.end(), 0.0) / static_cast<double>(varying.values.size());
  for (float& value : varying.values) value -= static_cast<float>(mean);
  const Position frequency = Spectrum(varying).highest_peak(4.0 / std::max(image.width, image.height));
  for (const double phase : {0.0, 0.25}) {
    Image wave(image.width, image.height);
    double product = 0;
    double norm = 1;  // A checkerboard has no sine.
    wave.each_pixel([&](int x, int y) {
      const double value = std::cos(2 * std::numbers::pi * (frequency.x * x + frequency.y * y - phase));
      wave.at(x, y) = static_cast<float>(value);
      product += value * varying.at(x, y);
      norm += value * value;
    });
    wave.each_pixel([&](int x, int y) { image.at(x, y) -= static_cast<float>(product / norm) * wave.at(x, y); });
  }
  return image;
}

/// How much contrast may be left of a detector's levels once they are subtracted.
float level_tolerance(const Image& image, float noise) {
  return std::max(4 * noise, 0.2F * contrast_of(image));
}

bool exceeds_lines_and_blocks(const Image& image, float noise, float tolerance) {
  // A lit rectangle in a corner looks like an amplifier, but for its photon noise.
  if (noise_from(image, quantile(image.values, 0.01) + contrast_of(image) / 2) > 3 * noise) return true;
  return contrast_of(without_line_levels(image)) > tolerance && !is_in_blocks(image, noise, tolerance);
}

struct Patch {
  double sum = 0;
  double count = 0;

  [[nodiscard]] double mean() const { return sum / count; }
  friend Patch operator+(Patch a, Patch b) { return {a.sum + b.sum, a.count + b.count}; }
};

/// The square in 3 × 3 patches, row by row.
std::array<Patch, 9> patches_around(const Image& image, Position centre, double side) {
  const double middle = side / 4 + 0.3;
  const double reach = side / 2 + 0.5;
  const auto third = [&](double offset) { return std::size_t{offset >= -middle} + std::size_t{offset > middle}; };
  std::array<Patch, 9> patches{};
  for (auto y = static_cast<int>(std::ceil(centre.y - reach)); y <= centre.y + reach; ++y) {
    for (auto x = static_cast<int>(std::ceil(centre.x - reach)); x <= centre.x + reach; ++x) {
      Patch& patch = patches.at(3 * third(y - centre.y) + third(x - centre.x));
      if (image.has(x, y)) patch = patch + Patch{image.at(x, y), 1};
    }
  }
  return patches;
}

}  // namespace

Image level_overscan(Image& image, float noise) {
  Image turned = transposed(image);
  const float least_step = std::max(4 * noise, 0.05F * contrast_of(image));  // A lower one misleads no search.
  const std::array columns = imaging_columns(image, noise, least_step);
  const std::array rows = imaging_columns(turned, noise, least_step);
  level_columns(turned, rows, columns, noise);
  Image turned_strips(turned.width, turned.height);
  level_inner_columns(turned, rows, noise, least_step, turned_strips);
  image = transposed(turned);
  level_columns(image, columns, rows, noise);
  Image overscan = transposed(turned_strips);
  level_inner_columns(image, columns, noise, least_step, overscan);
  image.each_pixel([&](int x, int y) {
    if (x < columns[0] || x >= columns[1] || y < rows[0] || y >= rows[1]) overscan.at(x, y) = 1;
  });
  return overscan;
}

Image without_line_levels(const Image& image) {
  return transposed(without_column_levels(transposed(without_column_levels(image))));
}

bool exceeds_detector_levels(const Image& image, float noise) {
  const float tolerance = level_tolerance(image, noise);
  return exceeds_lines_and_blocks(image, noise, tolerance) &&
         exceeds_lines_and_blocks(without_wave(image, noise), noise, tolerance);
}

bool is_smooth(const Image& image, float noise) {
  const Image filtered = median_filtered(image);
  std::vector<float> steps;
  filtered.each_pixel([&](int x, int y) {
    if (filtered.has(x + 2, y + 2)) {
      steps.push_back(std::abs(filtered.at(x, y) - filtered.at(x + 2, y + 2)));
      steps.push_back(std::abs(filtered.at(x + 2, y) - filtered.at(x, y + 2)));
    }
  });
  return quantile(steps, 0.9999) < std::max(0.2F * contrast_of(image), 2.5F * noise);
}

std::vector<std::string> name_patterns(Image image, float noise) {
  std::vector<std::string> names;
  const float tolerance = level_tolerance(image, noise);
  const float beyond_lines = contrast_of(without_line_levels(image));
  if (beyond_lines > tolerance && is_in_blocks(image, noise, tolerance))
    return {"steps between blocks of pixels, as between amplifiers"};
  if (Image rest = without_wave(image, noise); contrast_of(without_line_levels(rest)) < 0.75F * beyond_lines) {
    names.emplace_back("a periodic pattern, as of electrical pick-up");
    image = std::move(rest);
  }
  for (const auto& name :
       {name_column_levels(image, noise, "columns"), name_column_levels(transposed(image), noise, "rows")}) {
    if (name && std::ranges::count(names, *name) == 0) names.push_back(*name);
  }
  const Image rest = without_line_levels(image);
  if (contrast_of(rest) > 4 * noise && is_smooth(rest, noise)) {
    if (std::ranges::count(names, "a gradient") == 0) names.emplace_back("a gradient");
  } else if (const std::size_t count = find_spikes(rest, noise).size(); count > 0) {
    names.push_back(fmt::format("{} pixels that are hot or hit by cosmic rays", count));
  }
  return names;
}

Peak measure_peak(const Image& image, Position centre, double side) {
  const auto [a, above, b, left, middle, right, c, below, d] = patches_around(image, centre, side);
  const Patch corners = a + b + c + d;
  if (middle.count == 0 || corners.count == 0) return {};
  const Patch row = left + right;
  const Patch column = above + below;
  return {static_cast<float>(middle.mean() - (row + column + corners).mean()),
          static_cast<float>(middle.mean() - std::max(row.mean(), column.mean())),
          static_cast<float>(middle.mean() - row.mean() - column.mean() + corners.mean()),
          static_cast<float>(std::sqrt(1 / middle.count + 1 / row.count + 1 / column.count + 1 / corners.count))};
}

}  // namespace tau0::geometry
