// Identifies a controller's law from its slopes and commands. The law is exact arithmetic, so a fit of the right form
// leaves only rounding, and no convention of signs, units or timing has to be trusted.
#pragma once

#include "rtc/tools/analysis/outside_frames.hpp"

namespace tau0::analysis {

constexpr int most_shift_frames = 6;
constexpr double exact_misfit = 1e-6;

/// Of one actuator or mode: x[k] = constant + Σ feedback[i]·x[k − 1 − i] + Σ inputs[i]·u[k − i].
struct OutputFit {
  std::vector<double> feedback, inputs;  ///< Empty if it does not move.
  double constant = 0;
  double step_rms = 0;  ///< Of x[k] − x[k − 1].
  double misfit = 1;    ///< The share of that step's variance that is left.
};

struct LawFit {
  algebra::Dense matrix;      ///< Outputs × slopes: it gives u.
  algebra::Dense to_outputs;  ///< Modes × actuators: it gives x. Empty if the outputs are the actuators.
  int shift = 0;              ///< By how many rows the commands follow the slopes that they were made from.
  double misfit = 1;          ///< The median output's.
  std::vector<OutputFit> outputs;
  /// Whether the slopes tell more of the commands than their own past does. A vibration alone would not show that.
  bool is_related = false;

  /// The median over the outputs that move.
  [[nodiscard]] double typical(const std::function<double(const OutputFit&)>& figure) const;
};

/// Finds the shift, and for each output a leaky integrator; or an IIR filter, if only that is exact.
LawFit fit_law(const Sample& sample, algebra::Dense matrix, algebra::Dense to_outputs = {});

/// Finds the matrix too, by least squares. The misfit is 1 if the sample has too few frames for that.
LawFit fit_law_and_matrix(const Sample& sample);

/// Up to so many of the indices, evenly spread.
std::vector<std::size_t> spread(const std::vector<std::size_t>& indices, std::size_t most);

}  // namespace tau0::analysis
