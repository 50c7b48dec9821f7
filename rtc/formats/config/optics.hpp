// An optics file, read and checked: the telescope, turbulence, guide stars and mirrors around a controller, for the
// simulator and for tomography. docs/optics.md describes the format. All failures are InputErrors that name the file
// and the key.
#pragma once

#include <algorithm>
#include <filesystem>
#include <numbers>
#include <optional>
#include <vector>

#include "rtc/model/system.hpp"

namespace tau0 {

constexpr double radians_per_arcsec = std::numbers::pi / (180 * 3600);
constexpr double r0_wavelength_m = 500e-9;

/// The detector, the pupil, the mirrors' grids and the sky all have their axes the same way.
struct Xy {
  double x = 0;
  double y = 0;
};

/// A sine in the pointing, which all sensors and the science camera see alike.
struct Vibration {
  double frequency_hz = 0;
  double rms_arcsec = 0;
  double direction_deg = 0;  ///< From x towards y.
};

struct TelescopeOptics {
  double diameter_m = 0;
  double obstruction = 0;  ///< As a share of the diameter.
  std::vector<Vibration> vibrations;
};

struct TurbulentLayer {
  double altitude_m = 0;
  double share = 0;  ///< Of the phase variance. The shares are scaled to a sum of 1.
  double wind_m_s = 0;
  double wind_deg = 0;  ///< Where it blows to, from x towards y.
};

struct SeeingChange {
  double time_s = 0;  ///< From the simulator's first frame.
  double r0_m = 0;
};

struct AtmosphereOptics {
  double r0_m = 0;  ///< At 500 nm.
  double outer_scale_m = 25;
  std::vector<TurbulentLayer> layers;
  /// Only the simulator knows of them. r0 runs straight from `r0_m` at time 0 through each, and stays at the last.
  std::vector<SeeingChange> changes;
};

/// What all LGS shine in. Its mean height is each one's `altitude_m`.
struct SodiumLayer {
  double thickness_m = 0;  ///< The FWHM of a Gaussian profile.
  // Only the simulator knows of the drift: the layer is drift_m·sin(2π·drift_hz·t) above its mean height.
  double drift_m = 0;
  double drift_hz = 0;
};

/// A span of time in which the simulator takes a guide star away.
struct Outage {
  double time_s = 0;  ///< From the simulator's first frame.
  double duration_s = 0;
  bool silent = false;  ///< The camera sends nothing, rather than dark frames.
};

/// A WFS's guide star, or a science direction.
struct Star {
  Xy direction_arcsec;
  std::optional<double> altitude_m;  ///< Of a laser guide star (LGS).

  /// The cone effect: its beam's diameter at an altitude, over the pupil's.
  [[nodiscard]] double cone_at(double height_m) const { return altitude_m ? 1 - height_m / *altitude_m : 1; }
  /// Where the light that reaches a point of the pupil crosses an altitude.
  [[nodiscard]] Xy crossing(Xy pupil_m, double height_m) const {
    const double reach_m = height_m * radians_per_arcsec;
    return {pupil_m.x * cone_at(height_m) + reach_m * direction_arcsec.x,
            pupil_m.y * cone_at(height_m) + reach_m * direction_arcsec.y};
  }
};

struct SensorOptics {
  Star star;
  bool sees_tilt = true;     ///< Of the turbulence. A real LGS does not.
  bool sees_focus = true;    ///< If not, tomography leaves its focus out. The simulator ignores it.
  Xy launch_m;               ///< Where an LGS's beam leaves the pupil's plane.
  double spot_arcsec = 0;    ///< The source's FWHM, without elongation, seeing or diffraction.
  double jitter_arcsec = 0;  ///< The rms, along each axis, of an LGS's false tilt from the uplink.
  double wavelength_nm = 700;
  double pixel_arcsec = 0;        ///< Of a Shack-Hartmann sensor; 0 for any other.
  double modulation = 3;          ///< A pyramid's radius, in λ/D.
  std::optional<double> photons;  ///< Detected in a frame, behind one whole subaperture. Without, no photon noise.
  std::optional<double> lamp_photons;
  double read_noise = 0;  ///< In electrons.
  double counts_per_electron = 1;
  double bias = 0;  ///< In counts.
  /// A fault, which only the simulator knows of: each subaperture's centroid gain. Or empty.
  std::vector<float> gains;
  std::vector<Outage> outages;
};

/// The FWHM by which the sodium layer stretches the spot of a subaperture at a point of the pupil, as a vector along
/// the stretch. It adds to the spot's width in quadrature, and is 0 for a natural star.
[[nodiscard]] inline Xy elongation_arcsec(const SodiumLayer& sodium, const SensorOptics& sensor, Xy pupil_m) {
  if (!sensor.star.altitude_m) return {};
  const double arcsec_per_m =
      sodium.thickness_m / (*sensor.star.altitude_m * *sensor.star.altitude_m) / radians_per_arcsec;
  return {(pupil_m.x - sensor.launch_m.x) * arcsec_per_m, (pupil_m.y - sensor.launch_m.y) * arcsec_per_m};
}

/// A jitter mirror is a tip-tilt mirror, and a focus stage makes Zernike focus, that only some WFSs see.
enum class MirrorKind : std::uint8_t { deformable, tip_tilt, jitter, focus };

struct MirrorOptics {
  MirrorKind kind = MirrorKind::deformable;
  double altitude_m = 0;
  double pitch_m = 0;
  std::uint32_t columns = 0;
  std::uint32_t rows = 0;
  std::vector<Point> cells;  ///< Each actuator's cell in the grid; only a DM has any.
  double coupling = 0.3;     ///< An actuator's Gaussian influence, one pitch away.
  double unit_m =
      1e-6;  ///< The optical path at an actuator for a command of 1. A focus stage's is the rms over the full disc.
  double unit_arcsec = 1;  ///< Of a mirror that tilts: its first actuator along x, and its second along y.
  std::uint32_t delay_frames = 2;
  std::vector<std::uint32_t> sensors;  ///< Those that see a jitter mirror or a focus stage.
  // Faults, which only the simulator knows of. The grid is turned about the axis, and then shifted.
  Xy shift_m;
  double rotation_deg = 0;
  std::vector<std::uint32_t> dead;

  [[nodiscard]] bool tilts() const { return kind == MirrorKind::tip_tilt || kind == MirrorKind::jitter; }
  /// Whether the science camera and all sensors see it.
  [[nodiscard]] bool is_common() const { return kind == MirrorKind::deformable || kind == MirrorKind::tip_tilt; }
  [[nodiscard]] bool is_seen_by(std::size_t sensor) const {
    return is_common() || std::find(sensors.begin(), sensors.end(), sensor) != sensors.end();
  }
  [[nodiscard]] std::size_t actuator_count() const {
    if (kind == MirrorKind::deformable) return cells.size();
    return tilts() ? 2 : 1;
  }
  /// From the axis, without the faults.
  [[nodiscard]] Xy position_m(std::size_t actuator) const {
    return {(cells[actuator].x - (columns - 1) / 2.0) * pitch_m, (cells[actuator].y - (rows - 1) / 2.0) * pitch_m};
  }
};

struct ScienceOptics {
  double wavelength_nm = 1650;
  std::vector<Xy> directions_arcsec{Xy{}};
  /// The NCPA, which only the simulator knows of: the rms of each Zernike polynomial, in Noll's order from tip.
  std::vector<double> ncpa_nm;
};

struct Optics {
  std::filesystem::path path;
  std::vector<std::filesystem::path> inputs;  ///< Itself and all that it names.
  TelescopeOptics telescope;
  AtmosphereOptics atmosphere;
  std::vector<SensorOptics> sensors;
  std::vector<MirrorOptics> mirrors;
  ScienceOptics science;
  SodiumLayer sodium;
};

/// Also refuses a file whose sensors and mirrors are not those of the system.
Optics load_optics(const std::filesystem::path& path, const System& system);

}  // namespace tau0
