// Accumulates the modal statistics of a loop's telemetry: open-loop and residual PSDs, the residual's variance, and a
// sample of frames. Once the loop has been closed, only its closed and settled frames count.
#pragma once

#include "rtc/tools/analysis/filter_bank.hpp"
#include "rtc/tools/analysis/modal_law.hpp"
#include "rtc/tools/analysis/results.hpp"

namespace tau0::analysis {

/// The measured residual's variance over all modes, from runs of frames that are long enough to be independent.
class ResidualMeter {
 public:
  static constexpr std::size_t run_frames = 256;

  /// Takes a frame's modal coefficients. Returns their sum of squares.
  double add(std::span<const float> modes) noexcept;
  /// Takes that sum.
  void add_square(double square) noexcept;
  [[nodiscard]] std::size_t runs() const noexcept { return runs_; }
  /// It needs two runs.
  [[nodiscard]] Estimate variance() const noexcept;
  [[nodiscard]] double worst_run() const noexcept { return worst_; }

 private:
  std::size_t frames_ = 0;
  std::size_t runs_ = 0;
  double run_ = 0;
  double sum_ = 0;
  double squares_ = 0;
  double worst_ = 0;
};

/// Projects slopes onto modes, in single precision.
class ModalProjector {
 public:
  explicit ModalProjector(const algebra::Dense& rows)
      : values_(rows.values.begin(), rows.values.end()), slopes_(rows.columns) {}
  /// A row for each frame, in and out.
  void project(std::span<const float> slopes, std::vector<float>& modes) const;

 private:
  std::vector<float> values_;
  std::size_t slopes_;
};

struct ModalSpectra {
  Spectra open_loop;
  Spectra residual;
  std::vector<double> noise;  ///< Each mode's variance from WFS noise.
  Estimate total_noise;
  /// Of each mode's open loop. They have all frames alike, where the spectra leave out much of the first and the last.
  std::vector<double> means, variances;
  double optical_gain = 1;  ///< That the spectra are corrected for, on top of each mode's `optical_gains`.

  /// In each channel: the WFS's slow errors, such as aliasing, over the whole variance of its white noise. Each mode
  /// has them in proportion to its noise. Zeros if they are not known.
  std::vector<double> aliasing;

  void find_noise();
  /// Corrects a measured residual's variance for the WFS's noise and optical gain.
  [[nodiscard]] Estimate wavefront_variance(const Estimate& measured) const;
};

class ModalAccumulator {
 public:
  static constexpr std::size_t coarsest_points = 128;
  static constexpr std::size_t settling_frames = 150;  ///< After the loop closes and its gain has ramped up.

  /// The loop must outlive this. Throws InputError if it has no modes.
  explicit ModalAccumulator(const Loop& loop);

  /// Before the first block: measures these modes of a modal loop as `orthogonalise` says.
  void use_orthogonal(std::span<const std::size_t> chosen);
  void add(const Block& block);

  [[nodiscard]] const Modes& modes() const noexcept { return modes_; }
  [[nodiscard]] bool is_closed() const noexcept { return is_closed_; }
  /// Whether all frames that count had the control law of the loop's parameters.
  [[nodiscard]] bool has_one_law() const noexcept { return has_one_law_; }
  [[nodiscard]] const ResidualMeter& residual() const noexcept { return sums_.meter; }
  /// Of a modal loop: the mean square of each mode's command, in the modes' unit.
  [[nodiscard]] std::vector<double> commanded_variances() const;
  /// The share of the frames in which some mode's command was at its limit.
  [[nodiscard]] double limited_share() const noexcept;
  /// At the finest resolution that the frames allow. Throws InputError if that is coarser than asked.
  [[nodiscard]] ModalSpectra spectra(std::size_t least_points = coarsest_points) const;
  /// Frames × modes, spread over the run. Each mode is scaled to the whole run's mean square in the wavefront.
  [[nodiscard]] algebra::Dense sample(const ModalSpectra& spectra) const;

 private:
  struct Sums {
    std::vector<FilterBank> banks;  ///< The finest first. Once one has enough frames, the coarser ones are dropped.
    ResidualMeter meter;
    std::vector<double> squares;
    std::vector<double> open_sums, open_squares;
    std::vector<double> command_squares;
    std::size_t limited_frames = 0;
    algebra::Dense sample;
    std::size_t sample_every = 1;
    std::size_t frames = 0;
    std::size_t run = 0;
    std::size_t longest_run = 0;
  };

  void start();
  void interrupt() noexcept;
  void correct_optical_gains(const Parameters& parameters);
  void add_commands(const Block& block, std::size_t first_frame);
  void add_frame(std::span<const float> open_loop, std::span<const float> residual, std::span<const float> null_space);

  const Loop& loop_;
  Modes modes_;
  ModalProjector projector_;
  ModalProjector null_space_projector_;
  Sums sums_;
  bool is_closed_ = false;
  bool has_one_law_ = true;
  std::optional<std::uint64_t> version_;
  std::size_t closed_frames_ = 0;
  std::vector<float> open_loop_, residual_, null_space_, both_;
};

}  // namespace tau0::analysis
