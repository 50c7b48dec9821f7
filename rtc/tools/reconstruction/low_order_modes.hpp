// The modes that laser guide stars (LGS) cannot measure, as commands of the deformable mirrors (DMs): tip, tilt, focus
// and the three plate-scale modes.
#pragma once

#include <array>
#include <string_view>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/formats/config/optics.hpp"

namespace tau0::reconstruction {

enum class LowOrder : std::uint8_t {
  tilt,         ///< Tip and tilt, on the lowest DM.
  focus,        ///< Likewise.
  plate_scale,  ///< Focus and both astigmatisms, on the lowest DM and the highest, so that they cancel in an LGS's
                ///< cone.
};
constexpr std::array<std::string_view, 3> low_order_names{"tilt", "focus", "plate-scale"};

constexpr std::string_view low_order_name(LowOrder kind) {
  return low_order_names.at(static_cast<std::size_t>(kind));
}

struct LowOrderModes {
  std::vector<LowOrder> kinds;  ///< Of each mode. One that the field cannot tell from those before it is left out.
  /// Modes × actuators. Over the field they are orthogonal, and each makes 1 m rms of path.
  algebra::Dense commands;
  algebra::Dense coefficients;  ///< Modes × actuators: how much of each mode a command makes over the field.
};

bool has_several_dm_altitudes(const Optics& optics);

/// The field is the science directions and these stars'. `wanted` is in the order of the kinds. `gains` has each
/// actuator's real influence over the model's, which is 0 for one that is not to move.
LowOrderModes low_order_modes(const Optics& optics, std::span<const LowOrder> wanted, std::span<const Xy> stars_arcsec,
                              std::span<const double> gains);

}  // namespace tau0::reconstruction
