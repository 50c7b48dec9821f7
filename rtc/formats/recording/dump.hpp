// The seconds before a fault, as a recording of their own within the main one's folder. All failures are thrown.
#pragma once

#include <deque>

#include "rtc/formats/recording/change_log.hpp"
#include "rtc/formats/recording/description.hpp"
#include "rtc/formats/recording/frame_log.hpp"
#include "rtc/realtime/monitoring/journal.hpp"

namespace tau0::recording {

class Dump {
 public:
  /// Writes the frames before the entry `end` at once, since the loop is overwriting them.
  Dump(std::filesystem::path folder, Description description, const Telemetry& telemetry, std::uint64_t end);

  /// Adds the rest. The arrays are links to the main recording's, or copies where there are no links.
  void complete(const std::vector<std::string>& geometry, const std::deque<ChangeRow>& changes, const Journal& journal);

  [[nodiscard]] const std::filesystem::path& folder() const noexcept { return folder_; }
  [[nodiscard]] const Losses& losses() const noexcept { return losses_; }

 private:
  void share(const std::vector<std::string>& arrays) const;

  std::filesystem::path folder_;
  Description description_;
  Losses losses_;
  std::uint64_t first_version_ = 0;
};

}  // namespace tau0::recording
