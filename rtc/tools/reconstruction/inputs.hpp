// Reads and writes the files around an inversion, and converts other controllers' conventions to tau0's. All failures
// to read are InputErrors that name the file.
#pragma once

#include "rtc/formats/config/optics.hpp"
#include "rtc/tools/reconstruction/basis.hpp"
#include "rtc/tools/reconstruction/reconstructor.hpp"

namespace tau0::reconstruction {

/// How an interaction matrix is stored. One with more than two axes always has its actuators first.
struct Conventions {
  bool is_transposed = false;
  bool is_negated = false;
  bool is_interleaved = false;
  bool is_side_by_side = false;             ///< The slopes form a map, with x in its left half and y in its right.
  std::optional<std::string> valid_slopes;  ///< A mask or an index map of the stored slopes. The others are dropped.

  bool operator==(const Conventions&) const = default;
};

/// The size that the rest of the input implies.
struct ExpectedShape {
  std::optional<std::size_t> columns;
  std::string source;                ///< Of that number: "config.json has 241 actuators".
  std::vector<std::size_t> sensors;  ///< Each one's slopes; empty if they are not known.
};

struct InteractionFile {
  std::size_t slopes = 0;
  std::size_t columns = 0;
  std::vector<float> values;
  std::vector<std::string> warnings;

  [[nodiscard]] Interaction view() const { return {slopes, columns, values}; }
};

InteractionFile read_interaction(const std::string& name, const Conventions& conventions,
                                 const ExpectedShape& expected);

/// The file is actuators × modes, or has maps of these mirrors' grids. The result has a row for each mode.
algebra::Dense read_modes(const std::string& name, std::span<const Mirror> mirrors);
/// From such rows to actuators × modes. Each is scaled to an rms of 1 over the actuators that it moves.
void write_modes(const std::filesystem::path& path, algebra::Dense modes);
/// Likewise, as they are. `content` describes them in the header.
void write_transposed(const std::filesystem::path& path, const algebra::Dense& rows, const std::string& content);
/// The values that it writes.
std::vector<float> as_columns(const algebra::Dense& rows);

std::vector<double> read_gains(const std::string& name);

/// The slopes where a mask of this many has a 0.
std::vector<std::size_t> read_masked_slopes(const std::string& name, std::size_t slopes);

/// A mirror without a name for each mask or index map.
std::vector<Mirror> read_mirror_grids(std::span<const std::string> grids);
std::vector<Mirror> mirror_grids(const Optics& optics);
/// Puts the mirrors on these grids, if those have the same numbers of actuators.
void adopt_grids(std::span<Mirror> mirrors, std::span<const Mirror> grids);
/// In units of the pitch.
std::vector<ActuatorPosition> positions_on_grids(std::span<const Mirror> mirrors);

/// The layers and r0 of an analysis.json replace those of the optics, and so does its outer scale if it has one. Throws
/// InputError if it has no profile or no r0.
void adopt_profile(const std::filesystem::path& path, Optics& optics);

/// Parses "3,7-9".
std::vector<std::size_t> parse_list(const std::string& text);

}  // namespace tau0::reconstruction
