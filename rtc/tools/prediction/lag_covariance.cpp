#include "rtc/tools/prediction/lag_covariance.hpp"

#include <array>

namespace tau0::prediction {

using algebra::Dense;

LagCovariance::LagCovariance(const Runs& runs, std::size_t window)
    : window_(window), sums_(window, Dense(runs.front().width, runs.front().width)) {
  constexpr std::size_t together = 2048;
  for (const Series& run : runs) {
    for (std::size_t first = 0; first < run.frames(); first += together) {
      const Dense frames = run.dense(first, std::min(together + window - 1, run.frames() - first));
      for (std::size_t lag = 0; lag < std::min(window, frames.rows); ++lag) {
        const auto from = [&](std::size_t row) {
          const std::size_t count = std::min(together, frames.rows - lag);
          return algebra::View<double>(std::span(frames.values).subspan(row * run.width, count * run.width), run.width);
        };
        add_product(sums_[lag], from(lag).transposed(), from(0));
      }
    }
    const std::size_t zeros = (window - 1) * run.width;
    std::vector<float>& start = edges_.emplace_back(run.part(0, window - 1)).values;
    start.insert(start.begin(), zeros, 0);
    edges_.emplace_back(run.part(run.frames() - window + 1, window - 1)).values.resize(2 * zeros);
  }
}

void LagCovariance::add(const LagCovariance& more) {
  for (std::size_t lag = 0; lag < window_; ++lag)
    std::ranges::transform(sums_[lag].values, more.sums_[lag].values, sums_[lag].values.begin(), std::plus());
  edges_.insert(edges_.end(), more.edges_.begin(), more.edges_.end());
}

Dense LagCovariance::at_edges(std::span<const Term> terms) const {
  Dense values(edges_.size() * (window_ - 1), terms.size());
  for (std::size_t row = 0; row < values.rows; ++row) {
    const Series& edge = edges_[row / (window_ - 1)];
    const std::size_t newest = window_ - 1 + row % (window_ - 1);
    for (std::size_t i = 0; i < terms.size(); ++i) values(row, i) = edge.rows(newest - terms[i].lag)[terms[i].signal];
  }
  return values;
}

Dense LagCovariance::among(std::span<const Term> terms) const {
  Dense result(terms.size(), terms.size());
  for (std::size_t i = 0; i < terms.size(); ++i) {
    for (std::size_t j = 0; j <= i; ++j) {
      const auto [newer, older] =
          terms[i].lag <= terms[j].lag ? std::pair(terms[i], terms[j]) : std::pair(terms[j], terms[i]);
      result(i, j) = sums_[older.lag - newer.lag](newer.signal, older.signal);
    }
  }
  add_gram(result, at_edges(terms), -1);
  mirror_lower(result);
  return result;
}

Dense LagCovariance::between(std::size_t lag, std::size_t later_lag) const {
  const auto all_at = [&](std::size_t own) {
    std::vector<Term> terms;
    for (std::uint32_t signal = 0; signal < sums_[0].rows; ++signal)
      terms.push_back({signal, static_cast<std::uint32_t>(own)});
    return at_edges(terms);
  };
  Dense result = sums_[later_lag - lag];
  add_product(result, transposed(all_at(lag)), all_at(later_lag), -1);
  return result;
}

double LagCovariance::change_squares(std::uint32_t signal) const {
  const Dense pair = among(std::array{Term{signal, 0}, Term{signal, 1}});
  return std::max(pair(0, 0) + pair(1, 1) - 2 * pair(0, 1), 0.0);
}

}  // namespace tau0::prediction
