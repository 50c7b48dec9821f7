#include "rtc/tools/prediction/kalman_spectrum.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "rtc/base/fourier/fft.hpp"

namespace tau0::prediction::lqg {
namespace {

using Runs = std::span<const std::vector<double>>;

constexpr std::size_t least_points = 128;
constexpr std::size_t most_points = 8192;
constexpr std::size_t least_frames = 500;

std::size_t frames_in_runs_above(Runs runs, std::size_t length) {
  std::size_t frames = 0;
  for (const auto& run : runs) frames += run.size() > length ? run.size() : 0;
  return frames;
}

/// The longest transform that leaves out at most a quarter of the usable frames.
std::size_t transform_points(Runs runs) {
  std::size_t points = most_points;
  while (4 * frames_in_runs_above(runs, points) < 3 * frames_in_runs_above(runs, least_points)) points /= 2;
  return points;
}

double rms_change(Runs runs) {
  double sum = 0;
  double count = 0;
  for (const auto& run : runs) {
    for (std::size_t n = 1; n < run.size(); ++n, ++count) sum += (run[n] - run[n - 1]) * (run[n] - run[n - 1]);
  }
  return std::sqrt(sum / count);
}

/// The mean periodogram of the changes from frame to frame. Unlike y, they have no offset and little dynamic range.
std::vector<double> periodogram(Runs runs, std::size_t points, double unit) {
  Fft fft;
  const auto length = static_cast<double>(points);
  std::vector<double> hann(points);
  for (std::size_t n = 0; n < points; ++n) {
    hann[n] = std::pow(std::sin(std::numbers::pi * static_cast<double>(n) / length), 2) / unit;
  }
  std::vector<float> segment(points);
  std::vector<std::complex<float>> transform(points / 2 + 1);
  std::vector<double> power(points / 2);
  double energy = 0;
  for (const auto& run : runs) {
    if (run.size() <= points) continue;
    const std::size_t slack = run.size() - 1 - points;
    const std::size_t hops = 3 * slack / points + 1;
    for (std::size_t hop = 0; hop <= hops; ++hop) {
      const auto y = std::span(run).subspan(slack * hop / hops);
      for (std::size_t n = 0; n < points; ++n) segment[n] = static_cast<float>(hann[n] * (y[n + 1] - y[n]));
      fft.transform(segment, transform);
      for (std::size_t k = 0; k < power.size(); ++k) power[k] += std::norm(std::complex<double>(transform[k]));
      energy += 0.375 * length;
    }
  }
  for (double& value : power) value /= energy;
  return power;
}

}  // namespace

std::optional<Spectrum> measure_spectrum(Runs runs) {
  if (frames_in_runs_above(runs, least_points) < least_frames) return std::nullopt;
  const std::size_t points = transform_points(runs);
  Spectrum spectrum{{}, rms_change(runs), 2 * std::numbers::pi / static_cast<double>(points)};
  if (!std::isnormal(spectrum.unit)) return std::nullopt;
  for (const auto& run : runs) {
    // The window's taper wastes a quarter of a transform at either end.
    if (run.size() > points) spectrum.samples += static_cast<double>(2 * run.size() - points) / 4;
  }
  const std::vector<double> changes = periodogram(runs, points, spectrum.unit);
  for (std::size_t first = 1, end = 0; first < changes.size(); first = end) {
    end = std::min(first + std::max<std::size_t>((first + 50) / 100, 1), changes.size());
    double sum = 0;
    double moment = 0;
    for (std::size_t k = first; k < end; ++k) {
      const double frequency = spectrum.resolution * static_cast<double>(k);
      const double power = changes[k] / std::pow(2 * std::sin(frequency / 2), 2) + 1e-30;
      sum += power;
      moment += power * frequency;
    }
    const auto width = static_cast<double>(end - first);
    spectrum.bins.push_back(
        {moment / sum, sum / width, width / static_cast<double>(changes.size()), std::polar(1.0, -moment / sum)});
  }
  return spectrum;
}

}  // namespace tau0::prediction::lqg
