// An LGS is several times as wide as a lenslet's diffraction pattern, and blurs all its detail. So each spot is the
// Gaussian that has the right moments: it is centred on the mean of the lenslet's rays, and its covariance is the sum
// of those of the source, the elongation, the rays and diffraction. A window is its field stop.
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

constexpr std::size_t least_rays_across = 8;
constexpr double least_sigma_steps = 0.6;  // A Gaussian that is sampled so finely keeps its flux and centre to 0.3%.
constexpr double most_pixel_steps = 16;

/// A distribution of light, in pixels from a window's centre.
struct SpotMoments {
  double flux = 0;
  Xy centre;
  double xx = 0, xy = 0, yy = 0;  ///< Central.
};

/// Of a Gaussian source behind a square lenslet; both are given in one unit, `diffraction` as λ over the side. The
/// pattern's wings have no variance of their own, so this is that of a Gaussian with the same sum of squares.
double diffracted_variance(double sigma, double diffraction) {
  const double core = 0.886 * diffraction / fwhm_per_sigma;
  const double wings = 2 * sigma * diffraction / std::pow(std::numbers::pi, 1.5);  // To first order.
  return sigma * sigma + wings + core * core;
}

/// Its light for each unit of area, at these points. The library's exponential does not vectorise. This takes
/// the series for a sixteenth of the exponent, and squares it four times: good to 10⁻⁵ of the peak.
TAU0_WIDE_VECTORS void sample_gaussian(const SpotMoments& spot, std::span<const float> xs, std::span<const float> ys,
                                       std::span<float> light) {
  const double determinant = spot.xx * spot.yy - spot.xy * spot.xy;
  const auto peak = static_cast<float>(spot.flux / (full_turn * std::sqrt(determinant)));
  const auto of_xx = static_cast<float>(spot.yy / determinant / 32);
  const auto of_xy = static_cast<float>(-spot.xy / determinant / 16);
  const auto of_yy = static_cast<float>(spot.xx / determinant / 32);
  const auto centre_x = static_cast<float>(spot.centre.x);
  const auto centre_y = static_cast<float>(spot.centre.y);
  for (std::size_t i = 0; i < light.size(); ++i) {
    const float x = xs[i] - centre_x;
    const float y = ys[i] - centre_y;
    const float t = of_xx * x * x + of_xy * x * y + of_yy * y * y;
    float inverse = 1 + t * (1 + t * (1.F / 2 + t * (1.F / 6 + t * (1.F / 24))));
    for (int n = 0; n < 4; ++n) inverse *= inverse;
    light[i] = peak / inverse;
  }
}

class ElongatedSpots final : public WfsModel {
 public:
  ElongatedSpots(const Sensor& sensor, const SensorOptics& optics, const SodiumLayer& sodium,
                 const TelescopeOptics& telescope, std::size_t least_samples)
      : sensor_(sensor),
        optics_(optics),
        sodium_(sodium),
        lenslets_(find_lenslets(sensor, optics.gains)),
        samples_(std::max(least_rays_across, divide_up(least_samples, lenslets_.size()))),
        pupil_(telescope, lenslets_.size() * samples_) {
    const double lenslet_m = telescope.diameter_m / static_cast<double>(lenslets_.size());
    const double pixel_rad = optics.pixel_arcsec * radians_per_arcsec;
    pixels_per_nm_ = 1e-9 * static_cast<double>(samples_) / lenslet_m / pixel_rad;
    const double sigma = std::sqrt(diffracted_variance(optics.spot_arcsec / fwhm_per_sigma / optics.pixel_arcsec,
                                                       1e-9 * optics.wavelength_nm / lenslet_m / pixel_rad));
    const double steps = std::ceil(least_sigma_steps / sigma);
    if (steps > most_pixel_steps) {
      throw InputError(fmt::format("pixels of {:g}″ are too coarse for an elongated spot that is {:.3g}″ across",
                                   optics.pixel_arcsec, fwhm_per_sigma * sigma * optics.pixel_arcsec),
                       R"(check "pixel_arcsec" and "spot_arcsec")");
    }
    steps_ = static_cast<std::size_t>(steps);
    round_variance_ = sigma * sigma + 1 / (12 * steps * steps);
    const std::size_t side = steps_ * sensor.window;
    const auto place = [&](std::size_t i) {
      return static_cast<float>((static_cast<double>(i) + 0.5) / steps - sensor.window / 2.0);
    };
    for (std::size_t i = 0; i < side * side; ++i) {
      xs_.push_back(place(i % side));
      ys_.push_back(place(i / side));
    }
    light_.resize(side * side);
  }

  [[nodiscard]] const Pupil& pupil() const override { return pupil_; }

  void illuminate(std::span<const float> path_nm, std::span<float> pixels) override {
    for (std::size_t row = 0; row < lenslets_.size(); ++row) {
      for (const Lenslet& lenslet : lenslets_[row]) {
        SpotMoments spot = rays_of(row, lenslet, path_nm);
        if (spot.flux == 0) continue;
        widen(row, lenslet, spot);
        sample_gaussian(spot, xs_, ys_, light_);
        place(lenslet, pixels);
      }
    }
  }

 private:
  /// Each of the pupil's samples sends a ray along the path's gradient, which is taken within the lenslet.
  [[nodiscard]] SpotMoments rays_of(std::size_t row, const Lenslet& lenslet, std::span<const float> path_nm) const {
    const std::size_t side = pupil_.side();
    const std::size_t corner = (row * side + lenslet.column) * samples_;
    const float* path = &path_nm[corner];
    const float* open = &pupil_.amplitude()[corner];
    const double scale = lenslet.gain * pixels_per_nm_;
    SpotMoments sum;
    for (std::size_t j = 0; j < samples_; ++j) {
      const std::size_t above = std::max<std::size_t>(j, 1) - 1;
      const std::size_t below = std::min(j + 1, samples_ - 1);
      for (std::size_t i = 0; i < samples_; ++i) {
        const std::size_t left = std::max<std::size_t>(i, 1) - 1;
        const std::size_t right = std::min(i + 1, samples_ - 1);
        const double x = (path[j * side + right] - path[j * side + left]) * (right - left == 2 ? scale / 2 : scale);
        const double y = (path[below * side + i] - path[above * side + i]) * (below - above == 2 ? scale / 2 : scale);
        const double weight = open[j * side + i];
        sum = {sum.flux + weight,
               {sum.centre.x + weight * x, sum.centre.y + weight * y},
               sum.xx + weight * x * x,
               sum.xy + weight * x * y,
               sum.yy + weight * y * y};
      }
    }
    if (sum.flux == 0) return sum;
    const Xy mean{sum.centre.x / sum.flux, sum.centre.y / sum.flux};
    return {sum.flux / static_cast<double>(samples_ * samples_), mean, sum.xx / sum.flux - mean.x * mean.x,
            sum.xy / sum.flux - mean.x * mean.y, sum.yy / sum.flux - mean.y * mean.y};
  }

  /// Seen from the lenslet's centre, the beam spans an angle between the layer's bottom and its top.
  void widen(std::size_t row, const Lenslet& lenslet, SpotMoments& spot) const {
    const auto from_launch = [&](std::size_t line, double launch_m) {
      const std::span<const double> places_m = pupil_.positions_m().subspan(line * samples_, samples_);
      const double height_m = optics_.star.altitude_m.value_or(HUGE_VAL);
      const double radians =
          ((places_m.front() + places_m.back()) / 2 - launch_m) / height_m * sodium_.thickness_m / height_m;
      return radians / radians_per_arcsec / optics_.pixel_arcsec / fwhm_per_sigma;
    };
    const Xy sigma{from_launch(lenslet.column, optics_.launch_m.x), from_launch(row, optics_.launch_m.y)};
    spot.xx += round_variance_ + sigma.x * sigma.x;
    spot.xy += sigma.x * sigma.y;
    spot.yy += round_variance_ + sigma.y * sigma.y;
  }

  void place(const Lenslet& lenslet, std::span<float> pixels) const {
    const float area = 1 / static_cast<float>(steps_ * steps_);
    const float* from = light_.data();
    for (std::size_t y = 0; y < steps_ * sensor_.window; ++y) {
      float* to = &pixels[(static_cast<std::size_t>(lenslet.window.y) + y / steps_) * sensor_.width] + lenslet.window.x;
      for (std::size_t x = 0; x < sensor_.window; ++x) {
        for (std::size_t step = 0; step < steps_; ++step) to[x] += area * *from++;
      }
    }
  }

  const Sensor& sensor_;
  const SensorOptics& optics_;
  const SodiumLayer& sodium_;
  std::vector<std::vector<Lenslet>> lenslets_;
  std::size_t samples_;  ///< Across a lenslet.
  Pupil pupil_;
  double pixels_per_nm_ = 0;            ///< A spot's motion for a path that rises so much from sample to sample.
  std::size_t steps_ = 1;               ///< The points across a pixel at which a spot is sampled.
  double round_variance_ = 0;           ///< Of the source, diffraction and one such step, in pixels².
  std::vector<float> xs_, ys_, light_;  ///< At all those points of a window.
};

}  // namespace

std::unique_ptr<WfsModel> make_elongated_spots(const Sensor& sensor, const SensorOptics& optics,
                                               const SodiumLayer& sodium, const TelescopeOptics& telescope,
                                               std::size_t least_samples) {
  return std::make_unique<ElongatedSpots>(sensor, optics, sodium, telescope, least_samples);
}

}  // namespace tau0::sim
