// The telescope's pupil, sampled on a square grid that spans it.
#pragma once

#include <span>
#include <vector>

#include "rtc/formats/config/optics.hpp"

namespace tau0::sim {

class Pupil {
 public:
  Pupil(const TelescopeOptics& telescope, std::size_t side);

  [[nodiscard]] std::size_t side() const noexcept { return positions_m_.size(); }
  /// Of the samples along either axis, from the centre.
  [[nodiscard]] std::span<const double> positions_m() const noexcept { return positions_m_; }
  /// The open share of each sample.
  [[nodiscard]] std::span<const float> amplitude() const noexcept { return amplitude_; }

  void add_tilt(Xy radians, std::span<float> path_nm) const;
  /// `curvature`·|position − centre|² / 2, with the curvature in 1/m.
  void add_sphere(double curvature, Xy centre_m, std::span<float> path_nm) const;
  /// The rms over the whole disc of each Zernike polynomial, in Noll's order from tip.
  void add_zernikes(std::span<const double> rms_nm, std::span<float> path_nm) const;
  /// Of the plane that fits best.
  [[nodiscard]] Xy tilt_of(std::span<const float> path_nm) const;

 private:
  double radius_m_;
  std::vector<double> positions_m_;
  std::vector<float> amplitude_;
};

}  // namespace tau0::sim
