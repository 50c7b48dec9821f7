// Seeded random systems, parameters and frames.
#pragma once

#include <cstddef>
#include <random>
#include <vector>

#include "rtc/model/parameters.hpp"

namespace tau0::testing {

using Random = std::mt19937;
using Frame = std::vector<std::byte>;
using Frames = std::vector<Frame>;  ///< One for each sensor.

std::uint32_t pick(Random& random, std::uint32_t least, std::uint32_t most);
std::vector<float> scatter(Random& random, std::size_t count, float least, float most);

/// A full grid of windows, and `margin` more pixels to the right and below.
Sensor grid_sensor(std::uint32_t windows, std::uint32_t side, std::uint32_t margin = 0,
                   PixelType type = PixelType::u16);
Sensor slopes_sensor(std::uint32_t count);
/// Any size, with its subapertures anywhere and in any order.
Sensor random_sensor(Random& random, SensorType type, PixelType pixel_type);

/// Its frame timeout is out of reach of a loaded machine.
System make_system(std::vector<Sensor> sensors, const std::vector<std::uint32_t>& actuators,
                   Precision precision = Precision::f32);
System random_system(Random& random, Precision precision);

/// Loop closed; the limits are wide enough that few actuators reach them.
Parameters random_parameters(const System& system, Random& random);
/// The mirrors that take no offload have the modes in turn.
void set_random_basis(const System& system, Parameters& parameters, Random& random);
/// With a random interaction matrix.
void make_pseudo_open(Parameters& parameters, Random& random, double delay_frames);
/// A copy of the matrix with each entry multiplied by `factor(actuator, slope)`.
template <class Factor>
void rescale_matrix(Parameters& parameters, Factor factor) {
  const Matrix& old = *parameters.matrix;
  auto matrix = std::make_shared<Matrix>(old.outputs(), old.slopes());
  for (std::size_t a = 0; a < old.outputs(); ++a) {
    for (std::size_t i = 0; i < old.slopes(); ++i) matrix->stored()[a * old.slopes() + i] = old.at(a, i) * factor(a, i);
  }
  parameters.matrix = matrix;
}

/// Like an OCAM2's: four amplifiers at the top and four at the bottom take turns, after a row and `prescan` columns
/// each that are no image. The width is a multiple of 4, and the height is even.
Readout eight_amplifiers(const Sensor& sensor, std::uint32_t prescan);
/// What the camera sends, for one without packing.
Frame raw_frame(const Sensor& sensor, const Frame& image);

Frames random_frames(const System& system, Random& random);
void set_pixel(const Sensor& sensor, Frame& frame, std::size_t index, float value);

}  // namespace tau0::testing
