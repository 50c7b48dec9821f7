// A polyphase filter bank: estimates the PSDs of many streams at once, in constant memory.
//
// A windowed sinc of four transforms' length is folded into one transform. That gives channels with flat tops and steep
// sides, so the turbulence at 1 Hz does not leak into a noise floor that lies 70 dB below it.
#pragma once

#include <complex>
#include <span>
#include <vector>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/base/fourier/fft.hpp"

namespace tau0::analysis {

/// Channel k is centred on k·`channel_hz`. The first and the last are half as wide as the others.
struct Spectra {
  double channel_hz = 0;
  std::size_t count = 0;  ///< Of the transforms that were averaged. Each overlaps the next by half.
  algebra::Dense power;   ///< Streams × channels. A row's sum is its stream's mean square.
  /// Likewise: the mean product of a channel with its previous value's conjugate, less the centre's phase advance.
  std::vector<std::complex<double>> advance;
  std::vector<double> paired;  ///< Likewise: the mean power of the two values in those products.

  [[nodiscard]] std::size_t channels() const noexcept { return power.columns; }
  [[nodiscard]] double rate_hz() const noexcept { return 2 * channel_hz * static_cast<double>(channels() - 1); }
  /// Transforms that overlap by half are worth this many that do not.
  [[nodiscard]] double independent_count() const noexcept { return 0.5 * static_cast<double>(count + 1); }
  /// The frequency of the power within a channel, from its phase advance.
  [[nodiscard]] double frequency_hz(std::size_t stream, std::size_t channel) const;
  /// Of a channel's phase from one transform to the next: 1 for a sine, and about 0.6 for noise.
  [[nodiscard]] double coherence(std::size_t stream, std::size_t channel) const;
  /// These streams alone.
  [[nodiscard]] Spectra part(std::size_t first, std::size_t streams) const;
};

class FilterBank {
 public:
  static constexpr std::size_t taps = 4;

  /// `points` is the length of a transform, and even.
  FilterBank(std::size_t streams, std::size_t points, double rate_hz);

  /// The consecutive samples that give so many transforms.
  static constexpr std::size_t samples_for(std::size_t points, std::size_t count) noexcept {
    return taps * points + (count - 1) * points / 2;
  }

  /// A value for each stream.
  void add(std::span<const float> sample);
  /// The next sample does not follow the last.
  void interrupt() noexcept { held_ = 0; }

  [[nodiscard]] std::size_t count() const noexcept { return sums_.count; }
  [[nodiscard]] Spectra spectra() const;

 private:
  void transform(bool follows);
  void accumulate(std::size_t stream, bool follows);

  std::size_t streams_;
  std::size_t points_;
  std::vector<float> prototype_;
  Fft fft_;
  std::vector<float> ring_;  ///< Samples × streams.
  std::size_t held_ = 0;     ///< Samples since the last interruption.
  std::vector<float> folded_;
  std::vector<std::complex<float>> newest_;
  std::vector<std::complex<float>> previous_;
  Spectra sums_;
};

}  // namespace tau0::analysis
