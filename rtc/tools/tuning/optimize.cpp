#include "rtc/tools/tuning/optimize.hpp"

#include <fmt/core.h>

#include "rtc/base/clock.hpp"
#include "rtc/base/console.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/tools/tuning/optimizer.hpp"

namespace tau0::tuning {
namespace {

constexpr std::uint64_t live_tuning_frames = 6000;
constexpr int most_failed_trials = 3;  // In a row.

std::string shell_word(const std::string& word) {
  if (word.find_first_of(" \t\n'\"\\$`&|;<>()[]{}*?!#~") == std::string::npos) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return quoted + "'";
}

void propose_tuning(const OptimizeOptions& options) {
  analysis::TelemetryReader input(options.input);
  if (options.out) with_context("--out", [&] { prepare_folder(*options.out); });
  const Optimizer optimizer(input, options.tuning);
  print(optimizer.summary());
  const std::vector<std::string> words = options.out ? optimizer.write(*options.out) : std::vector<std::string>{};
  if (!optimizer.is_worthwhile()) {
    print("the proposal does no better than the law in force\n");
  } else if (options.out) {
    std::string command =
        options.input.at ? fmt::format("tau0 ctl --at {} set", shell_word(*options.input.at)) : "tau0 ctl set";
    for (const std::string& word : words) command += fmt::format(" {}", shell_word(word));
    print("nothing was changed; this applies the proposal, without a trial:\n  " + command + "\n");
  } else {
    print("nothing was changed: --out DIR writes the proposal, and --at with --apply tries it\n");
  }
}

// A margin is only as good as the delay and the loop's gain that it was worked out for.
void require_measured_model(const OptimizeOptions& options, const analysis::Loop& loop) {
  if (!loop.is_interaction_measured) {
    throw InputError(
        "--apply needs the interaction matrix, since the reconstructor alone does not tell each mode's gain",
        "give --interaction FILE, from tau0 calibrate");
  }
  if (!options.input.delay_frames && !loop.has_mirror_model())
    throw InputError("--apply needs the loop's delay",
                     "give --delay FRAMES, from tau0 calibrate delay; or --optics FILE");
}

/// Nothing if there was no trial.
std::optional<TrialResult::Kind> tune_once(const OptimizeOptions& options, const control::Client& client) {
  analysis::TelemetryReader input(options.input);
  require_measured_model(options, input.loop());
  if (options.out) with_context("--out", [&] { prepare_folder(*options.out); });
  Optimizer optimizer(input, options.tuning);
  if (is_stop_requested()) throw Error("interrupted");
  print(optimizer.summary());
  std::optional<TrialResult::Kind> kind;
  if (optimizer.is_worthwhile()) kind = optimizer.apply(client).kind;
  if (options.out) static_cast<void>(optimizer.write(*options.out));
  print(kind ? optimizer.outcome() : "unchanged    the proposal does no better than the law in force\n");
  return kind;
}

/// Returns false once the run has ended, or a signal asks for a stop.
bool wait_until_closed(const control::Client& client) {
  for (bool has_printed = false; !is_stop_requested(); nap_ns(100 * ns_per_ms)) {
    const auto status = nlohmann::json::parse(client.status());
    if (status.at("ended") == true) return false;
    if (status.at("loop") == "closed") return true;
    if (!std::exchange(has_printed, true)) print("waiting      for the loop to close\n");
  }
  return false;
}

void tune_continuously(const OptimizeOptions& options, const control::Client& client) {
  int failed_trials = 0;
  for (bool is_first = true; is_first || wait_until_closed(client); is_first = false) {
    try {
      const auto kind = tune_once(options, client);
      failed_trials = kind == TrialResult::Kind::reverted ? failed_trials + 1 : 0;
    } catch (const InputError& error) {
      // The first round shows whether the arguments are good. Later ones may meet clouds.
      if (is_stop_requested()) break;
      if (is_first) throw;
      print(fmt::format("skipped      {}\n", error.what()));
      nap_ns(ns_per_s / 2);
    } catch (const Error& error) {
      if (std::string_view(error.what()) != "interrupted") throw;
    }
    if (failed_trials == most_failed_trials) {
      throw Error(fmt::format("{} proposals in a row failed their trial, so the loop is not as its model says",
                              most_failed_trials),
                  "measure the delay and the interaction matrix again, or raise --margin");
    }
  }
}

}  // namespace

bool optimize(OptimizeOptions options) {
  if (options.input.at && !options.input.frames) options.input.frames = live_tuning_frames;
  options.input.takes_history = options.input.first_frame.has_value();
  if (!options.applies) {
    propose_tuning(options);
    return true;
  }

  if (!options.input.at || options.input.folder)
    throw InputError("--apply needs a running controller, and no recording", "give --at ADDRESS:PORT");
  if (options.input.first_frame) throw InputError("--apply works on the frames to come, so it takes no --first-frame");
  const control::Client client = analysis::client_for(*options.input.at, options.input.token_file);
  if (nlohmann::json::parse(client.status()).at("loop") != "closed")
    throw Error("the loop is not closed, so there is no residual to compare with", "tau0 ctl close");
  if (!options.is_continuous)
    return tune_once(options, client).value_or(TrialResult::Kind::kept) == TrialResult::Kind::kept;
  tune_continuously(options, client);
  return true;
}

}  // namespace tau0::tuning
