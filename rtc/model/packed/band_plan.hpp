// Cuts a system's frames into bands and fixes their order. The plan follows from the geometry alone, so every sum is
// taken in the same order however the pixels arrive.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "rtc/model/packed/layout.hpp"
#include "rtc/model/system.hpp"

namespace tau0 {

/// The last band is about one row of windows. Going back from it, each is `growth` times as tall, so that an engine
/// which needs under 1/growth of the readout for a whole frame is done with each band before the next has come.
struct BandPolicy {
  double growth = 1.3;
  double smallest_share = 0;  ///< Of a sensor's rows: bands that come closer together than a hand-off takes only queue.
  double largest_share = 0.125;  ///< Of a sensor's rows: the first band must come early enough to start on.
  std::uint32_t max_columns = 4096;
};

/// What one row of filter, project and limit stages works on.
struct LawPlan {
  std::vector<MirrorLayout> mirrors;
  std::uint32_t outputs = 0;
  std::uint32_t padded_outputs = 0;
  TableLayout tables;
};

/// Its own law is that of the matrix's outputs.
struct BandPlan : LawPlan {
  BandPlan(const System& system, const BandPolicy& policy);

  [[nodiscard]] const LawPlan& actuator_law() const noexcept { return projected ? *projected : *this; }
  /// From the start of the first image row with a pixel of the band, to the end of the last.
  [[nodiscard]] std::pair<std::size_t, std::size_t> pixel_range(const Band& band) const noexcept;

  std::vector<SensorLayout> sensors;
  std::vector<Band> bands;                       ///< In order of arrival, if all cameras read out together.
  std::vector<std::uint32_t> subaperture_pixel;  ///< Each subaperture's first pixel, rising within a band; padded.
  std::vector<std::uint32_t> column_of_slope;    ///< From the user's slope order.
  std::uint32_t padded_columns = 0;
  std::uint32_t slow_columns = 0;  ///< The slow sensors' bands come first, since their frames are there from the start.
  std::optional<LawPlan> projected;  ///< That of the actuators, if the outputs are modes.
  std::size_t table_size = 0;
};

}  // namespace tau0
