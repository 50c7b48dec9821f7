// The simulator's physics against closed formulas, with no controller and no clock; and the optics file's checks.
#include <cmath>
#include <numeric>

#include "sim/optics/arithmetic.hpp"
#include "sim/optics/optical_scene.hpp"
#include "sim/preset_files.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

/// A preset with f32 pixels that count photons, without noise, without turbulence.
struct StillBench {
  explicit StillBench(const char* name) {
    const sim::Preset& preset = sim::find_preset(name);
    sim::write_preset(preset, {.addresses = sim::device_names(preset), .has_optics = true}, scratch / "");
    config = load_config(scratch / "config.json", Role::simulator);
    optics = load_optics(scratch / "optics.json", config.system);
    config.system.sensors[0].pixel_type = PixelType::f32;
    optics.sensors[0] = {.pixel_arcsec = optics.sensors[0].pixel_arcsec, .lamp_photons = 1};
    optics.atmosphere.r0_m = 1e6;
    command.resize(config.system.actuator_count());
  }

  void start(sim::Light light, std::optional<std::uint64_t> settle_frames = std::nullopt) {
    scene.emplace(config, optics, sim::SceneSettings{1, [=] { return light; }, settle_frames});
    frames = 0;
  }
  std::span<const float> next() {
    const auto bytes = scene->expose(frames++, command, [] {})[0];
    return {reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float)};
  }
  /// With the lamp, through a tip-tilt mirror.
  std::span<const float> tilted(float x_arcsec, float y_arcsec) {
    config.system.mirrors[0].actuators = 2;
    optics.mirrors[0] = {.kind = MirrorKind::tip_tilt, .delay_frames = 1};
    command = {x_arcsec, y_arcsec};
    start(sim::Light::lamp);
    return next();
  }

  Scratch scratch;
  Config config;
  Optics optics;
  std::vector<float> command;
  std::optional<sim::OpticalScene> scene;
  std::uint64_t frames = 0;
};

/// Of von Kármán turbulence, in nm².
double structure_nm2(const AtmosphereOptics& atmosphere, double distance_m) {
  const double x = sim::full_turn * distance_m / atmosphere.outer_scale_m;
  const double correlation =
      std::exp2(1.0 / 6) / std::tgamma(5.0 / 6) * std::pow(x, 5.0 / 6) * std::cyl_bessel_k(5.0 / 6, x);
  return 0.17263 * std::pow(atmosphere.outer_scale_m / atmosphere.r0_m, 5.0 / 3) * (1 - correlation) *
         std::pow(500 / sim::full_turn, 2);
}

Optics bare_sky(double outer_scale_m, std::vector<TurbulentLayer> layers) {
  return {.telescope = {.diameter_m = 8}, .atmosphere = {0.15, outer_scale_m, std::move(layers)}};
}

std::vector<float> sky_path(sim::Beam& beam, std::size_t side, double time_s) {
  std::vector<float> path_nm(side * side);
  beam.add_turbulence(time_s, path_nm);
  return path_nm;
}

/// The light of a square lenslet along one axis of a pixel of bench-sh, for a spot this far off its window's centre.
double diffracted_share(std::size_t pixel, double shift_arcsec) {
  constexpr double spot_arcsec = 700e-9 / 0.5 / radians_per_arcsec;
  constexpr int steps = 100;
  double sum = 0;
  for (int i = 0; i < steps; ++i) {
    const double angle = 0.25 * (static_cast<double>(pixel) - 4 + (i + 0.5) / steps) - shift_arcsec;
    const double x = std::numbers::pi * angle / spot_arcsec;
    sum += std::pow(std::sin(x) / x, 2) * 0.25 / spot_arcsec / steps;
  }
  return sum;
}

void check_near(double found, double expected, double share) {
  CHECK_MESSAGE(std::abs(found / expected - 1) < share, found, " against ", expected);
  if (!option("figures").empty()) MESSAGE(found, " / ", expected, " = ", found / expected);
}

TEST_SUITE_BEGIN("optics");

TEST_CASE("the turbulence's structure function is von Karman's, from 12 cm to 6 m") {
  constexpr std::size_t side = 64;
  constexpr int samples = 500;
  for (const double outer_scale_m : {25.0, 1000.0}) {
    const Optics optics = bare_sky(outer_scale_m, {{0, 1, 10, 30}});
    const sim::Pupil pupil(optics.telescope, side);
    const auto screens = sim::make_screens(optics.atmosphere, 8.0 / 128, 1);
    sim::Beam beam(optics, screens, {}, pupil);
    const std::vector<std::size_t> steps{1, 2, 4, 8, 16, 32, 48};
    std::vector<double> sums(steps.size());
    for (int n = 0; n < samples; ++n) {
      const std::vector<float> path = sky_path(beam, side, 100.003 * n);
      for (std::size_t k = 0; k < steps.size(); ++k) {
        for (std::size_t i = 0; i < side - steps[k]; ++i) {
          for (std::size_t j = 0; j < side; j += 8) {
            const double across = path[j * side + i + steps[k]] - path[j * side + i];
            const double down = path[(i + steps[k]) * side + j] - path[i * side + j];
            sums[k] += (across * across + down * down) / static_cast<double>(16 * (side - steps[k]) * samples);
          }
        }
      }
    }
    for (std::size_t k = 0; k < steps.size(); ++k)
      check_near(sums[k], structure_nm2(optics.atmosphere, 0.125 * static_cast<double>(steps[k])), 0.1);
  }
}

TEST_CASE("a layer is frozen, and moves with its wind") {
  constexpr std::size_t side = 32;
  const Optics optics = bare_sky(25, {{0, 1, 10, std::atan2(-4, 3) / sim::radians_per_degree}});
  const sim::Pupil pupil(optics.telescope, side);
  const auto screens = sim::make_screens(optics.atmosphere, 0.07, 1);
  sim::Beam beam(optics, screens, {}, pupil);
  for (int n = 0; n < 12; ++n) {  // Over several patches. It goes 3 samples along x and −4 along y in each step.
    const std::vector<float> before = sky_path(beam, side, 3600 + 0.125 * n);
    const std::vector<float> after = sky_path(beam, side, 3600 + 0.125 * (n + 1));
    float worst_nm = 0;
    for (std::size_t y = 4; y < side; ++y) {
      for (std::size_t x = 3; x < side; ++x)
        worst_nm = std::max(worst_nm, std::abs(after[(y - 4) * side + x] - before[y * side + x - 3]));
    }
    CHECK(worst_nm < 0.01);
    CHECK(std::abs(after[0] - before[0]) > 1);
  }
}

TEST_CASE("the turbulence follows the changes of r0, and keeps the last") {
  const Optics steady = bare_sky(25, {{0, 1, 10, 0}});
  Optics changing = steady;
  changing.atmosphere.changes = {{1, 0.15}, {3, 0.05}, {4, 0.3}};
  const sim::Pupil pupil(steady.telescope, 8);
  const auto screens = sim::make_screens(steady.atmosphere, 1, 1);
  sim::Beam one(steady, screens, {}, pupil);
  sim::Beam other(changing, screens, {}, pupil);
  for (const auto& [time_s, r0_m] : std::vector<SeeingChange>{{0, 0.15}, {0.5, 0.15}, {2, 0.1}, {3, 0.05}, {9, 0.3}})
    check_near(sky_path(other, 8, time_s)[20] / sky_path(one, 8, time_s)[20], std::pow(0.15 / r0_m, 5.0 / 6), 1e-4);
}

TEST_CASE("a laser star misses what its cone leaves out, and a star off the axis what lies between") {
  constexpr std::size_t side = 8;
  constexpr int samples = 300;
  const Optics optics = bare_sky(25, {{0, 0.7, 10, 0}, {12'000, 0.3, 20, 70}});
  const sim::Pupil pupil(optics.telescope, side);
  const auto screens = sim::make_screens(optics.atmosphere, 0.125, 2);
  for (const Star& star : {Star{{0, 0}, 60'000}, Star{{10, -20}}}) {
    sim::Beam on_axis(optics, screens, {}, pupil);
    sim::Beam other(optics, screens, star, pupil);
    double found = 0;
    for (int n = 0; n < samples; ++n) {
      const std::vector<float> wanted = sky_path(on_axis, side, 1.003 * n);
      const std::vector<float> seen = sky_path(other, side, 1.003 * n);
      for (std::size_t i = 0; i < seen.size(); ++i) found += std::pow(seen[i] - wanted[i], 2) / samples;
    }
    double expected = 0;
    for (const double y : pupil.positions_m()) {
      for (const double x : pupil.positions_m()) {
        const double apart_m = star.altitude_m ? 0.2 * std::hypot(x, y) : 12'000 * std::hypot(10, 20) * 4.848e-6;
        expected += 0.3 * structure_nm2(optics.atmosphere, apart_m);
      }
    }
    check_near(found, expected, 0.1);
  }
}

TEST_CASE("a mirror's actuator is a Gaussian where its grid, its faults and the beam put it") {
  StillBench bench("bench-mcao");
  MirrorOptics& upper = bench.optics.mirrors[1];
  upper.rotation_deg = 90;
  upper.shift_m = {0.1, -0.2};
  upper.dead = {7};
  bench.command[241 + 122] = 0.5;  // Two pitches of 0.6 m along x, which the rotation turns to y.
  bench.command[241 + 7] = 1;
  const sim::Pupil pupil(bench.optics.telescope, 32);
  sim::Beam beam(bench.optics, {}, {{20, 0}, 90'000}, pupil);
  std::vector<float> path_nm(pupil.amplitude().size());
  beam.add_mirrors(bench.command, path_nm);
  double worst_nm = 0;
  auto next = path_nm.begin();
  for (const double y : pupil.positions_m()) {
    for (const double x : pupil.positions_m()) {
      const double pitches = std::hypot(0.9 * x + 9000 * 20 * 4.848137e-6 - 0.1, 0.9 * y - 1.2 + 0.2) / 0.6;
      worst_nm = std::max(worst_nm, std::abs(*next++ - 0.5e9 * upper.unit_m * std::pow(0.3, pitches * pitches)));
    }
  }
  CHECK(worst_nm < 0.01);
}

TEST_CASE("a command is first seen after its mirror's delay") {
  for (const std::uint32_t delay : {1U, 2U, 3U}) {
    StillBench bench("bench-sh");
    bench.optics.mirrors[0].delay_frames = delay;
    bench.start(sim::Light::lamp);
    const auto first = bench.next();
    const std::vector<float> flat(first.begin(), first.end());
    bench.command[120] = 0.1F;  // The answer to frame 0.
    for (std::uint32_t frame = 1; frame < 5; ++frame) CHECK(std::ranges::equal(bench.next(), flat) == (frame < delay));
  }
}

TEST_CASE("a Shack-Hartmann spot is its lenslet's diffraction pattern, moved by the tilt") {
  StillBench bench("bench-sh");
  const auto pixels = bench.tilted(0.2F, -0.1F);
  double worst = 0;
  for (std::size_t y = 0; y < 8; ++y) {
    for (std::size_t x = 0; x < 8; ++x) {
      const double expected = diffracted_share(x, 0.2) * diffracted_share(y, -0.1);
      worst = std::max(worst, std::abs(pixels[(64 + y) * 128 + 32 + x] - expected));
    }
  }
  CHECK(worst < 0.01);  // The brightest pixel has 0.4.
}

TEST_CASE("a modulated pyramid's signal is the share of its circle that a tilt moves across an edge") {
  StillBench bench("bench-pyramid");
  constexpr double radius_arcsec = 3 * 700e-9 / 8 / radians_per_arcsec;
  const auto pixels = bench.tilted(0.02F, -0.03F);
  const Sensor& sensor = bench.config.system.sensors[0];
  std::array<double, 4> sums{};
  for (std::size_t face = 0; face < 4; ++face) {
    const Point corner = sensor.pupils.at(face);
    for (const Point& subaperture : sensor.subapertures)
      sums.at(face) += pixels[static_cast<std::size_t>(corner.y + subaperture.y) * 80 +
                              static_cast<std::size_t>(corner.x + subaperture.x)];
  }
  const auto [a, b, c, d] = sums;
  constexpr double incoming = std::numbers::pi * 16 * 16;
  check_near((b + d - a - c) / incoming, std::asin(0.02 / radius_arcsec) * 2 / std::numbers::pi, 0.1);
  check_near((c + d - a - b) / incoming, std::asin(-0.03 / radius_arcsec) * 2 / std::numbers::pi, 0.1);
  check_near(a + b + c + d, incoming, 0.15);  // The edges diffract the rest out of the pupils.
}

TEST_CASE("a pixel has Poisson's noise and the camera's") {
  StillBench bench("bench-sh");
  bench.start(sim::Light::lamp);
  const auto first = bench.next();
  const std::vector<float> light(first.begin(), first.end());
  for (const auto& [photons, read_noise] : {std::pair{3.0, 0.0}, {2000.0, 0.0}, {100.0, 2.0}}) {
    bench.optics.sensors[0] = {
        .pixel_arcsec = 0.25, .photons = photons, .read_noise = read_noise, .counts_per_electron = 2, .bias = 100};
    bench.start(sim::Light::lamp);
    std::array<double, 3> found{};
    std::array<double, 3> expected{};
    for (int frame = 0; frame < 100; ++frame) {
      const auto pixels = bench.next();
      for (std::size_t i = 0; i < light.size(); ++i) {
        const double electrons = (pixels[i] - 100) / 2;
        const double mean = photons * light[i];
        found = {found[0] + electrons, found[1] + std::pow(electrons - mean, 2), found[2] + (electrons == 0 ? 1 : 0)};
        expected = {expected[0] + mean, expected[1] + mean + read_noise * read_noise, expected[2] + std::exp(-mean)};
      }
    }
    check_near(found[0], expected[0], 0.015);
    check_near(found[1], expected[1], 0.025);
    if (read_noise == 0) check_near(found[2], expected[2], 0.005);
  }
}

TEST_CASE("a pixel saturates at the most that its type holds") {
  StillBench bench("bench-sh");
  bench.config.system.sensors[0].pixel_type = PixelType::u8;
  bench.optics.sensors[0].lamp_photons = 2000;
  bench.start(sim::Light::lamp);
  const auto pixels = std::as_bytes(bench.next());
  CHECK(std::to_integer<int>(pixels[67 * 128 + 67]) == 255);
  CHECK(std::to_integer<int>(pixels[67 * 128 + 66]) < 100);
}

TEST_CASE("a vibration blurs the star as a sine of its size does, and a laser star does not see it") {
  StillBench bench("bench-sh");
  bench.optics.telescope.vibrations = {{125, 0.02, 90}};  // It would beat with a camera that took every 8th frame.
  bench.optics.sensors[0].sees_tilt = false;
  bench.start(sim::Light::sky, 0);
  const auto first = bench.next();
  const std::vector<float> still(first.begin(), first.end());
  float worst = 0;
  double expected = 0;
  for (int frame = 1; frame <= 800; ++frame) {
    worst = std::max(worst, std::abs(bench.next()[67 * 128 + 67] / still[67 * 128 + 67] - 1));
    const double angle = std::numbers::sqrt2 * 0.02 * radians_per_arcsec * std::sin(sim::full_turn * 0.125 * frame);
    const double x = std::numbers::pi * 8 / 1650e-9 * std::abs(angle) + 1e-9;
    expected += std::pow(2 * std::cyl_bessel_j(1, x) / x, 2) / 800;
  }
  CHECK(worst < 1e-3);
  const sim::Psf& psf = bench.scene->science().corrected[0];
  check_near(psf.strehl(), expected, 0.1);
  CHECK(psf.at(66, 64) > 5 * psf.at(64, 66));
}

TEST_CASE("the Strehl ratio is 1 for a perfect star, and Airy's pattern for a tilted one") {
  StillBench bench("bench-sh");
  bench.tilted(static_cast<float>(1650e-9 / 16 / radians_per_arcsec), 0);  // By a pixel.
  bench.start(sim::Light::sky, 0);
  bench.next();
  const sim::ScienceExposure& seen = bench.scene->science();
  check_near(seen.uncorrected.strehl(), 1, 1e-4);
  check_near(seen.corrected[0].at(64, 65), 1, 1e-4);
  const double x = std::numbers::pi / 2;
  check_near(seen.corrected[0].strehl(), std::pow(2 * std::cyl_bessel_j(1, x) / x, 2), 1e-3);
}

TEST_CASE("an NCPA is Noll's polynomials, which lower the Strehl ratio and which no sensor sees") {
  const sim::Pupil pupil({.diameter_m = 2}, 10);
  const double x = pupil.positions_m()[7];
  const double y = pupil.positions_m()[3];
  const double square = x * x + y * y;
  const std::vector<double> noll{2 * x,
                                 2 * y,
                                 std::numbers::sqrt3 * (2 * square - 1),
                                 std::sqrt(6) * 2 * x * y,
                                 std::sqrt(6) * (x * x - y * y),
                                 std::sqrt(8) * (3 * square - 2) * y,
                                 std::sqrt(8) * (3 * square - 2) * x,
                                 std::sqrt(8) * (3 * x * x - y * y) * y,
                                 std::sqrt(8) * (x * x - 3 * y * y) * x,
                                 std::sqrt(5) * (6 * square * square - 6 * square + 1)};
  std::vector<double> rms_nm;
  for (const double expected : noll) {
    std::vector<float> path_nm(100);
    rms_nm.push_back(1);
    pupil.add_zernikes(rms_nm, path_nm);
    rms_nm.back() = 0;
    check_near(path_nm[37], expected, 1e-5);
  }

  StillBench bench("bench-sh");
  bench.start(sim::Light::sky, 0);
  const std::span<const float> first = bench.next();
  const std::vector<float> without(first.begin(), first.end());
  bench.optics.science.ncpa_nm = {0, 0, 60, 0, 0, -80};
  bench.start(sim::Light::sky, 0);
  CHECK(std::ranges::equal(bench.next(), without));
  check_near(bench.scene->science().corrected[0].strehl(), std::exp(-std::pow(sim::full_turn * 100 / 1650, 2)), 3e-3);
}

TEST_CASE("a wrong optics file is refused by its key") {
  StillBench bench("bench-mcao");
  const std::string text = read_text(bench.scratch / "optics.json");
  const auto error_for = [&](const std::string& from, const std::string& to) {
    return input_error_of([&] {
      const Optics optics =
          load_optics(bench.scratch.write("wrong.json", replaced(text, from, to)), bench.config.system);
      const sim::OpticalScene scene(bench.config, optics, {});
    });
  };
  check_mentions(error_for(R"("format": 1)", R"("format": 2)"), {"wrong.json: format", "no other format"});
  check_mentions(error_for("r0_m", "r0"), {"atmosphere.r0: unknown key", "r0_m"});
  check_mentions(
      error_for(R"("layers")", R"("changes": [{"time_s": 2, "r0_m": 1}, {"time_s": 1, "r0_m": 1}], "layers")"),
      {"atmosphere.changes[1].time_s", "after 2 s"});
  check_mentions(error_for("0.15", "0"), {"atmosphere.r0_m: found 0"});
  check_mentions(error_for(R"("bias")", R"("altitude_m": 90, "bias")"), {"sensors[0].altitude_m", "9000 m", "metres"});
  check_mentions(error_for(R"("bias")", R"("modulation": 3, "bias")"), {"sensors[0].modulation", "shack-hartmann"});
  check_mentions(error_for(R"("pixel_arcsec": 0.25)", R"("pixel_arcsec": 25)"), {"sensors[0]", "samples", "0.289″"});
  check_mentions(error_for("actuators.fits", "valid.fits"), {"mirrors[0]", "208 actuators", "\"dm1\"", "241"});
  check_mentions(error_for(R"("coupling")", R"("dead": [241], "coupling")"), {"mirrors[0].dead[0]", "0 to 240"});
  check_mentions(error_for(R"("sensors": [)", R"("sensors": [{},)"), {"found 5 sensors", "has 4"});
  CHECK(error_for(R"("bias")", R"("sees_tilt": false, "altitude_m": 9e4, "bias")") == "no error");
  bench.config.system.sensors[0].subapertures[1] = bench.config.system.sensors[0].subapertures[0];
  check_mentions(error_for("bias", "bias"), {"sensors[0]", "rows and columns"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
