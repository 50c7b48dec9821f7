#include "rtc/tools/analysis/psf.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "rtc/tools/analysis/modes.hpp"
#include "rtc/tools/reconstruction/optical_model.hpp"

namespace tau0::analysis {
namespace {

using algebra::Dense;
using reconstruction::PupilSamples;

constexpr double pi = std::numbers::pi;
constexpr std::size_t screen_count = 64;
constexpr double kolmogorov = 0.0229;  // The phase's spectrum is this·r0^(−5/3)·f^(−11/3).
constexpr double aliased = 0.073;      // A Shack-Hartmann sensor's aliasing is this·(subaperture/r0)^(5/3), in rad².

struct ComplexField {
  Dense real;
  Dense imaginary;

  ComplexField(std::size_t rows, std::size_t columns) : real(rows, columns), imaginary(rows, columns) {}
  void set(std::size_t at, double amplitude, double phase) {
    real.values[at] = amplitude * std::cos(phase);
    imaginary.values[at] = amplitude * std::sin(phase);
  }
};

/// exp(−iπ·u·x/samples), for `outputs` values of u and `inputs` of x, each counted from its centre.
ComplexField phasors(std::size_t outputs, double output_centre, std::size_t inputs, std::size_t samples) {
  ComplexField kernel(outputs, inputs);
  for (std::size_t u = 0; u < outputs; ++u) {
    for (std::size_t x = 0; x < inputs; ++x) {
      const double cycles =
          (static_cast<double>(u) - output_centre) * (static_cast<double>(x) - 0.5 * static_cast<double>(inputs - 1));
      kernel.set(u * inputs + x, 1, -pi * cycles / static_cast<double>(samples));
    }
  }
  return kernel;
}

/// kernel·fieldᵀ. Applied twice, it is a two-dimensional DFT.
ComplexField sum_along(const ComplexField& kernel, const ComplexField& field) {
  ComplexField sum(kernel.real.rows, field.real.rows);
  algebra::add_product(sum.real, kernel.real, algebra::transposed(field.real));
  algebra::add_product(sum.real, kernel.imaginary, algebra::transposed(field.imaginary), -1);
  algebra::add_product(sum.imaginary, kernel.real, algebra::transposed(field.imaginary));
  algebra::add_product(sum.imaginary, kernel.imaginary, algebra::transposed(field.real));
  return sum;
}

/// Variances in rad² at 500 nm.
struct HighOrderPsd {
  std::vector<double> cells;  ///< A grid of twice the pupil's side, in frequency steps of 1/2D.
  double fitting = 0;
  double aliasing = 0;
  double beyond = 0;  ///< The fitting error that is finer than the pupil's samples.
};

HighOrderPsd high_order_psd(const PupilSamples& pupil, std::size_t modes, const HighOrderErrors& high_order,
                            const Optics& optics) {
  const double diameter_m = optics.telescope.diameter_m;
  const double pitch_m = reconstruction::finest_dm_pitch_m(optics).value_or(diameter_m / 4);
  const std::size_t side = 2 * pupil.side;
  const double step = 1 / (2 * diameter_m);
  const auto along = [&](std::size_t i) {
    return std::abs(static_cast<double>(i) + 0.5 - static_cast<double>(pupil.side)) * step;
  };
  const auto radius = [&](std::size_t cell) { return std::hypot(along(cell % side), along(cell / side)); };

  // The modes take the lowest frequencies within the actuators' Nyquist square. By Weyl's law a disc has x² + x modes
  // up to the frequency 2x/πD, piston included, and the circle of that frequency has 16x²/π cells.
  std::vector<std::size_t> corrected;
  for (std::size_t cell = 0; cell < side * side; ++cell) {
    if (std::max(along(cell % side), along(cell / side)) < 0.5 / pitch_m) corrected.push_back(cell);
  }
  std::ranges::stable_sort(corrected, {}, radius);
  const double x = std::sqrt(static_cast<double>(modes) + 1.25) - 0.5;
  corrected.resize(std::min(corrected.size(), static_cast<std::size_t>(std::lround(16 * x * x / pi))));

  const double strength = std::pow(high_order.r0_m, -5.0 / 3);
  HighOrderPsd psd;
  for (std::size_t cell = 0; cell < side * side; ++cell)
    psd.cells.push_back(kolmogorov * strength * std::pow(radius(cell), -11.0 / 3) * step * step);
  for (const std::size_t cell : corrected) {
    psd.cells[cell] =
        high_order.aliasing * aliased * strength * std::pow(high_order.subaperture_m, 11.0 / 3) * step * step;
    psd.aliasing += psd.cells[cell];
  }
  constexpr double outside_square = 0.232;  // Of a grid's Nyquist square, times (its pitch/r0)^(5/3).
  psd.beyond = outside_square * strength * std::pow(diameter_m / static_cast<double>(pupil.side), 5.0 / 3);
  psd.fitting = std::reduce(psd.cells.begin(), psd.cells.end()) - psd.aliasing + psd.beyond;
  return psd;
}

std::vector<Dense> draw_screens(const HighOrderPsd& psd, std::size_t side) {
  std::mt19937 random(1);  // Seeded, so that the same recording gives the same image.
  const ComplexField kernel = phasors(side, 0.5 * static_cast<double>(side - 1), 2 * side, side);
  ComplexField waves(2 * side, 2 * side);
  std::vector<Dense> screens;
  while (screens.size() < screen_count) {
    for (std::size_t cell = 0; cell < psd.cells.size(); ++cell)
      waves.set(cell, std::sqrt(2 * psd.cells[cell]), std::ldexp(static_cast<double>(random()), -31) * pi);
    ComplexField two = sum_along(kernel, sum_along(kernel, waves));
    screens.push_back(std::move(two.real));
    screens.push_back(std::move(two.imaginary));
  }
  return screens;
}

/// Frames × lit samples.
Dense wavefronts_nm(const Dense& commands, const PupilSamples& pupil, const Optics& optics) {
  constexpr std::size_t points_at_once = 512;
  Dense wavefronts(commands.rows, pupil.cells.size());
  for (std::size_t first = 0; first < wavefronts.columns; first += points_at_once) {
    const auto points_m =
        std::span(pupil.points_m).subspan(first, std::min(points_at_once, wavefronts.columns - first));
    const InfluenceFunctions paths = influence_functions(points_m, optics);
    const Dense part = product(select_columns(commands, paths.actuators), transposed(paths.nm));
    for (std::size_t frame = 0; frame < part.rows; ++frame)
      std::ranges::copy(part.row(frame), &wavefronts(frame, first));
  }
  return wavefronts;
}

/// Frames that are close in time are correlated, so this takes the means of eight batches of them.
double error_of_mean(std::span<const double> values, double mean) {
  constexpr std::size_t runs = 8;
  const std::size_t length = values.size() / runs;
  if (length == 0) return mean;
  double sum = 0;
  for (std::size_t run = 0; run < runs; ++run) {
    const auto part = values.subspan(run * length, length);
    sum += std::pow(std::reduce(part.begin(), part.end()) / static_cast<double>(length) - mean, 2);
  }
  return std::sqrt(sum / (runs * (runs - 1)));
}

}  // namespace

Psf long_exposure(const Dense& residuals, const Dense& shapes, const HighOrderErrors& high_order,
                  const Optics& optics) {
  constexpr std::size_t centre = Psf::side / 2;
  constexpr double r0_wavelength_nm = 1e9 * r0_wavelength_m;
  const double across =
      std::ceil(3 * optics.telescope.diameter_m / reconstruction::finest_dm_pitch_m(optics).value_or(HUGE_VAL));
  const PupilSamples pupil(optics.telescope, std::max(Psf::side / 2, static_cast<std::size_t>(across)));
  const HighOrderPsd psd = high_order_psd(pupil, shapes.rows, high_order, optics);
  const std::vector<Dense> screens = draw_screens(psd, pupil.side);
  const Dense wavefronts = wavefronts_nm(algebra::product(residuals, shapes), pupil, optics);
  const double wavenumber = 2 * pi / optics.science.wavelength_nm;
  const double to_science = r0_wavelength_nm / optics.science.wavelength_nm;
  const double amplitude =
      std::exp(-psd.beyond * to_science * to_science / 2) / static_cast<double>(pupil.cells.size());

  Psf psf{.image = std::vector<double>(Psf::side * Psf::side),
          .fitting_nm = std::sqrt(psd.fitting) * r0_wavelength_nm / (2 * pi),
          .aliasing_nm = std::sqrt(psd.aliasing) * r0_wavelength_nm / (2 * pi)};
  const ComplexField kernel = phasors(Psf::side, centre, pupil.side, pupil.side);
  ComplexField field(pupil.side, pupil.side);
  std::vector<double> peaks;
  for (std::size_t frame = 0; frame < wavefronts.rows; ++frame) {
    const Dense& screen = screens[frame % screens.size()];
    for (std::size_t i = 0; const std::size_t cell : pupil.cells)
      field.set(cell, amplitude, wavenumber * wavefronts(frame, i++) + to_science * screen.values[cell]);
    const ComplexField image = sum_along(kernel, sum_along(kernel, field));
    for (std::size_t pixel = 0; pixel < psf.image.size(); ++pixel) {
      const double light = std::pow(image.real.values[pixel], 2) + std::pow(image.imaginary.values[pixel], 2);
      psf.image[pixel] += light / static_cast<double>(wavefronts.rows);
      if (pixel == centre * Psf::side + centre) peaks.push_back(light);
    }
  }
  psf.strehl = psf.image[centre * Psf::side + centre];
  psf.sampling_error = error_of_mean(peaks, psf.strehl);
  return psf;
}

}  // namespace tau0::analysis
