#include "rtc/tools/analysis/filter_bank.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

namespace tau0::analysis {
namespace {

constexpr std::size_t streams_at_once = 16;  // A cache line of them.

/// Its energy is 1/points, so that the channels of white noise sum to its variance.
std::vector<float> make_prototype(std::size_t points) {
  // So wide a sinc puts a channel's edges at half power. A line then has the same power wherever it lies.
  constexpr double width = 1.22;
  std::vector<float> prototype(FilterBank::taps * points);
  const auto length = static_cast<double>(prototype.size());
  double energy = 0;
  for (std::size_t i = 0; i < prototype.size(); ++i) {
    const double angle = std::numbers::pi * ((static_cast<double>(i) + 0.5) / length - 0.5);
    const double x = angle * width * FilterBank::taps;
    const double value = std::pow(std::cos(angle), 2) * std::sin(x) / x;
    prototype[i] = static_cast<float>(value);
    energy += value * value;
  }
  for (float& value : prototype) value /= static_cast<float>(std::sqrt(energy * static_cast<double>(points)));
  return prototype;
}

}  // namespace

double Spectra::frequency_hz(std::size_t stream, std::size_t channel) const {
  return channel_hz *
         (static_cast<double>(channel) + std::arg(advance[stream * channels() + channel]) / std::numbers::pi);
}

double Spectra::coherence(std::size_t stream, std::size_t channel) const {
  const std::size_t at = stream * channels() + channel;
  return paired[at] > 0 ? std::min(std::abs(advance[at]) / paired[at], 1.0) : 0;
}

Spectra Spectra::part(std::size_t first, std::size_t streams) const {
  Spectra result{channel_hz, count, algebra::Dense(streams, channels())};
  const auto turns = std::span(advance).subspan(first * channels(), streams * channels());
  result.advance.assign(turns.begin(), turns.end());
  const auto pairs = std::span(paired).subspan(first * channels(), turns.size());
  result.paired.assign(pairs.begin(), pairs.end());
  std::ranges::copy(std::span(power.values).subspan(first * channels(), turns.size()), result.power.values.begin());
  return result;
}

FilterBank::FilterBank(std::size_t streams, std::size_t points, double rate_hz)
    : streams_(streams),
      points_(points),
      prototype_(make_prototype(points)),
      ring_(prototype_.size() * streams),
      folded_(streams_at_once * points),
      newest_(points / 2 + 1),
      previous_(streams * newest_.size()) {
  sums_.channel_hz = rate_hz / static_cast<double>(points);
  sums_.power = algebra::Dense(streams, newest_.size());
  sums_.advance.resize(previous_.size());
  sums_.paired.resize(previous_.size());
}

void FilterBank::add(std::span<const float> sample) {
  std::ranges::copy(sample, &ring_[held_ % prototype_.size() * streams_]);
  ++held_;
  if (held_ >= prototype_.size() && held_ % (points_ / 2) == 0) transform(held_ > prototype_.size());
}

void FilterBank::transform(bool follows) {
  for (std::size_t first = 0; first < streams_; first += streams_at_once) {
    const std::size_t width = std::min(streams_at_once, streams_ - first);
    for (std::size_t point = 0; point < points_; ++point) {
      std::array<float, streams_at_once> sums{};
      for (std::size_t age = point; age < prototype_.size(); age += points_) {
        const float* sample = &ring_[(held_ + age) % prototype_.size() * streams_ + first];
        for (std::size_t s = 0; s < width; ++s) sums[s] += prototype_[age] * sample[s];
      }
      for (std::size_t s = 0; s < width; ++s) folded_[s * points_ + point] = sums[s];
    }
    for (std::size_t s = 0; s < width; ++s) {
      fft_.transform(std::span(folded_).subspan(s * points_, points_), newest_);
      accumulate(first + s, follows);
    }
  }
  ++sums_.count;
}

void FilterBank::accumulate(std::size_t stream, bool follows) {
  for (std::size_t channel = 0; channel < newest_.size(); ++channel) {
    const std::size_t at = stream * newest_.size() + channel;
    const std::complex<double> now = newest_[channel];
    const std::complex<double> before = std::exchange(previous_[at], newest_[channel]);
    sums_.power.values[at] += std::norm(now);
    if (!follows) continue;
    sums_.paired[at] += (std::norm(now) + std::norm(before)) / 2;
    // In half a transform's time, the centre of every other channel makes half a turn.
    sums_.advance[at] += (channel % 2 == 0 ? 1.0 : -1.0) * now * std::conj(before);
  }
}

Spectra FilterBank::spectra() const {
  Spectra result = sums_;
  for (std::size_t at = 0; at < result.advance.size(); ++at) {
    const std::size_t channel = at % result.channels();
    const double sides = channel == 0 || channel + 1 == result.channels() ? 1 : 2;
    const double scale = sides / static_cast<double>(std::max<std::size_t>(count(), 1));
    result.power.values[at] *= scale;
    result.advance[at] *= scale;
    result.paired[at] *= scale;
  }
  return result;
}

}  // namespace tau0::analysis
