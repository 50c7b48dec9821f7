// Finds a Shack-Hartmann sensor's spots in an exposure.
#include <fmt/format.h>

#include <algorithm>
#include <numbers>
#include <set>

#include "rtc/base/ranges.hpp"
#include "rtc/tools/geometry/detector_pattern.hpp"
#include "rtc/tools/geometry/shack_hartmann.hpp"

namespace tau0::geometry {
namespace {

constexpr double most_scatter = 0.2;     // Of the pitch. Positions drawn at random would give 0.4.
constexpr float least_significance = 6;  // Of the typical spot's flux, in its standard deviations.
constexpr double core_reach = 0.35;      // Of the pitch: a spot's light is summed this far from its centre.

/// One cell of a lattice, with or without a spot.
struct Cell {
  Spot spot;
  float floor = 0;  ///< The level at its edges.
  float noise = 0;  ///< Of the flux, for pixels with a noise of 1.
  bool is_saturated = false;
};

/// The frame for the spectrum: no hot pixel outweighs a spot, and the mean is 0.
Image clipped_for_spectrum(const Exposure& exposure, const std::vector<Spike>& spikes) {
  Image despiked = exposure.image;
  for (const Spike& spike : spikes) despiked.at(spike.x, spike.y) = spike.surroundings;
  const float floor = quantile(despiked.values, 0.02);
  float ceiling = std::max(quantile(despiked.values, 0.998), floor + 12 * exposure.noise);
  if (ceiling <= floor) ceiling = std::max(quantile(exposure.image.values, 0.9999), std::nextafter(floor, HUGE_VALF));
  Image result = exposure.image;
  double sum = 0;
  for (float& value : result.values) sum += value = std::clamp((value - floor) / (ceiling - floor), 0.0F, 1.0F);
  for (float& value : result.values) value -= static_cast<float>(sum / static_cast<double>(result.values.size()));
  return result;
}

/// Tries one guess at the lattice.
class LatticeSearch {
 public:
  LatticeSearch(const Exposure& exposure, const std::vector<Spike>& spikes, const Lattice& guess)
      : exposure_(&exposure), image_(exposure.image), with_lines_(exposure.image), lattice_(guess) {
    remove_hot_pixels(spikes);
  }

  /// Whether there are spots on it.
  bool fit(int least_across) {
    const double guessed_pitch = lattice_.pitch();
    for (int round = 0; round < 2; ++round) {
      measure_cells();
      const auto fitted = fit_lattice(spots_from(0.5));
      if (!fitted || std::abs(fitted->across.length() / guessed_pitch - 1) > 0.15 ||
          std::abs(fitted->down.length() / guessed_pitch - 1) > 0.15) {
        return false;
      }
      lattice_ = *fitted;
    }
    measure_cells();
    return is_significant(least_across) && are_peaks();
  }

  [[nodiscard]] Spots result(double least_light) const {
    Spots found{.lattice = lattice_, .valid = spots_from(least_light), .hot_pixels = hot_pixels_};
    found.scatter_px = scatter_of(found.valid);
    for (const Spot& spot : spots_from(std::min(0.15, least_light))) {
      if (spot.flux < least_light * typical_flux_) found.faint.push_back(spot);
    }
    for (const Cell& cell : cells_) {
      if (cell.is_saturated && cell.spot.flux >= least_light * typical_flux_) ++found.saturated;
    }
    found.pedestal = quantile(mapped(cells_, &Cell::floor), 0.1);
    return found;
  }

 private:
  /// Spikes are spots if they gather at the nodes, unless they are far brighter than the others there.
  void remove_hot_pixels(const std::vector<Spike>& spikes) {
    const double reach = std::max(1.0, 0.2 * lattice_.pitch());
    const auto is_at_node = [&](const Spike& spike) {
      const Position cell = lattice_.cell_at({static_cast<double>(spike.x), static_cast<double>(spike.y)});
      return !spike.is_in_line &&
             (cell - Position{std::round(cell.x), std::round(cell.y)}).length() * lattice_.pitch() <= reach;
    };
    std::vector<float> heights;
    for (const Spike& spike : spikes) {
      if (is_at_node(spike)) heights.push_back(image_.at(spike.x, spike.y) - spike.surroundings);
    }
    const double by_chance =
        static_cast<double>(spikes.size()) * std::numbers::pi * std::pow(reach / lattice_.pitch(), 2);
    const bool are_spots = static_cast<double>(heights.size()) > by_chance + 4 * std::sqrt(by_chance) + 2;
    const float usual = median(heights);
    for (const Spike& spike : spikes) {
      float& value = image_.at(spike.x, spike.y);
      if (are_spots && is_at_node(spike) && value - spike.surroundings <= 4 * usual) continue;
      value = spike.surroundings;
      if (!spike.is_in_line) with_lines_.at(spike.x, spike.y) = value;
      ++hot_pixels_;
    }
  }

  /// Calls `visit(x, y, position)` for the pixels of a cell.
  template <class Visit>
  void each_pixel_of(const Spot& spot, Visit visit) const {
    const Position node = lattice_.node(spot.column, spot.row);
    const int reach = nearest_integer(0.6 * (std::abs(lattice_.across.x) + std::abs(lattice_.across.y))) + 1;
    for (int y = nearest_integer(node.y) - reach; y <= nearest_integer(node.y) + reach; ++y) {
      for (int x = nearest_integer(node.x) - reach; x <= nearest_integer(node.x) + reach; ++x) {
        const Position position{static_cast<double>(x), static_cast<double>(y)};
        const Position cell = lattice_.cell_at(position);
        if (image_.has(x, y) && std::max(std::abs(cell.x - spot.column), std::abs(cell.y - spot.row)) <= 0.5)
          visit(x, y, position);
      }
    }
  }

  [[nodiscard]] Cell measure_cell(int column, int row) const {
    Cell cell{{column, row, lattice_.node(column, row)}};
    std::vector<float> values;
    each_pixel_of(cell.spot, [&](int x, int y, Position) { values.push_back(image_.at(x, y)); });
    const float low = quantile(values, 0.3);
    const float top = quantile(values, 1);
    const float threshold = low + std::min(0.5F * (top - low), 0.1F * (top - low) + 3 * exposure_->noise);
    Position moment;
    double weight = 0;
    each_pixel_of(cell.spot, [&](int x, int y, Position position) {
      const double excess = std::max(image_.at(x, y) - threshold, 0.0F);
      moment = moment + excess * position;
      weight += excess;
      if (exposure_->saturated.at(x, y) > 0 && image_.at(x, y) == exposure_->image.at(x, y)) cell.is_saturated = true;
    });
    if (weight > 0) cell.spot.centre = 1 / weight * moment;

    // The rest of the cell tells the background, whatever the pedestal and the halo are here.
    std::array<double, 2> sums{};
    std::array<double, 2> counts{};
    each_pixel_of(cell.spot, [&](int x, int y, Position position) {
      const std::size_t part = (position - cell.spot.centre).length() <= core_reach * lattice_.pitch() + 0.3 ? 0 : 1;
      sums.at(part) += image_.at(x, y);
      ++counts.at(part);
    });
    if (counts[1] == 0) return cell;
    cell.floor = static_cast<float>(sums[1] / counts[1]);
    cell.spot.flux = static_cast<float>(sums[0] - counts[0] * cell.floor);
    cell.noise = static_cast<float>(std::sqrt(counts[0] * (1 + counts[0] / counts[1])));

    // A bright column, or the edge of an amplifier or an overscan, has flux too.
    const Peak peak = measure_peak(image_, cell.spot.centre, lattice_.pitch());
    if (peak.above_sides + 3 * peak.noise * exposure_->noise < 0.2F * peak.height) cell.spot.flux = 0;
    return cell;
  }

  void measure_cells() {
    Position first{HUGE_VAL, HUGE_VAL};
    Position last = -1 * first;
    const double width = image_.width;
    const double height = image_.height;
    for (const Position corner : {Position{0, 0}, Position{width, 0}, Position{0, height}, Position{width, height}}) {
      const Position cell = lattice_.cell_at(corner);
      first = {std::min(first.x, cell.x), std::min(first.y, cell.y)};
      last = {std::max(last.x, cell.x), std::max(last.y, cell.y)};
    }
    cells_.clear();
    for (int row = nearest_integer(first.y); row <= nearest_integer(last.y); ++row) {
      for (int column = nearest_integer(first.x); column <= nearest_integer(last.x); ++column) {
        const Position node = lattice_.node(column, row);
        if (image_.has(nearest_integer(node.x), nearest_integer(node.y))) cells_.push_back(measure_cell(column, row));
      }
    }

    // The typical flux is the median of the bright cells. The very brightest may be outliers.
    std::vector<float> fluxes = mapped(cells_, [](const Cell& cell) { return cell.spot.flux; });
    std::sort(fluxes.begin(), fluxes.end(), std::greater());
    typical_flux_ = fluxes.size() < 4 ? 0 : fluxes[3];
    for (int round = 0; round < 3 && typical_flux_ > 0; ++round)
      typical_flux_ = median_from(fluxes, 0.4F * typical_flux_);
  }

  /// Those with this share of the typical flux, and a neighbour that has it too.
  [[nodiscard]] std::vector<Spot> spots_from(double share) const {
    std::set<std::pair<int, int>> lit;
    for (const Cell& cell : cells_) {
      if (typical_flux_ > 0 && cell.spot.flux >= share * typical_flux_) lit.emplace(cell.spot.column, cell.spot.row);
    }
    std::vector<Spot> spots;
    for (const Cell& cell : cells_) {
      const auto is_lit = [&](int right, int below) {
        return lit.contains({cell.spot.column + right, cell.spot.row + below});
      };
      if (is_lit(0, 0) && (is_lit(1, 0) || is_lit(-1, 0) || is_lit(0, 1) || is_lit(0, -1))) spots.push_back(cell.spot);
    }
    return spots;
  }

  [[nodiscard]] double scatter_of(const std::vector<Spot>& spots) const {
    double sum = 0;
    for (const Spot& spot : spots) sum += std::pow((spot.centre - lattice_.node(spot.column, spot.row)).length(), 2);
    return std::sqrt(sum / static_cast<double>(std::max<std::size_t>(spots.size(), 1)));
  }

  /// Whether the bright cells, taken together, hold more than a pattern of rows and columns.
  [[nodiscard]] bool are_peaks() const {
    std::vector<Peak> peaks;
    for (const Spot& spot : spots_from(0.5)) peaks.push_back(measure_peak(with_lines_, spot.centre, lattice_.pitch()));
    std::erase_if(peaks, [](const Peak& peak) { return peak.noise == 0; });
    const auto typical = [&](float Peak::*member) { return median(mapped(peaks, member)); };
    const double chance = 4 * typical(&Peak::noise) * exposure_->noise / std::sqrt(peaks.size());
    return typical(&Peak::above_lines) > std::max(chance, 0.1 * typical(&Peak::height));
  }

  [[nodiscard]] bool is_significant(int least_across) const {
    const std::vector<Spot> spots = spots_from(0.5);
    std::set<int> columns;
    std::set<int> rows;
    for (const Spot& spot : spots) {
      columns.insert(spot.column);
      rows.insert(spot.row);
    }
    std::vector<float> noises;
    for (const Cell& cell : cells_) {
      if (cell.spot.flux >= 0.5 * typical_flux_) noises.push_back(cell.noise * exposure_->noise);
    }
    // A few patches of light fit some lattice by chance, so the fewer there are, the better they must.
    const auto count = static_cast<double>(spots.size());
    const double most_scatter_px = most_scatter * lattice_.pitch() * std::sqrt(count / (count + 40));
    return std::ssize(columns) >= least_across && std::ssize(rows) >= least_across &&
           std::ssize(spots) > std::ptrdiff_t{least_across} * (least_across - 1) &&
           10 * spots.size() >= 8 * noises.size() && typical_flux_ > least_significance * median(noises) &&
           scatter_of(spots) < most_scatter_px;
  }

  const Exposure* exposure_;
  Image image_;
  Image with_lines_;  ///< It keeps hot rows and columns: without them, their crossings look like spots.
  Lattice lattice_;
  std::size_t hot_pixels_ = 0;
  std::vector<Cell> cells_;
  float typical_flux_ = 0;
};

}  // namespace

Spots find_spots(const Exposure& exposure, double least_light, std::optional<double> pitch) {
  const std::vector<Spike> spikes = find_spikes(exposure.image, exposure.noise);
  for (const Lattice& guess : guess_lattices(clipped_for_spectrum(exposure, spikes), pitch)) {
    LatticeSearch search(exposure, spikes, guess);
    // Four spots may as well be a pyramid's pupils, unless the user has told their pitch.
    if (!search.fit(pitch ? 2 : 3)) continue;
    Spots spots = search.result(least_light);
    if (pitch && std::abs(spots.lattice.pitch() / *pitch - 1) > 0.1) continue;
    exposure.refuse_saturation(spots.saturated, spots.valid.size(), 0.1, "spots");
    return spots;
  }
  throw NotFound(fmt::format("{} shows no square grid of spots{} that stands out of its noise of {:.3g}", exposure.name,
                             pitch ? fmt::format(" with a pitch near {}", *pitch) : "", exposure.noise),
                 pitch ? "leave --pitch out, or check it"
                       : "brighten the lamp, give a cube of more frames, subtract a --dark, or tell the --pitch");
}

}  // namespace tau0::geometry
