// Measures an interaction matrix, a mirror at a time.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rtc/tools/calibration/amplitude.hpp"

namespace tau0::calibration {

struct PokeOptions {
  std::string method{method_names[0]};
  std::optional<std::string> modes;   ///< A file of actuators × modes.
  std::optional<double> amplitude;    ///< Without it, each mirror's is found by probing.
  std::optional<std::size_t> frames;  ///< For each shape and sign; without it, as many as the noise asks for.
};

struct InteractionPlan {
  /// Reads the modes. Throws InputError.
  InteractionPlan(const PokeOptions& pokes, const System& system);

  const PokeOptions& options;
  Method method;
  algebra::Dense modes;  ///< A row each, over all mirrors' actuators; none for a zonal matrix.
};

/// The measurement of a mirror's actuators, or of the modes that move it most.
struct MirrorRun {
  std::size_t mirror = 0;
  double amplitude = 0;
  std::size_t shapes = 0;
  std::size_t frames = 0;
  double column_length = 0;  ///< Of a typical column.
  double error_share = 0;    ///< The error, as a share of that length.
  double noise = 0;          ///< The rms error of an entry.
};

struct MeasuredInteraction {
  std::size_t slopes = 0;
  std::size_t columns = 0;        ///< Actuators, or modes.
  std::vector<float> values;      ///< Slopes × columns. A dead column is zero.
  std::vector<std::size_t> dead;  ///< Columns whose response does not stand out of the noise.
  bool is_modal = false;
  std::vector<MirrorRun> runs;

  [[nodiscard]] Shape shape() const { return {slopes, columns}; }
  /// For a file's header.
  [[nodiscard]] std::string content() const {
    return is_modal ? "interaction matrix, slopes x modes" : "interaction matrix, slopes x actuators";
  }
};

/// `delays` has one for each mirror. Reports the result, or throws Error rather than return a matrix that is mostly
/// noise.
MeasuredInteraction measure_interaction(PokeSequencer& sequencer, std::span<const Delay> delays,
                                        const InteractionPlan& plan);

}  // namespace tau0::calibration
