// Estimates the Cn² profile by SLODAR, from the covariance maps between WFSs.
#include <fmt/format.h>

#include <numeric>

#include "rtc/formats/report/chart.hpp"
#include "rtc/formats/report/markup.hpp"
#include "rtc/tools/analysis/curvature.hpp"
#include "rtc/tools/analysis/estimators.hpp"
#include "rtc/tools/analysis/slope_model.hpp"

namespace tau0::analysis {
namespace {

constexpr double top_of_atmosphere_m = 25'000;
constexpr std::size_t heights_per_bin = 5;  // A thin layer between two heights would otherwise fit neither.
constexpr std::size_t most_bins = 64;
constexpr double least_layer_significance = 2;
constexpr double most_profile_misfit = 0.3;
constexpr double share_model_error = 0.02;
constexpr double curvatures_per_sample = 2;    // Neighbours are correlated.
constexpr double altitude_model_error = 0.07;  // In bins, for a share of 1. A weak layer is pulled by its neighbours.

std::vector<Lenslets> alike_sensors(const Loop& loop) {
  std::vector<Lenslets> sensors = find_lenslets(loop);
  const Lenslets first = sensors[0];
  std::erase_if(sensors, [&](const Lenslets& other) { return !other.is_like(first); });
  if (sensors.size() < 2)
    throw InputError("it needs two Shack-Hartmann sensors of one geometry at the loop's rate, with stars equally far");
  return sensors;
}

/// Weighted non-negative least squares: the coefficients of the shapes whose sum comes nearest to the values.
std::vector<double> nonnegative_fit(const std::vector<std::vector<double>>& shapes, std::span<const double> values,
                                    std::span<const double> weights) {
  const std::size_t count = shapes.size();
  algebra::Dense overlaps(count, count);
  std::vector<double> unexplained(count);
  for (std::size_t i = 0; i < count; ++i) {
    unexplained[i] = weighted_dot(weights, shapes[i], values);
    for (std::size_t j = 0; j <= i; ++j) overlaps(i, j) = overlaps(j, i) = weighted_dot(weights, shapes[i], shapes[j]);
  }
  std::vector<double> amounts(count);
  for (int sweep = 0; sweep < 2000; ++sweep) {
    double moved = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const double step = overlaps(i, i) > 0 ? std::max(-amounts[i], unexplained[i] / overlaps(i, i)) : 0;
      amounts[i] += step;
      moved += std::abs(step);
      for (std::size_t j = 0; step != 0 && j < count; ++j) unexplained[j] -= step * overlaps(i, j);
    }
    if (moved <= 1e-7 * std::accumulate(amounts.begin(), amounts.end(), 0.0)) break;
  }
  return amounts;
}

/// The heights from `first` to before `end`.
struct Slab {
  std::size_t first = 0;
  std::size_t end = 0;
};

class ProfileEstimator final : public Estimator {
 public:
  explicit ProfileEstimator(const Loop& loop)
      : stream_(loop, alike_sensors(loop)), correlator_(stream_.width(), 0, choose_cells(), stream_.segment_rows()) {}

  void add(const Block& block) override {
    stream_.add(block, [&](std::span<const float> row, bool follows) { correlator_.add(row, follows); });
  }

  void report(Results& results) override {
    if (!results.has("sensors")) throw InputError("it needs what r0 does");
    correlator_.finish();
    if (correlator_.segments() < 4) throw InputError("there are too few unbroken runs of frames");
    // The segments share much of their turbulence, so the jackknife alone would underestimate the error.
    const double drift_m = results.estimate("wind_speed_m_s").value_or(Estimate{}).value * stream_.row_s() *
                           static_cast<double>(correlator_.count());
    solve(1 + drift_m / (stream_.sensors()[0].side_m * stream_.sensors()[0].across));
    std::vector<Slab> layers = find_layers();
    correct_seeing(layers, results);
    Json listed = Json::array();
    std::vector<html::Row> rows;
    for (const Slab& layer : layers) {
      listed.push_back({{"altitude_m", json_of(altitude_of(layer))}, {"share", json_of(share_of(layer))}});
      rows.emplace_back(
          html::Row{std::to_string(rows.size() + 1), text_of(altitude_of(layer)), text_of(share_of(layer))});
    }
    Json bins = Json::array();
    html::Trace steps{html::Trace::Kind::area, 0, {{0, 0}}};
    for (std::size_t middle = 0; middle < heights_; middle += heights_per_bin) {
      const Estimate share =
          share_of({middle - std::min(middle, heights_per_bin / 2), middle + heights_per_bin / 2 + 1});
      bins.push_back({{"altitude_m", rounded(height_m(middle))}, {"share", json_of(share)}});
      for (const double side : {-0.5, 0.5})
        steps.points.emplace_back(std::max(0.0, height_m(middle) + side * bin_m_) / 1000, share.value);
    }
    steps.points.emplace_back(steps.points.back().first, 0);
    results.set(
        "profile",
        {{"bin_m", rounded(bin_m_)}, {"top_m", rounded(height_m(heights_ - 1))}, {"bins", bins}, {"layers", listed}});
    const Slab strongest = std::ranges::max(layers, {}, [&](const Slab& layer) { return share_of(layer).value; });
    results.add_line("strongest layer", fmt::format("at {} m, with a share of {}", text_of(altitude_of(strongest)),
                                                    text_of(share_of(strongest))));
    if (height_m(heights_ - 1) < 0.8 * top_of_atmosphere_m)
      results.add_limit(fmt::format("the profile leaves out what is above {:.0f} m", height_m(heights_ - 1)));
    html::Chart chart{"Share of the turbulence", {"altitude, km"}, {"share"}, true, {steps, steps}};
    chart.traces[1].kind = html::Trace::Kind::line;
    results.add_html("Turbulence profile",
                     html::draw(chart) + html::table("numbers", {"layer", "altitude, m", "share"}, rows));
  }

 private:
  [[nodiscard]] double height_m(std::size_t height) const {
    return static_cast<double>(height) * bin_m_ / heights_per_bin;
  }

  /// The cone effect: how much of a layer's variance is in the sensors' slopes.
  [[nodiscard]] double seen_share(std::size_t height) const {
    return std::pow(stream_.sensors()[0].star.cone_at(height_m(height)), 5.0 / 3);
  }

  /// r0 has been estimated from what the sensors see. Only the layers count, since chance puts most at the top.
  void correct_seeing(std::span<const Slab> layers, Results& results) const {
    const auto r0_m = results.estimate("r0_m");
    if (!r0_m || !stream_.sensors()[0].star.altitude_m) return;
    double seen = 0;
    double all = 0;
    for (const Slab& layer : layers) {
      all += sum_over(amounts_.best, layer);
      for (std::size_t height = layer.first; height < layer.end; ++height)
        seen += amounts_.best[height] * seen_share(height);
    }
    add_seeing(r0_m->value * std::pow(seen / all, 0.6), r0_m->error / r0_m->value, results);
  }

  /// A laser's focus follows the sodium layer's height, and adds the same to all bins of a pair of sensors. So the
  /// maps and their models each lose their mean. Curvatures have no tilt.
  [[nodiscard]] std::vector<double> without_focus(std::vector<double> map) const {
    if (!stream_.sensors()[0].star.altitude_m) return map;
    const std::vector<OffsetMap::Bin>& bins = map_.bins();
    for (std::size_t first = 0, end = 0; first < bins.size(); first = end) {
      double sum = 0;
      double pairs = 0;
      for (; end < bins.size() && bins[end].from == bins[first].from && bins[end].to == bins[first].to; ++end) {
        sum += static_cast<double>(bins[end].pairs) * map[end];
        pairs += static_cast<double>(bins[end].pairs);
      }
      for (std::size_t b = first; b < end; ++b) map[b] -= sum / pairs;
    }
    return map;
  }

  /// In lenslets: how much further the second sensor sees what the first sees at this altitude.
  [[nodiscard]] Xy parallax(std::size_t from, std::size_t to, double altitude_m) const {
    const Lenslets& first = stream_.sensors()[from];
    const Xy a = first.star.crossing({}, altitude_m);
    const Xy b = stream_.sensors()[to].star.crossing({}, altitude_m);
    const double side_m = first.side_m * first.star.cone_at(altitude_m);
    return {(a.x - b.x) / side_m, (a.y - b.y) / side_m};
  }

  /// A bin is a parallax of one lenslet between the widest stars. The top is where the nearest overlap by a third.
  void choose_heights() {
    const std::vector<Lenslets>& sensors = stream_.sensors();
    double widest = 0;
    double nearest = HUGE_VAL;
    for (std::size_t to = 1; to < sensors.size(); ++to) {
      for (std::size_t from = 0; from < to; ++from) {
        const Xy per_m = parallax(from, to, 1);
        const double length = std::hypot(per_m.x, per_m.y);
        widest = std::max(widest, length);
        if (length * top_of_atmosphere_m > 1) nearest = std::min(nearest, length);
      }
    }
    if (widest * top_of_atmosphere_m < 2)
      throw InputError("the stars are too near each other", "give their direction_arcsec in --optics");
    bin_m_ = 1 / widest;
    const double top_m = std::min(top_of_atmosphere_m, 1 / (nearest / (0.6 * sensors[0].across) +
                                                            1 / sensors[0].star.altitude_m.value_or(HUGE_VAL)));
    heights_ =
        std::min(static_cast<std::size_t>(top_m / bin_m_), most_bins) * heights_per_bin + heights_per_bin / 2 + 1;
  }

  std::vector<Cell> choose_cells() {
    choose_heights();
    const int across = stream_.sensors()[0].across;
    for (std::size_t to = 1; to < stream_.sensors().size(); ++to) {
      for (std::size_t from = 0; from < to; ++from) {
        for (int index = 0; index < 4 * across * across; ++index) {
          const Point offset{index % (2 * across) - across, index / (2 * across) - across};
          if (is_on_baseline(from, to, offset)) map_.add(stream_, from, to, offset);
        }
      }
    }
    return map_.cells();
  }

  [[nodiscard]] bool is_on_baseline(std::size_t from, std::size_t to, Point offset) const {
    for (std::size_t height = 0; height < heights_; ++height) {
      const Xy peak = parallax(from, to, height_m(height));
      if (std::hypot(offset.x - peak.x, offset.y - peak.y) < 2.1) return true;
    }
    return false;
  }

  /// `pupils` is how many times the wind has renewed the turbulence in the pupil.
  void solve(double pupils) {
    const CurvatureModel model;
    std::vector<std::vector<double>> shapes(heights_);
    std::vector<double> weights;
    for (const OffsetMap::Bin& bin : map_.bins()) {
      weights.push_back(static_cast<double>(bin.pairs));
      for (std::size_t height = 0; height < heights_; ++height) {
        const Xy peak = parallax(bin.from, bin.to, height_m(height));
        shapes[height].push_back(seen_share(height) * model.correlation(bin.offset.x - peak.x, bin.offset.y - peak.y));
      }
    }
    for (std::vector<double>& shape : shapes) {
      shape = without_focus(std::move(shape));
      double samples = 1;
      for (std::size_t b = 0; b < shape.size(); ++b) samples += pupils * weights[b] * shape[b] * shape[b];
      sampling_errors_.push_back(std::sqrt(curvatures_per_sample / samples));
    }
    const std::vector<double> values = without_focus(map_.means(correlator_, std::nullopt));
    amounts_.best = nonnegative_fit(shapes, values, weights);
    std::vector<double> left = values;
    for (std::size_t height = 0; height < heights_; ++height) {
      for (std::size_t b = 0; b < left.size(); ++b) left[b] -= amounts_.best[height] * shapes[height][b];
    }
    if (!(weighted_dot(weights, left, left) < most_profile_misfit * weighted_dot(weights, values, values))) {
      throw InputError("what the sensors have in common does not lie in layers",
                       "check the stars' direction_arcsec, or take a longer run");
    }
    for (std::size_t segment = 0; segment < correlator_.segments(); ++segment)
      amounts_.trials.push_back(nonnegative_fit(shapes, without_focus(map_.means(correlator_, segment)), weights));
  }

  /// Splits the heights into slabs of up to a bin and a half, each around the strongest that is left.
  [[nodiscard]] std::vector<Slab> find_layers() const {
    constexpr std::size_t half = heights_per_bin * 3 / 4;
    std::vector<Slab> layers;
    std::vector<double> left = amounts_.best;
    while (std::ranges::max(left) > 0) {
      const auto peak = static_cast<std::size_t>(std::ranges::max_element(left) - left.begin());
      Slab slab{peak, peak + 1};
      while (slab.first > 0 && peak - slab.first < half && left[slab.first - 1] >= 0) --slab.first;
      while (slab.end < heights_ && slab.end - peak <= half && left[slab.end] >= 0) ++slab.end;
      std::fill_n(&left[slab.first], slab.end - slab.first, -1);
      const Estimate share = share_of(slab);
      if (layers.empty() || share.value >= least_layer_significance * share.error) layers.push_back(slab);
    }
    std::ranges::sort(layers, {}, &Slab::first);
    return layers;
  }

  static double sum_over(const std::vector<double>& amounts, Slab slab) {
    return std::accumulate(amounts.data() + slab.first, amounts.data() + slab.end, 1e-300);
  }

  [[nodiscard]] Estimate share_of(Slab slab) const {
    return amounts_.estimate(
        [&](const auto& amounts) {
          return sum_over(amounts, slab) / sum_over(amounts, {0, heights_});
        },
        std::hypot(share_model_error, sampling_errors_[(slab.first + slab.end) / 2]));
  }

  [[nodiscard]] Estimate altitude_of(Slab slab) const {
    const auto mean_m = [&](const std::vector<double>& amounts) {
      double sum = 0;
      for (std::size_t height = slab.first; height < slab.end; ++height) sum += amounts[height] * height_m(height);
      return sum / sum_over(amounts, slab);
    };
    return amounts_.estimate(mean_m,
                             altitude_model_error * bin_m_ / std::max(share_of(slab).value, altitude_model_error));
  }

  CurvatureStream stream_;
  double bin_m_ = 0;
  std::size_t heights_ = 0;
  OffsetMap map_;
  Correlator correlator_;
  Jackknife<std::vector<double>> amounts_;  ///< Of turbulence, at each height.
  std::vector<double> sampling_errors_;     ///< For each height: the rms share that a finite run shows there by chance.
};

}  // namespace

std::unique_ptr<Estimator> make_profile_estimator(const Loop& loop) {
  return std::make_unique<ProfileEstimator>(loop);
}

}  // namespace tau0::analysis
