#include "rtc/base/fourier/fft.hpp"

#include <algorithm>
#include <unsupported/Eigen/FFT>

namespace tau0 {

struct Fft::Plans : Eigen::FFT<float> {};

Fft::Fft() : plans_(new Plans(), [](Plans* plans) { delete plans; }) {
  plans_->SetFlag(Plans::HalfSpectrum);
}

std::size_t Fft::fast_length(std::size_t least) noexcept {
  for (std::size_t length = std::max<std::size_t>(least, 1);; ++length) {
    std::size_t rest = length;
    for (const std::size_t factor : {2U, 3U, 5U}) {
      while (rest % factor == 0) rest /= factor;
    }
    if (rest == 1) return length;
  }
}

void Fft::transform(std::span<const std::complex<float>> signal, std::span<std::complex<float>> spectrum) {
  plans_->fwd(spectrum.data(), signal.data(), std::ssize(signal));
}

void Fft::transform(std::span<const float> signal, std::span<std::complex<float>> spectrum) {
  plans_->fwd(spectrum.data(), signal.data(), std::ssize(signal));
}

}  // namespace tau0
