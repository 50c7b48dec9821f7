#include "rtc/tools/analysis/strehl.hpp"

#include <fmt/core.h>

#include <cmath>

#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/report/markup.hpp"
#include "rtc/tools/analysis/plots.hpp"

namespace tau0::analysis {
namespace {

constexpr double model_error = 0.1;  // Of the high-order variance: a DM is no ideal spatial filter.

/// A threshold that raises a centroid's gain also makes it follow the spot's peak, and less the mean gradient. That
/// adds to the aliasing, by this many times the gain's excess in simulations of 30 to 300 photons. All of it counts as
/// error too.
constexpr double aliasing_per_gain = 4;

/// The pupil's area, shared out among the sensor's subapertures.
double subaperture_m(const Sensor& sensor, const TelescopeOptics& telescope) {
  const double share = std::numbers::pi / 4 * (1 - telescope.obstruction * telescope.obstruction);
  return telescope.diameter_m * std::sqrt(share / static_cast<double>(sensor.subapertures.size()));
}

const Optics& optics_for_image(const Loop& loop) {
  if (!loop.has_mirror_model())
    throw InputError("the telescope's and the mirrors' dimensions are missing", "give --optics FILE");
  const Optics& optics = *loop.optics;
  if (loop.system.sensors[0].type != SensorType::shack_hartmann)
    throw InputError("it needs a Shack-Hartmann sensor: another's gain on the sky and its aliasing are not known");
  const bool is_high =
      std::ranges::any_of(optics.mirrors, [](const MirrorOptics& mirror) { return mirror.altitude_m != 0; });
  if (optics.sensors.size() > 1 || optics.sensors[0].star.altitude_m || !optics.sensors[0].sees_tilt || is_high)
    throw InputError("it is worked out only for one sensor on a natural star, and mirrors in the pupil");
  return optics;
}

}  // namespace

void report_strehl(const Loop& loop, const ModalAccumulator& accumulator, const ModalSpectra& spectra,
                   const std::filesystem::path& path, Results& results) {
  const Optics& optics = optics_for_image(loop);
  const auto r0_m = results.estimate("r0_m");
  if (!r0_m) throw InputError("the fitting error needs r0, which was not found");
  const double more_aliasing = aliasing_per_gain * std::max(spectra.optical_gain - 1, 0.0);
  const Psf psf =
      long_exposure(accumulator.sample(spectra), accumulator.modes().shapes,
                    {r0_m->value, subaperture_m(loop.system.sensors[0], optics.telescope), 1 + more_aliasing}, optics);

  const double wavelength_nm = optics.science.wavelength_nm;
  const double high_order_nm2 = std::pow(psf.fitting_nm, 2) + std::pow(psf.aliasing_nm, 2);
  const double high_order_error = std::hypot(model_error, 5.0 / 3 * r0_m->error / r0_m->value) * high_order_nm2;
  const double residual_error = spectra.wavefront_variance(accumulator.residual().variance()).error;
  const double phase_error =
      std::hypot(high_order_error, residual_error, std::pow(psf.aliasing_nm, 2) * more_aliasing / (1 + more_aliasing)) *
      std::pow(2 * std::numbers::pi / wavelength_nm, 2);
  const Estimate strehl{psf.strehl, std::hypot(psf.strehl * std::min(phase_error, 1.0), psf.sampling_error)};
  results.add_estimate("strehl", "Strehl ratio", strehl, fmt::format("at {:g} nm", wavelength_nm));

  const double pixel_arcsec = 0.5e-9 * wavelength_nm / optics.telescope.diameter_m / radians_per_arcsec;
  const double share = high_order_error / high_order_nm2 / 2;
  results.set("image", {{"wavelength_nm", wavelength_nm},
                        {"pixel_arcsec", rounded(pixel_arcsec)},
                        {"fitting_nm", json_of({psf.fitting_nm, share * psf.fitting_nm})},
                        {"aliasing_nm", json_of({psf.aliasing_nm, share * psf.aliasing_nm})}});
  const std::string text = fmt::format(
      "The guide star at {:g} nm, from the measured residual, {:.0f} nm of fitting error and {:.0f} nm of aliasing. It "
      "lacks what only the science camera's own optics add.",
      wavelength_nm, psf.fitting_nm, psf.aliasing_nm);
  results.add_html("Long exposure", html::element("p", text) + figure_row(draw_psf(psf, pixel_arcsec)));
  write_fits(path, {Psf::side, Psf::side}, "long exposure; 1 at a perfect star's peak",
             std::vector<float>(psf.image.begin(), psf.image.end()));
}

}  // namespace tau0::analysis
