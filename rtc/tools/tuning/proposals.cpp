#include "rtc/tools/tuning/proposals.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rtc/base/clock.hpp"
#include "rtc/base/console.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/stop_signal.hpp"

namespace tau0::tuning {
namespace {

constexpr int most_failed_trials = 3;

std::string shell_word(const std::string& word) {
  if (word.find_first_of(" \t\n'\"\\$`&|;<>()[]{}*?!#~") == std::string::npos) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return quoted + "'";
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

}  // namespace

std::vector<std::string> words_of(std::span<const Setting> settings) {
  return mapped(settings, [](const Setting& setting) {
    return setting.key + "=" + (setting.upload.empty() ? setting.text : setting.upload.string());
  });
}

std::string how_to_apply(const analysis::Loop& loop, const std::optional<std::string>& at,
                         std::span<const std::string> words) {
  if (loop.is_outside) {
    return words.empty() ? "--out DIR writes the proposal\n"
                         : "optimize.json has the proposal, as tau0's settings; its arrays have the signs and units of "
                           "this telemetry\n";
  }
  if (words.empty()) return "nothing was changed: --out DIR writes the proposal, and --at with --apply tries it\n";
  std::string command = at ? fmt::format("tau0 ctl --at {} set", shell_word(*at)) : "tau0 ctl set";
  for (const std::string& word : words) command += fmt::format(" {}", shell_word(word));
  return "nothing was changed; this applies the proposal, without a trial:\n  " + command + "\n";
}

control::Client client_for_trials(const analysis::TelemetryOptions& options) {
  if (!options.at || options.folder || options.outside != analysis::OutsideOptions()) {
    throw InputError("--apply needs a running controller, and no recording or other controller's telemetry",
                     "give --at ADDRESS:PORT; or --out DIR, to write the proposal");
  }
  if (options.first_frame) throw InputError("--apply works on the frames to come, so it takes no --first-frame");
  control::Client client(*options.at, options.token_file);
  if (nlohmann::json::parse(client.status()).at("loop") != "closed")
    throw Error("the loop is not closed, so there is no residual to compare with", "tau0 ctl close");
  return client;
}

void repeat_rounds(const control::Client& client, const std::function<int()>& round) {
  int failed_trials = 0;
  for (bool is_first = true; is_first || wait_until_closed(client); is_first = false) {
    try {
      failed_trials = round();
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
      throw Error(
          fmt::format("{} proposals in a row failed their trial, so the loop is not as its model says",
                      most_failed_trials),
          "measure the delay and the interaction matrix again; for gains and notches, a larger --margin may do");
    }
  }
}

}  // namespace tau0::tuning
