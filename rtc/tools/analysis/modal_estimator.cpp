// Estimates the vibrations, noise, residual, rejection and Strehl ratio from the modes' PSDs.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/report/markup.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/model/predictor.hpp"
#include "rtc/tools/analysis/estimators.hpp"
#include "rtc/tools/analysis/modal_seeing.hpp"
#include "rtc/tools/analysis/model_check.hpp"
#include "rtc/tools/analysis/plots.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t most_lines_shown = 5;
constexpr double most_overlap = 0.1;
constexpr double high_order_model_error = 0.1;  // Of the high-order variance: a DM is no ideal spatial filter.

/// A threshold that raises a centroid's gain also makes it follow the spot's peak, and less the mean gradient. That
/// adds to the aliasing, by this many times the gain's excess in simulations of 30 to 300 photons. All of it counts as
/// error too.
constexpr double aliasing_per_gain = 4;

std::string unit_of(const Modes& modes) {
  return modes.is_in_nm ? "nm" : "of a command";
}

std::string report_lines(const ModalSpectra& spectra, const Modes& modes, const Peaks& peaks, Results& results) {
  Json list = Json::array();
  std::vector<html::Row> rows;
  for (const SpectralLine& line : peaks.vibrations) {
    const Estimate rms = rms_of(line.variance);
    const Estimate left = rms_of(variance_at(spectra.residual, line));
    list.emplace_back(Json{{"frequency_hz", json_of(line.frequency_hz)},
                           {"rms", json_of(rms)},
                           {"residual_rms", json_of(left)},
                           {"mode", line.stream}});
    rows.emplace_back(html::Row{text_of(line.frequency_hz), text_of(rms), text_of(left), std::to_string(line.stream)});
    if (rows.size() <= most_lines_shown) {
      results.add_line("vibration", fmt::format("{} Hz, {} {} rms, most in mode {}", text_of(line.frequency_hz),
                                                text_of(rms), unit_of(modes), line.stream));
    }
  }
  results.set("vibrations", std::move(list));
  if (rows.empty())
    results.add_line("vibration", fmt::format("none found above {:.3g} Hz", lowest_line_hz(spectra.open_loop)));
  std::string markup =
      rows.empty() ? ""
                   : html::table("numbers",
                                 {"vibration, Hz", "rms, " + unit_of(modes), "left by the loop", "most in mode"}, rows);

  Json others = Json::array();
  std::vector<double> shown_hz;
  for (const SpectralLine& line : peaks.others) {
    others.emplace_back(Json{
        {"frequency_hz", json_of(line.frequency_hz)}, {"rms", json_of(rms_of(line.variance))}, {"mode", line.stream}});
    if (others.size() <= 2 * most_lines_shown) shown_hz.push_back(line.frequency_hz.value);
  }
  results.set("other_peaks", std::move(others));
  if (shown_hz.empty()) return markup;
  return markup + aside(fmt::format("The peaks at {:.1f} Hz are like those of wind that crosses the "
                                    "grid of subapertures, and are not taken for vibrations.",
                                    fmt::join(shown_hz, ", ")));
}

/// Nothing unless one law describes all the frames.
std::optional<ModalLaw> steady_law(const Loop& loop, const ModalAccumulator& accumulator) {
  try {
    return accumulator.has_one_law() ? std::optional(modal_law_of(loop, accumulator.modes())) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// Each mode's, with the factor that the spectra are corrected for.
std::vector<double> whole_optical_gains(const Loop& loop, const ModalSpectra& spectra) {
  std::vector<double> gains = optical_gains(*loop.parameters, spectra.noise.size());
  algebra::scale(gains, spectra.optical_gain);
  return gains;
}

void correct_optical_gain(const Loop& loop, ModalSpectra& spectra, ModalLaw& law, Results& results) {
  const ModelCheck check = check_model(spectra, law);
  if (check.warning) results.add_limit(*check.warning);
  if (const auto found = check.optical_gain) {
    const double allowed = median(whole_optical_gains(loop, spectra));
    results.add_estimate("optical_gain", "optical gain", {allowed * found->value, allowed * found->error},
                         "of the interaction matrix's");
  }
  apply_optical_gain(spectra, law, check.significant_gain());
}

void note_replaced_filter(const Loop& loop, Results& results) {
  if (!replaces_filter(loop.system, *loop.parameters)) return;
  results.add_limit(fmt::format(
      "{} has the integrator's place, so there is no expected rejection, and the noise floor checks neither the delay "
      "nor the optical gain. The residual, the noise and the Strehl ratio are right only if the sensor has the gain "
      "that the loop allows for",
      loop.parameters->predictor.is_on() ? "a predictor" : "a plug-in"));
}

void note_slow_sensors(const Loop& loop, Results& results) {
  std::vector<std::string> names;
  for (const Sensor& sensor : loop.system.sensors) {
    if (sensor.is_slow()) names.push_back(sensor.name);
  }
  if (names.empty()) return;
  results.add_limit(
      fmt::format("the slow sensors ({}) are left out, so the spectra, the vibrations and the residual lack what only "
                  "they measure, "
                  "such as the tilt beside lasers",
                  fmt::join(names, ", ")));
}

/// Says what the spectra are corrected for, if the noise floor has not shown it. False if a gain is needed and missing.
bool report_gain_in_use(const Loop& loop, const ModalSpectra& spectra, Results& results) {
  constexpr double stale_share = 0.1;
  if (results.estimate("optical_gain")) return true;
  const std::vector<double> gains = whole_optical_gains(loop, spectra);
  if (std::ranges::any_of(gains, [](double gain) { return gain != 1; })) {
    results.add_estimate("optical_gain", "optical gain", {median(gains), stale_share * median(gains)},
                         "as controller.optical_gain has it");
    return true;
  }
  if (!has_varying_gain(loop.system)) return true;
  if (loop.obstacles.lenslets) return false;  // It may well be a Shack-Hartmann.
  results.add_limit(
      "the sensor's optical gain is not known, and a pyramid's falls to a half or less on the sky: the residual, the "
      "noise and fast vibrations are too small by that factor. Only a faint star's noise shows it; in a modal loop, "
      "tau0 calibrate optical-gain --apply measures it");
  return false;
}

/// The residual PSDs that the law predicts from the open-loop ones.
Spectra expected_residual(const ModalLaw& law, Spectra spectra) {
  LoopResponse response(law.dynamics.front());
  std::vector<double> left(spectra.channels());
  for (std::size_t mode = 0; mode < law.gains.size(); ++mode) {
    if (mode > 0 && law.dynamics[mode] != law.dynamics[mode - 1]) response = LoopResponse(law.dynamics[mode]);
    static_cast<void>(response.reject(law.gains[mode], left));
    std::ranges::transform(spectra.power.row(mode), left, spectra.power.row(mode).begin(), std::multiplies{});
  }
  return spectra;
}

std::string report_rejection(const ModalSpectra& spectra, const std::optional<ModalLaw>& law, Results& results) {
  const Rejection measured(spectra.residual, spectra.open_loop);
  if (measured.db.empty()) return "";
  std::optional<Rejection> expected;
  if (law) expected.emplace(expected_residual(*law, spectra.open_loop), spectra.open_loop);
  results.set("rejection", {{"frequency_hz", measured.frequency_hz},
                            {"measured_db", measured.db},
                            {"expected_db", expected ? Json(expected->db) : Json()}});
  const auto crossing = static_cast<std::size_t>(std::ranges::find_if(measured.db, [](double db) { return db >= 0; }) -
                                                 measured.db.begin());
  if (crossing > 0 && crossing < measured.db.size()) {
    const double step_hz = measured.frequency_hz[crossing] - measured.frequency_hz[crossing - 1];
    const double share = measured.db[crossing] / (measured.db[crossing] - measured.db[crossing - 1]);
    results.add_estimate("bandwidth_hz", "rejection up to",
                         {measured.frequency_hz[crossing] - share * step_hz, step_hz / 2}, "Hz");
  }
  return draw_rejection(measured, expected);
}

ModeVariances variances_of(const ModalSpectra& spectra, const ModalAccumulator& accumulator) {
  const auto total = [](std::span<const double> power) { return std::reduce(power.begin(), power.end()); };
  ModeVariances variances{.noise = spectra.noise, .commanded = accumulator.commanded_variances()};
  for (std::size_t mode = 0; mode < spectra.noise.size(); ++mode) {
    variances.open_loop.push_back(total(spectra.open_loop.power.row(mode)));
    variances.residual.push_back(total(spectra.residual.power.row(mode)));
  }
  return variances;
}

void report_modes(const Loop& loop, const ModalSpectra& spectra, const ModeVariances& variances, const Modes& modes,
                  Results& results) {
  const auto rms = [](const std::vector<double>& values) {
    return mapped(values, [](double variance) { return rounded(std::sqrt(variance)); });
  };
  Json json{{"count", modes.count()},
            {"unit", modes.is_in_nm ? "nm" : "command"},
            {"channel_hz", rounded(spectra.open_loop.channel_hz)},
            {"transforms", spectra.open_loop.count},
            {"open_loop_rms", rms(variances.open_loop)},
            {"residual_rms", rms(variances.residual)},
            {"noise_rms", rms(variances.noise)}};
  if (loop.system.modes > 0) {
    json["commanded_rms"] = rms(variances.commanded);
    json["per_coefficient"] = mapped(modes.per_coefficient, rounded);
    json["optical_gain"] = mapped(whole_optical_gains(loop, spectra), rounded);
  }
  results.set("modes", std::move(json));
  if (modes.overlap > most_overlap)
    results.add_limit(
        modes.is_in_nm
            ? "the loop's modes overlap in the pupil, so a block's or a vibration's rms is that of the coefficients, "
              "and not the wavefront's"
            : "the loop's modes are far from orthogonal, so an rms over several of them is only a rough one");
}

std::string report_blocks(const Loop& loop, const ModeVariances& variances, const std::string& unit, Results& results) {
  const std::vector<OutputLaw> laws = output_laws(loop.system, *loop.parameters);
  Json list = Json::array();
  std::vector<html::Row> rows;
  for (const ModeBlock& block : loop.system.blocks) {
    const auto rms = [&](std::span<const double> all) {
      const auto own = all.subspan(block.first, block.count);
      return rounded(std::sqrt(std::reduce(own.begin(), own.end())));
    };
    const bool is_closed = loop.parameters->mode == LoopMode::closed &&
                           std::ranges::any_of(std::span(laws).subspan(block.first, block.count),
                                               [](const OutputLaw& law) { return law.mirror.has_value(); });
    Json& entry = list.emplace_back(
        Json{{"name", block.name}, {"first", block.first}, {"count", block.count}, {"closed", is_closed}});
    html::Row& row = rows.emplace_back(html::Row{html::escaped(block.name),
                                                 fmt::format("{} to {}", block.first, block.first + block.count - 1),
                                                 is_closed ? "closed" : "open"});
    for (const auto& [key, values] : {std::pair{"open_loop_rms", &variances.open_loop},
                                      {"residual_rms", &variances.residual},
                                      {"noise_rms", &variances.noise},
                                      {"commanded_rms", &variances.commanded}}) {
      entry[key] = rms(*values);
      row.push_back(fmt::format("{:.4g}", rms(*values)));
    }
    results.add_line("block " + block.name,
                     fmt::format("{}: residual {} and command {} {} rms", row[2], row[4], row[6], unit));
  }
  if (rows.empty()) return "";
  results.set("blocks", std::move(list));
  return html::table("numbers",
                     {"block", "modes", "loop", "open loop, " + unit + " rms", "residual", "noise", "commanded"}, rows);
}

void write_spectra(const std::filesystem::path& path, const ModalSpectra& spectra) {
  std::vector<float> values(spectra.open_loop.power.values.begin(), spectra.open_loop.power.values.end());
  values.insert(values.end(), spectra.residual.power.values.begin(), spectra.residual.power.values.end());
  write_fits(path, {2, spectra.open_loop.power.rows, spectra.open_loop.channels()},
             "variance: open loop and residual x modes x channels", values);
}

/// The pupil's area, shared out among the sensor's subapertures.
double subaperture_m(const Sensor& sensor, const TelescopeOptics& telescope) {
  const double share = std::numbers::pi / 4 * (1 - telescope.obstruction * telescope.obstruction);
  return telescope.diameter_m * std::sqrt(share / static_cast<double>(sensor.subapertures.size()));
}

/// It needs r0 among the results, and writes the PSF to `path`. Throws InputError if the telemetry cannot give one.
void report_strehl(const Loop& loop, const ModalAccumulator& accumulator, const ModalSpectra& spectra,
                   const std::filesystem::path& path, Results& results) {
  const Optics& optics = optics_on_one_star(loop);
  if (!has_shack_hartmann(loop)) throw InputError("it needs a Shack-Hartmann sensor: another's aliasing is not known");
  const auto r0_m = results.estimate("r0_m");
  if (!r0_m) throw InputError("the fitting error needs r0, which was not found");
  const double more_aliasing = aliasing_per_gain * std::max(median(whole_optical_gains(loop, spectra)) - 1, 0.0);
  const Psf psf =
      long_exposure(accumulator.sample(spectra), accumulator.modes().shapes,
                    {r0_m->value, subaperture_m(loop.system.sensors[0], optics.telescope), 1 + more_aliasing}, optics);

  const double wavelength_nm = optics.science.wavelength_nm;
  const double high_order_nm2 = std::pow(psf.fitting_nm, 2) + std::pow(psf.aliasing_nm, 2);
  const double high_order_error =
      std::hypot(high_order_model_error, 5.0 / 3 * r0_m->error / r0_m->value) * high_order_nm2;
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

class ModalEstimator final : public Estimator {
 public:
  ModalEstimator(const Loop& loop, std::filesystem::path out) : loop_(loop), out_(std::move(out)), accumulator_(loop) {
    const Modes& modes = accumulator_.modes();
    if (modes.is_in_nm && modes.overlap > most_overlap)
      orthogonal_.emplace(loop).use_orthogonal(indices_below(modes.count()));
  }

  void add(const Block& block) override {
    accumulator_.add(block);
    if (orthogonal_) orthogonal_->add(block);
  }

  void report(Results& results) override {
    const Modes& modes = accumulator_.modes();
    ModalSpectra spectra = accumulator_.spectra();
    std::optional<ModalLaw> law = accumulator_.is_closed() ? steady_law(loop_, accumulator_) : std::nullopt;
    if (law) correct_optical_gain(loop_, spectra, *law, results);
    if (accumulator_.is_closed()) note_replaced_filter(loop_, results);
    note_slow_sensors(loop_, results);
    const bool knows_gain = report_gain_in_use(loop_, spectra, results);
    if (!has_shack_hartmann(loop_) && (!loop_.obstacles.lenslets || loop_.has_mirror_model())) {
      const ModalLaw* unknown_gain_law = !knows_gain && law ? &*law : nullptr;
      results.attempt("r0", [&] {
        refuse_if(loop_.obstacles.r0);
        if (!accumulator_.is_closed()) throw InputError("the sensor saturates in open loop", "close the loop");
        if (!knows_gain && !law)
          throw InputError("it needs the optical gains, or else one integrator or IIR filter throughout");
        report_modal_seeing(loop_, accumulator_, spectra, unknown_gain_law, results);
      });
    }
    const Peaks peaks = find_peaks(spectra.open_loop);
    const std::string table = report_lines(spectra, modes, peaks, results);
    report_totals(spectra, results);

    std::string figures = draw_spectra(spectra, modes, modes.count(), peaks.vibrations);
    if (modes.count() > 2) figures += draw_spectra(spectra, modes, 2, peaks.vibrations);
    const ModeVariances variances = variances_of(spectra, accumulator_);
    report_modes(loop_, spectra, variances, modes, results);
    figures += draw_modes(variances, unit_of(modes));
    if (const double share = accumulator_.limited_share(); share >= 0.01)
      results.add_limit(fmt::format(
          "a mode was at its limit in {:.0f}% of the frames, so the loop was not linear there", 100 * share));
    if (accumulator_.is_closed()) {
      figures += report_rejection(spectra, law, results);
      if (!accumulator_.has_one_law())
        results.add_limit("the control law changed, so the rejection and the residual are means over its settings");
    } else {
      results.add_limit("no rejection: the loop was never closed");
    }
    results.add_html("Spectra of the modes",
                     figure_row(figures) + report_blocks(loop_, variances, unit_of(modes), results) + table);
    write_spectra(out_ / "spectra.fits", spectra);
    reconstruction::write_transposed(out_ / "modes.fits", modes.shapes, "modes: actuators x modes");
    results.attempt("Strehl ratio", [&] { report_strehl(loop_, accumulator_, spectra, out_ / "psf.fits", results); });
  }

 private:
  void report_totals(const ModalSpectra& own, Results& results) const {
    const ModalAccumulator& summed = orthogonal_ ? *orthogonal_ : accumulator_;
    ModalSpectra spectra = orthogonal_ ? summed.spectra() : own;
    if (auto law = orthogonal_ ? steady_law(loop_, summed) : std::nullopt)
      apply_optical_gain(spectra, *law, own.optical_gain);
    const std::string unit = unit_of(summed.modes());
    results.add_estimate("noise_rms", "sensor noise, rms", rms_of(spectra.total_noise), unit);
    results.add_estimate("residual_rms", "residual of the modes",
                         rms_of(spectra.wavefront_variance(summed.residual().variance())), unit);
  }

  const Loop& loop_;
  std::filesystem::path out_;
  ModalAccumulator accumulator_;
  std::optional<ModalAccumulator>
      orthogonal_;  ///< If the loop's own modes overlap, so that their variances do not add up.
};

}  // namespace

bool has_shack_hartmann(const Loop& loop) {
  return std::ranges::count(loop.system.sensors, SensorType::shack_hartmann, &Sensor::type) > 0;
}

const Optics& optics_on_one_star(const Loop& loop) {
  if (!loop.has_mirror_model())
    throw InputError("the telescope's and the mirrors' dimensions are missing", "give --optics FILE");
  const Optics& optics = *loop.optics;
  const bool is_high =
      std::ranges::any_of(optics.mirrors, [](const MirrorOptics& mirror) { return mirror.altitude_m != 0; });
  if (optics.sensors.size() > 1 || optics.sensors[0].star.altitude_m || !optics.sensors[0].sees_tilt || is_high)
    throw InputError("it is worked out only for one sensor on a natural star, and mirrors in the pupil");
  return optics;
}

std::unique_ptr<Estimator> make_modal_estimator(const Loop& loop, const std::filesystem::path& out) {
  return std::make_unique<ModalEstimator>(loop, out);
}

}  // namespace tau0::analysis
