// Computes the least-squares reconstructor of an interaction matrix: by truncated SVD or Tikhonov damping, zonal or
// modal.
#pragma once

#include "rtc/formats/report/picture.hpp"
#include "rtc/tools/reconstruction/control_basis.hpp"
#include "rtc/tools/reconstruction/interaction_stats.hpp"

namespace tau0::reconstruction {

constexpr double default_condition = 50;
/// Beyond this, the f32 sums of the MVM lose the strong modes under the weak ones.
constexpr double most_condition = 1e5;

enum class Basis {
  none,
  karhunen_loeve,  ///< Made for the live actuators that are not slaved. It needs `positions`.
  given,           ///< `modes`, for a zonal matrix.
  measured,        ///< `modes`, for a matrix with a column for each of them.
};

/// With none of it set, modes are dropped that are weaker than `default_condition` allows, or than the noise.
struct Settings {
  InteractionMetadata metadata;
  bool skips_denoising = false;
  std::optional<std::size_t> keep;  ///< So many singular modes, or the first so many of the basis.
  std::optional<double> condition;
  std::optional<double> tikhonov;  ///< The damping, as a share of the largest singular value.
  Basis basis = Basis::none;
  algebra::Dense modes;       ///< A row each.
  std::vector<double> gains;  ///< For each mode of the basis, or else for each singular mode. Empty for 1.
  std::vector<ActuatorPosition> positions;  ///< Of each actuator.
  double slaved_below = 0;  ///< An actuator whose response is below this share of its mirror's median is slaved.
  std::optional<ControlBasis> control_basis;  ///< Asks for the matrix of a modal loop.
  html::Picture* picture = nullptr;           ///< If there is one, it gets what is kept, even if that is refused.
};

/// Throws InputError for an option that a modal loop has no use for. `cause` says why the loop is modal.
void refuse_zonal_options(const Settings& settings, bool has_other_basis, bool has_gains, const std::string& cause);

/// Throws InputError, with the cause, for a matrix that would give no sound reconstructor.
Reconstructor invert(const Interaction& interaction, const Settings& settings = {});
/// A step of `invert`. Sets `kept`, `noise` and `method`, given the result's singular values, and adds to its warnings.
void truncate(Reconstructor& result, const InteractionStats& stats, const Settings& settings);

}  // namespace tau0::reconstruction
