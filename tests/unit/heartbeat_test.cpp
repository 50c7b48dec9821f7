#include "kernels/cuda/cuda_engine.hpp"
#include "tests/host_gpu/host_gpu.hpp"
#include "tests/support/rig.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

TEST_CASE("the kernel ends by itself when the host falls silent [real time]" * doctest::test_suite("heartbeat")) {
  Random random(1);
  const System system = make_system({slopes_sensor(3)}, {2});
  Rig rig(system, random_parameters(system, random),
          make_cuda_engine(system, open_host_gpu({}), std::chrono::milliseconds(200)));
  rig.recorder.is_blocked = true;  // The host's thread hangs on the first record.
  rig.write(0, random_frames(system, random));
  rig.start();
  CHECK(eventually([&] { return !rig.engine().is_running(); }));
  rig.recorder.is_blocked = false;
}

TEST_CASE("a kernel that has died fails the start, the wait for a frame and the stop" *
          doctest::test_suite("heartbeat")) {
  Random random(1);
  const System system = make_system({slopes_sensor(3)}, {2});
  std::atomic<bool> is_dead = true;
  Rig rig(system, random_parameters(system, random),
          make_cuda_engine(system, open_host_gpu({.is_dead = &is_dead}), std::chrono::hours(1)));
  const char* cause = "the GPU kernel failed: an illegal access";
  CHECK_THROWS_WITH(rig.start(), cause);
  is_dead = false;
  rig.restart();
  rig.step(random_frames(system, random));
  is_dead = true;
  CHECK_THROWS_WITH(rig.recorder.next(), cause);
  CHECK_THROWS_WITH(rig.engine().stop(), cause);
}

}  // namespace
}  // namespace tau0::testing
