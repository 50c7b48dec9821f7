// A reconstructor (control matrix) with what is known of its making, and its summary and files.
#pragma once

#include <filesystem>

#include "rtc/base/algebra/dense.hpp"

namespace tau0::reconstruction {

/// A view of an interaction matrix: slopes × actuators (or × modes), row-major, in tau0's order and sign.
struct Interaction {
  std::size_t slopes = 0;
  std::size_t actuators = 0;
  std::span<const float> values;

  [[nodiscard]] float at(std::size_t slope, std::size_t actuator) const { return values[slope * actuators + actuator]; }
};

struct Reconstructor {
  std::size_t actuators = 0;
  std::size_t slopes = 0;
  std::vector<float> matrix;  ///< Actuators × slopes, signed like the pseudo-inverse.
  std::string method;
  std::vector<double> singular_values;  ///< All, the largest first. Tomography has none.
  std::size_t kept = 0;                 ///< How many of them the matrix uses.
  double noise = 0;                     ///< Of an entry of the interaction matrix, given or estimated; 0 if unknown.
  std::vector<std::size_t> dead;        ///< Actuators, whose rows are zero.
  std::vector<std::size_t> slaved;
  algebra::Dense basis;            ///< The modes, a row each, if there were any.
  std::vector<std::string> notes;  ///< Lines for the summary.
  std::vector<std::string> warnings;
};

/// A few lines for the terminal, without the warnings.
std::string summary(const Reconstructor& reconstructor);

/// The file for the singular values and the lists of actuators: "matrix.fits" gives "matrix.fits.json".
std::filesystem::path side_file(const std::filesystem::path& path);

/// The matrix, as a configuration takes it, and its side file.
void write(const std::filesystem::path& path, const Reconstructor& reconstructor);

/// "3, 7 to 9, 12".
std::string describe_list(std::span<const std::size_t> rising);

}  // namespace tau0::reconstruction
