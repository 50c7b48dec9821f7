// Solves the equations of tomography, in one process or spread over ranks. With H the mirrors' influences and φ the
// turbulence's path in a science direction, both without piston, and s the slopes,
// R = (⟨HᵀH⟩ + penalty)⁻¹ · ⟨Hᵀ·cov(φ, s)⟩ · cov(s, s)⁻¹, where ⟨⟩ is the mean over the pupil and the directions.
#pragma once

#include <array>
#include <functional>
#include <string>

#include "rtc/base/algebra/process_grid.hpp"
#include "rtc/tools/reconstruction/layered_turbulence.hpp"

namespace tau0::reconstruction {

/// Gets the name of a step, and the share of it that is done.
using TaskProgress = std::function<void(const std::string& task, double share)>;

/// Plain data, so that ranks need no files. It holds only the slopes and actuators in use, in real pixels and commands.
struct TomographyProblem {
  struct Slope {
    std::size_t column = 0;  ///< Of the result.
    double noise_px2 = 0;
    double noise_with_previous_px2 = 0;  ///< A subaperture's y follows its x.
    std::array<double, 3> unsensed{};  ///< Its entry in orthonormal patterns of its sensor's slopes that are not used.
  };
  struct Sensor {
    Beam beam;
    algebra::Sparse taps;  ///< A row for each of the slopes.
    std::vector<Slope> slopes;
    double unsensed_px2 = 0;            ///< The enormous variance that stands for knowing nothing of those patterns.
    std::vector<std::uint8_t> is_used;  ///< In each of the results.
  };
  struct Actuator {
    Influence influence;
    std::size_t mirror = 0;
    std::size_t row = 0;  ///< Of the result.
  };
  struct Sizes {
    std::size_t results = 0;  ///< With none, the other ranks end.
    std::size_t rows = 0;
    std::size_t columns = 0;
  };

  Sizes sizes;
  TurbulenceProfile profile;
  std::vector<Sensor> sensors;
  std::vector<Actuator> actuators;
  std::vector<Xy> directions_arcsec;
  std::vector<Xy> points_m;  ///< Of the pupil, in each direction.
  double stroke_penalty = 0;
};

struct TomographySolution {
  std::vector<float> matrix;
  double removed_m2 = 0;  ///< Of the path's variance over the science field.
};

/// Throws MemoryShortage unless this host has room for its ranks' part of such a problem, and `more_bytes`.
void require_tomography_memory(const algebra::ProcessGrid& ranks, std::size_t slopes, std::size_t actuators,
                               const TomographyProblem::Sizes& sizes, double more_bytes = 0);

/// For rank 0. Throws InputError if a covariance is singular.
std::vector<TomographySolution> solve_tomography(TomographyProblem& problem, const algebra::ProcessGrid& ranks,
                                                 const TaskProgress& progress);

/// For each other rank: does its part of every problem, until rank 0 calls `dismiss_assistants`.
void assist_tomography(const algebra::ProcessGrid& ranks);
void dismiss_assistants(const algebra::ProcessGrid& ranks);

}  // namespace tau0::reconstruction
