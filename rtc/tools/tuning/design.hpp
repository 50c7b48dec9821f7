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

using analysis::Dynamics;
using analysis::Filter;
using analysis::LoopResponse;
using analysis::Notch;
using analysis::SpectralLine;

/// An engine's filter has room for a third, but would then magnify a small transient until the DM saturates.
constexpr std::size_t most_notches = 2;

/// The law in force, and how much of each mode's gain is the operator's.
struct TunableLaw : analysis::ModalLaw {
  /// The product of the operator's factors, such as a block's gain; 0 for a mode that is not tuned. A design is for
  /// trims of 1, and they then act on top of it. So a mode that was turned down stays below its best gain by that
  /// factor, and reaches it when it is turned up again. A trim above 1 counts against the margin.
  std::vector<double> trims;
  /// A sensor that has lost gain may win it back. So the margin must hold for gains that are higher by this factor.
  double recovery = 1;
  /// Each mode's gain in the loop's own matrix, over the highest. A single gain multiplies these. Empty means all 1.
  std::vector<double> matrix_gains;
  std::vector<double> weights;  ///< Of the modes' variances, in the choice of that gain. Empty means all 1.
  bool takes_one_gain = false;  ///< The modes cannot be given other gains than those, times a single one.
};

constexpr double usual_margin = 0.5;
constexpr double least_margin = 0.1;

struct DesignLimits {
  double margin = usual_margin;        ///< The least modulus margin, at the chosen gain and at every lower one.
  std::size_t notches = most_notches;  ///< 0 unless all modes are tuned, and have the same dynamics.
  bool has_history = false;            ///< The engine hands the history of the filter in force to the next.
  /// If set, an integrator may have this margin, or that of the law in force, where the best one lacks `margin`.
  std::optional<double> integrator_margin;
};

struct Design {
  std::optional<Filter> filter;  ///< For all modes, in place of those in force.
  std::vector<Notch> notches;    ///< Those that are new.
  std::vector<double> gains;     ///< Without the trims. 0 for a mode that is not tuned.
  double variance = 0;           ///< Expected in the wavefront, plus the white noise; infinite if a mode is unstable.
  double measured = 0;           ///< Likewise in the slopes. Only `assess` gives this and the margin.
  double margin = 0;             ///< The least of any mode.
};

struct Proposal {
  Design best;    ///< Never worse than the next.
  Design single;  ///< The loop's own matrix, with the one gain that serves all modes best, and with no new notch.
  bool is_held_by_margin = false;  ///< That gain is the highest that has the margin.
};

class Designer {
 public:
  /// `aliasing` is as in `ModalSpectra`.
  Designer(const analysis::Spectra& open_loop, std::vector<double> aliasing, std::vector<SpectralLine> vibrations,
           TunableLaw law, DesignLimits limits);

  [[nodiscard]] const std::vector<SpectralLine>& vibrations() const noexcept { return vibrations_; }
  /// The variance of the tuned modes, and their margin, with these gains.
  [[nodiscard]] Design assess(const std::optional<Filter>& filter, std::vector<double> gains) const;
  /// Likewise, of the law in force without its trims.
  [[nodiscard]] Design assess_in_force() const;
  /// The measured variance with a design over that of the law in force, both with the trims.
  [[nodiscard]] double expected_ratio(const Design& design) const;
  /// The filters in force stay, unless an integrator with their leak, with or without notches, does clearly better.
  /// Throws InputError if no gain has the margin.
  [[nodiscard]] Proposal propose() const;
  /// That of the first mode that is tuned.
  [[nodiscard]] Filter first_filter(const Design& design) const {
    return design.filter.value_or(groups_.front().dynamics.filter);
  }
  [[nodiscard]] bool is_clearly_better(const Design& design, const Design& than) const;

  [[nodiscard]] bool has_new_notch(const Design& design, const SpectralLine& line) const;
  /// At the line's centre, in the mode that has most of it.
  [[nodiscard]] double rejection_db(const Design& design, const SpectralLine& line) const;

 private:
  using Steps = std::vector<std::size_t>;  ///< For each mode, one of the gains that are tried.

  /// The tuned modes that have the same dynamics.
  struct Group {
    Dynamics dynamics;
    std::vector<std::size_t> modes;
    /// Those × columns: the channels without the vibrations; then the vibrations, whose frequencies are known far more
    /// closely than to a channel; and last the noise.
    algebra::Dense power;
  };

  void add_mode(const analysis::Spectra& open_loop, std::size_t mode);
  [[nodiscard]] double reject(const LoopResponse& response, double gain, std::span<double> left) const;
  [[nodiscard]] algebra::Dense rejections(const Group& group, const std::optional<Filter>& filter) const;
  [[nodiscard]] algebra::Dense variances(const std::optional<Filter>& filter) const;
  [[nodiscard]] std::size_t common_step(const algebra::Dense& variances, std::size_t mode) const;
  [[nodiscard]] Steps single_steps(const algebra::Dense& variances) const;
  [[nodiscard]] Steps smoothed_steps(const std::optional<Filter>& filter) const;
  [[nodiscard]] Steps modal_steps(const std::optional<Filter>& filter) const;
  [[nodiscard]] Design assess_steps(const std::optional<Filter>& filter, const Steps& steps) const;
  [[nodiscard]] Proposal proposal_with(const Design& shape, const std::optional<Filter>& plain) const;
  [[nodiscard]] Proposal propose_with_full_margin() const;
  [[nodiscard]] std::optional<Proposal> propose_integrator(double margin) const;
  [[nodiscard]] Design with_best_gains(std::optional<Filter> filter, std::vector<Notch> notches = {}) const;
  [[nodiscard]] Filter integrator() const;
  [[nodiscard]] Design with_best_notches() const;
  [[nodiscard]] Design with_best_shape(const Filter& plain, std::vector<Notch> notches, std::size_t which) const;
  [[nodiscard]] Design with_notch(const Filter& plain, std::vector<Notch> notches, const SpectralLine& line) const;

  TunableLaw law_;
  DesignLimits limits_;
  double rate_hz_;
  double independent_count_;
  std::vector<double> aliasing_;
  std::vector<SpectralLine> vibrations_;
  std::vector<Group> groups_;
  double noise_ = 0;
};

}  // namespace tau0::tuning
