// A parameter set: all that may change between two frames, in the order and units that the user gave.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "rtc/base/pages.hpp"
#include "rtc/model/parameter_table.hpp"
#include "rtc/model/system.hpp"

namespace tau0 {

/// A large array, which parameter sets share until it changes.
using SharedArray = std::shared_ptr<const std::vector<float>>;

/// A reconstructor of outputs (actuators or modes) × slopes. It keeps the order of its file, because a transposed copy
/// would take as much memory again. Or it stays in its file, and is read as it is packed: then only `rows` may be used.
class Matrix {
 public:
  Matrix(std::size_t outputs, std::size_t slopes, bool stored_transposed = false)
      : outputs_(outputs),
        slopes_(slopes),
        output_stride_(stored_transposed ? 1 : slopes),
        slope_stride_(stored_transposed ? outputs : 1),
        pages_(outputs * slopes * sizeof(float)) {}
  /// One that is these rows, without a copy.
  Matrix(std::size_t outputs, SharedArray rows)
      : outputs_(outputs),
        slopes_(rows->size() / outputs),
        output_stride_(slopes_),
        slope_stride_(1),
        shared_(std::move(rows)) {}
  /// It fills whole rows, from this output's on, with finite values; or it throws InputError.
  using RowReader = std::function<void(std::size_t first_output, std::span<float> rows)>;
  Matrix(std::size_t outputs, std::size_t slopes, RowReader reader)
      : outputs_(outputs), slopes_(slopes), output_stride_(slopes), slope_stride_(1), reader_(std::move(reader)) {}

  /// Consecutive rows. They are copied into `room`, which has just their size, unless they are stored so already.
  [[nodiscard]] std::span<const float> rows(std::size_t first_output, std::span<float> room) const;

  [[nodiscard]] std::size_t outputs() const noexcept { return outputs_; }
  [[nodiscard]] std::size_t slopes() const noexcept { return slopes_; }
  [[nodiscard]] float at(std::size_t output, std::size_t slope) const noexcept {
    return stored()[output * output_stride_ + slope * slope_stride_];
  }
  [[nodiscard]] std::span<float> stored() noexcept {
    return {pages_.as<float>(), pages_.bytes().size() / sizeof(float)};
  }
  [[nodiscard]] std::span<const float> stored() const noexcept {
    if (shared_) return *shared_;
    return {pages_.as<float>(), pages_.bytes().size() / sizeof(float)};
  }

 private:
  std::size_t outputs_;
  std::size_t slopes_;
  std::size_t output_stride_;
  std::size_t slope_stride_;
  Pages pages_;
  SharedArray shared_;
  RowReader reader_;
};

struct CompressedMatrix;

/// The reconstructor for the time that a sensor is lost.
struct PreparedMatrix {
  SharedArray values;                    ///< Outputs × slopes, or null.
  std::shared_ptr<const Matrix> matrix;  ///< Derived: those.
  SharedArray product;                   ///< Derived: as POLC has it.
};

/// How a truth sensor moves the other sensors' references. No engine reads it.
struct TruthLaw {
  SharedArray matrix;  ///< All slopes × its own. Without one, nothing moves.
  double gain = 0.3;
  std::uint32_t frames = 1;
  double max_slope = 1;
  double max_share = 0.25;
};

struct SensorCalibration : SensorScalars {
  std::vector<float> dark;               ///< One for each pixel.
  std::vector<float> flat;               ///< One for each pixel.
  std::vector<float> reference;          ///< One for each slope.
  std::vector<float> spot;               ///< Weights or a template: one for all subapertures, or one for each.
  std::vector<float> bad_pixels;         ///< Empty, or not 0 for each pixel that is masked.
  std::vector<float> window_thresholds;  ///< Empty, or one for each subaperture.
  /// Derived, or empty: what the non-common-path aberrations (NCPA) add to the reference.
  std::vector<float> ncpa_slopes;
  /// The supervisor's, for each window or for none: it is dark at or below this flux, as it is at `min_flux`.
  std::vector<float> floors;
  // A slow sensor's filter on its slopes, in rising powers of 1/z. The denominator starts with 1.
  std::vector<float> numerator{1};
  std::vector<float> denominator{1};
  PreparedMatrix without;
  /// Empty, or what the truth sensors have added to the reference.
  std::vector<float> truth_offset;
  TruthLaw truth;
  std::uint32_t spot_frames = 0;  ///< The supervisor renews the spot from the mean of so many; 0 for never.

  [[nodiscard]] std::size_t filter_order() const noexcept { return std::max(numerator.size(), denominator.size()) - 1; }
  [[nodiscard]] bool is_bad(std::size_t pixel) const noexcept { return !bad_pixels.empty() && bad_pixels[pixel] != 0; }
  [[nodiscard]] bool thresholds_windows() const noexcept { return peak_share > 0 || !window_thresholds.empty(); }
  /// What is subtracted from the slopes.
  [[nodiscard]] std::vector<float> moved_reference() const;
};

/// What a mirror's control law has beside the gain and the leak.
struct MirrorLaw : MirrorScalars {
  // A filter from the correction to the state, in rising powers of 1/z. The denominator starts with 1.
  std::vector<float> numerator{1};
  std::vector<float> denominator{1, -1};
  std::vector<float> offload;  ///< Its actuators × those of the offloaded mirror.
  // Each of these may be empty.
  std::vector<float> range;     ///< Each actuator's low, and then each one's high. `limit` is their largest magnitude.
  std::vector<float> disabled;  ///< Not 0 for such an actuator.
  std::vector<float> slaved;    ///< Likewise.
  /// For each of the `neighbour_sides`: each actuator's neighbour within this mirror, or else the actuator itself.
  std::vector<float> neighbours;

  [[nodiscard]] bool has_coupled_limits() const noexcept { return max_difference > 0 || max_stroke > 0; }
  [[nodiscard]] bool is_disabled(std::size_t a) const noexcept { return !disabled.empty() && disabled[a] != 0; }
  [[nodiscard]] bool is_slaved(std::size_t a) const noexcept {
    return !slaved.empty() && slaved[a] != 0 && !is_disabled(a);
  }
  [[nodiscard]] bool is_active(std::size_t a) const noexcept { return !is_disabled(a) && !is_slaved(a); }
  [[nodiscard]] bool is_integrator() const noexcept {
    return numerator.size() == 1 && numerator[0] == 1 && denominator.size() == 2 && denominator[1] == -1;
  }
};

/// Pseudo open-loop control (POLC).
struct PseudoOpenLoop {
  SharedArray interaction;  ///< Slopes × actuators. No engine reads it.
  SharedArray product;      ///< The matrix times that; null turns it off.
  double delay_frames = 2;
};

/// A linear predictor of the pseudo open-loop signal. Its sources are the outputs, and then its own states.
struct Predictor {
  SharedArray weights;      ///< Outputs × sources × `predictor_depth`. Without it, there is no predictor.
  SharedArray sources;      ///< Outputs × sources.
  SharedArray newest;       ///< For each output.
  SharedArray states;       ///< States × (outputs + states), or null.
  SharedArray start;        ///< Derived: states × outputs, which gives the states for a constant signal.
  SharedArray interaction;  ///< Slopes × actuators. No fast engine reads it.
  SharedArray product;      ///< Derived: the matrix times that, without the pistons that mirrors remove.
  double delay_frames = 2;
  bool is_enabled = true;

  [[nodiscard]] bool is_on() const noexcept { return weights && is_enabled; }
  /// Those that decide the commands.
  static constexpr std::array<SharedArray Predictor::*, 6> packed_arrays() noexcept {
    return {&Predictor::weights, &Predictor::sources, &Predictor::newest,
            &Predictor::states,  &Predictor::start,   &Predictor::product};
  }
};

/// Of a plug-in's parameter, which is one or the other.
struct PluginValue {
  double number = 0;
  SharedArray array;
};

/// Modal control. Each vector has a value for every mode or block, or is empty for the defaults.
struct ModalControl {
  SharedArray basis;    ///< Actuators × modes.
  SharedArray inverse;  ///< Derived: its pseudo-inverse, modes × actuators, without the pistons that mirrors remove.
  std::vector<float> gain;
  std::vector<float> leak;
  std::vector<float> limit;
  std::vector<float> optical_gain;
  std::vector<float> ncpa;
  std::vector<BlockScalars> blocks;
};

/// A command channel that plays a row for each frame number.
struct Disturbance {
  SharedArray sequence;  ///< Rows × actuators; null for none.
  std::uint32_t first_frame = 0;
  std::uint32_t repeat = 1;
};

/// When the supervisor steps in. A count of 0 turns a guard off.
struct Safety {
  double saturated_share = 0.5;  ///< A frame is saturated if more than this share of some mirror is at a limit.
  std::uint32_t saturated_frames = 100;
  std::uint32_t unsent_frames = 1000;
  std::vector<std::vector<float>> shapes;  ///< For each mirror, or for none. A mirror without one has an empty one.
  std::uint32_t runaway_frames = 100;
  std::uint32_t frozen_frames = 5;
  double min_light = 0.05;
  double walk_share = 0.05;

  [[nodiscard]] bool has_shapes() const noexcept {
    return std::ranges::any_of(shapes, [](const auto& shape) { return !shape.empty(); });
  }
};

/// Where a loop goes on from, in place of where it was.
struct Resumption {
  std::vector<float> command;  ///< What the mirrors have.
  /// Up to `history_depth` states, the newest first. The oldest stands for those before it, and none for zeros.
  std::vector<float> state;
  std::uint32_t closed_frames = 0;
  bool keeps_corrections = false;  ///< A filter's past inputs stay as they are, and do not become zeros.
  /// The modes' states, like `state`. Without any, they are those of the actuators' newest.
  std::vector<float> modes;
  std::uint32_t predicted_frames = 0;  ///< As in `PredictorFade`. The predictor's past stays as it is.
};

struct Parameters : LoopScalars {
  std::vector<SensorCalibration> sensors;
  std::shared_ptr<const Matrix> matrix;
  /// Only in a replay: the form that the matrix had. Otherwise an engine compresses it.
  std::shared_ptr<const CompressedMatrix> compressed;
  std::vector<float> limit;   ///< One for each actuator.
  std::vector<float> offset;  ///< One for each actuator.
  LoopMode mode = LoopMode::open;
  std::vector<float> user_offset;  ///< One for each actuator, or empty.
  std::vector<float> max_step;     ///< One for each actuator, or empty; 0 is no limit.
  Disturbance disturbance;
  Safety safety;
  std::optional<Resumption> resumption;
  std::vector<MirrorLaw> laws;  ///< For each mirror, or for none.
  PseudoOpenLoop pseudo_open_loop;
  ModalControl modal;
  std::vector<std::vector<float>> offsets;  ///< The shape of each offset channel.
  std::vector<float> added_offset;          ///< Derived, or empty: the sum of those and of the NCPA's shape.
  Predictor predictor;
  std::vector<std::vector<PluginValue>> plugins;  ///< For each plug-in, of each of its parameters.
  /// The supervisor's: the lost sensor whose prepared matrix is to stand in. Engines get the set `in_force`.
  std::optional<std::size_t> lost_sensor;

  [[nodiscard]] bool leaves_out(std::size_t sensor) const noexcept {
    return lost_sensor == sensor && sensors[sensor].without.matrix;
  }

  [[nodiscard]] const MirrorLaw& law(std::size_t mirror) const {
    static const MirrorLaw standard;
    return laws.empty() ? standard : laws[mirror];
  }

  /// Without the disturbance.
  [[nodiscard]] float base(std::size_t actuator) const noexcept {
    const float own = user_offset.empty() ? offset[actuator] : offset[actuator] + user_offset[actuator];
    return added_offset.empty() ? own : own + added_offset[actuator];
  }
};

/// The set with the prepared matrix of its `lost_sensor`, and then without the predictor, which was learnt for the
/// other.
Parameters in_force(Parameters parameters);

/// Whether the control law needs more history than the plain integrator's one state.
bool has_history(const System& system, const Parameters& parameters) noexcept;

/// The index of the first value that is not finite, or the size if there is none.
std::size_t first_non_finite(std::span<const float> values) noexcept;

/// Throws InputError unless the whole set fits the system and lies in the ranges that keep the mirror safe. The
/// matrix's values, which take long to look through, are left to `validate_values`.
void validate(const System& system, const Parameters& parameters);
void validate_values(const Matrix& matrix);

}  // namespace tau0
