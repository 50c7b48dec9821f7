// Every engine has the predictor: it fades in beside the integrator, and gives way to it after a gap or a guard's cut.
#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/model/derived/derive.hpp"
#include "tests/contract/diagonal_loop.hpp"

namespace tau0::testing {
namespace {

constexpr int faded_in = PredictorFade::all_frames;

SharedArray shared(std::vector<float> values) {
  return std::make_shared<const std::vector<float>>(std::move(values));
}

/// Two actuators, whose commands show two frames later. Only the first has the predictor, which extends a straight
/// line. The turbulence asks both for a quarter more in each frame.
struct Ramp : Diagonal {
  Ramp() : Diagonal({2}) {
    std::vector<float> weights(std::size_t{2} * predictor_depth);
    weights[0] = -2;
    parameters.predictor = {.weights = shared(weights),
                            .sources = shared({0, 1}),
                            .newest = shared({3, 0}),
                            .interaction = shared({1, 0, 0, 1})};
    derive_arrays(system, parameters);
  }

  /// Not beside the reference model: that gets no answer to its own commands, and would then amplify its rounding.
  [[nodiscard]] const Result& step(const std::vector<float>& values) const {
    const auto bytes = std::as_bytes(std::span(values));
    rig->write(rig->next_number++, {Frame(bytes.begin(), bytes.end())});
    return rig->recorder.next();
  }

  /// Returns the first actuator's slope.
  float run(int frames) {
    for (; frames > 0; --frames) {
      const float wanted = 0.25F * static_cast<float>(commands.size());
      const std::vector<float>& seen = commands[commands.size() - 2];
      slopes = {seen[0] - wanted, seen[1] - wanted};
      commands.push_back(step(slopes).command);
    }
    return slopes[0];
  }

  std::vector<std::vector<float>> commands{{0, 0}, {0, 0}};
  std::vector<float> slopes;
};

TEST_CASE("the predictor takes over without a jump, and leaves no lag behind a ramp") {
  if (!has_engine()) return;
  Ramp loop;
  loop.start();
  loop.run(predictor_depth);
  CHECK(loop.slopes[0] == loop.slopes[1]);
  CHECK(std::abs(loop.run(faded_in - predictor_depth + 3)) < 1e-5);
  CHECK(loop.slopes[1] == doctest::Approx(-0.5));
  for (std::size_t n = predictor_depth; n < loop.commands.size(); ++n)
    CHECK(std::abs(loop.commands[n][0] - loop.commands[n - 1][0] - 0.25F) < 0.05);

  loop.parameters.gain = 0.4;
  loop.parameters.predictor.newest = shared({3, 0});
  loop.rig->stage(loop.parameters);
  CHECK(std::abs(loop.run(3)) < 1e-5);
  loop.parameters.predictor.is_enabled = false;
  loop.rig->stage(loop.parameters);
  CHECK(loop.run(3) == doctest::Approx(-0.25));
}

TEST_CASE("the predictor gives way to the integrator after a gap, and while a guard cuts the gain") {
  if (!has_engine()) return;
  Ramp loop;
  loop.start();
  loop.run(faded_in + 3);
  const auto hold = [&](int frames) {
    for (; frames > 0; --frames) CHECK(loop.step({NAN, 0}).outcome() == "non_finite");
  };
  hold(2);
  CHECK(std::abs(loop.run(3)) < 1e-5);
  hold(3);
  CHECK(loop.run(predictor_depth) == doctest::Approx(-0.5).epsilon(0.02));
  CHECK(std::abs(loop.run(faded_in)) < 1e-5);

  HostMemory::store_release(loop.rig->words().guard, std::uint64_t{GuardAction::full_cut} * GuardAction::cut_unit);
  const std::vector<float> last = loop.commands.back();
  loop.run(2);
  CHECK(loop.commands.back() == last);
}

/// With three states, of which the first remembers nothing.
Predictor random_predictor(const System& system, Random& random) {
  constexpr std::size_t sources = 11;
  const std::size_t outputs = system.output_count();
  std::vector<float> picks(outputs * sources);
  for (float& own : picks) own = static_cast<float>(pick(random, 0, static_cast<std::uint32_t>(outputs) + 2));
  std::vector<float> weights = scatter(random, picks.size() * predictor_depth, -0.05F, 0.05F);
  std::vector<float> newest = scatter(random, outputs, 0.2F, 1);
  std::fill_n(weights.begin(), sources * predictor_depth, newest[0] = 0);
  std::vector<float> states = scatter(random, 3 * (outputs + 3), -0.3F, 0.3F);
  std::fill_n(&states[outputs], 3, 0.0F);
  return {.weights = shared(weights),
          .sources = shared(picks),
          .newest = shared(newest),
          .states = shared(states),
          .interaction = shared(scatter(random, system.slope_count() * system.actuator_count(), -0.02F, 0.02F)),
          .delay_frames = 2.25};
}

TEST_CASE("a predictor with states, in a zonal and in a modal loop, through live changes") {
  if (!has_engine()) return;
  for (const std::uint32_t modes : {0U, 19U}) {
    Random random(modes);
    System system =
        make_system({random_sensor(random, SensorType::pyramid, PixelType::u16), grid_sensor(5, 2)}, {21, 2, 17});
    system.mirrors[0].removes_piston = true;
    system.mirrors[1].offloaded_mirror = 2;
    system.modes = modes;
    Parameters set = random_parameters(system, random);
    set.ramp_frames = 2;
    const auto rig = make_rig(system, set);
    const auto run = [&](int frames) {
      derive_arrays(system, set);
      rig->stage(set);
      for (; frames > 0; --frames) rig->step(random_frames(system, random));
    };
    rig->start();
    run(1);
    set.predictor = random_predictor(system, random);
    if (modes > 0) set.modal.optical_gain = scatter(random, modes, 0.5F, 1);
    run(faded_in + 3);
    set.max_step.assign(40, 0.2F);
    if (modes > 0) set.modal.limit = scatter(random, modes, 0, 0.8F);
    run(2);
    set.laws[2].is_closed = false;
    run(2);
    set.predictor = random_predictor(system, random);
    set.predictor.states = nullptr;
    set.predictor.sources = shared(std::vector<float>(set.predictor.sources->size(), 1));
    run(predictor_depth + 3);
  }
}

TEST_CASE("a predictor that does not fit is refused, and changes nothing") {
  if (!has_engine()) return;
  Ramp loop;
  loop.start();
  const auto refuses = [&](const char* cause, auto spoil) {
    Parameters set = loop.parameters;
    spoil(set);
    const auto stage = [&] {
      derive_arrays(loop.system, set);
      loop.rig->engine().stage(set);
    };
    CHECK_THROWS_WITH_AS(stage(), doctest::Contains(cause), InputError);
  };
  refuses("from 0 to 1", [](Parameters& set) { set.predictor.sources = shared({0, 2}); });
  refuses("whole number", [](Parameters& set) { set.predictor.sources = shared({0, 0.5F}); });
  refuses("number of sources", [](Parameters& set) { set.predictor.sources = shared({0, 1, 0, 1}); });
  refuses("newest too", [](Parameters& set) { set.predictor.newest = nullptr; });
  refuses("finite", [](Parameters& set) { set.predictor.newest = shared({NAN, 0}); });
  refuses("unit circle", [](Parameters& set) { set.predictor.states = shared({1, 0, 1}); });
  refuses("IIR filter", [](Parameters& set) { set.laws[0].numerator = {1, 1}; });
  refuses("pseudo_open_loop", [](Parameters& set) { set.pseudo_open_loop.interaction = set.predictor.interaction; });
  CHECK(loop.step({-4, -2}).command == std::vector{2.0F, 1.0F});
}

}  // namespace
}  // namespace tau0::testing
