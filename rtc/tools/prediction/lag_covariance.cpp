#include "rtc/tools/prediction/lag_covariance.hpp"

#include <array>
#include <complex>
#include <numbers>

#include "rtc/base/wide_vectors.hpp"

namespace tau0::prediction {

namespace {

using algebra::Dense;

constexpr std::size_t transform_points = 64;

/// Frames from `first` on, as far as the run has them.
struct Stretch {
  const Series* run;
  std::size_t first;
};

/// Adds the frames from `begin` to `end` of a stretch to one frequency of its Fourier transform.
TAU0_WIDE_VECTORS void transform(const Stretch& stretch, std::size_t begin, std::size_t end, double angle,
                                 double* __restrict real, double* __restrict imaginary) {
  for (std::size_t t = begin; t < std::min(end, stretch.run->frames() - stretch.first); ++t) {
    const std::span<const float> frame = stretch.run->rows(stretch.first + t);
    const double cosine = std::cos(angle * static_cast<double>(t));
    const double sine = std::sin(angle * static_cast<double>(t));
    for (std::size_t c = 0; c < frame.size(); ++c) {
      real[c] += cosine * frame[c];
      imaginary[c] -= sine * frame[c];
    }
  }
}

TAU0_WIDE_VECTORS void add_frequency(const Dense& real, const Dense& imaginary, double angle, double weight,
                                     std::vector<Dense>& sums) {
  for (std::size_t row = 0; row < real.rows; ++row) {
    for (std::size_t lag = 0; lag < sums.size(); ++lag) {
      const std::complex<double> phase = std::polar(weight, angle * static_cast<double>(lag));
      const std::span<double> own = sums[lag].row(row);
      for (std::size_t c = 0; c < own.size(); ++c)
        own[c] += phase.real() * real(row, c) - phase.imag() * imaginary(row, c);
    }
  }
}

/// By overlap-save, which takes as many products as three lags would by themselves. Each frequency's are added
/// to the lags at once, so that no spectrum need be kept.
std::vector<Dense> lagged_sums(const Runs& runs, std::size_t lags) {
  const std::size_t width = runs.front().width;
  const std::size_t step = transform_points - lags + 1;
  std::vector<Stretch> stretches;
  for (const Series& run : runs) {
    for (std::size_t first = 0; first < run.frames(); first += step) stretches.push_back({&run, first});
  }
  std::vector sums(lags, Dense(width, width));
  for (std::size_t frequency = 0; frequency <= transform_points / 2; ++frequency) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(frequency) / transform_points;
    // Two rows for each stretch: its real part and its imaginary one.
    Dense older(2 * stretches.size(), width);
    for (std::size_t i = 0; i < stretches.size(); ++i)
      transform(stretches[i], 0, step, angle, &older(2 * i, 0), &older(2 * i + 1, 0));
    Dense newer = older;
    Dense turned = older;
    for (std::size_t i = 0; i < stretches.size(); ++i) {
      transform(stretches[i], step, transform_points, angle, &newer(2 * i, 0), &newer(2 * i + 1, 0));
      std::ranges::transform(older.row(2 * i + 1), &turned(2 * i, 0), std::negate());
      std::ranges::copy(older.row(2 * i), &turned(2 * i + 1, 0));
    }
    const double weight = (frequency % (transform_points / 2) == 0 ? 1.0 : 2.0) / transform_points;
    add_frequency(product(transposed(newer), older), product(transposed(newer), turned), angle, weight, sums);
  }
  return sums;
}

}  // namespace

LagCovariance::LagCovariance(const Runs& runs, std::size_t window) : window_(window), sums_(lagged_sums(runs, window)) {
  for (const Series& run : runs) {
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
    std::vector<Term> terms(sums_[0].rows);
    for (std::uint32_t signal = 0; signal < terms.size(); ++signal)
      terms[signal] = {signal, static_cast<std::uint32_t>(own)};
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
