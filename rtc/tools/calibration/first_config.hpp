// Writes the first configuration of a bench that is not calibrated, from what its data sheets say.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace tau0::calibration {

struct Hardware {
  std::optional<double> rate_hz;
  bool is_lock_step = false;
  std::optional<std::string> source;
  std::optional<std::uint32_t> width;
  std::optional<std::uint32_t> height;
  std::optional<std::string> pixel_type;
  std::optional<std::string> sink;
  std::optional<std::uint32_t> actuators;
  std::optional<double> limit;
  std::optional<double> low;  ///< With `high`, in place of the limit.
  std::optional<double> high;
  std::optional<double> max_step;
  std::optional<std::string> offset;  ///< A file, or a number.
  std::optional<std::string> grid;

  bool operator==(const Hardware&) const = default;
};

/// It overwrites nothing, and writes only what a controller would accept. Returns the file. Throws InputError.
std::filesystem::path write_first_config(const Hardware& hardware, const std::filesystem::path& folder);

}  // namespace tau0::calibration
