// Estimates each subaperture's gain: the diagonal G that brings G·D·Gᵀ nearest to the measured covariance M of nearby
// slopes, where D is that of turbulence.
//
// StEFCal's alternating updates find it in the plain norm. That shows dead and reversed subapertures, but the few large
// eddies of a run leave it 10 to 20% off. A second set of alternating updates weights the misfit with D's inverse, so
// that the many small eddies count as much as those.
#include <fmt/format.h>

#include <utility>

#include "rtc/base/statistics.hpp"
#include "rtc/tools/analysis/estimators.hpp"
#include "rtc/tools/analysis/slope_model.hpp"

namespace tau0::analysis {
namespace {

constexpr double least_live_gain = 0.25;
constexpr double least_good_gain = 0.5;
constexpr double most_good_gain = 1.6;
constexpr double most_good_noise = 10;  // Of the median variance, at equal flux.
constexpr double plain_error = 0.2;
constexpr double gain_model_error = 0.015;  // Of a gain: a centroid is not quite a mean gradient.
constexpr double model_floor = 0.002;       // What the model may miss of a slope's variance, in its units.
constexpr double any_tilt = 100;            // So that vibrations, and an LGS's lack of tilt, have no weight.

class GainSolver {
 public:
  explicit GainSolver(const SensorCovariance& sensor)
      : count_(sensor.lenslets().count()), model_(sensor.lenslets()), links_(2 * count_) {
    const auto cells = sensor.correlator().cells();
    for (std::uint32_t c = 0; c < sensor.near_cells(); ++c) {
      const auto [row, column] = cells[c];
      const double expected = model_.covariance(row, column);
      links_[row].push_back(Link{column, c, expected, 0});
      if (row != column) links_[column].push_back(Link{row, c, expected, 0});
    }
  }

  /// StEFCal, without the diagonal, where the noise is. The median is 1.
  [[nodiscard]] std::vector<double> plain(std::span<const double> measured) const {
    std::vector<double> gains(count_, std::sqrt(std::abs(level(measured))));
    for (int round = 0; round < 60; ++round) {
      const std::vector<double> last = gains;
      for (std::size_t w = 0; w < count_; ++w) {
        double overlap = 0;
        double power = 1e-300;
        for_links(w, [&](const Link& link) {
          if (link.other % count_ == w) return;
          const double expected = link.expected * last[link.other % count_];
          overlap += expected * measured[link.cell];
          power += expected * expected;
        });
        gains[w] = (last[w] + overlap / power) / 2;
      }
    }
    for (const double typical = median(gains); double& gain : gains) gain /= typical;
    return gains;
  }

  /// The median slope's variance over the model's.
  [[nodiscard]] double level(std::span<const double> measured) const {
    std::vector<double> ratios(2 * count_);
    for (std::size_t s = 0; s < ratios.size(); ++s) ratios[s] = measured[s] / links_[s][0].expected;
    return median(ratios);
  }

  /// A slope's weights are its row of the inverse of the model for its neighbourhood.
  void weigh(const std::vector<bool>& is_live, std::span<const double> noise, double scale) {
    for (std::size_t slope = 0; slope < links_.size(); ++slope) {
      std::vector<Link>& links = links_[slope];
      std::erase_if(links, [&](const Link& link) { return !is_live[slope % count_] || !is_live[link.other % count_]; });
      if (links.empty()) continue;
      algebra::Dense local(links.size(), links.size());
      for (std::size_t i = 0; i < links.size(); ++i) {
        for (std::size_t j = 0; j <= i; ++j) {
          const bool is_same_axis = links[i].other / count_ == links[j].other / count_;
          local(i, j) = model_.covariance(links[i].other, links[j].other) + (is_same_axis ? any_tilt : 0);
        }
        // Noise is new in each frame and the turbulence is not, so it counts for less than its variance.
        local(i, i) += model_floor + 0.2 * noise[links[i].other] / scale;
      }
      algebra::Dense weights(1, links.size());
      weights(0, 0) = 1;
      if (!algebra::divide_by_positive(weights, std::move(local))) throw InputError("the pupil's model is singular");
      for (std::size_t i = 0; i < links.size(); ++i) links[i].weight = weights(0, i);
    }
  }

  /// Each update makes one subaperture's weighted covariances those of the model, with the other gains held. `inverses`
  /// has 1/gain, in any scale, to start from and at the end.
  void refine(std::span<const double> measured, std::vector<double>& inverses) const {
    for (int round = 0; round < 1000; ++round) {
      double largest_step = 0;
      for (std::size_t w = 0; w < count_; ++w) {
        double own = 0;
        double others = 0;
        double wanted = 0;
        for_links(w, [&](const Link& link) {
          const std::size_t other = link.other < count_ ? link.other : link.other - count_;
          wanted += link.weight * link.expected;
          (other == w ? own : others) += link.weight * measured[link.cell] * (other == w ? 1 : inverses[other]);
        });
        if (!(own > 0 && wanted > 0)) continue;
        const double next = (std::sqrt(others * others + 4 * own * wanted) - others) / (2 * own);
        largest_step = std::max(largest_step, std::abs(next / std::exchange(inverses[w], next) - 1));
      }
      if (largest_step < 2e-5) return;
    }
  }

 private:
  struct Link {
    std::uint32_t other;
    std::uint32_t cell;
    double expected;
    double weight;
  };

  template <class Visit>
  void for_links(std::size_t subaperture, Visit visit) const {
    for (const Link& link : links_[subaperture]) visit(link);
    for (const Link& link : links_[count_ + subaperture]) visit(link);
  }

  std::size_t count_;
  SubapertureModel model_;
  std::vector<std::vector<Link>> links_;  ///< For each slope; the first is to itself.
};

std::vector<double> gains_from(const std::vector<double>& inverses, const std::vector<std::string>& faults) {
  double sum = 0;
  for (std::size_t w = 0; w < inverses.size(); ++w) sum += faults[w].empty() ? 1 / inverses[w] : 0;
  const double mean = sum / static_cast<double>(std::ranges::count(faults, ""));
  return mapped(inverses, [&](double inverse) { return 1 / (inverse * mean); });
}

std::vector<std::string> first_faults(const SensorCovariance& sensor, const std::vector<double>& plain) {
  const std::size_t count = plain.size();
  std::vector<double> noises(count);
  for (std::size_t w = 0; w < count; ++w)
    noises[w] = (sensor.noise()[w] + sensor.noise()[count + w]) * std::pow(sensor.lenslets().lit[w], 3);
  const double most_noise = most_good_noise * median(noises);
  std::vector<std::string> faults(count);
  for (std::size_t w = 0; w < count; ++w) {
    if (noises[w] > most_noise) faults[w] = "noisy";
    if (!(plain[w] > least_live_gain)) faults[w] = plain[w] < -least_live_gain ? "reversed" : "dead";
  }
  return faults;
}

void require_most_good(const std::vector<std::string>& faults) {
  const auto good = static_cast<std::size_t>(std::ranges::count(faults, ""));
  if (3 * good >= 2 * faults.size()) return;
  throw InputError(fmt::format("only {} of {} windows move with their neighbours as turbulence would make them", good,
                               faults.size()),
                   "check the light, the order of the slopes and the interaction matrix");
}

}  // namespace

SubapertureGains solve_gains(const SensorCovariance& sensor) {
  GainSolver solver(sensor);
  const std::vector<double> measured = sensor.covariances();
  const std::vector<double> plain = solver.plain(measured);
  const double level = solver.level(measured);
  SubapertureGains found;
  found.faults = first_faults(sensor, plain);
  require_most_good(found.faults);
  const std::vector<bool> is_live = mapped(found.faults, [](const std::string& fault) { return fault.empty(); });
  solver.weigh(is_live, sensor.noise(), level);
  std::vector<double> inverses(plain.size(), 1 / std::sqrt(level));
  solver.refine(measured, inverses);
  std::vector<double> gains = gains_from(inverses, found.faults);
  for (std::size_t w = 0; w < gains.size(); ++w) {
    if (is_live[w] && !(gains[w] >= least_good_gain && gains[w] <= most_good_gain))
      found.faults[w] = gains[w] < 1 ? "weak" : "strong";
  }
  require_most_good(found.faults);
  gains = gains_from(inverses, found.faults);

  std::vector<std::vector<double>> trials(gains.size());
  for (std::size_t segment = 0; segment < sensor.correlator().segments(); ++segment) {
    std::vector<double> others = inverses;
    solver.refine(sensor.covariances(segment), others);
    others = gains_from(others, found.faults);
    for (std::size_t w = 0; w < gains.size(); ++w) trials[w].push_back(others[w]);
  }
  const auto good = static_cast<double>(std::ranges::count(found.faults, ""));
  for (std::size_t w = 0; w < gains.size(); ++w) {
    const Estimate refined{gains[w], std::hypot(jackknife_error(trials[w]), gain_model_error)};
    found.gains.push_back(is_live[w] ? refined : Estimate{plain[w], plain_error});
    if (!found.faults[w].empty()) continue;
    found.scatter = std::hypot(found.scatter, (refined.value - 1) / std::sqrt(good));
    found.error = std::hypot(found.error, refined.error / std::sqrt(good));
  }
  return found;
}

}  // namespace tau0::analysis
