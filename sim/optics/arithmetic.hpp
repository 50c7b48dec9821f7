// The two operations that the optics spend their time in: products of small matrices, and turning paths into fields.
#pragma once

#include <numbers>
#include <span>

namespace tau0::sim {

constexpr double full_turn = 2 * std::numbers::pi;
constexpr double radians_per_degree = full_turn / 360;
constexpr double fwhm_per_sigma = 2.3548200450309493;  ///< Of a Gaussian.

/// Call it before other threads start, since it briefly changes the environment. Throws Error without OpenBLAS.
void load_blas();

// Matrices are row-major. `inner` is the left one's columns and the right one's rows.
void multiply(std::span<const float> left, std::span<const float> right, std::size_t inner, std::span<float> product);
void multiply_add(std::span<const float> left, std::span<const float> right, std::size_t inner, std::span<float> sum);

/// amplitude·exp(2πi·path / wavelength): all real parts, and then all imaginary ones.
void make_field(std::span<const float> amplitude, std::span<const float> path_nm, double wavelength_nm,
                std::span<float> field);

}  // namespace tau0::sim
