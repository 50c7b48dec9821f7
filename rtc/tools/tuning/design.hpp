// Chooses a gain for each mode, and notches for all, from the spectra that the modes would have in an open loop.
//
// The sensor's white noise has no part in the error that the same frame sees, so it adds the same to the measured
// residual of every choice. Aliasing does not: the loop takes it out of the slopes by putting it onto the mirror.
#pragma once

#include <optional>
#include <vector>

#include "rtc/tools/analysis/response.hpp"
#include "rtc/tools/analysis/spectral_lines.hpp"

namespace tau0::tuning {

using analysis::Filter;
using analysis::Line;
using analysis::Notch;
using analysis::Response;

/// An engine's filter has room for a third, but would then magnify a small jolt until the mirror saturates.
constexpr std::size_t most_notches = 2;

struct DesignLimits {
  double delay_frames = 2;
  double margin = 0.5;  ///< The least modulus margin, at the chosen gain and at every lower one.
  std::size_t notches = most_notches;
  std::optional<Filter> with_past;  ///< The filter in force, if the engine keeps a past for it.
};

struct Design {
  Filter filter;
  std::vector<Notch> notches;  ///< Those that are new.
  std::vector<double> gains;
  double variance =
      0;  ///< To expect in the wavefront over all modes, plus the white noise; infinite if one is unstable.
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
  Designer(const analysis::Spectra& open_loop, std::vector<double> aliasing, std::vector<Line> vibrations,
           DesignLimits limits);

  [[nodiscard]] const std::vector<Line>& vibrations() const noexcept { return vibrations_; }
  /// What a filter and gains come to.
  [[nodiscard]] Design assess(const Filter& filter, std::vector<double> gains) const;
  /// The filter in force stays, unless an integrator with its leak, with or without notches, does clearly better.
  /// Throws InputError if no gain has the margin.
  [[nodiscard]] Proposal propose(const Filter& in_force) const;
  [[nodiscard]] bool is_clearly_better(const Design& design, const Design& than) const;

  [[nodiscard]] bool has_new_notch(const Design& design, const Line& line) const;
  /// At the line's centre, in the mode that has most of it.
  [[nodiscard]] double rejection_db(const Design& design, const Line& line) const;

 private:
  [[nodiscard]] double reject(const Response& response, double gain, std::span<double> left) const;
  [[nodiscard]] algebra::Dense rejections(const Filter& filter) const;
  [[nodiscard]] algebra::Dense variances(const Filter& filter) const;
  [[nodiscard]] std::vector<double> lasting_gains(const Filter& filter) const;
  [[nodiscard]] Design with_best_gains(Filter filter, std::vector<Notch> notches = {}) const;
  [[nodiscard]] Design with_best_shape(const Filter& plain, std::vector<Notch> notches, std::size_t which) const;
  [[nodiscard]] Design with_notch(const Filter& plain, std::vector<Notch> notches, const Line& line) const;

  DesignLimits limits_;
  double rate_hz_;
  double independent_count_;
  std::vector<double> aliasing_;
  std::vector<Line> vibrations_;
  /// Modes × the channels without the vibrations, then those, which are known far more closely than to a channel, and
  /// last the noise.
  algebra::Dense power_;
  double noise_ = 0;
};

}  // namespace tau0::tuning
