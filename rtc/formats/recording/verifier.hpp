// Runs a recording's pixels through an engine again, and compares each result with the recorded one, bit for bit.
#pragma once

#include <functional>

#include "rtc/formats/recording/change_log.hpp"
#include "rtc/formats/recording/description.hpp"

namespace tau0::recording {

struct Verification {
  std::uint64_t commands = 0;   ///< That were confirmed.
  std::uint64_t held = 0;       ///< Frames that came whole, and were held again for the same reason.
  std::uint64_t leading = 0;    ///< The first commands of one that began in mid-run, which the replay starts from.
  std::uint64_t unchecked = 0;  ///< Rows that are missing, and commands that lack something to be run again.
  std::string first_unchecked;  ///< Which, and why.
  std::string difference;       ///< The first; it ends the run. Empty if there is none.
};

using EngineMaker = std::function<std::unique_ptr<Engine>(const System&)>;

/// Throws InputError if the recording is damaged.
Verification verify(const std::filesystem::path& folder, const Description& description,
                    const EngineMaker& make_engine);

}  // namespace tau0::recording
