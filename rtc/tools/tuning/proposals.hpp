// What both kinds of `tau0 optimize` need to show a proposal, and to wait for a loop to try it on.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rtc/formats/control/client.hpp"
#include "rtc/tools/analysis/loop.hpp"

namespace tau0::tuning {

constexpr const char* optimize_name = "optimize.json";
constexpr const char* delay_hint = "give --delay FRAMES, from tau0 calibrate delay; or --optics FILE";

/// The arguments of `tau0 ctl set`.
std::vector<std::string> words_of(std::span<const Setting> settings);
/// What to tell a user whose proposal was not applied. Without words, it was not written either.
std::string how_to_apply(const analysis::Loop& loop, const std::optional<std::string>& at,
                         std::span<const std::string> words);

/// Throws unless the options name a running controller, whose loop is closed.
control::Client client_for_trials(const analysis::TelemetryOptions& options);
/// Runs rounds while the loop is closed, until the run ends or a signal asks for a stop. Each returns how many trials
/// in a row have failed; at the third, this throws Error.
void repeat_rounds(const control::Client& client, const std::function<int()>& round);

}  // namespace tau0::tuning
