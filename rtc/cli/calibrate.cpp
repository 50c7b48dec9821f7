// tau0 calibrate: the family of its steps.
#include "rtc/cli/calibrate_live.hpp"
#include "rtc/cli/commands.hpp"

namespace tau0::cli {

void declare_calibrate(Arguments& program) {
  Arguments calibrate = program.family("calibrate", "From a camera and a mirror to a closed loop");
  declare_calibrate_geometry(calibrate);
  declare_all(calibrate);
  declare_frame(calibrate);
  declare_measurements(calibrate);
  declare_calibrate_reconstructor(calibrate);
  declare_calibrate_modes(calibrate);
  declare_check(calibrate);
}

}  // namespace tau0::cli
