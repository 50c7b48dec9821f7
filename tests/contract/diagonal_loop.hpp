// A loop whose commands can be worked out by hand.
#pragma once

#include <numeric>

#include "tests/contract/engine_under_test.hpp"

namespace tau0::testing {

/// Each actuator has a slope of its own, and R is the identity.
struct Diagonal {
  explicit Diagonal(const std::vector<std::uint32_t>& actuators)
      : system(make_system({slopes_sensor(std::accumulate(actuators.begin(), actuators.end(), 0U))}, actuators)),
        parameters(random_parameters(system, random)) {
    const std::size_t count = system.actuator_count();
    auto matrix = std::make_shared<Matrix>(count, count);
    for (std::size_t a = 0; a < count; ++a) matrix->stored()[a * count + a] = 1;
    parameters.matrix = matrix;
    parameters.sensors[0].reference = parameters.offset = std::vector(count, 0.0F);
    parameters.limit.assign(count, 100);
    parameters.gain = 0.5;
    parameters.leak = 0;
  }

  void start() {
    rig = make_rig(system, parameters);
    rig->start();
  }

  [[nodiscard]] const Result& step(const std::vector<float>& slopes) const {
    Frames frames{Frame(system.sensors[0].frame_bytes())};
    for (std::size_t i = 0; i < slopes.size(); ++i) set_pixel(system.sensors[0], frames[0], i, slopes[i]);
    return rig->step(frames);
  }

  Random random{1};
  System system;
  Parameters parameters;
  std::unique_ptr<Rig> rig;
};

}  // namespace tau0::testing
