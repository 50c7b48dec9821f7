// What a calibration measures by moving the mirrors: delays, amplitudes, the interaction matrix, and whether a
// reconstructor is sound.
#pragma once

#include "rtc/tools/calibration/patterns.hpp"
#include "rtc/tools/calibration/poke_sequencer.hpp"

namespace tau0::calibration {

struct Delay {
  /// The mean over the step response: 2 if a frame's command is wholly seen two frames on, and 2.3 if 70% of it is.
  double frames = 0;
  double error_frames = 0;
  StepTiming timing;                  ///< It waits for the slow sensors too.
  std::vector<double> step_response;  ///< From the step's own frame until it has settled.
  double amplitude = 0;               ///< Of the steps, to either side.

  [[nodiscard]] std::size_t settled_frames() const { return step_response.size() - 1; }
};

/// Measures and reports each mirror's. Throws Error if a sensor has no light, if the sensors do not see a mirror move,
/// or if it does not settle.
std::vector<Delay> measure_delays(PokeSequencer& sequencer, std::optional<double> amplitude);

/// A timing that waits for all of these mirrors.
StepTiming slowest_timing(std::span<const Delay> delays);

/// The gain at which an integrator goes unstable.
double critical_gain(double delay_frames);

/// Sums of squares over some slopes.
struct Powers {
  double signal = 0;  ///< Of a pattern.
  double noise = 0;   ///< Of one frame of push with one of pull.
};

/// The response to a few of the patterns at one amplitude.
struct ProbeResult {
  double amplitude = 0;
  Powers all;
  std::vector<Powers> sensors;
};

/// How far the growth of the slopes from half the amplitude may fall short of proportion.
constexpr double usual_shortfall = 0.04;

/// With `given` it only measures, and warns if that is beyond the linear range.
ProbeResult probe_amplitude(PokeSequencer& sequencer, const Patterns& patterns, const std::string& name,
                            const StepTiming& timing, double start, std::optional<double> given,
                            double most_shortfall = usual_shortfall);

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
  std::vector<Mirror> mirrors;    ///< With their grids, if those are known.
  algebra::Dense modes;           ///< A row each, over all mirrors' actuators; none for a zonal matrix.
  std::vector<double> responses;  ///< The expected length of each mode's slopes, if that is known.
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
  std::size_t columns = 0;  ///< Actuators, or modes.
  bool is_modal = false;
  std::vector<float> values;      ///< Slopes × columns. A dead column is zero.
  std::vector<std::size_t> dead;  ///< Columns whose response does not stand out of the noise.
  std::vector<MirrorRun> runs;
  std::vector<double> errors;  ///< The length of each column's error.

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

struct CheckResult {
  double size = 0;      ///< Of what comes back, along what was played: 1 is right, and −1 the wrong sign.
  double likeness = 0;  ///< The cosine of the angle between the two.
};

/// An amplitude for each mirror that is within the sensors' linear range.
std::vector<double> probe_mirrors(PokeSequencer& sequencer, std::span<const Delay> delays, std::optional<double> given);

/// `matrix` is actuators × slopes, and `amplitudes` are those of each mirror's random shapes. Tomography shares a shape
/// out among the mirrors, so only their joint effect comes back. Reports the result, or throws Error, with the likely
/// cause, if closing the loop would not be safe.
CheckResult check_reconstructor(PokeSequencer& sequencer, std::span<const float> matrix, std::span<const Delay> delays,
                                std::span<const double> amplitudes, bool is_tomographic);

/// The error to throw if the gain in force is too high for an integrator with these delays.
std::optional<Error> unsafe_gain_error(const RemoteLoop& loop, std::span<const Delay> delays, const CheckResult& check);

}  // namespace tau0::calibration
