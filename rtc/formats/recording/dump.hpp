// Writes frames that the telemetry still has as a recording of their own, such as the seconds before a fault.
#pragma once

#include "rtc/formats/recording/change_log.hpp"
#include "rtc/formats/recording/description.hpp"
#include "rtc/formats/recording/frame_log.hpp"
#include "rtc/realtime/monitoring/journal.hpp"

namespace tau0::recording {

/// What a dump's frames refer to. The arrays that it names are in the dump's folder.
struct DumpedSets {
  StoredGeometry geometry;
  std::vector<ChangeRow> changes;
};

struct Dump {
  std::uint64_t rows = 0;
  std::optional<Extent> extent;
  Losses losses;
};

/// Writes the entries from the description's first up to `end` at once, since the loop is overwriting them. Only then
/// does it ask for the parameter sets from the first frame's on. All failures are thrown.
Dump write_dump(const std::filesystem::path& folder, const Description& description, const Telemetry& telemetry,
                std::uint64_t end, const Journal& journal,
                const std::function<DumpedSets(std::uint64_t first_version)>& store_sets);

}  // namespace tau0::recording
