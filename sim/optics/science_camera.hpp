// The science camera: a long exposure of a star, without noise, and scaled so that a perfect one peaks at 1.
#pragma once

#include <complex>

#include "rtc/base/fourier/fft.hpp"
#include "sim/optics/pupil.hpp"

namespace tau0::sim {

/// It has two pixels to λ/D, and the star's own direction at the pixel [side/2, side/2].
struct Psf {
  static constexpr std::size_t side = 128;

  std::vector<double> sum = std::vector<double>(side * side);
  std::uint64_t count = 0;

  [[nodiscard]] double at(std::size_t y, std::size_t x) const { return sum[y * side + x] / static_cast<double>(count); }
  [[nodiscard]] double strehl() const { return at(side / 2, side / 2); }
};

class ScienceCamera {
 public:
  /// It takes at least `least_samples` across the pupil.
  ScienceCamera(const TelescopeOptics& telescope, double wavelength_nm, std::size_t least_samples);

  [[nodiscard]] const Pupil& pupil() const noexcept { return pupil_; }
  /// Adds one instant.
  void expose(std::span<const float> path_nm, Psf& psf);

 private:
  /// Of `line_`, with the zero of frequency in the middle.
  std::span<const std::complex<float>> transform();

  Pupil pupil_;
  double wavelength_nm_;
  double peak_ = 0;
  Fft fft_;
  std::vector<float> field_;
  std::vector<std::complex<float>> line_;  ///< Its second half stays 0.
  std::vector<std::complex<float>> spectrum_;
  std::vector<std::complex<float>> columns_;
};

}  // namespace tau0::sim
