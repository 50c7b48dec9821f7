
#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/report/markup.hpp"
#include "rtc/tools/analysis/model_check.hpp"
#include "rtc/tools/analysis/plots.hpp"
#include "rtc/tools/analysis/sections.hpp"
#include "rtc/tools/analysis/strehl.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t most_lines_shown = 5;

std::string unit_of(const Modes& modes) {
  return modes.is_in_nm ? "nm" : "of a command";
}

std::string state_lines(const ModalSpectra& spectra, const Modes& modes, const Peaks& peaks, Findings& findings) {
  Json list = Json::array();
  std::vector<html::Row> rows;
  for (const Line& line : peaks.vibrations) {
    const Estimate rms = rms_of(line.variance);
    const Estimate left = rms_of(variance_at(spectra.residual, line));
    list.emplace_back(Json{{"frequency_hz", json_of(line.frequency_hz)},
                           {"rms", json_of(rms)},
                           {"residual_rms", json_of(left)},
                           {"mode", line.stream}});
    rows.emplace_back(html::Row{text_of(line.frequency_hz), text_of(rms), text_of(left), std::to_string(line.stream)});
    if (rows.size() <= most_lines_shown) {
      findings.show("vibration", fmt::format("{} Hz, {} {} rms, most in mode {}", text_of(line.frequency_hz),
                                             text_of(rms), unit_of(modes), line.stream));
    }
  }
  findings.put("vibrations", std::move(list));
  if (rows.empty())
    findings.show("vibration", fmt::format("none found above {:.3g} Hz", lowest_line_hz(spectra.open_loop)));
  std::string markup =
      rows.empty() ? ""
                   : html::table("numbers",
                                 {"vibration, Hz", "rms, " + unit_of(modes), "left by the loop", "most in mode"}, rows);

  Json others = Json::array();
  std::string text;
  for (const Line& line : peaks.others) {
    others.emplace_back(Json{
        {"frequency_hz", json_of(line.frequency_hz)}, {"rms", json_of(rms_of(line.variance))}, {"mode", line.stream}});
    if (others.size() <= 2 * most_lines_shown)
      text += fmt::format("{}{:.1f}", text.empty() ? "" : ", ", line.frequency_hz.value);
  }
  findings.put("other_peaks", std::move(others));
  if (text.empty()) return markup;
  return markup + aside(fmt::format("The peaks at {} Hz are like those of wind that crosses the "
                                    "grid of subapertures, and are not taken for vibrations.",
                                    text));
}

/// Nothing unless one filter and one delay describe all the frames.
std::optional<Law> steady_law(const Loop& loop, const Watch& watch) {
  try {
    return watch.has_one_law() ? std::optional(law_of(loop, watch.modes())) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void allow_for_sensor(ModalSpectra& spectra, Law& law, Findings& findings) {
  const ModelCheck check = check_model(spectra, law);
  if (check.doubt) findings.limit(*check.doubt);
  if (check.sensor_gain)
    findings.state("optical_gain", "optical gain", *check.sensor_gain, "of the interaction matrix's");
  apply_sensor_gain(spectra, law, check.clear_gain());
}

/// What the law should leave of the open loop.
Spectra expected_residual(const Law& law, Spectra spectra) {
  const Response response(law.filter, law.delay_frames);
  std::vector<double> left(spectra.channels());
  for (std::size_t mode = 0; mode < law.gains.size(); ++mode) {
    static_cast<void>(response.reject(law.gains[mode], left));
    std::ranges::transform(spectra.power.row(mode), left, spectra.power.row(mode).begin(), std::multiplies{});
  }
  return spectra;
}

std::string state_rejection(const ModalSpectra& spectra, const std::optional<Law>& law, Findings& findings) {
  const Rejection measured(spectra.residual, spectra.open_loop);
  if (measured.db.empty()) return "";
  std::optional<Rejection> expected;
  if (law) expected.emplace(expected_residual(*law, spectra.open_loop), spectra.open_loop);
  findings.put("rejection", {{"frequency_hz", measured.frequency_hz},
                             {"measured_db", measured.db},
                             {"expected_db", expected ? Json(expected->db) : Json()}});
  const auto crossing = static_cast<std::size_t>(std::ranges::find_if(measured.db, [](double db) { return db >= 0; }) -
                                                 measured.db.begin());
  if (crossing > 0 && crossing < measured.db.size()) {
    const double step_hz = measured.frequency_hz[crossing] - measured.frequency_hz[crossing - 1];
    const double share = measured.db[crossing] / (measured.db[crossing] - measured.db[crossing - 1]);
    findings.state("bandwidth_hz", "rejection up to", {measured.frequency_hz[crossing] - share * step_hz, step_hz / 2},
                   "Hz");
  }
  return draw_rejection(measured, expected);
}

std::string state_modes(const ModalSpectra& spectra, const Modes& modes, Findings& findings) {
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
  findings.put("modes", {{"count", modes.count()},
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

class ModalSection final : public Section {
 public:
  ModalSection(const Loop& loop, std::filesystem::path out) : loop_(loop), out_(std::move(out)), watch_(loop) {}

  void add(const Block& block) override { watch_.add(block); }
  void conclude(Findings& findings) override;

 private:
  const Loop& loop_;
  std::filesystem::path out_;
  Watch watch_;
};

void ModalSection::conclude(Findings& findings) {
  const Modes& modes = watch_.modes();
  ModalSpectra spectra = watch_.spectra();
  std::optional<Law> law = watch_.is_closed() ? steady_law(loop_, watch_) : std::nullopt;
  if (law) allow_for_sensor(spectra, *law, findings);
  const bool has_windows = std::ranges::all_of(
      loop_.system.sensors, [](const Sensor& sensor) { return sensor.type == SensorType::shack_hartmann; });
  if (!has_windows && !findings.stated("optical_gain")) {
    findings.limit(
        "the sensor's optical gain is not known, and a pyramid's falls on the sky: the residual, the noise and "
        "fast vibrations may be up to twice what is stated");
  }
  const Peaks peaks = find_peaks(spectra.open_loop);
  const std::string table = state_lines(spectra, modes, peaks, findings);
  findings.state("noise_rms", "sensor noise, rms", rms_of(spectra.total_noise), unit_of(modes));
  findings.state("residual_rms", "residual of the modes",
                 rms_of(spectra.wavefront_variance(watch_.residual().variance())), unit_of(modes));

  std::string figures = draw_spectra(spectra, modes, modes.count(), peaks.vibrations);
  if (modes.count() > 2) figures += draw_spectra(spectra, modes, 2, peaks.vibrations);
  figures += state_modes(spectra, modes, findings);
  if (watch_.is_closed()) {
    figures += state_rejection(spectra, law, findings);
    if (!watch_.has_one_law())
      findings.limit("the control law changed, so the rejection and the residual are means over its settings");
  } else {
    findings.limit("no rejection: the loop was never closed");
  }
  findings.add_part("Spectra of the modes", figure_row(figures) + table);
  write_spectra(out_ / "spectra.fits", spectra);
  reconstruction::write_transposed(out_ / "modes.fits", modes.shapes, "modes: actuators x modes");
  findings.attempt("Strehl ratio", [&] { state_image(loop_, watch_, spectra, out_ / "psf.fits", findings); });
}

}  // namespace

std::unique_ptr<Section> make_modal_section(const Loop& loop, const std::filesystem::path& out) {
  return std::make_unique<ModalSection>(loop, out);
}

}  // namespace tau0::analysis
