#include "rtc/tools/prediction/proposal.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/model/keys.hpp"
#include "rtc/tools/tuning/proposals.hpp"

namespace tau0::prediction {
namespace {

using analysis::Json;
using analysis::rounded;

constexpr std::array<const char*, 5> array_keys{"weights", "sources", "newest", "states", "interaction"};

std::string file_of(const char* key) {
  return fmt::format("predictor-{}.fits", key);
}

std::string line(const char* label, const std::string& text) {
  return fmt::format("{:<12} {}\n", label, text);
}

}  // namespace

std::vector<std::string> proposal_files() {
  std::vector<std::string> names = mapped(array_keys, file_of);
  names.emplace_back(tuning::optimize_name);
  return names;
}

Proposal::Proposal(const analysis::Loop& loop, const LoopModel& model, Design design,
                   const analysis::FrameCounts& counts)
    : loop_(loop), model_(model), design_(std::move(design)), limits_(loop.assumptions) {
  if (counts.saturated > 0 && 100 * counts.saturated >= counts.used)
    limits_.push_back(fmt::format("a mirror was saturated in {}% of the frames, which the residuals leave out",
                                  100 * counts.saturated / counts.used));
  if (counts.closed < counts.used / 2)
    limits_.emplace_back("the loop was mostly open, so the sensor may have been beyond its linear range");
  if (model.has_filter) limits_.emplace_back("the IIR filter gives way to an integrator, which the predictor needs");
}

bool Proposal::is_worthwhile() const noexcept {
  return !design_.in_force || design_.proposed < (1 - 2 * least_gain) * *design_.in_force;
}

std::string Proposal::rms_text(double variance) const {
  return fmt::format("{:.4g} {}", std::sqrt(variance), model_.is_in_nm ? "nm rms" : "rms in the slopes");
}

std::string Proposal::summary() const {
  std::string text = line(
      "frames", fmt::format("{} to learn from and {} to test on, with a delay of {:g}; residuals include the noise",
                            design_.fitted_frames, design_.tested_frames, model_.delay_frames));
  if (design_.in_force) text += line("in force", rms_text(*design_.in_force));
  text += line("integrator", fmt::format("gain {:.2g}: {}", design_.gain, rms_text(design_.integrator)));
  for (const LowOrders::Order& order : design_.orders) {
    std::string lines;
    for (const VibrationLine& own : order.filter.lines) lines += fmt::format(", a line at {:.1f} Hz", own.frequency_hz);
    text += line("LQG", fmt::format("{} {}{}", model_.is_modal ? "mode" : "low order", order.number, lines));
  }
  if (const std::optional<FitSize>& size = design_.size) {
    text += line("predictor", fmt::format("{} past frames of {} sources, with a regularisation of {:.2g}", size->frames,
                                          size->sources, size->regularisation));
  }
  text += line("proposed", design_.predictor ? fmt::format("{}, which is {:.0f}% less variance than the integrator's",
                                                           rms_text(design_.proposed),
                                                           100 * (1 - design_.proposed / design_.integrator))
                                             : "the integrator: prediction is expected to gain nothing");
  for (const std::string& limit : limits_) text += "limit: " + limit + "\n";
  return text;
}

void Proposal::add_predictor(const LinearPredictor& predictor, const std::filesystem::path& folder,
                             std::vector<Setting>& settings) const {
  const auto add = [&](const char* name, const Shape& shape, std::span<const float> values) {
    const std::string key = std::string("controller.predictor.") + name;
    if (values.empty()) return settings.push_back({key, "null"});
    write_fits(folder / file_of(name), shape, key, values);
    settings.push_back({key, file_of(name), folder / file_of(name)});
  };
  const std::size_t outputs = model_.outputs();
  const StateFilter& filter = design_.states;
  std::vector<float> states;
  for (std::size_t j = 0; j < filter.gain.rows; ++j) {
    for (const auto row : {filter.gain.row(j), filter.transition.row(j)})
      states.insert(states.end(), row.begin(), row.end());
  }
  add("weights", {outputs, predictor.source_count, predictor_depth}, predictor.weights);
  add("sources", {outputs, predictor.source_count},
      std::vector<float>(predictor.sources.begin(), predictor.sources.end()));
  add("newest", {outputs}, predictor.newest);
  add("states", {filter.gain.rows, outputs + filter.gain.rows}, states);
  add("interaction", {loop_.system.slope_count(), loop_.system.actuator_count()}, loop_.interaction);
  settings.push_back({"controller.predictor.delay_frames", fmt::format("{}", model_.delay_frames)});
}

std::vector<Setting> Proposal::settings(const std::filesystem::path& folder) const {
  std::vector<Setting> settings{{"controller.gain", fmt::format("{:.4g}", design_.proposed_gain)},
                                {"controller.predictor.enabled", design_.predictor ? "true" : "false"}};
  if (design_.predictor) add_predictor(*design_.predictor, folder, settings);
  Parameters integrator;
  integrator.leak = model_.leak;
  add_filters(integrator, settings);
  return settings;
}

std::vector<Setting> Proposal::former_settings() const {
  std::vector<Setting> settings{{"controller.gain", fmt::format("{}", model_.gain)},
                                {"controller.predictor.enabled", "false"}};
  add_filters(*loop_.parameters, settings);
  return settings;
}

void Proposal::add_filters(const Parameters& set, std::vector<Setting>& settings) const {
  if (!model_.has_filter) return;
  settings.push_back({"controller.leak", fmt::format("{}", set.leak)});
  for (std::size_t m = 0; m < loop_.system.mirrors.size(); ++m) {
    if (loop_.system.mirrors[m].offloaded_mirror) continue;
    settings.push_back(
        {entry_key(Owner::mirror, m, "numerator"), fmt::format("[{}]", fmt::join(set.law(m).numerator, ","))});
    settings.push_back(
        {entry_key(Owner::mirror, m, "denominator"), fmt::format("[{}]", fmt::join(set.law(m).denominator, ","))});
  }
}

Json Proposal::predictor_json() const {
  if (!design_.predictor) return {};
  const auto of_line = [](const VibrationLine& own) {
    return Json{
        {"frequency_hz", rounded(own.frequency_hz)}, {"damping", rounded(own.damping)}, {"rms", rounded(own.rms)}};
  };
  const auto of_order = [&](const LowOrders::Order& order) {
    return Json{
        {"order", order.number}, {"states", order.filter.gain.size()}, {"lines", mapped(order.filter.lines, of_line)}};
  };
  const std::optional<FitSize>& size = design_.size;
  return {{"frames", size ? Json(size->frames) : Json()},
          {"sources", size ? Json(size->sources) : Json()},
          {"regularisation", size ? Json(rounded(size->regularisation)) : Json()},
          {"lqg", mapped(design_.orders, of_order)}};
}

std::vector<std::string> Proposal::write(const std::filesystem::path& folder, const Json& trial) const {
  std::vector<std::string> words = tuning::words_of(settings(folder));
  const auto of_law = [](double left) { return Json{{"residual_rms", rounded(std::sqrt(left))}}; };
  Json json{{"format", 1},
            {"source", loop_.source},
            {"unit", model_.is_in_nm ? "nm" : "slope"},
            {"delay_frames", model_.delay_frames},
            {"limits", limits_},
            {"worthwhile", is_worthwhile()},
            {"trial", trial},
            {"settings", words},
            {"in_force", design_.in_force ? of_law(*design_.in_force) : Json()},
            {"single", of_law(design_.integrator)},
            {"proposed", of_law(design_.proposed)},
            {"predictor", predictor_json()}};
  json["single"]["gain"] = rounded(design_.gain);
  write_text(folder / tuning::optimize_name, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  return words;
}

}  // namespace tau0::prediction
