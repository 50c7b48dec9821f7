#include "rtc/base/error.hpp"
#include "rtc/server/ranks/world.hpp"

namespace tau0::cluster {

std::unique_ptr<World> open_world() {
  throw InputError("this tau0 was built without MPI, but is one of several ranks",
                   "start it without mpirun, or install libopenmpi-dev and build it again");
}

}  // namespace tau0::cluster
