// The seconds before a fault, as a recording of their own within the main one's folder. All failures are thrown.
#pragma once

#include <deque>

#include "rtc/formats/recording/change_log.hpp"
#include "rtc/formats/recording/description.hpp"
#include "rtc/formats/recording/frame_log.hpp"
#include "rtc/realtime/monitoring/journal.hpp"

namespace tau0::recording {

/// Writes the frames before the entry `end` at once, since the loop is overwriting them, and only then calls
/// `wait_for_changes`. The arrays are links to the main recording's, or copies where there are no links.
Losses write_dump(const std::filesystem::path& folder, Description description, const Telemetry& telemetry,
                  std::uint64_t end, const std::vector<std::string>& geometry, const Journal& journal,
                  const std::function<std::deque<ChangeRow>()>& wait_for_changes);

}  // namespace tau0::recording
