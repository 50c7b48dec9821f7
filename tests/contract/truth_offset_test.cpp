// Every engine subtracts a truth sensor's offset along with the reference.
#include "tests/contract/engine_under_test.hpp"

namespace tau0::testing {
namespace {

TEST_CASE("the truth offset adds to the reference") {
  if (!has_engine()) return;
  Random random{1};
  const System system = make_system({grid_sensor(1, 2, 0, PixelType::f32)}, {1});
  Parameters parameters = random_parameters(system, random);
  parameters.sensors[0] = {.dark = std::vector(4, 0.0F),
                           .flat = std::vector(4, 1.0F),
                           .reference = {0.125F, 0},
                           .truth_offset = {0.0625F, 0.25F}};
  const auto rig = make_rig(system, parameters);
  rig->start();
  Frames frames{Frame(system.sensors[0].frame_bytes())};
  set_pixel(system.sensors[0], frames[0], 0, 1);
  set_pixel(system.sensors[0], frames[0], 1, 3);
  CHECK(rig->step(frames).slopes == std::vector{0.0625F, -0.75F});
}

}  // namespace
}  // namespace tau0::testing
