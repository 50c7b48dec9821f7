// Gives a running controller new parameters in one update, watches the residual frame by frame, and goes back to the
// old ones unless they prove themselves.
#pragma once

#include "rtc/formats/control/client.hpp"
#include "rtc/tools/analysis/watch.hpp"

namespace tau0::tuning {

struct Verdict {
  enum class Kind : std::uint8_t { kept, went_back, overruled };

  Kind kind = Kind::kept;
  std::string reason;                          ///< Unless they were kept.
  std::uint64_t version = 0;                   ///< That the new parameters had; 0 if they were not set.
  std::optional<analysis::Estimate> variance;  ///< Of the measured residual with them, if the trial came to its end.
};

/// `watch` has followed the closed loop with its present parameters. If somebody else changes the law, before or during
/// the trial, theirs stays. Throws Error if the controller cannot be reached.
Verdict try_out(const control::Client& client, const analysis::Loop& loop, const analysis::Watch& watch,
                const Parameters& tuned);

}  // namespace tau0::tuning
