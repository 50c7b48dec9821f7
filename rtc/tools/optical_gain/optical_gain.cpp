#include "rtc/tools/optical_gain/optical_gain.hpp"

#include <fmt/format.h>

#include "rtc/base/console.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/report/picture_files.hpp"
#include "rtc/tools/calibration/remote_loop.hpp"
#include "rtc/tools/optical_gain/stable_gains.hpp"

namespace tau0::optical_gain {
namespace {

constexpr std::size_t most_rounds = 5;
constexpr double settled_change = 0.08;  // Of the median mode's gain, from one round to the next.

/// Within the range of controller.optical_gain.
std::vector<float> values_of(const GainCurve& curve) {
  return mapped(curve.all,
                [](const ModeGain& own) { return static_cast<float>(std::clamp(own.value, 1.0 / 64, 16.0)); });
}

std::vector<float> or_ones(std::vector<float> values, std::size_t count) {
  values.resize(count, 1);
  return values;
}

/// Of the median mode, from the gains in force.
double change_of(const Measurement& found) {
  const std::vector<float> in_force = or_ones(found.parameters.modal.optical_gain, found.system.modes);
  return median(
      mapped(found.curve.all, [&](const ModeGain& own) { return std::abs(std::log(own.value / in_force[own.mode])); }));
}

void print_round(const GainCurve& curve) {
  const std::vector<float> gains = values_of(curve);
  print(fmt::format(
      "optical gain  {:.2f} in the median mode, from {:.2f} to {:.2f}; the delay is {:.2f} to {:.2f} frames\n",
      median(gains), std::ranges::min(gains), std::ranges::max(gains), curve.delay_frames, curve.longest_delay_frames));
}

void print_modes(const GainCurve& curve) {
  for (const ModeGain& own : curve.measured) {
    print(fmt::format("mode {:<9}{:.3f} ± {:.3f}, smoothed to {:.3f}\n", own.mode, own.value, own.value * own.error,
                      curve.all[own.mode].value));
  }
}

/// Each round replaces the files of the one before, but those of an earlier command are kept.
class GainFiles {
 public:
  explicit GainFiles(std::optional<std::filesystem::path> path) : path_(std::move(path)) {
    if (!path_) return;
    with_context("--out", [&] {
      refuse_foreign(html::picture_of(*path_), html::picture_kind);
      files_.emplace(path_->parent_path(),
                     std::vector<std::string>{path_->filename(), html::picture_of(path_->filename())});
    });
  }

  void write(const GainCurve& curve) {
    if (!files_ || !path_) return;
    const auto point = [](const ModeGain& own) { return std::pair(static_cast<double>(own.mode), own.value); };
    html::Picture picture;
    picture.add({.title = "Optical gain: as measured, and the line that is used",
                 .x = html::Axis{"mode"},
                 .y = html::Axis{.title = "optical gain", .least = 1.15},
                 .traces = {html::Trace{html::Trace::Kind::dots, 0, mapped(curve.measured, point)},
                            html::Trace{html::Trace::Kind::line, 1, mapped(curve.all, point)}},
                 .rules = {html::Rule{false, 1, "as calibrated"}}});
    const std::vector<float> gains = values_of(curve);
    const std::filesystem::path& path = *path_;
    files_->replace([&] {
      with_context("--out", [&] { write_fits(path, {gains.size()}, "optical gain of each mode", gains); });
      picture.write(html::picture_of(path));
    });
    if (!std::exchange(is_drawn_, true)) print(fmt::format("drew          {}\n", html::picture_of(path).string()));
  }

 private:
  std::optional<std::filesystem::path> path_;
  std::optional<ResultFiles> files_;
  bool is_drawn_ = false;
};

/// Sets the controller's optical gains, together with modal gains that keep it stable, and can take both back.
class Compensation {
 public:
  Compensation(const control::Client& client, double ceiling) : client_(client), ceiling_(ceiling) {}

  void apply(const Measurement& found) {
    Parameters next = found.parameters;
    const std::vector<float> in_force = or_ones(next.modal.gain, found.system.modes);
    if (earlier_optical_.empty()) earlier_optical_ = or_ones(next.modal.optical_gain, found.system.modes);
    // Gains that were lowered here rise again with the seeing. Those that somebody else has set are the new aim.
    if (in_force != given_modal_) wanted_modal_ = in_force;
    next.modal.gain = wanted_modal_;
    next.modal.optical_gain = values_of(found.curve);
    given_modal_ = stable_modal_gains(found.system, next, found.curve, ceiling_);
    set(next.modal.optical_gain, given_modal_ != in_force ? given_modal_ : std::vector<float>{}, false);
    if (next.predictor.is_on() && !std::exchange(has_warned_, true)) {
      tell(
          "warning: --ceiling keeps the integrator stable, and not the predictor. If the seeing improves much, the "
          "controller may fall back to the integrator");
    }
    std::vector<float> shares;
    for (std::size_t mode = 0; mode < in_force.size(); ++mode) {
      if (given_modal_[mode] < wanted_modal_[mode]) shares.push_back(given_modal_[mode] / wanted_modal_[mode]);
    }
    if (shares.empty()) return;
    print(fmt::format(
        "modal gain    lowered in {} modes, to {:.0f}% at the least: stable up to an optical gain of {:g}\n",
        shares.size(), 100 * std::ranges::min(shares), ceiling_));
  }

  void take_back() const {
    if (earlier_optical_.empty()) return;
    try {
      const bool is_lowered =
          given_modal_ != wanted_modal_ && calibration::remote_array(client_, "controller.modal_gain") == given_modal_;
      set(earlier_optical_, is_lowered ? wanted_modal_ : std::vector<float>{}, true);
      tell("the earlier gains are back in force");
    } catch (const Error& error) {
      tell(std::string("warning: the earlier gains could not be put back: ") + error.what());
    }
  }

 private:
  /// Without modal gains, those stay as they are.
  void set(std::span<const float> optical, std::span<const float> modal, bool is_forced) const {
    const TemporaryFolder folder;
    std::vector<Setting> settings;
    for (const auto& [key, values] :
         {std::pair{"controller.optical_gain", optical}, {"controller.modal_gain", modal}}) {
      if (values.empty()) continue;
      const std::string name = std::string(key) + ".fits";
      write_fits(folder.path() / name, {values.size()}, key, values);
      settings.push_back(Setting{key, name, folder.path() / name});
    }
    static_cast<void>(client_.set(settings, is_forced));
  }

  const control::Client& client_;
  double ceiling_;
  std::vector<float> earlier_optical_;
  std::vector<float> wanted_modal_;
  std::vector<float> given_modal_;
  bool has_warned_ = false;
};

std::optional<Measurement> run_round(const control::Client& client, const Options& options, Compensation& compensation,
                                     GainFiles& files) {
  std::optional<Measurement> found = measure(client, options.dither);
  if (!found) return found;
  print_round(found->curve);
  files.write(found->curve);
  if (options.applies) compensation.apply(*found);
  return found;
}

/// The compensation changes the residual, and so the gains themselves.
void settle(const control::Client& client, const Options& options, Compensation& compensation, GainFiles& files) {
  for (std::size_t round = 1;; ++round) {
    const std::optional<Measurement> found = run_round(client, options, compensation, files);
    if (!found) throw Error("interrupted");
    const bool is_changing = options.applies && change_of(*found) > settled_change;
    if (is_changing && round < most_rounds) continue;
    print_modes(found->curve);
    if (is_changing) tell("warning: the gains are still changing; --continuous follows the seeing");
    return;
  }
}

void follow(const control::Client& client, const Options& options, Compensation& compensation, GainFiles& files) {
  for (;;) {
    try {
      if (!run_round(client, options, compensation, files)) return;
    } catch (const DitherUnseen& error) {
      tell(std::string("warning: the gains stay as they are: ") + error.what());
    }
  }
}

}  // namespace

void calibrate(const Options& options) {
  const control::Client client(options.at, options.token_file);
  if (options.applies && calibration::describe_remote(client).system.has_filter_plugin()) {
    throw InputError("a plug-in has the filter's place, so it is not known which gains would keep the loop stable",
                     "measure with --out FILE in place of --apply, and set controller.optical_gain yourself");
  }
  GainFiles files(options.out);
  Compensation compensation(client, options.ceiling);
  if (options.is_continuous) return follow(client, options, compensation, files);
  try {
    settle(client, options, compensation, files);
  } catch (const std::exception&) {
    compensation.take_back();
    throw;
  }
  if (options.applies) print("controller.optical_gain is set\n");
}

}  // namespace tau0::optical_gain
