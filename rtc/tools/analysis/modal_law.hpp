// A controller's parameters as a modal control law: one filter, one delay, and a gain for each mode.
#pragma once

#include "rtc/tools/analysis/loop_response.hpp"
#include "rtc/tools/analysis/modes.hpp"
#include "rtc/tools/analysis/telemetry_reader.hpp"

namespace tau0::analysis {

struct ModalLaw {
  Filter filter;
  double delay_frames = 0;
  std::vector<double> gains;
  std::vector<std::size_t> mirrors;  ///< Those that the matrix drives.
};

/// Throws InputError for POLC, or unless those mirrors have the same filter and delay.
ModalLaw modal_law_of(const Loop& loop, const Modes& modes);

/// As the engine applies it, without the piston of a mirror that has it removed.
algebra::Dense matrix_in_force(const System& system, const Parameters& parameters);

/// Whether the gain, the leak, the filters, the matrix and the use of POLC are the same.
bool has_same_law(const System& system, const Parameters& one, const Parameters& other);

bool is_zero_row(const Matrix& matrix, std::size_t actuator);

}  // namespace tau0::analysis
