#include "rtc/tools/geometry/pupils.hpp"

#include <fmt/format.h>

#include <numbers>

namespace tau0::geometry {
namespace {

constexpr int rim_points = 96;
constexpr double least_radius_px = 2;

/// The exposure without its hot pixels and its pedestal.
struct CleanImage {
  explicit CleanImage(const Exposure& exposure) : image(median_filtered(exposure.image)) {
    // The dimmest pixels are the pedestal, less the noise that the filter leaves.
    const float dimmest = quantile(image.values, 0.01);
    std::vector<float> dim = image.values;
    std::erase_if(dim, [&](float value) { return value > dimmest + 2 * exposure.noise; });
    pedestal = median(dim);
    for (float& value : image.values) value -= pedestal;
    typical = quantile(image.values, 0.998);
    for (int round = 0; round < 3; ++round) typical = median_from(image.values, 0.4F * typical);
  }

  Image image;
  float pedestal = 0;
  float typical = 0;  ///< Of the lit pixels.
};

struct Circle {
  Position centre;
  double radius = 0;
};

/// How much brighter it is just inside a circle than just outside, at each point of its rim.
std::array<double, rim_points> rim_steps(const Image& image, const Circle& circle, double reach) {
  static const auto directions = [] {
    std::array<Position, rim_points> all;
    for (std::size_t i = 0; i < all.size(); ++i)
      all.at(i) = Position{1, 0}.rotated(2 * std::numbers::pi * static_cast<double>(i) / rim_points);
    return all;
  }();
  std::array<double, rim_points> steps{};
  std::transform(directions.begin(), directions.end(), steps.begin(), [&](Position direction) {
    return image.sample(circle.centre + (circle.radius - reach) * direction) -
           image.sample(circle.centre + (circle.radius + reach) * direction);
  });
  return steps;
}

/// The rim alone tells where a pupil is: the light within it moves about with the wavefront.
Circle fit_rim(const Image& image, Circle circle) {
  int tries = 4;  // Steps to either side. The first search is wide, and each later one refines the one before.
  double step = circle.radius / 10;
  while (step > 0.02) {
    const Circle start = circle;
    double best = 0;
    const int side = 2 * tries + 1;
    for (int i = 0; i < side * side * side; ++i) {
      const std::array moves{i % side - tries, i / side % side - tries, i / (side * side) - tries};
      const Circle tried{start.centre + Position{step * moves[0], step * moves[1]}, start.radius + step * moves[2]};
      double score = 0;
      // The root makes a whole rim count for more than a bright part of one.
      for (const double rise : rim_steps(image, tried, std::max(step, 1.0)))
        score += std::copysign(std::sqrt(std::abs(rise)), rise);
      if (score > best) circle = tried;
      best = std::max(best, score);
    }
    step /= 2;
    tries = 2;
  }
  return circle;
}

/// A circle round the lit pixels in each quarter of the box that holds them all.
std::array<Circle, 4> guess_circles(const CleanImage& light) {
  std::vector<float> xs;
  std::vector<float> ys;
  light.image.each_pixel([&](int x, int y) {
    if (light.image.at(x, y) < 0.35F * light.typical) return;
    xs.push_back(static_cast<float>(x));
    ys.push_back(static_cast<float>(y));
  });
  const auto middle = [](const std::vector<float>& all) { return (quantile(all, 0.02) + quantile(all, 0.98)) / 2; };
  const float middle_x = middle(xs);
  const float middle_y = middle(ys);
  std::array<std::array<std::vector<float>, 2>, 4> quarters;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    auto& quarter = quarters.at((xs[i] > middle_x ? 1U : 0U) + (ys[i] > middle_y ? 2U : 0U));
    quarter[0].push_back(xs[i]);
    quarter[1].push_back(ys[i]);
  }
  std::array<Circle, 4> circles;
  std::transform(quarters.begin(), quarters.end(), circles.begin(), [&](const auto& quarter) {
    const auto extent = [](const std::vector<float>& all) { return quantile(all, 0.98) - quantile(all, 0.02) + 1; };
    return Circle{{middle(quarter[0]), middle(quarter[1])}, (extent(quarter[0]) + extent(quarter[1])) / 3.7};
  });
  return circles;
}

bool is_pupil(const CleanImage& light, const Circle& circle, double mean_radius) {
  const auto steps = rim_steps(light.image, circle, std::max(1.0, circle.radius / 12));
  const auto rising = std::ranges::count_if(steps, [&](double step) { return step > 0.05 * light.typical; });
  // A round patch of spots has a rim too, but gaps within it.
  int filled = 0;
  for (int point = 0; point < rim_points; ++point) {
    const Position out =
        Position{circle.radius * (0.6 + 0.1 * (point % 3)), 0}.rotated(2 * std::numbers::pi * point / rim_points);
    if (light.image.sample(circle.centre + out) > 0.25 * light.typical) ++filled;
  }
  return filled >= rim_points * 5 / 6 && circle.radius >= least_radius_px &&
         std::abs(circle.radius - mean_radius) < 0.1 * mean_radius + 0.3 && rising >= rim_points * 3 / 4;
}

std::optional<std::array<Circle, 4>> find_circles(const CleanImage& light, float noise) {
  if (light.typical <= 2 * noise) return std::nullopt;
  std::array<Circle, 4> circles = guess_circles(light);
  double radius = 0;
  for (Circle& circle : circles) radius += (circle = fit_rim(light.image, circle)).radius / 4;
  const auto [a, b, c, d] = circles;
  const double nearest =
      std::min({b.centre.x - a.centre.x, d.centre.x - c.centre.x, c.centre.y - a.centre.y, d.centre.y - b.centre.y});
  if (nearest < 1.8 * radius || (a.centre + d.centre - b.centre - c.centre).length() > radius) return std::nullopt;
  if (!std::ranges::all_of(circles, [&](auto& circle) { return is_pupil(light, circle, radius); })) return std::nullopt;
  // Four broad spots of many are round too.
  std::array<int, 2> lit{};
  light.image.each_pixel([&](int x, int y) {
    const Position position{static_cast<double>(x), static_cast<double>(y)};
    const auto holds = [&](const Circle& circle) { return (position - circle.centre).length() < 1.2 * radius + 1; };
    if (light.image.at(x, y) > 0.6F * light.typical) ++lit.at(std::ranges::any_of(circles, holds) ? 0 : 1);
  });
  return lit[0] > 2 * lit[1] ? std::optional(circles) : std::nullopt;
}

/// Gives each pupil the whole pixel that keeps the four best in line, and returns the offset of their centre from it.
Position align(Pupils& pupils) {
  Position phasor_x;
  Position phasor_y;
  for (const Position centre : pupils.centres) {
    phasor_x = phasor_x + Position{1, 0}.rotated(2 * std::numbers::pi * centre.x);
    phasor_y = phasor_y + Position{1, 0}.rotated(2 * std::numbers::pi * centre.y);
  }
  const Position fraction =
      0.5 * std::numbers::inv_pi * Position{std::atan2(phasor_x.y, phasor_x.x), std::atan2(phasor_y.y, phasor_y.x)};
  std::array<Position, 4> remainders;
  for (std::size_t p = 0; p < 4; ++p) {
    const Position centre = pupils.centres.at(p) - fraction;
    pupils.corners.at(p) = {nearest_integer(centre.x), nearest_integer(centre.y)};
    remainders.at(p) = centre - Position{std::floor(centre.x + 0.5), std::floor(centre.y + 0.5)};
    for (std::size_t other = 0; other < p; ++other) {
      const Position gap = remainders.at(p) - remainders.at(other);
      pupils.misalignment_px = std::max({pupils.misalignment_px, std::abs(gap.x), std::abs(gap.y)});
    }
  }
  return fraction;
}

/// The valid pixels, from the pupils' central ones. The sum of the four does not depend on the wavefront.
std::vector<Point> valid_offsets(const CleanImage& light, const Pupils& pupils, Position centre, double least_light) {
  // A pupil need not be round, but must keep out of its neighbour's half.
  const double reach = 0.55 * pupils.diameter_px + 2;
  const Position apart = 0.5 * (pupils.centres[3] - pupils.centres[0]);
  std::vector<Point> offsets;
  std::vector<float> sums;
  std::vector<float> outside;
  const int most = nearest_integer(reach) + 1;
  Image(2 * most + 1, 2 * most + 1).each_pixel([&](int x, int y) {
    const Point offset{x - most, y - most};
    const Position from_centre{offset.x - centre.x, offset.y - centre.y};
    if (from_centre.length() > reach || std::abs(from_centre.x) > apart.x || std::abs(from_centre.y) > apart.y) return;
    float sum = 0;
    for (const Point& middle : pupils.corners) {
      if (!light.image.has(middle.x + offset.x, middle.y + offset.y)) return;
      sum += light.image.at(middle.x + offset.x, middle.y + offset.y);
    }
    offsets.push_back(offset);
    sums.push_back(sum);
    if (from_centre.length() > pupils.diameter_px / 2 + 1) outside.push_back(sum);
  });
  // The pyramid's edges diffract light round the pupils, which does not count.
  const double least = std::lerp(median(outside), median_from(sums, 0.4F * quantile(sums, 0.9)), least_light);
  std::vector<Point> valid;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (sums[i] >= least) valid.push_back(offsets[i]);
  }
  return valid;
}

/// Lone saturated pixels are hot ones.
bool is_in_saturated_patch(const Exposure& exposure, int x, int y) {
  const auto is_saturated = [&](int i, int j) { return exposure.saturated.at_or_zero(i, j) > 0; };
  return is_saturated(x, y) && (is_saturated(x - 1, y) || is_saturated(x + 1, y)) &&
         (is_saturated(x, y - 1) || is_saturated(x, y + 1));
}

}  // namespace

Pupils find_pupils(const Exposure& exposure, double least_light) {
  const CleanImage light(exposure);
  const auto circles = find_circles(light, exposure.noise);
  if (!circles) {
    throw NotFound(fmt::format("{} does not show four round pupils of one size, two above two, that stand out of its "
                               "noise of {:.3g}",
                               exposure.name, exposure.noise),
                   "modulate widely, so that all four are evenly lit; or brighten the lamp, or subtract a --dark");
  }
  Pupils pupils{.area = {.pedestal = light.pedestal}};
  for (std::size_t p = 0; p < 4; ++p) {
    pupils.centres.at(p) = circles->at(p).centre;
    pupils.diameter_px += circles->at(p).radius / 2;
  }
  const Position centre = align(pupils);
  const std::vector<Point> offsets = valid_offsets(light, pupils, centre, least_light);
  if (offsets.empty()) throw InputError(exposure.name + " has no pixel that lies on the detector in all four pupils");

  // The mask is square and centred on the pupil, as those who map it onto a mirror expect.
  double reach = 0;
  for (const Point& offset : offsets)
    reach = std::max({reach, std::abs(offset.x - centre.x), std::abs(offset.y - centre.y)});
  const auto first_of = [&](double middle) { return static_cast<int>(std::ceil(middle - reach - 1e-6)); };
  const auto last_of = [&](double middle) { return static_cast<int>(std::floor(middle + reach + 1e-6)); };
  const Point first{first_of(centre.x), first_of(centre.y)};
  const int side = std::max(last_of(centre.x) - first.x, last_of(centre.y) - first.y) + 1;
  LitArea& area = pupils.area;
  area.valid = Image(side, side);
  area.count = offsets.size();
  for (const Point& offset : offsets) {
    area.valid.at(offset.x - first.x, offset.y - first.y) = 1;
    for (const Point& middle : pupils.corners)
      area.saturated += is_in_saturated_patch(exposure, middle.x + offset.x, middle.y + offset.y) ? 1 : 0;
  }
  for (Point& corner : pupils.corners) corner = {corner.x + first.x, corner.y + first.y};
  exposure.refuse_saturation(area.saturated, 4 * area.count, 0.02, "pupil pixels");
  return pupils;
}

bool shows_four_pupils(const Exposure& exposure) {
  return find_circles(CleanImage(exposure), exposure.noise).has_value();
}

LitArea find_lit_pixels(const Exposure& exposure, double least_light) {
  const CleanImage light(exposure);
  if (!exposure.shows_light() || light.typical <= 3 * exposure.noise) {
    throw NotFound(
        fmt::format("{} has no lit area that stands out of its noise of {:.3g}", exposure.name, exposure.noise),
        "brighten the lamp, give a cube of more frames, or subtract a --dark");
  }
  LitArea area{.valid = Image(light.image.width, light.image.height), .pedestal = light.pedestal};
  light.image.each_pixel([&](int x, int y) {
    if (light.image.at(x, y) < least_light * light.typical) return;
    area.valid.at(x, y) = 1;
    ++area.count;
    if (is_in_saturated_patch(exposure, x, y)) ++area.saturated;
  });
  exposure.refuse_saturation(area.saturated, area.count, 0.02, "lit pixels");
  return area;
}

}  // namespace tau0::geometry
