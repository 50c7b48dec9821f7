// Finds a Shack-Hartmann sensor's spots in an exposure.
#include <fmt/format.h>

#include <algorithm>
#include <numbers>
#include <set>

#include "rtc/base/ranges.hpp"
#include "rtc/tools/geometry/detector_pattern.hpp"
#include "rtc/tools/geometry/hot_pixels.hpp"

namespace tau0::geometry {
namespace {

constexpr double most_scatter = 0.2;     // Of the pitch. Positions drawn at random would give 0.4.
constexpr float least_significance = 6;  // Of the typical spot's flux, in its standard deviations.
constexpr double core_reach = 0.35;      // Of the pitch: a spot's light is summed this far from its centre.
constexpr double faint_share = 0.15;     // Of the typical flux: a cell with less has no spot.
// Shares of a spot's flux in its central 2 × 2 pixels.
constexpr float undersampled_share = 0.55F;  // Above it, one pixel may hold most of a spot.
constexpr float wingless_share = 0.88F;      // Above it, that pixel may have dark neighbours.

/// One cell of a lattice, with or without a spot.
struct Cell {
  Spot spot;
  float floor = 0;  ///< The level at its edges.
  float noise = 0;  ///< Of the flux, for pixels with a noise of 1.
  bool is_saturated = false;
};

/// From 0 to 1 between these levels, less its mean.
Image scaled_for_spectrum(Image image, float floor, float ceiling) {
  double sum = 0;
  for (float& value : image.values)
    sum += value = value > floor ? std::min((value - floor) / (ceiling - floor), 1.0F) : 0;
  for (float& value : image.values) value -= static_cast<float>(sum / static_cast<double>(image.values.size()));
  return image;
}

/// The frame for the spectrum: no hot pixel outweighs a spot.
Image clipped_for_spectrum(const Exposure& exposure, const std::vector<Spike>& spikes) {
  const Image despiked = without(exposure.image, spikes);
  const float floor = quantile(despiked.values, 0.02);
  float ceiling = std::max(quantile(despiked.values, 0.998), floor + 12 * exposure.noise);
  if (ceiling <= floor) ceiling = std::max(quantile(exposure.image.values, 0.9999), std::nextafter(floor, HUGE_VALF));
  return scaled_for_spectrum(exposure.image, floor, ceiling);
}

/// Likewise with only the pixels that stand out, since the noise of the others outweighs a few small spots.
Image thresholded_for_spectrum(const Exposure& exposure) {
  Image image = without_line_levels(exposure.image);
  const float floor = 5 * exposure.noise;
  const float ceiling = std::max(median_from(image.values, floor), std::nextafter(floor, HUGE_VALF));
  return scaled_for_spectrum(std::move(image), floor, ceiling);
}

/// Whether many spots have about two neighbours each, as on the crests of a pattern, and not in a pupil.
bool lie_in_lines(const Lattice& lattice, std::span<const Spot> spots) {
  std::set<std::pair<int, int>> lit;
  for (const Spot& spot : spots) lit.emplace(spot.column, spot.row);
  std::size_t neighbours = 0;
  for (const Spot& spot : spots) {
    for (const Point step : lattice.steps()) neighbours += lit.count({spot.column + step.x, spot.row + step.y});
  }
  return spots.size() >= 20 && neighbours < 2 * spots.size() + spots.size() / 10;
}

/// Tries one guess at the lattice.
class LatticeSearch {
 public:
  LatticeSearch(const Exposure& exposure, const std::vector<Spike>& spikes, const Lattice& guess, bool are_small)
      : exposure_(&exposure), spikes_(&spikes), lattice_(guess), guessed_pitch_(guess.pitch()), are_small_(are_small) {}

  /// Whether there are spots on it.
  bool fit(int least_across) {
    for (int round = 0; round < 2; ++round) {
      remove_hot_pixels(spikes_off_lattice(*spikes_, lattice_));
      if (!refit() || typical_flux_ < least_significance / 2 * median(noises_of_lit())) return false;
      are_small_ = central_share() > undersampled_share;
    }
    measure_cells();
    const float share = central_share();
    const bool undersampled = share > undersampled_share;
    // Each round drops hot pixels that passed for spots, so the next knows better where spots lie.
    for (int round = 0; round < (undersampled ? 3 : 1); ++round) {
      remove_hot_pixels(undersampled ? spikes_beside_spots(share > wingless_share) : *spikes_);
      if (undersampled && !refit()) return false;
      measure_cells();
    }
    std::vector<Spike> hot =
        exposure_->steady(spikes_on_spots(image_, exposure_->noise, lattice_, spots_from(faint_share), undersampled));
    std::erase_if(hot, [&](const Spike& spike) { return is_removed(spike.x, spike.y); });
    hot.insert(hot.end(), hot_pixels_.begin(), hot_pixels_.end());
    remove_hot_pixels(std::move(hot));
    if (!refit()) return false;
    measure_cells();
    // A dark has taken any pattern away, so lines of spots are then a thin ring.
    return is_significant(least_across) && are_peaks() && has_both_waves() &&
           (exposure_->dark || !lie_in_lines(lattice_, spots_from(0.5)));
  }

  [[nodiscard]] Spots result(double least_light) const {
    Spots found{.lattice = lattice_,
                .pedestal = quantile(mapped(cells_, &Cell::floor), 0.1),
                .hot_pixels = spikes_unlike_spots(hot_pixels_, exposure_->image, lattice_, spots_from(faint_share))};
    found.choose(mapped(cells_, &Cell::spot), typical_flux_, least_light);
    for (const Cell& cell : cells_) {
      if (cell.is_saturated && cell.spot.flux >= least_light * typical_flux_) ++found.saturated;
    }
    return found;
  }

 private:
  /// Whether the spots fit a lattice near the guess.
  bool refit() {
    measure_cells();
    const std::vector<Spot> spots = spots_from(0.5);
    const auto fitted =
        are_small_ ? fit_without_strays(spots, lattice_.is_hexagonal) : fit_lattice(spots, lattice_.is_hexagonal);
    if (!fitted || std::abs(fitted->across.length() / guessed_pitch_ - 1) > 0.15 ||
        std::abs(fitted->down.length() / guessed_pitch_ - 1) > 0.15) {
      return false;
    }
    lattice_ = *fitted;
    return true;
  }

  void remove_hot_pixels(std::vector<Spike> spikes) {
    hot_pixels_ = std::move(spikes);
    image_ = without(exposure_->image, hot_pixels_);
  }

  /// Of the square in which a spot is measured. A whole cell's noise would hide a small one.
  [[nodiscard]] double spot_side() const { return are_small_ ? std::min(lattice_.pitch(), 7.0) : lattice_.pitch(); }

  [[nodiscard]] bool is_removed(int x, int y) const { return image_.at(x, y) != exposure_->image.at(x, y); }

  /// Of a typical spot's flux, in its central 2 × 2 pixels.
  [[nodiscard]] float central_share() const {
    std::vector<float> shares;
    for (const Cell& cell : cells_) {
      const Position corner{std::floor(cell.spot.centre.x) + 0.5, std::floor(cell.spot.centre.y) + 0.5};
      if (cell.spot.flux > 0.5 * typical_flux_)
        shares.push_back(4 * (static_cast<float>(image_.sample(corner)) - cell.floor) / cell.spot.flux);
    }
    return median(shares);
  }

  /// A spike is a spot's core if the rest of its cell's light lies round it, or if there is little. At the pupil's rim,
  /// where there need be no spot, it must also be like the others: as bright, as wide and as near its node.
  std::vector<Spike> spikes_beside_spots(bool are_wingless) {
    std::set<std::pair<int, int>> lit;
    const std::vector<Spot> spots = spots_from(0.5);
    for (const Spot& spot : spots) lit.emplace(spot.column, spot.row);
    const double reach = usual_reach(lattice_, spots);
    remove_hot_pixels(*spikes_);
    return spikes_beside_cores(*spikes_, lattice_, [&](const Spike& spike, Point cell, double distance) {
      if (distance > std::max(reach, core_reach * lattice_.pitch())) return false;
      const Cell rest = measure_cell(cell.x, cell.y);
      const bool is_centred = (spike.position() - rest.spot.centre).length() <= 1.5;
      if (rest.spot.flux >= 0.6F * typical_flux_) return is_centred && spike.height <= 4 * rest.spot.flux;
      const auto is_unlit = [&](Point step) { return !lit.contains({cell.x + step.x, cell.y + step.y}); };
      if (std::ranges::count_if(lattice_.steps(), is_unlit) <= 1) return spike.height <= 4 * typical_flux_;
      const bool has_wings =
          sorted_neighbours(exposure_->image, spike.x, spike.y).back() - rest.floor > 0.03F * spike.height;
      return distance <= reach && spike.height <= 2 * typical_flux_ && (are_wingless || has_wings);
    });
  }

  void each_pixel_of(const Spot& spot, auto visit) const { lattice_.each_pixel_of(spot, image_, visit); }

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
      if (exposure_->saturated.at(x, y) > 0 && !is_removed(x, y)) cell.is_saturated = true;
    });
    if (weight > 0) cell.spot.centre = 1 / weight * moment;

    // The rest of the cell tells the background, whatever the pedestal and the halo are here.
    std::array<double, 2> sums{};
    std::array<double, 2> counts{};
    each_pixel_of(cell.spot, [&](int x, int y, Position position) {
      const std::size_t part = (position - cell.spot.centre).length() <= core_reach * spot_side() + 0.3 ? 0 : 1;
      sums.at(part) += image_.at(x, y);
      ++counts.at(part);
    });
    if (counts[1] == 0) return cell;
    cell.floor = static_cast<float>(sums[1] / counts[1]);
    cell.spot.flux = static_cast<float>(sums[0] - counts[0] * cell.floor);
    cell.noise = static_cast<float>(std::sqrt(counts[0] * (1 + counts[0] / counts[1])));

    // A bright column, or the edge of an amplifier or an overscan, has flux too.
    const Peak peak = measure_peak(image_, cell.spot.centre, spot_side());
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
    return with_lit_neighbour(lattice_, mapped(cells_, &Cell::spot),
                              typical_flux_ > 0 ? share * typical_flux_ : HUGE_VAL);
  }

  /// Whether the bright cells, taken together, hold more than a pattern of rows and columns.
  [[nodiscard]] bool are_peaks() const {
    // Without hot rows and columns, their crossings look like spots.
    std::vector<Spike> lone = hot_pixels_;
    std::erase_if(lone, [](const Spike& spike) { return spike.is_in_line; });
    const Image with_lines = without(exposure_->image, lone);
    std::vector<Peak> peaks;
    for (const Spot& spot : spots_from(0.5)) peaks.push_back(measure_peak(with_lines, spot.centre, spot_side()));
    std::erase_if(peaks, [](const Peak& peak) { return peak.noise == 0; });
    const auto typical = [&](float Peak::*member) { return median(mapped(peaks, member)); };
    const double chance = 4 * typical(&Peak::noise) * exposure_->noise / std::sqrt(peaks.size());
    return typical(&Peak::above_lines) > std::max(chance, 0.1 * typical(&Peak::height));
  }

  /// Whether the bright cells vary with the lattice's own period along both of its axes. The crests of a plane wave
  /// or a checkerboard meet the nodes of many a lattice, but do not.
  [[nodiscard]] bool has_both_waves() const {
    Position amplitudes;
    const std::vector<Spot> spots = spots_from(0.5);
    const auto [left, right] = std::ranges::minmax(mapped(spots, &Spot::column));
    const auto [top, bottom] = std::ranges::minmax(mapped(spots, &Spot::row));
    for (const Spot& spot : mapped(cells_, &Cell::spot)) {
      // The dim cells between them count too, since a wave's beat with the lattice leaves bands of bright ones.
      if (spot.column < left || spot.column > right || spot.row < top || spot.row > bottom) continue;
      double sum = 0;
      double count = 0;
      each_pixel_of(spot, [&](int x, int y, Position) {
        sum += image_.at(x, y);
        ++count;
      });
      each_pixel_of(spot, [&](int x, int y, Position position) {
        const Position phase = 2 * std::numbers::pi * lattice_.cell_at(position);
        amplitudes = amplitudes + (image_.at(x, y) - sum / count) * Position{std::cos(phase.x), std::cos(phase.y)};
      });
    }
    double flux = 0;
    for (const Spot& spot : spots) flux += spot.flux;
    return std::min(amplitudes.x, amplitudes.y) > 0.2 * flux;
  }

  /// Of the bright cells' fluxes.
  [[nodiscard]] std::vector<float> noises_of_lit() const {
    std::vector<float> noises;
    for (const Cell& cell : cells_) {
      if (cell.spot.flux >= 0.5 * typical_flux_) noises.push_back(cell.noise * exposure_->noise);
    }
    return noises;
  }

  [[nodiscard]] bool is_significant(int least_across) const {
    const std::vector<Spot> spots = spots_from(0.5);
    std::set<int> columns;
    std::set<int> rows;
    for (const Spot& spot : spots) {
      columns.insert(spot.column);
      rows.insert(spot.row);
    }
    const std::vector<float> noises = noises_of_lit();
    // A few patches of light fit some lattice by chance, so the fewer there are, the better they must.
    const auto count = static_cast<double>(spots.size());
    const double most_scatter_px = most_scatter * lattice_.pitch() * std::sqrt(count / (count + 40));
    return std::ssize(columns) >= least_across && std::ssize(rows) >= least_across &&
           std::ssize(spots) > std::ptrdiff_t{least_across} * (least_across - 1) &&
           10 * spots.size() >= 8 * noises.size() && typical_flux_ > least_significance * median(noises) &&
           scatter_of(lattice_, spots) < most_scatter_px;
  }

  const Exposure* exposure_;
  const std::vector<Spike>* spikes_;
  Lattice lattice_;
  double guessed_pitch_;
  bool are_small_;
  std::vector<Spike> hot_pixels_;
  Image image_;  ///< Without them.
  std::vector<Cell> cells_;
  float typical_flux_ = 0;
};

std::optional<Spots> find_spot_lattice(const Exposure& exposure, double least_light, std::optional<double> pitch) {
  const std::vector<Spike> spikes = exposure.steady_spikes();
  for (const bool is_sparse : {false, true}) {
    const Image image = is_sparse ? thresholded_for_spectrum(exposure) : clipped_for_spectrum(exposure, spikes);
    for (const Lattice& guess : guess_lattices(image, pitch)) {
      LatticeSearch search(exposure, spikes, guess, is_sparse);
      // Four spots may as well be a pyramid's pupils, unless the user has told their pitch.
      if (!search.fit(pitch ? 2 : 3)) continue;
      Spots spots = search.result(least_light);
      if (!pitch || std::abs(spots.lattice.pitch() / *pitch - 1) <= 0.1) return spots;
    }
  }
  return std::nullopt;
}

}  // namespace

void Spots::choose(std::span<const Spot> cells, float typical_flux, double least_light) {
  valid = with_lit_neighbour(lattice, cells, least_light * typical_flux);
  faint = with_lit_neighbour(lattice, cells, std::min(faint_share, least_light) * typical_flux);
  std::erase_if(faint, [&](const Spot& spot) { return spot.flux >= least_light * typical_flux; });
  scatter_px = scatter_of(lattice, valid);
}

Spots find_spots(const Exposure& exposure, double least_light, const SpotHints& hints) {
  const std::optional<double> pitch = hints.pitch;
  const bool is_pitch_two = pitch && *pitch <= 2.2;
  std::optional<Spots> spots = is_pitch_two ? std::nullopt : find_spot_lattice(exposure, least_light, pitch);
  if (!spots && (is_pitch_two || !pitch))
    spots = find_quad_cells(exposure, least_light, is_pitch_two || hints.window == 2);
  if (spots) {
    exposure.refuse_saturation(spots->saturated, spots->valid.size(), 0.1, "spots");
    return std::move(*spots);
  }
  throw NotFound(
      fmt::format("{} shows no square grid of spots{}, nor a hexagonal one, that stands out of its noise of {:.3g}",
                  exposure.name, pitch ? fmt::format(" with a pitch near {}", *pitch) : "", exposure.noise),
      pitch ? "leave --pitch out, or check it"
            : "brighten the lamp, give a cube of more frames, subtract a --dark, or tell the --pitch. Quad cells "
              "without guard pixels look like any evenly lit area: for those, give --pitch 2");
}

}  // namespace tau0::geometry
