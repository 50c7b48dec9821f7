// Tries new parameters on a running controller: sets them in one update, follows the residual frame by frame, and
// restores the old ones if it grows.
#pragma once

#include "rtc/formats/config/update.hpp"
#include "rtc/formats/control/client.hpp"
#include "rtc/tools/analysis/modal_accumulator.hpp"

namespace tau0::tuning {

struct TrialResult {
  enum class Kind : std::uint8_t { kept, reverted, overruled };

  Kind kind = Kind::kept;
  std::string reason;                          ///< Unless they were kept.
  std::uint64_t version = 0;                   ///< Of the new parameters; 0 if they were not set.
  std::optional<analysis::Estimate> variance;  ///< Of the measured residual with them, if the trial came to its end.
};

/// The settings that give a controller this gain, leak, filters and matrix. It writes the matrix to `path`.
std::vector<Setting> settings_of(const System& system, const Parameters& parameters, const std::filesystem::path& path);

/// `accumulator` has followed the closed loop with its present parameters. If another client changes the law, before or
/// during the trial, that change stays. Throws Error if the controller cannot be reached.
TrialResult run_trial(const control::Client& client, const analysis::Loop& loop,
                      const analysis::ModalAccumulator& accumulator, const Parameters& tuned);

}  // namespace tau0::tuning
