// A controller's parameters as a control law for each mode: a filter, a delay and a gain.
#pragma once

#include "rtc/tools/analysis/loop_response.hpp"
#include "rtc/tools/analysis/modes.hpp"
#include "rtc/tools/analysis/telemetry_reader.hpp"

namespace tau0::analysis {

struct ModalLaw {
  std::vector<Dynamics> dynamics;  ///< In a zonal loop they are all the same.
  /// The loop gains, at the sensors' `optical_gains`. An open mode's is 0.
  std::vector<double> gains;
  std::vector<std::size_t> mirrors;  ///< Those that the matrix drives.
  bool is_gain_in_doubt = false;     ///< See `has_varying_gain`.

  /// The median of the modes'.
  [[nodiscard]] double delay_frames() const;
};

/// Throws InputError if a predictor or a plug-in has the filter's place.
void require_own_filter(const System& system, const Parameters& parameters);

/// Throws as that does, for POLC, or if mirrors that share a mode differ in their law or their delay. In a zonal loop
/// they share all modes.
ModalLaw modal_law_of(const Loop& loop, const Modes& modes);

/// Whether a sensor's gain may follow the residual, as a pyramid's does.
bool has_varying_gain(const System& system);

/// The sensors' sensitivity to each of so many modes, relative to the interaction matrix's, while these parameters are
/// in force. The residuals are divided by it, frame by frame. It is `controller.optical_gain`, or else 1.
std::vector<double> optical_gains(const Parameters& parameters, std::size_t modes);

/// Of a zonal loop: as the engine applies it, without the piston of a mirror that has it removed.
algebra::Dense matrix_in_force(const System& system, const Parameters& parameters);

/// Whether the gains, the leaks, the filters, the matrix, the basis, the use of POLC and the predictor are the same.
/// The optical gains may differ: they keep the loop gains as they are.
bool has_same_law(const System& system, const Parameters& one, const Parameters& other);

bool is_zero_row(const Matrix& matrix, std::size_t row);

}  // namespace tau0::analysis
