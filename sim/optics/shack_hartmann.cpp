// Each lenslet's spot is the Fraunhofer pattern of its part of the pupil. With p samples across a lenslet, 2p samples
// of the pattern fix it, so its exact integral over each pixel is a linear map of those. A window is its field stop.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/wide_vectors.hpp"
#include "sim/optics/arithmetic.hpp"
#include "sim/optics/lenslets.hpp"
#include "sim/optics/wfs_model.hpp"

namespace tau0::sim {
namespace {

constexpr double least_period_windows = 1.15;  // A sampled lenslet's pattern repeats.
constexpr double least_lenslet_samples = 6;

double sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

/// `parts` has the real field's cosine and sine transforms side by side, and then the imaginary field's.
TAU0_WIDE_VECTORS void square_transforms(std::span<const float> parts, std::size_t length, std::span<float> light) {
  for (std::size_t first = 0; first < light.size(); first += length) {
    const float* of_real = &parts[2 * first];
    const float* of_imaginary = of_real + 2 * light.size();
    for (std::size_t u = 0; u < length; ++u) {
      const float real = of_real[u] + of_imaginary[length + u];
      const float imaginary = of_imaginary[u] - of_real[length + u];
      light[first + u] = real * real + imaginary * imaginary;
    }
  }
}

class ShackHartmann final : public WfsModel {
 public:
  /// `pixel`, and the standard deviation of the `source`, are in λ over a lenslet's side.
  ShackHartmann(const Sensor& sensor, const TelescopeOptics& telescope, std::vector<std::vector<Lenslet>> lenslets,
                std::size_t samples, double pixel, double source, double wavelength_nm)
      : sensor_(sensor),
        lenslets_(std::move(lenslets)),
        samples_(samples),
        angles_(2 * samples),
        wavelength_nm_(wavelength_nm),
        pupil_(telescope, lenslets_.size() * samples),
        first_(2 * angles_ * pupil_.side()),
        second_(2 * first_.size() * 2),
        light_(angles_ * angles_ * lenslets_.size()),
        strip_(sensor.window * angles_ * lenslets_.size()),
        spots_(lenslets_.size() * sensor.window * sensor.window) {
    make_transforms();
    make_integrals(pixel / static_cast<double>(samples), source / static_cast<double>(samples));
  }

  [[nodiscard]] const Pupil& pupil() const override { return pupil_; }

  void illuminate(std::span<const float> path_nm, std::span<float> pixels) override {
    const std::size_t size = samples_ * pupil_.side();
    field_.resize(2 * size);
    for (std::size_t row = 0; row < lenslets_.size(); ++row) {
      make_field(pupil_.amplitude().subspan(row * size, size), with_gains(row, path_nm.subspan(row * size, size)),
                 wavelength_nm_, field_);
      multiply(transform_down_, field_, 2 * samples_, first_);
      multiply(first_, transform_across_, samples_, second_);
      square_transforms(second_, angles_, light_);
      multiply(integral_down_, light_, angles_, strip_);
      multiply(strip_, integral_across_, angles_, spots_);
      for (const Lenslet& lenslet : lenslets_[row]) place(lenslet, pixels);
    }
  }

 private:
  std::span<const float> with_gains(std::size_t row, std::span<const float> path_nm) {
    if (std::ranges::all_of(lenslets_[row], [](const Lenslet& lenslet) { return lenslet.gain == 1; })) return path_nm;
    scaled_.assign(path_nm.begin(), path_nm.end());
    for (const Lenslet& lenslet : lenslets_[row]) {
      for (std::size_t y = 0; y < samples_; ++y) {
        for (float& path : std::span(scaled_).subspan(y * pupil_.side() + lenslet.column * samples_, samples_))
          path *= lenslet.gain;
      }
    }
    return scaled_;
  }

  void make_transforms() {
    transform_down_.resize(4 * angles_ * samples_);
    transform_across_.resize(2 * angles_ * samples_);
    for (std::size_t u = 0; u < angles_; ++u) {
      for (std::size_t x = 0; x < samples_; ++x) {
        const double phase = full_turn * static_cast<double>(u * x) / static_cast<double>(angles_);
        const auto cosine = static_cast<float>(std::cos(phase));
        const auto sine = static_cast<float>(std::sin(phase));
        float* to_real = &transform_down_[u * 2 * samples_ + x];
        float* to_imaginary = to_real + 2 * angles_ * samples_;
        to_real[0] = to_imaginary[samples_] = cosine;
        to_real[samples_] = sine;
        to_imaginary[0] = -sine;
        transform_across_[x * 2 * angles_ + u] = cosine;
        transform_across_[x * 2 * angles_ + angles_ + u] = sine;
      }
    }
  }

  /// Both are in periods of the pattern, whose Fourier series has a term for each distance between two samples.
  void make_integrals(double pixel, double source) {
    const std::size_t window = sensor_.window;
    integral_down_.resize(window * angles_);
    integral_across_.resize(window * angles_);
    for (std::size_t j = 0; j < window; ++j) {
      for (std::size_t u = 0; u < angles_; ++u) {
        const double apart = (static_cast<double>(j) - static_cast<double>(window - 1) / 2) * pixel -
                             static_cast<double>(u) / static_cast<double>(angles_);
        double sum = 1;
        for (std::size_t term = 1; term < samples_; ++term) {
          const auto cycles = static_cast<double>(term);
          const double contrast = std::exp(-std::pow(full_turn * cycles * source, 2) / 2);
          sum += 2 * contrast * sinc(cycles * pixel) * std::cos(full_turn * cycles * apart);
        }
        integral_down_[j * angles_ + u] = integral_across_[u * window + j] =
            static_cast<float>(sum * pixel / static_cast<double>(angles_ * samples_));
      }
    }
  }

  void place(const Lenslet& lenslet, std::span<float> pixels) const {
    const std::size_t window = sensor_.window;
    for (std::size_t y = 0; y < window; ++y) {
      const float* from = &spots_[(y * lenslets_.size() + lenslet.column) * window];
      float* to = &pixels[(static_cast<std::size_t>(lenslet.window.y) + y) * sensor_.width] + lenslet.window.x;
      for (std::size_t x = 0; x < window; ++x) to[x] += from[x];
    }
  }

  const Sensor& sensor_;
  std::vector<std::vector<Lenslet>> lenslets_;
  std::size_t samples_;  ///< Across a lenslet.
  std::size_t angles_;   ///< Across its pattern.
  double wavelength_nm_;
  Pupil pupil_;
  std::vector<float> transform_down_, transform_across_, integral_down_, integral_across_;
  std::vector<float> scaled_, field_, first_, second_, light_, strip_, spots_;  ///< A row of lenslets, step by step.
};

}  // namespace

std::unique_ptr<WfsModel> make_shack_hartmann(const Sensor& sensor, const SensorOptics& optics,
                                              const TelescopeOptics& telescope, std::size_t least_samples) {
  auto lenslets = find_lenslets(sensor, optics.gains);
  const auto count = static_cast<double>(lenslets.size());
  const double spot_arcsec = optics.wavelength_nm * 1e-9 * count / telescope.diameter_m / radians_per_arcsec;
  const double pixel = optics.pixel_arcsec / spot_arcsec;
  const double source = optics.spot_arcsec / fwhm_per_sigma / spot_arcsec;
  const double samples = std::ceil(std::max({least_period_windows * sensor.window * pixel + 3 * source,
                                             least_lenslet_samples, static_cast<double>(least_samples) / count}));
  if (samples * count > most_pupil_samples) {
    throw InputError(fmt::format("{} lenslets with a field of {:.3g}″ need {} samples across the pupil, but the "
                                 "simulator takes up to {}",
                                 count, optics.pixel_arcsec * sensor.window, samples * count, most_pupil_samples),
                     fmt::format("check \"pixel_arcsec\": a spot here is {:.3g}″ wide",
                                 std::hypot(spot_arcsec, optics.spot_arcsec)));
  }
  return std::make_unique<ShackHartmann>(sensor, telescope, std::move(lenslets), static_cast<std::size_t>(samples),
                                         pixel, source, optics.wavelength_nm);
}

}  // namespace tau0::sim
