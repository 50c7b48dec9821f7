// The fast Fourier transform (FFT): forward, in one dimension, and not scaled.
#pragma once

#include <complex>
#include <memory>
#include <span>

namespace tau0 {

/// It keeps a plan for each length that it has met, so one thread uses it at a time. A length is 2 or more.
class Fft {
 public:
  Fft();

  /// The least length from `least` on that has no prime factor above 5.
  static std::size_t fast_length(std::size_t least) noexcept;

  /// `spectrum` is as long as `signal`, and does not overlap it.
  void transform(std::span<const std::complex<float>> signal, std::span<std::complex<float>> spectrum);
  /// `spectrum` gets the frequencies from 0 to half of the signal's length, both included.
  void transform(std::span<const float> signal, std::span<std::complex<float>> spectrum);

 private:
  struct Plans;
  std::unique_ptr<Plans, void (*)(Plans*)> plans_;
};

}  // namespace tau0
