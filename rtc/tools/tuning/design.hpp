// Optimises the modal gains, and notch filters for all modes, from the modes' open-loop PSDs.
//
// White WFS noise is uncorrelated with the error that the same frame sees, so it adds the same to the measured residual
// of every choice. Aliasing does not: the loop takes it out of the slopes by putting it onto the DM.
#pragma once

#include <optional>
#include <vector>

#include "rtc/tools/analysis/loop_response.hpp"
#include "rtc/tools/analysis/modal_law.hpp"
#include "rtc/tools/analysis/spectral_lines.hpp"

namespace tau0::tuning {

using analysis::Filter;
using analysis::LoopResponse;
using analysis::Notch;
using analysis::SpectralLine;

/// An engine's filter has room for a third, but would then magnify a small transient until the DM saturates.
constexpr std::size_t most_notches = 2;

struct DesignLimits {
  double delay_frames = 2;
  double margin = 0.5;  ///< The least modulus margin, at the chosen gain and at every lower one.
  std::size_t notches = most_notches;
  std::optional<Filter> filter_with_history;  ///< The filter in force, if the engine keeps its history.
};

struct Design {
  Filter filter;
  std::vector<Notch> notches;  ///< Those that are new.
  std::vector<double> gains;
  double variance = 0;  ///< Expected in the wavefront, plus the white noise; infinite if a mode is unstable.
  double measured = 0;  ///< Likewise in the slopes. Only `assess` gives this and the margin.
  double margin = 0;    ///< The least of any mode.
};

struct Proposal {
  Design best;
  Design single;  ///< The filter in force, with the one gain that serves all modes best.
};

class Designer {
 public:
  /// `aliasing` is as in `ModalSpectra`.
  Designer(const analysis::Spectra& open_loop, std::vector<double> aliasing, std::vector<SpectralLine> vibrations,
           DesignLimits limits);

  [[nodiscard]] const std::vector<SpectralLine>& vibrations() const noexcept { return vibrations_; }
  /// The variance and the margin of a filter with these gains.
  [[nodiscard]] Design assess(const Filter& filter, std::vector<double> gains) const;
  /// The filter in force stays, unless an integrator with its leak, with or without notches, does clearly better.
  /// Throws InputError if no gain has the margin.
  [[nodiscard]] Proposal propose(const Filter& in_force) const;
  [[nodiscard]] bool is_clearly_better(const Design& design, const Design& than) const;

  [[nodiscard]] bool has_new_notch(const Design& design, const SpectralLine& line) const;
  /// At the line's centre, in the mode that has most of it.
  [[nodiscard]] double rejection_db(const Design& design, const SpectralLine& line) const;

 private:
  [[nodiscard]] double reject(const LoopResponse& response, double gain, std::span<double> left) const;
  [[nodiscard]] algebra::Dense rejections(const Filter& filter) const;
  [[nodiscard]] algebra::Dense variances(const Filter& filter) const;
  [[nodiscard]] std::vector<double> smoothed_gains(const Filter& filter) const;
  [[nodiscard]] Design with_best_gains(Filter filter, std::vector<Notch> notches = {}) const;
  [[nodiscard]] Design with_best_shape(const Filter& plain, std::vector<Notch> notches, std::size_t which) const;
  [[nodiscard]] Design with_notch(const Filter& plain, std::vector<Notch> notches, const SpectralLine& line) const;

  DesignLimits limits_;
  double rate_hz_;
  double independent_count_;
  std::vector<double> aliasing_;
  std::vector<SpectralLine> vibrations_;
  /// Modes × columns: the channels without the vibrations; then the vibrations, whose frequencies are known far more
  /// closely than to a channel; and last the noise.
  algebra::Dense power_;
  double noise_ = 0;
};

/// The loop's parameters with this design. The controller's gain becomes the highest mode's, and the matrix has the
/// others' shares of that. A new filter holds the leak, which the controller would apply to a notch's poles too.
Parameters with_design(const analysis::Loop& loop, const analysis::Modes& modes, const analysis::ModalLaw& law,
                       const Design& design, double optical_gain);

}  // namespace tau0::tuning
