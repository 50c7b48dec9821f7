// The simulator's frames, judged by the reference model, with no clock involved; and its pacing.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/reference/reference_model.hpp"
#include "rtc/base/clock.hpp"
#include "sim/linear_optics.hpp"
#include "sim/preset_files.hpp"
#include "sim/preset_matrix.hpp"
#include "sim/simulator.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

Config preset_config(const Scratch& scratch, const sim::Preset& preset) {
  sim::write_preset(preset, {sim::device_names(preset)}, scratch / "");
  return load_config(scratch / "config.json", Role::simulator);
}

void close_loop(Config& config, const sim::Preset& preset) {
  auto matrix = std::make_shared<Matrix>(preset.actuator_count(), preset.slope_count());
  auto next = matrix->stored().begin();
  sim::for_each_matrix_row(preset, [&](std::span<const float> row) { next = std::copy(row.begin(), row.end(), next); });
  config.parameters.matrix = matrix;
  config.parameters.mode = LoopMode::closed;
}

double rms(std::span<const double> values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                   static_cast<double>(values.size()));
}

TEST_SUITE_BEGIN("sim");

TEST_CASE("the presets have their published sizes") {
  struct Row {
    const char* name;
    std::size_t pixels, slopes, actuators;
    double rate_hz, readout_us;
  };
  for (const Row& row :
       {Row{"bench-sh", 128, 416, 241, 1000, 500}, Row{"vlt-sh", 240, 2480, 1377, 1000, 500},
        Row{"elt-scao-sh", 800, 9232, 5318, 1000, 256}, Row{"elt-scao-pyramid", 240, 14400, 5318, 1000, 500},
        Row{"elt-mcao", 1600, 55392, 16000, 500, 1024}}) {
    const Scratch scratch;
    const Config config = preset_config(scratch, sim::find_preset(row.name));
    CHECK(config.system.sensors[0].width == row.pixels);
    CHECK(config.system.slope_count() == row.slopes);
    CHECK(config.system.actuator_count() == row.actuators);
    CHECK(config.system.rate_hz == row.rate_hz);
    CHECK(config.readout_us == row.readout_us);
    CHECK(config.budget.latency_us == 1e6 / row.rate_hz);
    CHECK(config.budget.jitter_us == 1e5 / row.rate_hz);
    CHECK((config.label.find("timing only") != std::string::npos) == config.label.starts_with("elt-mcao"));
  }
}

TEST_CASE("the loop closes on the linear model, with two frames of delay") {
  for (const char* name : {"bench-sh", "vlt-sh"}) {
    const Scratch scratch;
    const sim::Preset& preset = sim::find_preset(name);
    Config config = preset_config(scratch, preset);
    close_loop(config, preset);
    ReferenceModel model(config.system);
    model.adopt(config.parameters);

    const auto scene = sim::make_synthetic_scene(config);
    std::vector<float> shape(preset.actuator_count());
    std::vector<double> residuals;
    for (std::uint64_t frame = 0; frame < 20; ++frame) {
      model.measure(0, scene->expose(frame, shape, [] {})[0].data());
      std::transform(model.command().begin(), model.command().end(), shape.begin(),
                     [](double v) { return static_cast<float>(v); });
      REQUIRE(model.control().outcome == Outcome::sent);
      residuals.push_back(rms(model.slopes()));
    }
    CHECK(residuals.front() > 0.3);
    CHECK(residuals.back() < residuals.front() / 10);
  }
}

TEST_CASE("frames that ignore the mirrors neither repeat nor reach a limit, even if every second is skipped") {
  const Scratch scratch;
  const sim::Preset& preset = sim::find_preset("bench-sh");
  Config config = preset_config(scratch, preset);
  close_loop(config, preset);
  config.interaction_file.clear();
  ReferenceModel model(config.system);
  model.adopt(config.parameters);
  const auto scene = sim::make_synthetic_scene(config);
  std::vector<double> before;
  for (std::uint64_t frame = 0; frame < 800; frame += 2) {
    model.measure(0, scene->expose(frame, {}, [] {})[0].data());
    REQUIRE(model.control().outcome == Outcome::sent);
    REQUIRE_FALSE(std::ranges::equal(model.slopes(), before));
    before.assign(model.slopes().begin(), model.slopes().end());
  }
  CHECK(rms(model.command()) > 0.005);
  CHECK(std::ranges::all_of(model.command(), [](double value) { return std::abs(value) < 0.9; }));
}

TEST_CASE("a synthetic frame gives back the slopes that it was made from") {
  Random random(1);
  const Sensor pyramid{.type = SensorType::pyramid,
                       .width = 8,
                       .height = 4,
                       .subapertures = {{0, 0}, {1, 1}, {3, 0}},
                       .pupils = {{{0, 0}, {4, 0}, {0, 2}, {4, 2}}}};
  const System system = make_system({grid_sensor(2, 8), pyramid, slopes_sensor(5)}, {1});
  Parameters parameters = random_parameters(system, random);
  parameters.sensors[2] = {
      {}, std::vector(5, 0.0F), std::vector(5, 1.0F), std::vector(5, 0.0F)};  // Slopes have no dark.
  ReferenceModel model(system);
  model.adopt(parameters);
  std::vector<float> wanted;
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    SensorCalibration& calibration = parameters.sensors[s];
    std::fill(calibration.reference.begin(), calibration.reference.end(), 0.05F);
    std::vector<float> slopes(system.sensors[s].slope_count());
    for (float& slope : slopes) wanted.push_back(slope = std::uniform_real_distribution(-0.4F, 0.4F)(random));
    model.measure(s, sim::FrameSynthesizer(system.sensors[s], calibration).synthesize(slopes, [] {}).data());
  }
  CHECK(worst_error(wanted, model.slopes()) < 0.03);
}

TEST_CASE("no row leaves before its time") {
  struct Watch final : CameraLink {
    bool connect() override { return true; }
    void begin(std::uint32_t number, std::span<const std::byte> /*pixels*/) override { frame = number; }
    void advance(std::size_t bytes) override {
      steps.push_back({frame, static_cast<std::int64_t>(bytes / 256), now_ns()});
    }
    std::int64_t frame = 0;
    std::vector<std::array<std::int64_t, 3>> steps;
  };
  const Scratch scratch;
  const Config config = preset_config(scratch, sim::find_preset("bench-sh"));
  const auto scene = sim::make_synthetic_scene(config);
  sim::Links links;
  const auto& watch = static_cast<const Watch&>(*links.cameras.emplace_back(std::make_unique<Watch>()));
  const std::int64_t start_ns = now_ns();
  CHECK(sim::simulate(config.system, *scene, links, {.frames = 5, .readout_us = 635, .must_stop = [] { return false; }})
            .frames == 5);
  CHECK(watch.steps.size() >= 5 * 16);
  for (const auto& [frame, rows, time_ns] : watch.steps)
    CHECK(time_ns - start_ns >= frame * ns_per_ms + (rows - 1) * 5 * ns_per_us);
  CHECK(watch.steps.back()[1] == 128);
}

TEST_CASE(
    "in lock-step a slow frame is whole before the last frame of its exposure begins, and a silent one is left out") {
  struct Log final : CameraLink {
    Log(char letter, std::string& shared) : name(letter), text(shared) {}
    bool connect() override { return true; }
    void begin(std::uint32_t number, std::span<const std::byte> pixels) override {
      text += name + std::to_string(number);
      size = pixels.size();
    }
    void advance(std::size_t bytes) override { text += bytes == size ? " " : ""; }
    char name;
    std::string& text;
    std::size_t size = 0;
  };
  struct Lapsing final : sim::Scene {
    const sim::Exposure& expose(std::uint64_t frame, std::span<const float> /*command*/,
                                const sim::PollHook& /*poll*/) override {
      exposure = {pixels, pixels};
      if (frame == 3) exposure[0] = {};
      if (frame == 5) exposure[1] = {};
      return exposure;
    }
    [[nodiscard]] std::string description() const override { return {}; }
    Frame pixels = Frame(grid_sensor(2, 8).frame_bytes());
    sim::Exposure exposure;
  } scene;
  System system = make_system({grid_sensor(2, 8), grid_sensor(2, 8)}, {1});
  system.sensors[1].rate_divisor = 3;
  system.sensors[1].frame_offset = 50;
  std::string text;
  sim::Links links;
  for (const char name : {'f', 's'}) links.cameras.push_back(std::make_unique<Log>(name, text));
  const sim::Summary summary = sim::simulate(
      system, scene, links, {.frames = 9, .readout_us = 100, .is_lock_step = true, .must_stop = [] { return false; }});
  CHECK(text == "f0 f1 s50 f2 f4 f5 f6 f7 s52 f8 ");
  CHECK(summary.incomplete_frames == 1);
}

TEST_CASE("a slow sensor's synthetic frame has the mean slopes of its exposure") {
  const Scratch scratch;
  Config config = preset_config(scratch, sim::find_preset("bench-sh"));
  config.system.sensors[0].rate_divisor = 4;
  ReferenceModel model(config.system);
  config.parameters.matrix = std::make_shared<Matrix>(241, 416);
  model.adopt(config.parameters);
  const auto scene = sim::make_synthetic_scene(config);
  sim::LinearOptics optics(config.system, load_interaction(config));
  std::vector<float> command(241);
  std::vector<float> mean(416);
  for (std::uint64_t frame = 0; frame < 8; ++frame) {
    command[100 + 10 * frame] = 0.05F;
    const sim::Exposure& exposure = scene->expose(frame, command, [] {});
    const std::span<const float> slopes = optics.slopes(frame, command, [] {});
    for (std::size_t i = 0; frame >= 4 && i < mean.size(); ++i) mean[i] += slopes[i] / 4;
    if (frame == 7) model.measure(0, exposure[0].data());
  }
  CHECK(worst_error(mean, model.slopes()) < 0.05);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
