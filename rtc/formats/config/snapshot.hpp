// A running loop's configuration as it is in force: one that starts a controller which gives the same commands.
#pragma once

#include "rtc/formats/config/config.hpp"
#include "rtc/model/keys.hpp"

namespace tau0 {

struct SnapshotArray {
  std::string key;
  std::string file;  ///< What the text calls it.
  Shape shape;
  std::span<const float> values;  ///< Empty for the control matrix.
};

struct Snapshot {
  std::string text;
  std::vector<SnapshotArray> arrays;  ///< Views of the configuration and the set, in tau0's own order and sign.
};

/// It leaves the disturbance out, since that is tied to this run's frame numbers.
Snapshot snapshot_of(const Config& config, const Parameters& set, bool has_matrix);

/// The name in a configuration's folder of a key's array.
std::string file_for_key(const System& system, const LiveKey& key);
/// With several sensors, "dark.fits" becomes "dark-NAME.fits".
std::filesystem::path file_for_sensor(const std::filesystem::path& file, const System& system, std::size_t sensor);

}  // namespace tau0
