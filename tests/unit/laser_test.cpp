// The simulator's laser guide stars, slow sensors and outages against closed formulas, with no controller and no clock.
#include <cmath>
#include <numeric>

#include "sim/optics/arithmetic.hpp"
#include "sim/optics/optical_scene.hpp"
#include "sim/preset_files.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

constexpr double arcsec_per_radian = 206'264.8;
constexpr std::size_t first_natural_star = 5;
constexpr std::size_t first_jitter_actuator = 482;
constexpr std::size_t focus_actuator = 492;

/// In arcsec, from the window's centre.
struct SeenSpot {
  double flux = 0;
  Xy centre;
  double length = 0, width = 0;  ///< The FWHM of a Gaussian with these moments.
  double direction_deg = 0;      ///< Of its length.
};

/// lgs-mcao with f32 pixels that count a light of 1, without noise, turbulence, jitter or drift.
struct LaserBench {
  LaserBench() {
    const sim::Preset& preset = sim::find_preset("lgs-mcao");
    sim::write_preset(preset, {.addresses = sim::device_names(preset), .has_optics = true}, scratch / "");
    config = load_config(scratch / "config.json", Role::simulator);
    optics = load_optics(scratch / "optics.json", config.system);
    for (Sensor& sensor : config.system.sensors) sensor.pixel_type = PixelType::f32;
    for (SensorOptics& sensor : optics.sensors) {
      sensor.photons = sensor.lamp_photons = std::nullopt;
      sensor.read_noise = sensor.bias = sensor.jitter_arcsec = 0;
      sensor.counts_per_electron = 1e-4;
    }
    for (SensorCalibration& calibration : config.parameters.sensors) calibration.min_flux = calibration.threshold = 0;
    for (MirrorOptics& mirror : optics.mirrors) mirror.delay_frames = 1;
    optics.atmosphere = {1e6, 25, {{0, 1, 10, 0}}};
    optics.sodium.drift_m = 0;
    optics.science.directions_arcsec = {Xy{}};
    command.resize(config.system.actuator_count());
  }

  /// The first laser alone, which is quicker.
  void keep_one_laser() {
    config.system.sensors.resize(1);
    optics.sensors.resize(1);
  }
  void start(sim::Light light, std::uint64_t frames_now = 1) {
    scene.emplace(config, optics, sim::SceneSettings{1, [=] { return light; }, science_start});
    frames = 0;
    step(frames_now);
  }
  void step(std::uint64_t count = 1) {
    while (count-- > 0) exposure = scene->expose(frames++, command, [] {});
  }

  /// Of a laser's subaperture.
  [[nodiscard]] Xy pupil_m(std::size_t subaperture) const {
    const Point corner = config.system.sensors[0].subapertures[subaperture];
    return {corner.x / 16.0 - 3.75, corner.y / 16.0 - 3.75};
  }
  [[nodiscard]] std::vector<std::size_t> whole_subapertures() const {
    std::vector<std::size_t> whole(config.system.sensors[0].subapertures.size());
    std::iota(whole.begin(), whole.end(), 0);
    std::erase_if(whole, [&](std::size_t w) { return std::hypot(pupil_m(w).x, pupil_m(w).y) > 3.6; });
    return whole;
  }

  [[nodiscard]] SeenSpot spot(std::size_t sensor, std::size_t subaperture) const {
    const Sensor& geometry = config.system.sensors[sensor];
    const Point corner = geometry.subapertures[subaperture];
    const auto* pixels = reinterpret_cast<const float*>(exposure[sensor].data());
    const double pixel = optics.sensors[sensor].pixel_arcsec;
    const auto sum_of = [&](const auto& term) {
      double sum = 0;
      for (std::size_t j = 0; j < geometry.window; ++j) {
        const float* row = pixels + (static_cast<std::size_t>(corner.y) + j) * geometry.width + corner.x;
        const auto place = [&](std::size_t i) {
          return (static_cast<double>(i) + 0.5 - geometry.window / 2.0) * pixel;
        };
        for (std::size_t i = 0; i < geometry.window; ++i) sum += row[i] * term(place(i), place(j));
      }
      return sum;
    };
    const double flux = sum_of([](double, double) { return 1.0; });
    const Xy at{sum_of([](double x, double) { return x; }) / flux, sum_of([](double, double y) { return y; }) / flux};
    const double xx = sum_of([](double x, double) { return x * x; }) / flux - at.x * at.x;
    const double yy = sum_of([](double, double y) { return y * y; }) / flux - at.y * at.y;
    const double xy = sum_of([](double x, double y) { return x * y; }) / flux - at.x * at.y;
    const double mean = (xx + yy) / 2 - pixel * pixel / 12;  // Sheppard's correction.
    const double half = std::hypot((xx - yy) / 2, xy);
    return {flux, at, 2.3548 * std::sqrt(mean + half), 2.3548 * std::sqrt(mean - half),
            std::atan2(2 * xy, xx - yy) / 2 / sim::radians_per_degree};
  }
  [[nodiscard]] Xy mean_centre(std::size_t sensor) const {
    Xy sum;
    double flux = 0;
    for (std::size_t w = 0; w < config.system.sensors[sensor].subapertures.size(); ++w) {
      const SeenSpot seen = spot(sensor, w);
      sum = {sum.x + seen.flux * seen.centre.x, sum.y + seen.flux * seen.centre.y};
      flux += seen.flux;
    }
    return {sum.x / flux, sum.y / flux};
  }

  Scratch scratch;
  Config config;
  Optics optics;
  std::vector<float> command;
  std::optional<std::uint64_t> science_start;
  std::optional<sim::OpticalScene> scene;
  sim::Exposure exposure;
  std::uint64_t frames = 0;
};

double apart(Xy a, Xy b) {
  return std::hypot(a.x - b.x, a.y - b.y);
}

void check_below(const char* what, double found, double most) {
  CHECK_MESSAGE(found < most, std::string(what));
  if (!option("figures").empty()) MESSAGE(std::string(what), ": ", found);
}

TEST_SUITE_BEGIN("laser");

TEST_CASE("a spot is stretched towards the launch point, by baseline times thickness over height squared") {
  struct Case {
    double height_m, thickness_m;
    Xy launch_m;
  };
  for (const auto& [height_m, thickness_m, launch_m] : {Case{90e3, 10e3, {-3.1, 3.1}}, Case{120e3, 25e3, {1, -0.5}}}) {
    LaserBench bench;
    bench.keep_one_laser();
    SensorOptics& laser = bench.optics.sensors[0];
    laser.star.altitude_m = height_m;
    laser.launch_m = launch_m;
    laser.pixel_arcsec = 0.9;  // So that no window cuts a spot.
    bench.optics.sodium.thickness_m = thickness_m;
    bench.start(sim::Light::lamp);
    double worst_size = 0;
    double worst_deg = 0;
    for (const std::size_t w : bench.whole_subapertures()) {
      const Xy baseline{bench.pupil_m(w).x - launch_m.x, bench.pupil_m(w).y - launch_m.y};
      const double stretch = apart(baseline, {}) * thickness_m / (height_m * height_m) * arcsec_per_radian;
      const SeenSpot seen = bench.spot(0, w);
      const double seen_stretch = std::sqrt(seen.length * seen.length - seen.width * seen.width);
      if (stretch > 1) worst_size = std::max(worst_size, std::abs(seen_stretch / stretch - 1));
      CHECK(seen.flux == doctest::Approx(1).epsilon(0.01));
      const double off_deg = seen.direction_deg - std::atan2(baseline.y, baseline.x) / sim::radians_per_degree;
      if (stretch > 1) worst_deg = std::max(worst_deg, std::abs(std::remainder(off_deg, 180)));
      // What tomography takes for the noise's shape.
      const Xy told = elongation_arcsec(bench.optics.sodium, laser, bench.pupil_m(w));
      const double scale = stretch / apart(baseline, {});
      CHECK(apart(told, {baseline.x * scale, baseline.y * scale}) < 1e-4);
    }
    check_below("length", worst_size, 0.02);
    check_below("direction in degrees", worst_deg, 1);
  }
}

TEST_CASE("in a thin layer, the Gaussian spots are those that diffraction gives an extended source") {
  LaserBench bench;
  bench.keep_one_laser();
  bench.optics.atmosphere.r0_m = 0.15;
  bench.optics.sodium.thickness_m = 0;
  bench.exposure.resize(1);
  const Sensor& sensor = bench.config.system.sensors[0];
  const auto screens = sim::make_screens(bench.optics.atmosphere, 0.02, 1);
  const auto light_of = [&](const std::unique_ptr<sim::WfsModel>& model) {
    std::vector<float> path_nm(model->pupil().amplitude().size());
    std::vector<float> light(sensor.pixel_count());
    sim::Beam(bench.optics, screens, {}, model->pupil()).add_turbulence(0, path_nm);
    model->illuminate(path_nm, light);
    return light;
  };
  const auto& [optics, telescope] = std::tie(bench.optics.sensors[0], bench.optics.telescope);
  const std::vector<float> exact = light_of(sim::make_shack_hartmann(sensor, optics, telescope, 64));
  const std::vector<float> quick =
      light_of(sim::make_elongated_spots(sensor, optics, bench.optics.sodium, telescope, 64));
  double error = 0;
  double motion = 0;
  for (const std::size_t w : bench.whole_subapertures()) {
    bench.exposure[0] = std::as_bytes(std::span(exact));
    const Xy centre = bench.spot(0, w).centre;
    bench.exposure[0] = std::as_bytes(std::span(quick));
    error = std::hypot(error, apart(bench.spot(0, w).centre, centre));
    motion = std::hypot(motion, apart(centre, {}));
  }
  check_below("centres, over their motion", error / motion, 0.1);
  const auto sharpness = [](const std::vector<float>& light) {
    return std::inner_product(light.begin(), light.end(), light.begin(), 0.0) /
           std::pow(std::accumulate(light.begin(), light.end(), 0.0), 2);
  };
  check_below("widths", std::abs(std::sqrt(sharpness(exact) / sharpness(quick)) - 1), 0.1);
}

TEST_CASE("the layer's drift is a false focus about the launch point, on the sky and for lasers alone") {
  LaserBench bench;
  bench.optics.sensors[0].pixel_arcsec = 0.9;
  bench.optics.sodium = {10e3, 1000, 1000.0 / 12};  // It is highest in frame 3, and lowest in frame 9.
  bench.start(sim::Light::sky, 0);
  const Xy launch_m = bench.optics.sensors[0].launch_m;
  for (const auto& [frames, height_m] : {std::pair{4U, 91e3}, {6U, 89e3}}) {
    bench.step(frames);
    const double per_m = (1 / height_m - 1 / 90e3) * arcsec_per_radian;
    double worst = 0;
    for (const std::size_t w : bench.whole_subapertures()) {
      const Xy at = bench.pupil_m(w);
      worst =
          std::max(worst, apart(bench.spot(0, w).centre, {(at.x - launch_m.x) * per_m, (at.y - launch_m.y) * per_m}));
    }
    check_below("over the largest shift", worst / std::abs(8 * per_m), 0.02);
    CHECK(apart(bench.mean_centre(first_natural_star), {}) < 1e-4);
  }
  bench.optics.sensors[0].jitter_arcsec = 1;
  bench.start(sim::Light::lamp, 4);
  CHECK(apart(bench.mean_centre(0), {}) < 1e-4);
}

TEST_CASE("a laser misses the tilt that a natural star sees") {
  LaserBench bench;
  bench.optics.atmosphere = {0.15, 25, {{0, 1, 200, 0}}};
  bench.optics.sensors[1].sees_tilt = true;
  bench.start(sim::Light::sky, 0);
  double blind = 0;
  double seeing = 0;
  double difference = 0;
  // The plane that fits a wavefront best has its mean gradient, if that is weighted by 1 − r².
  const auto tilt_of = [&](std::size_t laser) {
    Xy sum;
    double weights = 0;
    for (std::size_t w = 0; w < bench.config.system.sensors[laser].subapertures.size(); ++w) {
      const double weight = std::max(0.0, 1 - std::pow(apart(bench.pupil_m(w), {}) / 4, 2));
      const Xy centre = bench.spot(laser, w).centre;
      sum = {sum.x + weight * centre.x, sum.y + weight * centre.y};
      weights += weight;
    }
    return Xy{sum.x / weights, sum.y / weights};
  };
  for (int n = 0; n < 40; ++n) {
    bench.step(4);
    blind = std::hypot(blind, apart(tilt_of(0), {}));
    seeing = std::hypot(seeing, apart(tilt_of(1), {}));
    difference = std::hypot(difference, apart(bench.mean_centre(1), bench.mean_centre(first_natural_star + 2)));
  }
  check_below("left to the laser", blind / seeing, 0.05);
  check_below("between the stars", difference / seeing, 0.2);
}

TEST_CASE("each laser has its own uplink jitter, of the rms that is asked for") {
  LaserBench bench;
  bench.config.system.sensors.resize(2);
  bench.optics.sensors.resize(2);
  bench.config.system.rate_hz = 10;  // The frames are then independent.
  for (SensorOptics& laser : bench.optics.sensors) {
    laser.jitter_arcsec = 0.2;
    laser.pixel_arcsec = 0.9;
  }
  bench.start(sim::Light::sky, 0);
  constexpr int samples = 400;
  Xy variance;
  double covariance = 0;
  for (int n = 0; n < samples; ++n) {
    bench.step();
    const Xy one = bench.spot(0, 100).centre;
    variance = {variance.x + one.x * one.x / samples, variance.y + one.y * one.y / samples};
    covariance += one.x * (one.y + bench.spot(1, 100).centre.x) / samples;
  }
  check_below("rms", std::max(std::abs(std::sqrt(variance.x) / 0.2 - 1), std::abs(std::sqrt(variance.y) / 0.2 - 1)),
              0.1);
  CHECK(std::abs(covariance) < 0.25 * variance.x);
}

TEST_CASE("a jitter mirror and a focus stage are seen by their sensors alone") {
  LaserBench bench;
  bench.science_start = 0;
  for (SensorOptics& sensor : std::span(bench.optics.sensors).first(first_natural_star)) sensor.pixel_arcsec = 0.9;
  bench.command[first_jitter_actuator + 2] = 0.1F;  // The second laser's, with 3″ for a unit.
  bench.command[first_jitter_actuator + 3] = -0.05F;
  bench.command[focus_actuator] = 0.2F;  // 400 nm rms.
  bench.optics.mirrors.back().sensors = {1, 2};
  bench.start(sim::Light::sky, 4);
  const double focus = 400e-9 * std::numbers::sqrt3 * 4 / 16 * arcsec_per_radian;  // The gradient of √3·(2r² − 1).
  double worst = 0;
  for (const std::size_t w : bench.whole_subapertures()) {
    const Xy at = bench.pupil_m(w);
    worst = std::max({worst, apart(bench.spot(0, w).centre, {}),
                      apart(bench.spot(1, w).centre, {0.3 + focus * at.x, -0.15 + focus * at.y}),
                      apart(bench.spot(2, w).centre, {focus * at.x, focus * at.y})});
  }
  check_below("in arcsec", worst, 0.004);
  CHECK(apart(bench.mean_centre(first_natural_star + 2), {}) < 1e-4);
  CHECK(bench.scene->science().corrected[0].strehl() > 0.9999);
}

TEST_CASE("a slow frame shows the mean wavefront of its exposure, with the photons of one frame") {
  LaserBench bench;
  bench.optics.telescope.vibrations = {{50, 0.1, 90}};
  bench.start(sim::Light::sky, 0);
  for (int slow = 0; slow < 3; ++slow) {
    bench.step(4);
    double mean = 0;
    for (int n = 4 * slow; n < 4 * slow + 4; ++n)
      mean += 0.1 * std::numbers::sqrt2 * std::sin(sim::full_turn * 0.05 * n) / 4;
    for (const std::size_t star : {first_natural_star, first_natural_star + 2})  // 2×2 and 1×1.
      check_below("over the tilt", apart(bench.mean_centre(star), {0, mean}) / std::abs(mean), 0.06);
    CHECK(bench.spot(first_natural_star + 2, 0).flux == doctest::Approx(std::numbers::pi / 4).epsilon(0.02));
  }
}

TEST_CASE("an outage takes one star from the sky for its frames, dark or silent") {
  LaserBench bench;
  bench.optics.sensors[0].outages = {{0.002, 0.003}, {0.004, 0.002, true}};
  bench.optics.sensors[first_natural_star].outages = {{0.005, 0.007}};
  bench.start(sim::Light::sky, 0);
  std::string seen;
  std::vector<double> slow_fluxes;
  while (bench.frames < 16) {
    bench.step();
    seen += bench.exposure[0].empty() ? "-" : std::to_string(std::lround(bench.spot(0, 100).flux));
    CHECK(bench.spot(1, 100).flux > 0.9);
    CHECK(!bench.scene->is_dim());
    if (bench.frames % 4 == 0) slow_fluxes.push_back(bench.spot(first_natural_star, 0).flux);
  }
  CHECK(seen == "1100--1111111111");
  CHECK(slow_fluxes[1] == doctest::Approx(slow_fluxes[0] / 4));
  CHECK(slow_fluxes[2] == 0);
  CHECK(slow_fluxes[3] == doctest::Approx(slow_fluxes[0]));
  bench.start(sim::Light::lamp, 5);
  CHECK(bench.spot(0, 100).flux > 0.9);
}

TEST_CASE("wrong keys for lasers are refused by name") {
  LaserBench bench;
  const std::string text = read_text(bench.scratch / "optics.json");
  const auto error_for = [&](const std::string& from, const std::string& to) {
    return input_error_of([&] {
      const Optics optics =
          load_optics(bench.scratch.write("wrong.json", replaced(text, from, to)), bench.config.system);
      const sim::OpticalScene scene(bench.config, optics, {});
    });
  };
  CHECK(error_for("bias", "bias") == "no error");
  check_mentions(error_for("thickness_m", "thickness"), {"sodium.thickness: unknown key", "thickness_m"});
  check_mentions(error_for(R"(, "drift_hz": 0.25)", ""), {"sodium", "drift_hz"});
  check_mentions(error_for("90000", "12000"), {"sodium", "6500 m", "9000 m"});
  check_mentions(error_for(R"("altitude_m": 90000,)", ""), {"sensors[0].launch_m", "altitude_m"});
  check_mentions(error_for("[-3.1, -3.1]", "[3]"), {"sensors[0].launch_m"});
  check_mentions(error_for(R"("spot_arcsec": 1)", R"("spot_arcsec": -1)"), {"sensors[0].spot_arcsec", "-1"});
  check_mentions(error_for(R"("pixel_arcsec": 0.6)", R"("pixel_arcsec": 60)"), {"sensors[0]", "too coarse"});
  check_mentions(error_for(R"("bias")", R"("outages": [{"time_s": 1}], "bias")"), {"outages[0]", "duration_s"});
  check_mentions(error_for(R"("sensors": [0],)", ""), {"mirrors[2]", "sensors"});
  check_mentions(error_for(R"("sensors": [0],)", R"("sensors": [9],)"), {"mirrors[2].sensors[0]", "0 to 8"});
  check_mentions(error_for(R"("sensors": [0],)", R"("sensors": [0, 0],)"), {"mirrors[2].sensors[1]", "twice"});
  check_mentions(error_for(R"("jitter",)", R"("tip-tilt",)"), {"mirrors[2].sensors: unknown key"});
  check_mentions(error_for(R"("jitter", "sensors": [0], "unit_arcsec")", R"("focus", "sensors": [0], "unit_m")"),
                 {"mirrors[2]", "\"jitter1\"", "has 2"});
  bench.config.system.sensors[0].type = SensorType::pyramid;
  check_mentions(input_error_of([&] { bench.start(sim::Light::sky); }), {"sensors[0]", "pyramid", "thickness_m"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
