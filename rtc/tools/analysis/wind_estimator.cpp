// Estimates the layers' winds and the coherence time from time-lagged covariance maps.
#include <fmt/format.h>

#include "rtc/formats/report/markup.hpp"
#include "rtc/tools/analysis/curvature.hpp"
#include "rtc/tools/analysis/estimators.hpp"
#include "rtc/tools/analysis/plots.hpp"
#include "rtc/tools/analysis/slope_model.hpp"

namespace tau0::analysis {
namespace {

constexpr std::array<std::size_t, 3> wind_lags{2, 5, 12};  // In rows of curvatures.
constexpr int wind_reach = 6;
constexpr std::size_t least_wind_segments = 4;
constexpr double most_wind_misfit = 0.5;
constexpr double wind_model_error = 0.02;
constexpr double wind_error_floor_m_s = 0.1;
constexpr double degrees = 180 / std::numbers::pi;
constexpr std::size_t most_wind_layers = 4;
constexpr double least_layer_share = 0.04;
constexpr double least_explained = 0.2;  // Of what the earlier layers have left. Noise explains less.

struct WindLayer {
  Xy velocity_m_s;
  double variance = 0;
};

double total_variance(std::span<const WindLayer> layers) {
  double sum = 0;
  for (const WindLayer& layer : layers) sum += layer.variance;
  return sum;
}

/// Fits frozen-flow layers to the curvatures' covariance maps at time lags.
class WindFit {
 public:
  /// Where and when a value was taken.
  struct Sample {
    Point offset;
    double lenslets_per_m_s = 0;  ///< How far a wind of 1 m/s moves a layer in its lag.
  };
  static constexpr double fastest_m_s = 80;

  WindFit(std::vector<Sample> samples, std::vector<double> weights)
      : samples_(std::move(samples)),
        weights_(std::move(weights)),
        step_m_s_(0.5 / std::ranges::max(samples_, {}, &Sample::lenslets_per_m_s).lenslets_per_m_s) {}

  /// Adds one layer at a time, for as long as the next is significant. The strongest is first.
  [[nodiscard]] std::vector<WindLayer> search(std::span<const double> values) const {
    std::vector<WindLayer> layers;
    const auto steps = static_cast<int>(fastest_m_s / step_m_s_);
    while (layers.size() < most_wind_layers) {
      const std::vector<double> left = residuals_of(values, layers);
      std::pair<WindLayer, double> best;
      for (int y = -steps; y <= steps; ++y) {
        for (int x = -steps; x <= steps; ++x) {
          if (x * x + y * y > steps * steps) continue;
          if (const auto trial = match(left, {x * step_m_s_, y * step_m_s_}); trial.second > best.second) best = trial;
        }
      }
      std::vector<WindLayer> more = layers;
      more.push_back(best.first);
      more = refine(values, std::move(more));
      if (std::ranges::min(more, {}, &WindLayer::variance).variance <= least_layer_share * total_variance(more)) break;
      if (misfit(values, more) > (1 - least_explained) * misfit(values, layers)) break;
      layers = std::move(more);
    }
    std::ranges::sort(layers, std::greater{}, &WindLayer::variance);
    return layers;
  }

  /// The best fit near these layers, in their order.
  [[nodiscard]] std::vector<WindLayer> refine(std::span<const double> values, std::vector<WindLayer> layers) const {
    for (std::size_t round = 0; round < (layers.size() > 1 ? 4 : 1); ++round) {
      for (WindLayer& layer : layers) {
        layer.variance = 0;
        layer = pattern_search(residuals_of(values, layers), layer.velocity_m_s);
      }
    }
    return layers;
  }

  /// The share of the values' weighted squares that the layers leave.
  [[nodiscard]] double misfit(std::span<const double> values, std::span<const WindLayer> layers) const {
    const std::vector<double> left = residuals_of(values, layers);
    return weighted_dot(weights_, left, left) / weighted_dot(weights_, values, values);
  }

 private:
  [[nodiscard]] std::vector<double> shape_of(Xy velocity_m_s) const {
    return mapped(samples_, [&](const Sample& sample) {
      return model_.correlation(sample.offset.x - velocity_m_s.x * sample.lenslets_per_m_s,
                                sample.offset.y - velocity_m_s.y * sample.lenslets_per_m_s);
    });
  }

  [[nodiscard]] std::vector<double> residuals_of(std::span<const double> values,
                                                 std::span<const WindLayer> layers) const {
    std::vector<double> left(values.begin(), values.end());
    for (const WindLayer& layer : layers) {
      const std::vector<double> shape = shape_of(layer.velocity_m_s);
      for (std::size_t i = 0; i < left.size(); ++i) left[i] -= layer.variance * shape[i];
    }
    return left;
  }

  /// The best layer of this velocity, and the weighted squares that it explains.
  [[nodiscard]] std::pair<WindLayer, double> match(std::span<const double> values, Xy velocity_m_s) const {
    const std::vector<double> shape = shape_of(velocity_m_s);
    const double overlap = weighted_dot(weights_, shape, values);
    // A layer whose peak is in no map could explain anything by its wings.
    if (overlap <= 0 || std::ranges::max(shape) < 0.3) return {WindLayer{velocity_m_s, 0}, 0};
    const double power = weighted_dot(weights_, shape, shape);
    return {WindLayer{velocity_m_s, overlap / power}, overlap * overlap / power};
  }

  [[nodiscard]] WindLayer pattern_search(std::span<const double> values, Xy start_m_s) const {
    auto best = match(values, start_m_s);
    for (double step = step_m_s_ / 2; step > step_m_s_ / 500;) {
      const auto last = best;
      for (const Xy way : {Xy{1, 0}, Xy{-1, 0}, Xy{0, 1}, Xy{0, -1}}) {
        const Xy from = last.first.velocity_m_s;
        const auto trial = match(values, {from.x + step * way.x, from.y + step * way.y});
        if (trial.second > best.second) best = trial;
      }
      if (best.second == last.second) step /= 2;
    }
    return best.first;
  }

  CurvatureModel model_;
  std::vector<Sample> samples_;
  std::vector<double> weights_;
  double step_m_s_;  ///< It moves the longest lag's peak by half a lenslet.
};

double speed_of(const WindLayer& layer) {
  return std::hypot(layer.velocity_m_s.x, layer.velocity_m_s.y);
}

/// The 5/3 moment of the speeds, which sets the coherence time.
double effective_speed(std::span<const WindLayer> layers) {
  double sum = 0;
  for (const WindLayer& layer : layers) sum += layer.variance * std::pow(speed_of(layer), 5.0 / 3);
  return std::pow(sum / total_variance(layers), 0.6);
}

/// The layers, with jackknife errors.
struct Winds : Jackknife<std::vector<WindLayer>> {
  [[nodiscard]] static double model_error_m_s(double speed) {
    return std::hypot(wind_model_error * speed, wind_error_floor_m_s);
  }
  [[nodiscard]] Estimate speed(std::size_t f) const {
    return estimate([&](const auto& layers) { return speed_of(layers[f]); }, model_error_m_s(speed_of(best[f])));
  }
  [[nodiscard]] Estimate direction(std::size_t f) const {
    const auto angle = [&](const auto& layers) {
      return degrees * std::atan2(layers[f].velocity_m_s.y, layers[f].velocity_m_s.x);
    };
    const Estimate turn = estimate([&](const auto& layers) { return std::remainder(angle(layers) - angle(best), 360); },
                                   degrees * std::atan2(model_error_m_s(speed_of(best[f])), speed_of(best[f])));
    return {std::fmod(angle(best) + 360, 360), turn.error};
  }
  [[nodiscard]] Estimate share(std::size_t f) const {
    return estimate([&](const auto& layers) { return layers[f].variance / total_variance(layers); }, 0.03);
  }
};

class WindEstimator final : public Estimator {
 public:
  explicit WindEstimator(const Loop& loop) : stream_(loop, {find_lenslets(loop)[0]}) {
    for (int y = -wind_reach; y <= wind_reach; ++y) {
      for (int x = -wind_reach; x <= wind_reach; ++x) map_.add(stream_, 0, 0, {x, y});
    }
    for (const std::size_t lag : wind_lags)
      lags_.push_back(Lag{lag, {stream_.width(), lag, map_.cells(), stream_.segment_rows()}});
  }

  void add(const Block& block) override {
    stream_.add(block, [&](std::span<const float> row, bool follows) {
      for (Lag& lag : lags_) lag.correlator.add(row, follows);
    });
  }

  void report(Results& results) override {
    if (!results.has("sensors")) throw InputError("it needs what r0 does");
    for (Lag& lag : lags_) lag.correlator.finish();
    std::erase_if(lags_, [](const Lag& lag) { return lag.correlator.segments() < least_wind_segments; });
    if (lags_.size() < 2) {
      throw InputError(fmt::format("there are too few unbroken runs of over {:.0f} ms",
                                   1000 * stream_.row_s() * static_cast<double>(wind_lags[1] + 1)));
    }
    const WindFit fit = make_fit();
    const std::vector<double> values = values_without(std::nullopt);
    Winds winds{{fit.search(values)}};
    if (!(fit.misfit(values, winds.best) < most_wind_misfit)) {
      throw InputError(
          fmt::format("the turbulence does not drift across the pupil at up to {:g} m/s", WindFit::fastest_m_s),
          "the star may be too faint, or the run too short");
    }
    for (std::size_t segment = 0; segment < trial_count(); ++segment)
      winds.trials.push_back(fit.refine(values_without(segment), winds.best));
    report_winds(winds, draw_maps(winds, values), results);
  }

 private:
  struct Lag {
    std::size_t rows;
    Correlator correlator;
  };

  [[nodiscard]] double seconds_of(const Lag& lag) const { return static_cast<double>(lag.rows) * stream_.row_s(); }

  [[nodiscard]] WindFit make_fit() const {
    std::vector<WindFit::Sample> samples;
    std::vector<double> weights;
    for (const Lag& lag : lags_) {
      for (const OffsetMap::Bin& bin : map_.bins()) {
        samples.push_back(WindFit::Sample{bin.offset, seconds_of(lag) / stream_.sensors()[0].side_m});
        weights.push_back(static_cast<double>(bin.pairs * lag.correlator.count()));
      }
    }
    return {std::move(samples), std::move(weights)};
  }

  [[nodiscard]] std::size_t trial_count() const {
    std::size_t fewest = SIZE_MAX;
    for (const Lag& lag : lags_) fewest = std::min(fewest, lag.correlator.segments());
    return fewest;
  }

  /// A longer lag has fewer rows, so the lags may differ in their segments. Each leaves out the one at that time.
  [[nodiscard]] std::vector<double> values_without(std::optional<std::size_t> trial) const {
    std::vector<double> values;
    for (const Lag& lag : lags_) {
      const auto segment = trial ? std::optional(*trial * lag.correlator.segments() / trial_count()) : std::nullopt;
      std::ranges::copy(map_.means(lag.correlator, segment), std::back_inserter(values));
    }
    return values;
  }

  static void report_winds(const Winds& winds, const std::string& maps, Results& results) {
    results.add_estimate("wind_speed_m_s", "wind speed", winds.speed(0), "m/s");
    results.add_estimate("wind_direction_deg", "wind blows to", winds.direction(0), "degrees from x towards y");
    Json list = Json::array();
    std::vector<html::Row> rows;
    for (std::size_t f = 0; f < winds.best.size(); ++f) {
      list.push_back({{"speed_m_s", json_of(winds.speed(f))},
                      {"direction_deg", json_of(winds.direction(f))},
                      {"share", json_of(winds.share(f))}});
      rows.emplace_back(html::Row{std::to_string(f + 1), text_of(winds.speed(f)), text_of(winds.direction(f)),
                                  text_of(winds.share(f))});
    }
    results.set("winds", std::move(list));
    results.add_html("Wind",
                     html::table("numbers", {"layer", "speed, m/s", "blows to, degrees", "share"}, rows) + maps);
    const auto r0_m = results.estimate("r0_m");
    if (!r0_m) return;
    const Estimate speed = winds.estimate(effective_speed, 2 * Winds::model_error_m_s(effective_speed(winds.best)));
    const double time_ms = 314 * r0_m->value / speed.value;
    results.add_estimate("coherence_time_ms", "coherence time",
                         {time_ms, time_ms * std::hypot(r0_m->error / r0_m->value, speed.error / speed.value)},
                         "ms at 500 nm");
  }

  [[nodiscard]] std::string draw_maps(const Winds& winds, std::span<const double> values) const {
    std::string maps;
    const double peak = std::ranges::max(values);
    for (const double* value = values.data(); const Lag& lag : lags_) {
      std::string marks;
      for (const OffsetMap::Bin& bin : map_.bins()) {
        marks += fmt::format(R"(<rect x="{}" y="{}" width=".96" height=".96" fill="{}"/>)", bin.offset.x - 0.48,
                             bin.offset.y - 0.48, diverging_colour(*value++ / peak));
      }
      const double lenslets = seconds_of(lag) / stream_.sensors()[0].side_m;
      for (const WindLayer& layer : winds.best) {
        marks += fmt::format(R"(<path d="M0 0L{:.2f} {:.2f}" stroke="#111" stroke-width=".08"/>)",
                             layer.velocity_m_s.x * lenslets, layer.velocity_m_s.y * lenslets);
      }
      const std::string opening =
          fmt::format(R"(svg viewBox="{0} {0} {1} {1}" role="img")", -wind_reach - 0.5, 2 * wind_reach + 1);
      maps += html::element(R"(figure style="width: 32%")",
                            html::element("figcaption", fmt::format("After {:.3g} ms", 1000 * seconds_of(lag))) +
                                html::element(opening, marks));
    }
    return figure_row(maps) + aside(
                                  "The covariance of the wavefront's curvature with its past, a square for "
                                  "each lenslet of offset, with y downwards. Lines are the layers' drifts.");
  }

  CurvatureStream stream_;
  OffsetMap map_;
  std::vector<Lag> lags_;
};

}  // namespace

std::unique_ptr<Estimator> make_wind_estimator(const Loop& loop) {
  return std::make_unique<WindEstimator>(loop);
}

}  // namespace tau0::analysis
