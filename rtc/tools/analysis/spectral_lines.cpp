#include "rtc/tools/analysis/spectral_lines.hpp"

#include "rtc/base/statistics.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t line_reach = 1;     // A line spills into the next channel, and no further.
constexpr std::size_t first_channel = 4;  // That has room for a shoulder below it.
constexpr std::size_t shoulder_channels = 5;

double median_of(std::span<const double> values) {
  return median<double>({values.begin(), values.end()});
}

/// The continuum on either side of a channel.
struct Shoulders {
  double low = 0;
  double high = 0;

  Shoulders(std::span<const double> power, std::size_t channel) {
    const auto below = power.first(channel - line_reach);
    const auto above = power.subspan(std::min(channel + line_reach + 1, power.size()));
    low = median_of(below.last(std::min(shoulder_channels, below.size() / 2)));
    high = above.empty() ? low : median_of(above.first(std::min(shoulder_channels, above.size())));
  }
  /// Beneath a line on a smooth slope.
  [[nodiscard]] double between() const { return std::sqrt(low * high); }
  /// Wind gives a mode's PSD a knee, whose edge must not count as a line.
  [[nodiscard]] double higher() const { return std::max(low, high); }
};

double continuum_of(const Spectra& spectra, std::size_t stream, const SpectralLine& line) {
  const Shoulders shoulders(spectra.power.row(stream), line.channel);
  return stream == line.stream ? shoulders.between() : shoulders.higher();
}

double above_continuum(const Spectra& spectra, std::size_t stream, const SpectralLine& line) {
  const auto power = spectra.power.row(stream).subspan(line.channel - 1, 3);
  return power[0] + power[1] + power[2] - 3 * continuum_of(spectra, stream, line);
}

/// The share of a line that its two strongest streams have.
double concentration(const Spectra& spectra, const SpectralLine& line) {
  std::vector<double> excesses(2);
  for (std::size_t stream = 0; stream < spectra.power.rows; ++stream) {
    const double excess = above_continuum(spectra, stream, line);
    if (excess > 2 * continuum_of(spectra, stream, line)) excesses.push_back(excess);
  }
  std::ranges::sort(excesses, std::ranges::greater{});
  return (excesses[0] + excesses[1]) / std::reduce(excesses.begin(), excesses.end());
}

void classify_peak(const Spectra& spectra, std::size_t stream, std::size_t channel, Peaks& peaks) {
  const double count = spectra.independent_count();
  const double least_contrast = 8 + 60 / count;
  const double peak = spectra.power(stream, channel);
  const Shoulders shoulders(spectra.power.row(stream), channel);
  if (!(peak > least_contrast * shoulders.between() && peak > 2 * shoulders.higher())) return;
  const double contrast = peak / std::max(shoulders.between(), 1e-12 * peak);
  const double coherence = spectra.coherence(stream, channel);

  // The continuum in its channel pulls the frequency towards the centre, and a phase that wanders blurs it.
  const double error = 0.5 / contrast + 0.5 * std::sqrt((1 - coherence + 0.3 / contrast) / count);
  SpectralLine line{.frequency_hz = {spectra.frequency_hz(stream, channel), error * spectra.channel_hz},
                    .width_hz = -2 * spectra.channel_hz * std::log(std::max(coherence, 0.01)) / std::numbers::pi,
                    .stream = stream,
                    .channel = channel};
  line.variance.value = above_continuum(spectra, stream, line);
  const auto is_above = [&](double factor) { return peak > factor * shoulders.higher(); };
  const bool is_coherent = coherence > 1 - 0.002 * std::min(static_cast<double>(spectra.count), 20.0);
  const double least_concentration = is_coherent ? 0.7 : 0.95;
  if (is_above(300) || ((is_coherent || is_above(50)) && concentration(spectra, line) > least_concentration)) {
    peaks.vibrations.push_back(line);
  } else if (is_above(least_contrast)) {
    peaks.others.push_back(line);
  }
}

/// Keeps the strongest of those at one frequency, unless `taken` has that.
std::vector<SpectralLine> merged(const Spectra& spectra, std::vector<SpectralLine> peaks,
                                 std::span<const SpectralLine> taken) {
  const auto variance_of = [](const SpectralLine& line) { return line.variance.value; };
  std::ranges::stable_sort(peaks, std::ranges::greater{}, variance_of);
  std::vector<SpectralLine> lines;
  for (const SpectralLine& peak : peaks) {
    const auto is_near = [&](const SpectralLine& line) {
      return std::abs(line.frequency_hz.value - peak.frequency_hz.value) < 1.5 * spectra.channel_hz;
    };
    if (std::ranges::none_of(lines, is_near) && std::ranges::none_of(taken, is_near)) lines.push_back(peak);
  }
  for (SpectralLine& line : lines) line.variance = variance_at(spectra, line);
  std::ranges::stable_sort(lines, std::ranges::greater{}, variance_of);
  return lines;
}

}  // namespace

double excess_of(const Spectra& spectra, std::size_t stream, const SpectralLine& line) {
  const double excess = above_continuum(spectra, stream, line);
  return excess > (stream == line.stream ? 0 : 5 * continuum_of(spectra, stream, line)) ? excess : 0;
}

Estimate variance_at(const Spectra& spectra, const SpectralLine& line) {
  double variance = 0;
  double squared_error = 0;
  for (std::size_t stream = 0; stream < spectra.power.rows; ++stream) {
    const double excess = excess_of(spectra, stream, line);
    if (excess == 0 && stream != line.stream) continue;
    const double continuum = continuum_of(spectra, stream, line);
    variance += excess;
    squared_error += (2 * excess + 6 * continuum) * continuum / spectra.independent_count();
  }
  constexpr double sensor_error = 0.1;  // The WFS's gain on the sky is not quite that on the lamp.
  return {variance, std::hypot(std::sqrt(squared_error), sensor_error * variance)};
}

double noise_variance(const Spectra& spectra, std::size_t stream) {
  const std::size_t width = spectra.channels() - 1;
  const auto upper = spectra.power.row(stream).subspan(width / 2, width / 2);
  const double ceiling = median_of(upper) * (2 + 12 / spectra.independent_count());
  double sum = 0;
  double count = 0;
  for (const double power : upper) {
    if (power > ceiling) continue;
    sum += power;
    ++count;
  }
  return sum / count * static_cast<double>(width);
}

double noise_uncertainty(const Spectra& spectra) {
  return std::sqrt(2 / (spectra.independent_count() * static_cast<double>(spectra.channels() - 1)));
}

double lowest_line_hz(const Spectra& spectra) {
  return (first_channel - 0.5) * spectra.channel_hz;
}

Peaks find_peaks(const Spectra& spectra) {
  Peaks peaks;
  for (std::size_t stream = 0; stream < spectra.power.rows; ++stream) {
    const auto power = spectra.power.row(stream);
    for (std::size_t channel = first_channel; channel + 1 < power.size(); ++channel) {
      if (power[channel] > power[channel - 1] && power[channel] >= power[channel + 1])
        classify_peak(spectra, stream, channel, peaks);
    }
  }
  peaks.vibrations = merged(spectra, peaks.vibrations, {});
  peaks.others = merged(spectra, peaks.others, peaks.vibrations);
  return peaks;
}

}  // namespace tau0::analysis
