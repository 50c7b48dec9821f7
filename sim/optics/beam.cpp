#include "sim/optics/beam.hpp"

#include <algorithm>
#include <cmath>

#include "rtc/base/wide_vectors.hpp"
#include "sim/optics/arithmetic.hpp"

namespace tau0::sim {
namespace {

constexpr std::int64_t slack_samples = 48;  // How far a layer moves before a new patch of it is made.

/// Cubic interpolation at one place.
struct Stencil {
  std::int64_t first = 0;
  std::array<float, 4> weights{};
};

Stencil stencil_at(double place) {
  const double whole = std::floor(place);
  const auto t = static_cast<float>(place - whole);
  const float rest = 1 - t;
  return {static_cast<std::int64_t>(whole) - 1,
          {-t * rest * rest / 2, 1 + t * t * (3 * t - 5) / 2, 1 + rest * rest * (3 * rest - 5) / 2, -t * t * rest / 2}};
}

TAU0_WIDE_VECTORS void add_interpolated(const Patch& patch, float strength, std::span<const Stencil> across,
                                        std::span<const Stencil> down, std::span<float> row, float* path_nm) {
  const std::size_t side = patch.side;
  for (const Stencil& y : down) {
    const float* from = &patch.path_nm[static_cast<std::size_t>(y.first - patch.top) * side];
    const auto [w0, w1, w2, w3] = y.weights;
    for (std::size_t i = 0; i < side; ++i)
      row[i] = strength * (w0 * from[i] + w1 * from[side + i] + w2 * from[2 * side + i] + w3 * from[3 * side + i]);
    for (const Stencil& x : across) {
      const float* at = &row[static_cast<std::size_t>(x.first - patch.left)];
      *path_nm++ += (x.weights[0] * at[0] + x.weights[1] * at[1]) + (x.weights[2] * at[2] + x.weights[3] * at[3]);
    }
  }
}

Xy turned(Xy point, double degrees) {
  const double cosine = std::cos(degrees * radians_per_degree);
  const double sine = std::sin(degrees * radians_per_degree);
  return {point.x * cosine - point.y * sine, point.x * sine + point.y * cosine};
}

double r0_at(const AtmosphereOptics& atmosphere, double time_s) {
  const std::vector<SeeingChange>& changes = atmosphere.changes;
  const auto next = std::ranges::upper_bound(changes, time_s, {}, &SeeingChange::time_s);
  const SeeingChange last = next == changes.begin() ? SeeingChange{0, atmosphere.r0_m} : *(next - 1);
  if (next == changes.end()) return last.r0_m;
  return std::lerp(last.r0_m, next->r0_m, (time_s - last.time_s) / (next->time_s - last.time_s));
}

bool is_dead(const MirrorOptics& mirror, std::size_t actuator) {
  return std::ranges::find(mirror.dead, actuator) != mirror.dead.end();
}

}  // namespace

std::vector<Screen> make_screens(const AtmosphereOptics& atmosphere, double spacing_m, std::uint64_t key) {
  std::vector<Screen> screens;
  screens.reserve(atmosphere.layers.size());
  for (const TurbulentLayer& layer : atmosphere.layers) {
    screens.emplace_back(atmosphere.r0_m * std::pow(layer.share, -3.0 / 5), atmosphere.outer_scale_m, spacing_m,
                         draw(key, screens.size()));
  }
  return screens;
}

Beam::Beam(const Optics& optics, std::span<const Screen> screens, const Star& star, const Pupil& pupil,
           std::optional<std::size_t> sensor)
    : optics_(optics), screens_(screens), star_(star), pupil_(pupil), sensor_(sensor), patches_(screens.size()) {
  for (const MirrorOptics& mirror : optics.mirrors) footprints_.push_back(footprint_of(mirror));
}

Beam::Footprint Beam::footprint_of(const MirrorOptics& mirror) const {
  const auto influence = [&](double distance_m) {
    const double value = std::pow(mirror.coupling, std::pow(distance_m / mirror.pitch_m, 2));
    return value > 1e-7 ? value : 0;  // Subnormal numbers are slow.
  };
  Footprint footprint;
  std::vector<double> lines_m;
  for (std::size_t a = 0; a < mirror.cells.size(); ++a) {
    const Xy place = turned(mirror.position_m(a), mirror.rotation_deg);
    const auto line = static_cast<std::size_t>(std::ranges::find(lines_m, place.y) - lines_m.begin());
    if (line == lines_m.size()) lines_m.push_back(place.y);
    footprint.line_of.push_back(line);
    const double stroke_nm = is_dead(mirror, a) ? 0 : 1e9 * mirror.unit_m;
    for (const double x : pupil_.positions_m()) {
      const double distance_m = star_.crossing({x, 0}, mirror.altitude_m).x - place.x - mirror.shift_m.x;
      footprint.across.push_back(static_cast<float>(stroke_nm * influence(distance_m)));
    }
  }
  footprint.lines = lines_m.size();
  for (const double y : pupil_.positions_m()) {
    const double crossing_m = star_.crossing({0, y}, mirror.altitude_m).y - mirror.shift_m.y;
    for (const double line_m : lines_m) footprint.down.push_back(static_cast<float>(influence(crossing_m - line_m)));
  }
  return footprint;
}

void Beam::add_layer(std::size_t layer, double time_s, std::span<float> path_nm) {
  const TurbulentLayer& turbulence = optics_.atmosphere.layers[layer];
  const Screen& screen = screens_[layer];
  const Xy shift_m = turned({turbulence.wind_m_s * time_s, 0}, turbulence.wind_deg);
  std::vector<Stencil> across;
  std::vector<Stencil> down;
  for (const double place : pupil_.positions_m()) {
    const Xy crossing_m = star_.crossing({place, place}, turbulence.altitude_m);
    across.push_back(stencil_at((crossing_m.x - shift_m.x) / screen.spacing_m()));
    down.push_back(stencil_at((crossing_m.y - shift_m.y) / screen.spacing_m()));
  }

  Patch& patch = patches_[layer];
  const std::int64_t needed = std::max(across.back().first - across[0].first, down.back().first - down[0].first) + 4;
  const auto covers = [&](std::int64_t start, std::int64_t first) {
    return start <= first && first + needed <= start + static_cast<std::int64_t>(patch.side);
  };
  if (!covers(patch.left, across[0].first) || !covers(patch.top, down[0].first)) {
    // The slack goes upwind. A sample is spare on either side, since rounding changes how many are needed.
    const Xy wind = turned({1, 0}, turbulence.wind_deg);
    patch = screen.patch(across[0].first - (wind.x > 0 ? slack_samples : 1),
                         down[0].first - (wind.y > 0 ? slack_samples : 1),
                         static_cast<std::size_t>(needed + slack_samples + 1));
  }
  scratch_.resize(patch.side);
  const auto strength =
      static_cast<float>(std::pow(optics_.atmosphere.r0_m / r0_at(optics_.atmosphere, time_s), 5.0 / 6));
  add_interpolated(patch, strength, across, down, scratch_, path_nm.data());
}

void Beam::add_turbulence(double time_s, std::span<float> path_nm) {
  for (std::size_t layer = 0; layer < screens_.size(); ++layer) add_layer(layer, time_s, path_nm);
  if (optics_.telescope.vibrations.empty()) return;
  Xy pointing;
  for (const Vibration& line : optics_.telescope.vibrations) {
    const double peak = std::numbers::sqrt2 * line.rms_arcsec * radians_per_arcsec;
    const Xy swing = turned({peak * std::sin(full_turn * line.frequency_hz * time_s), 0}, line.direction_deg);
    pointing = {pointing.x + swing.x, pointing.y + swing.y};
  }
  pupil_.add_tilt(pointing, path_nm);
}

void Beam::add_mirror(std::size_t index, std::span<const float> command, std::span<float> path_nm) {
  const MirrorOptics& mirror = optics_.mirrors[index];
  const auto push_of = [&](std::size_t actuator) { return is_dead(mirror, actuator) ? 0 : command[actuator]; };
  switch (mirror.kind) {
    case MirrorKind::tip_tilt:
    case MirrorKind::jitter: {
      const auto angle = [&](std::size_t axis) { return push_of(axis) * mirror.unit_arcsec * radians_per_arcsec; };
      return pupil_.add_tilt(turned({angle(0), angle(1)}, mirror.rotation_deg), path_nm);
    }
    case MirrorKind::focus: {
      // Zernike focus, √3·(2r² − 1), but for its piston.
      const double curvature = 16 * std::numbers::sqrt3 / std::pow(optics_.telescope.diameter_m, 2);
      return pupil_.add_sphere(push_of(0) * mirror.unit_m * curvature, {}, path_nm);
    }
    case MirrorKind::deformable: break;
  }
  const std::size_t side = pupil_.side();
  const Footprint& footprint = footprints_[index];
  scratch_.assign(footprint.lines * side, 0);
  for (std::size_t a = 0; a < command.size(); ++a) {
    float* line = &scratch_[footprint.line_of[a] * side];
    const float* across = &footprint.across[a * side];
    const float push = command[a];
    for (std::size_t x = 0; x < side; ++x) line[x] += push * across[x];
  }
  multiply_add(footprint.down, scratch_, footprint.lines, path_nm);
}

void Beam::add_mirrors(std::span<const float> shape, std::span<float> path_nm) {
  for (std::size_t m = 0; m < footprints_.size(); ++m) {
    const MirrorOptics& mirror = optics_.mirrors[m];
    if (sensor_ ? mirror.is_seen_by(*sensor_) : mirror.is_common())
      add_mirror(m, shape.first(mirror.actuator_count()), path_nm);
    shape = shape.subspan(mirror.actuator_count());
  }
}

}  // namespace tau0::sim
