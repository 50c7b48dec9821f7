// Cuts a reconstructor into the dense and low-rank blocks that take the fewest entries for an error. Off the loop.
#pragma once

#include <functional>

#include "rtc/model/compression/ordering.hpp"

namespace tau0::compression {

/// For each step of a sensor's readout, the slopes that it brings. No block spans two, so none waits for later pixels.
struct SlopeGroup {
  std::size_t sensor = 0;
  std::uint32_t rows = 0;  ///< Of the frame, that have arrived by then.
  std::vector<std::uint32_t> slopes;
};

std::vector<SlopeGroup> slope_groups(const System& system);

class Partitioner {
 public:
  /// Finds the order. The matrix must be in memory, and both must outlast this.
  Partitioner(const System& system, const Matrix& matrix);

  /// Each mirror's part for each sensor has at most `error` of its own Frobenius norm, and then is rounded to
  /// `entries`. Gives a dense form if it would take more than `most_bytes`. `progress` gets the share that is done.
  [[nodiscard]] CompressedMatrix partition(double error, Precision entries, std::size_t most_bytes,
                                           const std::function<void(double)>& progress) const;

 private:
  struct Columns {
    std::size_t sensor;
    Cluster cluster;
  };

  const System& system_;
  const Matrix& matrix_;
  CompressedMatrix order_;  ///< Without blocks.
  std::vector<Cluster> mirrors_;
  std::vector<Columns> groups_;
  std::vector<double> mean_squares_;  ///< Of the entries, by mirror and then sensor.
};

}  // namespace tau0::compression
