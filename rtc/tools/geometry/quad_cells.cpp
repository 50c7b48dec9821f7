// Finds quad cells without guard pixels. They show no spots, but each cell's light is a column times a row, as is not
// that of 2 × 2 pixels from four cells: those differ where the pupil's outline has a step, or the wavefront a bend.
#include <fmt/format.h>

#include "rtc/base/ranges.hpp"
#include "rtc/tools/geometry/shack_hartmann.hpp"

namespace tau0::geometry {
namespace {

/// In the order of the phases: a cell's first pixel is even or odd, along x and along y.
constexpr std::array quad_phases{Point{0, 0}, Point{1, 0}, Point{0, 1}, Point{1, 1}};

/// The exposure without its spikes and its pedestal.
struct QuadLight {
  explicit QuadLight(const Exposure& exposure) : spikes(exposure.steady_spikes()) {
    image = without(exposure.image, spikes);
    const float dimmest = quantile(image.values, 0.02);
    std::vector<float> dim = image.values;
    std::erase_if(dim, [&](float value) { return value > dimmest + 5 * exposure.noise; });
    pedestal = median(dim);
    // After a dark, even the dimmest pixels may be lit.
    if (exposure.dark && pedestal > 0.25F * median(image.values) + 5 * exposure.noise) pedestal = 0;
    for (float& value : image.values) value -= pedestal;
    typical = quantile(image.values, 0.99);
    for (int round = 0; round < 3; ++round) typical = median_from(image.values, 0.3F * typical);
  }

  /// Calls `visit(x, y, values)` for each 2 × 2 pixels of this phase.
  void each_cell(Point phase, auto visit) const {
    for (int y = phase.y; y + 1 < image.height; y += 2) {
      for (int x = phase.x; x + 1 < image.width; x += 2)
        visit(x, y, std::array{image.at(x, y), image.at(x + 1, y), image.at(x, y + 1), image.at(x + 1, y + 1)});
    }
  }

  std::vector<Spike> spikes;
  Image image;
  float pedestal = 0;
  float typical = 0;  ///< Of the lit pixels.
};

/// For each lit cell of this phase, about how far its pixels are from a column times a row.
std::vector<float> cell_misfits(const QuadLight& light, Point phase) {
  std::vector<float> misfits;
  light.each_cell(phase, [&](int, int, std::array<float, 4> values) {
    const auto [a, b, c, d] = values;
    const double norm = std::hypot(std::hypot(a, b), std::hypot(c, d));
    if (norm > 0.3 * light.typical) misfits.push_back(static_cast<float>(std::abs(a / norm * d - b / norm * c)));
  });
  return misfits;
}

/// The phase whose cells fit so many times better than those half a cell away along both axes, if there is one.
std::optional<Point> phase_by_misfit(const QuadLight& light, double least_ratio) {
  const auto misfits = mapped(quad_phases, [&](Point phase) { return cell_misfits(light, phase); });
  const float noise = 1.5F * std::ranges::min(mapped(misfits, [](const auto& all) { return median(all); }));
  const float least = std::max(3 * noise, 0.02F * light.typical);
  // A few cells misfit by chance, or for a hot pixel: none counts for much, and each phase starts with some.
  const auto sums = mapped(misfits, [&](const std::vector<float>& all) {
    double sum = 1 + 0.001 * static_cast<double>(all.size());
    for (const float misfit : all) sum += std::clamp(misfit / least - 1, 0.0F, 1.0F);
    return sum;
  });
  const std::vector ratios = mapped(indices_below(4), [&](std::size_t p) { return sums[3 - p] / sums[p]; });
  const auto best = std::ranges::max_element(ratios);
  if (*best < least_ratio) return std::nullopt;
  return quad_phases.at(static_cast<std::size_t>(best - ratios.begin()));
}

/// Whether the cells along the outline have their light much further inwards than the next ones, as a smooth outline
/// makes it when it cuts through them.
bool cuts_through_cells(const QuadLight& light, Point phase) {
  const auto mean_at = [&](Position centre) { return light.image.sample(centre); };
  double sum = 0;
  double count = 0;
  light.each_cell(phase, [&](int x, int y, std::array<float, 4>) {
    const Position centre{x + 0.5, y + 0.5};
    const double least = 0.3 * light.typical;
    for (const Position out : {Position{1, 0}, Position{-1, 0}, Position{0, 1}, Position{0, -1}}) {
      const auto inward_px = [&](Position of) { return (mean_at(of - 0.5 * out) / mean_at(of) - 1) / 2; };
      if (mean_at(centre) < least || mean_at(centre - 2 * out) < least || mean_at(centre + 2 * out) >= least) continue;
      sum += inward_px(centre) - inward_px(centre - 2 * out);
      ++count;
    }
  });
  return sum > 0.07 * count;
}

/// A pupil leaves the frame's corners at the pedestal, as blocks with levels of their own do not. One may have a glow.
bool has_unlit_corners(const QuadLight& light) {
  const double right = light.image.width - 1;
  const double bottom = light.image.height - 1;
  const std::array corners{Position{0, 0}, Position{right, 0}, Position{0, bottom}, Position{right, bottom}};
  return std::ranges::count_if(corners,
                               [&](Position corner) { return light.image.sample(corner) < 0.2 * light.typical; }) >= 3;
}

/// The phase of a lit rectangle's corner, if its sides are even.
std::optional<Point> phase_by_rectangle(const QuadLight& light) {
  Point first{INT32_MAX, INT32_MAX};
  Point end{0, 0};
  double count = 0;
  light.image.each_pixel([&](int x, int y) {
    if (light.image.at(x, y) < 0.35F * light.typical) return;
    first = {std::min(first.x, x), std::min(first.y, y)};
    end = {std::max(end.x, x + 1), std::max(end.y, y + 1)};
    ++count;
  });
  const Point sides{end.x - first.x, end.y - first.y};
  if (count < 0.95 * sides.x * sides.y || sides.x % 2 != 0 || sides.y % 2 != 0) return std::nullopt;
  return Point{first.x % 2, first.y % 2};
}

/// A spike among lit pixels is only a displaced spot, if its cell has no more light than others, or is still a column
/// times a row.
void restore_displaced_spots(QuadLight& light, const Image& with_spikes, Point phase) {
  std::erase_if(light.spikes, [&](const Spike& spike) {
    const auto at = [&](int right, int down) {
      const int x = spike.x + right * (1 - 2 * ((spike.x + phase.x) % 2));
      const int y = spike.y + down * (1 - 2 * ((spike.y + phase.y) % 2));
      return with_spikes.has(x, y) ? with_spikes.at(x, y) - light.pedestal : 0;
    };
    const float others = at(1, 0) + at(0, 1) + at(1, 1);
    const bool is_lit = std::max(others, spike.surroundings - light.pedestal) > 0.1F * light.typical;
    const bool fits = std::abs(at(1, 1) - at(1, 0) / at(0, 0) * at(0, 1)) < 0.1F * light.typical;
    const bool is_spot = is_lit && (fits || at(0, 0) + others < 5 * light.typical);
    if (is_spot) light.image.at(spike.x, spike.y) = at(0, 0);
    return is_spot;
  });
}

/// A cell's pixel is hot if it alone has more light than any cell beside it.
void add_outshining_pixels(QuadLight& light, Point phase) {
  const auto flux_at = [&](int x, int y) { return 4 * light.image.sample({x + 0.5, y + 0.5}); };
  std::vector<Spike> found;
  light.each_cell(phase, [&](int x, int y, std::array<float, 4> values) {
    const auto brightest = static_cast<int>(std::ranges::max_element(values) - values.begin());
    std::ranges::sort(values);
    if (values[3] > 1.2 * std::max({4.0 * light.typical, flux_at(x - 2, y), flux_at(x + 2, y), flux_at(x, y - 2),
                                    flux_at(x, y + 2)}))
      found.push_back({x + brightest % 2, y + brightest / 2, values[1], values[3] - values[1]});
  });
  light.image = without(light.image, found);
  for (Spike& spike : found) spike.surroundings += light.pedestal;
  light.spikes.insert(light.spikes.end(), found.begin(), found.end());
}

Spots quad_spots(const Exposure& exposure, const QuadLight& light, Point phase, double least_light) {
  Spots spots{.lattice = {{phase.x + 0.5, phase.y + 0.5}, {2, 0}, {0, 2}},
              .pedestal = light.pedestal,
              .hot_pixels = light.spikes};
  std::vector<Spot> cells;
  light.each_cell(phase, [&](int x, int y, std::array<float, 4> values) {
    const auto [a, b, c, d] = values;
    const float flux = a + b + c + d;
    if (flux > 0) cells.push_back({x / 2, y / 2, {x + double{b + d} / flux, y + double{c + d} / flux}, flux});
  });
  const float typical_flux = median_from(mapped(cells, &Spot::flux), 1.6F * light.typical);
  spots.choose(cells, typical_flux, least_light);
  for (const Spot& spot : spots.valid) {
    bool is_saturated = false;
    spots.lattice.each_pixel_of(spot, light.image, [&](int x, int y, Position) {
      is_saturated |=
          exposure.saturated.at(x, y) > 0 && light.image.at(x, y) == exposure.image.at(x, y) - light.pedestal;
    });
    if (is_saturated) ++spots.saturated;
  }
  return spots;
}

}  // namespace

std::optional<Spots> find_quad_cells(const Exposure& exposure, double least_light, bool is_told) {
  if (!(is_told && exposure.dark) && !exposure.shows_light()) return std::nullopt;
  QuadLight light(exposure);
  if (light.typical <= 5 * exposure.noise) return std::nullopt;
  if (!is_told && !exposure.dark && !has_unlit_corners(light)) return std::nullopt;
  std::optional<Point> phase = phase_by_misfit(light, is_told ? 2.5 : 4);
  if (phase && cuts_through_cells(light, *phase)) phase.reset();
  if (!phase && is_told) phase = phase_by_rectangle(light);
  if (!phase && is_told) {
    throw InputError(
        fmt::format("{} does not show which 2 × 2 pixels make a quad cell: the lit area has no steps of two "
                    "pixels in its outline, and is no rectangle of whole cells",
                    exposure.name),
        "take a frame with an uneven shape on the mirror, or write the sensor's grid by hand");
  }
  if (!phase) return std::nullopt;
  restore_displaced_spots(light, exposure.image, *phase);
  add_outshining_pixels(light, *phase);
  Spots spots = quad_spots(exposure, light, *phase, least_light);
  return spots.valid.size() < 4 ? std::nullopt : std::optional(std::move(spots));
}

}  // namespace tau0::geometry
