// The FFT, against the sum that defines it.
#include "rtc/base/fourier/fft.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <numbers>
#include <vector>

namespace tau0 {
namespace {

template <class Value>
void check_against_sum(Fft& fft, const std::vector<Value>& signal, std::size_t frequencies) {
  constexpr std::complex<float> untouched(7, 7);
  std::vector spectrum(frequencies + 1, untouched);
  fft.transform(signal, std::span(spectrum).first(frequencies));
  CHECK(spectrum.back() == untouched);
  const auto length = static_cast<double>(signal.size());
  for (std::size_t k = 0; k < frequencies; ++k) {
    std::complex<double> sum;
    for (std::size_t n = 0; n < signal.size(); ++n)
      sum += std::complex<double>(signal[n]) *
             std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k * n) / length);
    CHECK(std::abs(sum - std::complex<double>(spectrum[k])) < 2e-6 * std::sqrt(length));
  }
}

TEST_SUITE("fft") {
  TEST_CASE("real and complex signals of any length, through one object") {
    Fft fft;
    for (const std::size_t length : {2U, 4U, 14U, 45U, 256U, 270U, 4U}) {
      CAPTURE(length);
      std::vector<float> real;
      std::vector<std::complex<float>> complex;
      for (std::size_t n = 0; n < length; ++n) {
        real.push_back(std::cos(static_cast<float>(n * n)));
        complex.emplace_back(real.back(), std::sin(static_cast<float>(3 * n * n + 1)));
      }
      check_against_sum(fft, real, length / 2 + 1);
      check_against_sum(fft, complex, length);
    }
  }

  TEST_CASE("a fast length has only the factors 2, 3 and 5") {
    CHECK(Fft::fast_length(128) == 128);
    CHECK(Fft::fast_length(129) == 135);
    CHECK(Fft::fast_length(241) == 243);
  }
}

}  // namespace
}  // namespace tau0
