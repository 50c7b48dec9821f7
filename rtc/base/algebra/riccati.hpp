// The discrete algebraic Riccati equation of a steady-state Kalman filter, by LAPACK.
#pragma once

#include <optional>

#include "rtc/base/algebra/dense.hpp"

namespace tau0::algebra {

/// Replaces `rows` with rows·square⁻¹. Returns false if the matrix is singular.
[[nodiscard]] bool divide(Dense& rows, Dense square);

/// The covariance P = A·(P⁻¹ + Cᵀ·R⁻¹·C)⁻¹·Aᵀ + Q of the predicted state's error, from A, Cᵀ·R⁻¹·C and Q.
/// Nothing unless the filter that it gives is stable.
std::optional<Dense> solve_riccati(const Dense& transition, Dense information, Dense process_noise);

}  // namespace tau0::algebra
