// One layer of von Kármán turbulence, without end and without a period: any patch of it can be asked for, and patches
// agree where they overlap.
//
// The spectrum (f² + 1/L₀²)^(−11/6) is a weighted integral of Gaussians over their width. So the layer is a sum of
// white noises, each blurred to one width: two widths to an octave, up to the outer scale. Each octave is made on a
// grid that is half as fine as that of the one before.
#pragma once

#include <cstdint>
#include <vector>

#include "sim/optics/counter_rng.hpp"

namespace tau0::sim {

/// A square of samples, row-major.
struct Patch {
  std::int64_t left = 0;
  std::int64_t top = 0;
  std::size_t side = 0;
  std::vector<float> path_nm;
};

class Screen {
 public:
  Screen(double r0_m, double outer_scale_m, double spacing_m, std::uint64_t key);

  [[nodiscard]] double spacing_m() const noexcept { return spacing_m_; }
  [[nodiscard]] Patch patch(std::int64_t left, std::int64_t top, std::size_t side) const;

 private:
  struct Blur {
    std::vector<float> taps;  ///< Used along both axes, they give noise this width's variance.
    std::uint64_t key = 0;
  };

  void add_noise(const Blur& blur, Patch& patch) const;

  double spacing_m_;
  CounterRng rng_;
  std::vector<std::vector<Blur>> octaves_;  ///< The finest first.
};

}  // namespace tau0::sim
