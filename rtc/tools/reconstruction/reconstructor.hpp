// A reconstructor (control matrix) with what is known of its making, and its summary and files.
#pragma once

#include <filesystem>
#include <optional>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/model/system.hpp"

namespace tau0::reconstruction {

/// A view of an interaction matrix: slopes × actuators (or × modes), row-major, in tau0's order and sign.
struct Interaction {
  std::size_t slopes = 0;
  std::size_t actuators = 0;
  std::span<const float> values;

  [[nodiscard]] float at(std::size_t slope, std::size_t actuator) const { return values[slope * actuators + actuator]; }
};

/// An interaction matrix without the noise far from each actuator's influence.
struct Denoised {
  std::vector<float> values;
  double share = 0;          ///< Of the entries in use, which lost their noise.
  double rms = 0;            ///< Of what they lost.
  std::size_t patterns = 0;  ///< Matrices of rank 1 that stay in those entries.
  std::vector<std::size_t> whole_actuators;
  std::vector<std::size_t> whole_slopes;
  double noise_floor = 0;  ///< The largest singular value of the noise that is left.
};

/// An array that the loop needs beside its control matrix.
struct Companion {
  std::string key;   ///< In the configuration.
  std::string name;  ///< Its file's name ends in this.
  std::vector<std::size_t> shape;
  std::string content;  ///< For its file's header.
  std::vector<float> values;
};

struct Reconstructor {
  std::size_t actuators = 0;
  std::size_t slopes = 0;
  std::vector<float> matrix;  ///< Actuators (or `modes`) × slopes, signed like the pseudo-inverse.
  std::string method;
  std::vector<double> singular_values;  ///< All, the largest first. Tomography has none.
  std::size_t kept = 0;                 ///< How many of them the matrix uses.
  double noise = 0;                     ///< Of an entry of the interaction matrix, given or estimated; 0 if unknown.
  std::vector<std::size_t> dead;        ///< Actuators, whose rows are zero.
  std::vector<std::size_t> slaved;
  std::optional<Denoised> denoised;  ///< What was inverted, if not the matrix as it was given.
  algebra::Dense basis;              ///< The modes, a row each, if there were any.
  std::vector<std::string> notes;    ///< Lines for the summary.
  std::vector<std::string> warnings;
  // For tomography: the measured interaction matrix over the model's, for each sensor and mirror; 1 if not fitted.
  std::vector<double> sensor_gains;
  std::vector<double> mirror_gains;
  // For a modal loop, whose matrix has a row for each mode of `basis`.
  std::size_t modes = 0;
  std::vector<std::size_t> unseen;  ///< Modes, whose rows are zero.
  std::vector<ModeBlock> blocks;
  std::string basis_content;  ///< For its file's header.
  std::vector<Companion> companions;
};

/// Throws InputError unless a matrix with this largest entry suits the controller's sums.
void require_f32_range(double largest);

/// A few lines for the terminal, without the warnings.
std::string summary(const Reconstructor& reconstructor);

/// The file for the singular values and the lists of actuators: "matrix.fits" gives "matrix.fits.json".
std::filesystem::path side_file(const std::filesystem::path& path);

/// The matrix, as a configuration takes it, and its side file.
void write(const std::filesystem::path& path, const Reconstructor& reconstructor);

/// "3, 7 to 9, 12".
std::string describe_list(std::span<const std::size_t> rising);

}  // namespace tau0::reconstruction
