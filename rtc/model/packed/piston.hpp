// Takes each column's mean over a mirror out of that mirror's rows of a matrix. So no frame needs a sum across its
// actuators. Off the loop.
#pragma once

#include "rtc/model/packed/band_plan.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

class PistonRemover {
 public:
  PistonRemover(const BandPlan& plan, const Matrix& matrix) : matrix_(matrix) {
    std::vector<float> room(matrix.slopes());
    for (const MirrorLayout& mirror : plan.mirrors) {
      if (!mirror.removes_piston) continue;
      std::vector<double>& means = pistons_.emplace_back(mirror, std::vector<double>(room.size())).second;
      for (std::uint32_t a = mirror.first; a < mirror.end; ++a)
        std::ranges::transform(means, matrix.rows(a, room), means.begin(), std::plus());
      for (double& mean : means) mean /= mirror.end - mirror.first;
    }
  }

  /// As `Matrix::rows`. They are in `room` if any mirror has its piston removed.
  std::span<const float> rows(std::uint32_t first, std::span<float> room) const {  // NOLINT(modernize-use-nodiscard)
    const std::span<const float> given = matrix_.rows(first, room);
    if (pistons_.empty()) return given;
    if (given.data() != room.data()) std::ranges::copy(given, room.begin());
    const std::size_t slopes = matrix_.slopes();
    const auto end = static_cast<std::uint32_t>(first + room.size() / slopes);
    for (const auto& [mirror, means] : pistons_) {
      for (std::uint32_t a = std::max(first, mirror.first); a < std::min(end, mirror.end); ++a) {
        float* row = &room[(a - first) * slopes];
        for (std::size_t i = 0; i < slopes; ++i) row[i] = static_cast<float>(row[i] - means[i]);
      }
    }
    return room;
  }

 private:
  const Matrix& matrix_;
  std::vector<std::pair<MirrorLayout, std::vector<double>>> pistons_;
};

}  // namespace tau0
