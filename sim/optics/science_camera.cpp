#include "sim/optics/science_camera.hpp"

#include <algorithm>
#include <numeric>

#include "sim/optics/arithmetic.hpp"

namespace tau0::sim {

ScienceCamera::ScienceCamera(const TelescopeOptics& telescope, double wavelength_nm, std::size_t least_samples)
    : pupil_(telescope, Fft::fast_length(std::max(least_samples, Psf::side))),
      wavelength_nm_(wavelength_nm),
      field_(2 * pupil_.amplitude().size()),
      line_(2 * pupil_.side()),
      spectrum_(line_.size()),
      columns_(Psf::side * pupil_.side()) {
  peak_ = std::pow(std::accumulate(pupil_.amplitude().begin(), pupil_.amplitude().end(), 0.0), 2);
}

std::span<const std::complex<float>> ScienceCamera::transform() {
  for (std::size_t i = 1; i < pupil_.side(); i += 2) line_[i] = -line_[i];
  fft_.transform(line_, spectrum_);
  return std::span(spectrum_).subspan(pupil_.side() - Psf::side / 2, Psf::side);
}

void ScienceCamera::expose(std::span<const float> path_nm, Psf& psf) {
  const std::size_t side = pupil_.side();
  make_field(pupil_.amplitude(), path_nm, wavelength_nm_, field_);
  for (std::size_t y = 0; y < side; ++y) {
    for (std::size_t x = 0; x < side; ++x) line_[x] = {field_[y * side + x], field_[(side + y) * side + x]};
    const auto row = transform();
    for (std::size_t u = 0; u < Psf::side; ++u) columns_[u * side + y] = row[u];
  }
  for (std::size_t u = 0; u < Psf::side; ++u) {
    std::copy_n(&columns_[u * side], side, line_.begin());
    const auto column = transform();
    for (std::size_t v = 0; v < Psf::side; ++v) psf.sum[v * Psf::side + u] += std::norm(column[v]) / peak_;
  }
  ++psf.count;
}

}  // namespace tau0::sim
