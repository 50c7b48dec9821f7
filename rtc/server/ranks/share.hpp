// One rank's part of a system: its sensors, and their columns of the matrix.
#pragma once

#include "rtc/formats/config/config.hpp"

namespace tau0::cluster {

struct Share {
  std::vector<std::size_t> sensors;  ///< By their indices in the whole system.
  Columns slopes;                    ///< Likewise.
  System system;                     ///< With all the mirrors.

  /// It reads from the whole, and keeps that.
  [[nodiscard]] std::shared_ptr<const Matrix> view_of(const std::shared_ptr<const Matrix>& whole) const;
  /// A set with which an engine gives this share's part of R·s.
  [[nodiscard]] Parameters parameters_of(const Parameters& whole, std::shared_ptr<const Matrix> matrix) const;
};

/// As the sensors' `rank` keys say, or else evenly and in order. Throws InputError if a rank would have no sensor.
std::vector<Share> share_out(const Config& config, unsigned ranks);

}  // namespace tau0::cluster
