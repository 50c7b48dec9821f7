// The low-order loop of split tomography: the noise-weighted least-squares fit of the modes that lasers cannot measure
// to the slopes of natural guide stars (NGS).
#pragma once

#include "rtc/tools/reconstruction/low_order_modes.hpp"
#include "rtc/tools/reconstruction/reconstructor.hpp"

namespace tau0::reconstruction {

class NaturalStars {
 public:
  /// `measured` is finite, and zero for slopes and actuators that are left out. `gains` are as for `low_order_modes`.
  /// Throws InputError if the stars cannot constrain the modes, or if their measured response is not the model's.
  NaturalStars(const Interaction& measured, const System& system, const Optics& optics, std::vector<std::size_t> stars,
               std::span<const LowOrder> wanted, std::span<const double> gains);

  /// Throws InputError if the model's stars cannot constrain the modes.
  static void check_model(const System& system, const Optics& optics, std::span<const std::size_t> stars,
                          std::span<const LowOrder> wanted);

  /// As the DMs make them.
  [[nodiscard]] const LowOrderModes& modes() const noexcept { return modes_; }
  /// As the stars command them: with tip and tilt on a tip-tilt mirror, if there is one that takes no offload.
  [[nodiscard]] const LowOrderModes& outputs() const noexcept { return outputs_; }
  /// The stars' slopes, counted among all. They are the columns of what follows.
  [[nodiscard]] const std::vector<std::size_t>& slopes() const noexcept { return slopes_; }
  /// Modes × slopes.
  [[nodiscard]] const algebra::Dense& responses() const noexcept { return responses_; }

  /// Modes × slopes. What the stars but `lost` cannot see gets the value that is likeliest in turbulence.
  [[nodiscard]] algebra::Dense estimator(std::optional<std::size_t> lost = {}) const;
  /// The rms path that the noise of one frame of each star gives, through an estimator.
  [[nodiscard]] double noise_m(const algebra::Dense& estimator) const;
  /// "focus and 1 plate-scale mode"; empty if the other stars see all modes.
  [[nodiscard]] std::string unseen_without(std::size_t lost) const;

 private:
  void weigh(const Interaction& measured, const System& system, const Optics& optics);
  void respond(const Interaction& measured, const System& system, const Optics& optics, std::span<const double> gains);
  void require_constrained(std::span<const LowOrder> wanted) const;
  void use_tip_tilt_mirror(const Interaction& measured, const System& system, const Optics& optics);
  /// The combinations of the first `count` modes that the stars see: orthonormal rows.
  [[nodiscard]] algebra::Dense seen(std::size_t count, std::optional<std::size_t> lost) const;
  /// How many of this kind's modes the stars cannot tell from those of the kinds before it.
  [[nodiscard]] std::size_t unseen_count(LowOrder kind, std::optional<std::size_t> lost) const;

  std::vector<std::size_t> stars_;
  LowOrderModes modes_;
  LowOrderModes outputs_;
  std::vector<std::size_t> slopes_;
  // For each slope.
  std::vector<std::size_t> owners_;
  std::vector<double> noises_px2_;
  std::vector<double> weights_;
  std::vector<double> scales_;  ///< They give a tilt of 1 m rms a response of length 1 in each star.
  algebra::Dense responses_;
};

}  // namespace tau0::reconstruction
