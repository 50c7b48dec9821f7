// Estimates the vibrations, noise, residual, rejection and Strehl ratio from the modes' PSDs.

#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/report/markup.hpp"
#include "rtc/tools/analysis/estimators.hpp"
#include "rtc/tools/analysis/model_check.hpp"
#include "rtc/tools/analysis/plots.hpp"
#include "rtc/tools/analysis/strehl.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t most_lines_shown = 5;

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
  std::string text;
  for (const SpectralLine& line : peaks.others) {
    others.emplace_back(Json{
        {"frequency_hz", json_of(line.frequency_hz)}, {"rms", json_of(rms_of(line.variance))}, {"mode", line.stream}});
    if (others.size() <= 2 * most_lines_shown)
      text += fmt::format("{}{:.1f}", text.empty() ? "" : ", ", line.frequency_hz.value);
  }
  results.set("other_peaks", std::move(others));
  if (text.empty()) return markup;
  return markup + aside(fmt::format("The peaks at {} Hz are like those of wind that crosses the "
                                    "grid of subapertures, and are not taken for vibrations.",
                                    text));
}

/// Nothing unless one filter and one delay describe all the frames.
std::optional<ModalLaw> steady_law(const Loop& loop, const ModalAccumulator& accumulator) {
  try {
    return accumulator.has_one_law() ? std::optional(modal_law_of(loop, accumulator.modes())) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void correct_optical_gain(ModalSpectra& spectra, ModalLaw& law, Results& results) {
  const ModelCheck check = check_model(spectra, law);
  if (check.warning) results.add_limit(*check.warning);
  if (check.optical_gain)
    results.add_estimate("optical_gain", "optical gain", *check.optical_gain, "of the interaction matrix's");
  apply_optical_gain(spectra, law, check.significant_gain());
}

/// The residual PSDs that the law predicts from the open-loop ones.
Spectra expected_residual(const ModalLaw& law, Spectra spectra) {
  const LoopResponse response(law.filter, law.delay_frames);
  std::vector<double> left(spectra.channels());
  for (std::size_t mode = 0; mode < law.gains.size(); ++mode) {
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

std::string report_modes(const ModalSpectra& spectra, const Modes& modes, Results& results) {
  const auto total_rms = [](std::span<const double> power) {
    return rounded(std::sqrt(std::reduce(power.begin(), power.end())));
  };
  std::vector<double> open_loop;
  std::vector<double> residual;
  std::vector<double> noise;
  for (std::size_t mode = 0; mode < modes.count(); ++mode) {
    open_loop.push_back(total_rms(spectra.open_loop.power.row(mode)));
    residual.push_back(total_rms(spectra.residual.power.row(mode)));
    noise.push_back(rounded(std::sqrt(spectra.noise[mode])));
  }
  results.set("modes", {{"count", modes.count()},
                        {"unit", modes.is_in_nm ? "nm" : "command"},
                        {"channel_hz", rounded(spectra.open_loop.channel_hz)},
                        {"transforms", spectra.open_loop.count},
                        {"open_loop_rms", open_loop},
                        {"residual_rms", residual},
                        {"noise_rms", noise}});
  return draw_modes(open_loop, residual, noise, unit_of(modes));
}

void write_spectra(const std::filesystem::path& path, const ModalSpectra& spectra) {
  std::vector<float> values(spectra.open_loop.power.values.begin(), spectra.open_loop.power.values.end());
  values.insert(values.end(), spectra.residual.power.values.begin(), spectra.residual.power.values.end());
  write_fits(path, {2, spectra.open_loop.power.rows, spectra.open_loop.channels()},
             "variance: open loop and residual x modes x channels", values);
}

class ModalEstimator final : public Estimator {
 public:
  ModalEstimator(const Loop& loop, std::filesystem::path out) : loop_(loop), out_(std::move(out)), accumulator_(loop) {}

  void add(const Block& block) override { accumulator_.add(block); }
  void report(Results& results) override;

 private:
  const Loop& loop_;
  std::filesystem::path out_;
  ModalAccumulator accumulator_;
};

void ModalEstimator::report(Results& results) {
  const Modes& modes = accumulator_.modes();
  ModalSpectra spectra = accumulator_.spectra();
  std::optional<ModalLaw> law = accumulator_.is_closed() ? steady_law(loop_, accumulator_) : std::nullopt;
  if (law) correct_optical_gain(spectra, *law, results);
  const bool are_shack_hartmann = std::ranges::all_of(
      loop_.system.sensors, [](const Sensor& sensor) { return sensor.type == SensorType::shack_hartmann; });
  if (!are_shack_hartmann && !results.estimate("optical_gain")) {
    results.add_limit(
        "the sensor's optical gain is not known, and a pyramid's falls on the sky: the residual, the noise and "
        "fast vibrations may be up to twice what is stated");
  }
  const Peaks peaks = find_peaks(spectra.open_loop);
  const std::string table = report_lines(spectra, modes, peaks, results);
  results.add_estimate("noise_rms", "sensor noise, rms", rms_of(spectra.total_noise), unit_of(modes));
  results.add_estimate("residual_rms", "residual of the modes",
                       rms_of(spectra.wavefront_variance(accumulator_.residual().variance())), unit_of(modes));

  std::string figures = draw_spectra(spectra, modes, modes.count(), peaks.vibrations);
  if (modes.count() > 2) figures += draw_spectra(spectra, modes, 2, peaks.vibrations);
  figures += report_modes(spectra, modes, results);
  if (accumulator_.is_closed()) {
    figures += report_rejection(spectra, law, results);
    if (!accumulator_.has_one_law())
      results.add_limit("the control law changed, so the rejection and the residual are means over its settings");
  } else {
    results.add_limit("no rejection: the loop was never closed");
  }
  results.add_html("Spectra of the modes", figure_row(figures) + table);
  write_spectra(out_ / "spectra.fits", spectra);
  reconstruction::write_transposed(out_ / "modes.fits", modes.shapes, "modes: actuators x modes");
  results.attempt("Strehl ratio", [&] { report_strehl(loop_, accumulator_, spectra, out_ / "psf.fits", results); });
}

}  // namespace

std::unique_ptr<Estimator> make_modal_estimator(const Loop& loop, const std::filesystem::path& out) {
  return std::make_unique<ModalEstimator>(loop, out);
}

}  // namespace tau0::analysis
