#include "sim/optics/optical_scene.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "sim/optics/arithmetic.hpp"
#include "sim/optics/laser.hpp"

namespace tau0::sim {
namespace {

enum Purpose : std::uint64_t { for_turbulence, for_noise, for_shutter, for_jitter };

constexpr double sensed_samples_per_pitch = 4;
constexpr double imaged_samples_per_pitch = 6;  // The science camera must see what a mirror cannot fit.
constexpr double noiseless_photons = 10'000;
/// The science camera takes one frame of so many. It picks it at random, so as not to beat with a vibration.
constexpr std::uint64_t science_block_frames = 8;

std::size_t samples_for_mirrors(const Optics& optics, double per_pitch) {
  double samples = 0;
  for (const MirrorOptics& mirror : optics.mirrors) {
    if (mirror.kind == MirrorKind::deformable)
      samples = std::max(samples, per_pitch * optics.telescope.diameter_m / mirror.pitch_m);
  }
  return std::min(most_pupil_samples, static_cast<std::size_t>(std::lround(samples)));
}

double photons_of(const SensorOptics& optics, Light light) {
  const double on_sky = optics.photons.value_or(noiseless_photons);
  return light == Light::lamp ? optics.lamp_photons.value_or(on_sky) : on_sky;
}

/// Null if there is none in this frame; a silent one if there are several. Its ends are rounded to whole frames.
const Outage* outage_at(const SensorOptics& optics, std::uint64_t frame, double rate_hz) {
  const double middle_s = (static_cast<double>(frame) + 0.5) / rate_hz;
  const Outage* found = nullptr;
  for (const Outage& outage : optics.outages) {
    if (outage.time_s <= middle_s && middle_s < outage.time_s + outage.duration_s &&
        (found == nullptr || outage.silent))
      found = &outage;
  }
  return found;
}

std::unique_ptr<WfsModel> make_model(const Sensor& sensor, const SensorOptics& own, const Optics& optics,
                                     std::size_t least_samples) {
  if (!has_two_axes(sensor.type)) {
    throw InputError(fmt::format("\"{}\" is of type {}, but the optics model only shack-hartmann and pyramid sensors",
                                 sensor.name, name_of(sensor.type)),
                     "simulate it without --optics");
  }
  const bool is_pyramid = sensor.type == SensorType::pyramid;
  if (!own.star.altitude_m || optics.sodium.thickness_m == 0)
    return (is_pyramid ? make_pyramid : make_shack_hartmann)(sensor, own, optics.telescope, least_samples);
  if (is_pyramid) {
    throw InputError(
        fmt::format("\"{}\" is a pyramid, but the optics model an elongated star only for shack-hartmann sensors",
                    sensor.name),
        "set sodium.thickness_m to 0");
  }
  return make_elongated_spots(sensor, own, optics.sodium, optics.telescope, least_samples);
}

/// Whether a whole subaperture has so little light that the controller might find the frame dark.
bool is_faint(const Sensor& sensor, const SensorCalibration& calibration, const SensorOptics& optics, double photons) {
  const double pixels = sensor.type == SensorType::pyramid ? 4.0 : std::pow(sensor.window, 2);
  const double needed = (calibration.min_flux + pixels * calibration.threshold) / optics.counts_per_electron;
  return photons <= 2 * needed + 10;
}

}  // namespace

OpticalScene::OpticalScene(const Config& config, const Optics& optics, SceneSettings settings)
    : config_(config), optics_(optics), settings_(std::move(settings)), shape_(config.system.actuator_count()) {
  load_blas();
  for (std::size_t s = 0; s < optics.sensors.size(); ++s) {
    with_context(fmt::format("{}: sensors[{}]", optics.path.string(), s),
                 [&] { add_channel(s, samples_for_mirrors(optics, sensed_samples_per_pitch)); });
  }
  camera_.emplace(optics.telescope, optics.science.wavelength_nm,
                  samples_for_mirrors(optics, imaged_samples_per_pitch));
  std::size_t samples = camera_->pupil().side();
  for (const Channel& channel : channels_) samples = std::max(samples, channel.wfs->pupil().side());
  check_memory(samples);
  screens_ = make_screens(optics.atmosphere, optics.telescope.diameter_m / static_cast<double>(samples),
                          draw(settings_.seed, for_turbulence));

  for (std::size_t s = 0; s < channels_.size(); ++s)
    beams_.emplace_back(optics, screens_, optics.sensors[s].star, channels_[s].wfs->pupil(), s);
  if (!settings_.settle_frames) return;
  ncpa_nm_.resize(camera_->pupil().amplitude().size());
  camera_->pupil().add_zernikes(optics.science.ncpa_nm, ncpa_nm_);
  const std::vector<Xy>& directions = optics.science.directions_arcsec;
  for (const Xy& direction : directions) beams_.emplace_back(optics, screens_, Star{direction}, camera_->pupil());
  const auto nearest = std::ranges::min_element(directions, {}, [](Xy at) { return std::hypot(at.x, at.y); });
  science_.central = static_cast<std::size_t>(nearest - directions.begin());
}

void OpticalScene::add_channel(std::size_t sensor, std::size_t least_samples) {
  const Sensor& geometry = config_.system.sensors[sensor];
  Channel& channel = channels_.emplace_back();
  channel.wfs = make_model(geometry, optics_.sensors[sensor], optics_, least_samples);
  channel.light.resize(geometry.pixel_count());
  channel.pixels.resize(geometry.frame_bytes());
  exposure_.emplace_back(channel.pixels);
}

void OpticalScene::check_memory(std::size_t samples) const {
  const std::size_t beams = channels_.size() + (settings_.settle_frames ? optics_.science.directions_arcsec.size() : 0);
  const auto side = static_cast<double>(samples + 64);
  const double values = side * (side * static_cast<double>(optics_.atmosphere.layers.size() + 2) +
                                2 * static_cast<double>(shape_.size()));
  require_memory(sizeof(float) * values * static_cast<double>(beams),
                 fmt::format("{}: tracing {} stars", optics_.path.string(), beams),
                 "use fewer layers or science directions");
}

bool OpticalScene::move_mirrors(std::span<const float> command) {
  commands_.emplace_front(command.begin(), command.end());
  bool has_moved = false;
  std::size_t longest = 0;
  std::size_t a = 0;
  for (const MirrorOptics& mirror : optics_.mirrors) {
    longest = std::max<std::size_t>(longest, mirror.delay_frames);
    for (const std::size_t end = a + mirror.actuator_count(); a < end; ++a) {
      const float value = mirror.delay_frames <= commands_.size() ? commands_[mirror.delay_frames - 1][a] : 0;
      has_moved = std::exchange(shape_[a], value) != value || has_moved;
    }
  }
  if (commands_.size() > longest) commands_.pop_back();
  return has_moved;
}

void OpticalScene::trace(std::size_t sensor, double time_s) {
  std::vector<float>& path_nm = channels_[sensor].present_path_nm;
  const SensorOptics& optics = optics_.sensors[sensor];
  const Pupil& pupil = channels_[sensor].wfs->pupil();
  path_nm.assign(pupil.amplitude().size(), 0);
  if (light_ == Light::sky) {
    beams_[sensor].add_turbulence(time_s, path_nm);
    if (!optics.sees_tilt) {
      const Xy tilt = pupil.tilt_of(path_nm);
      pupil.add_tilt({-tilt.x, -tilt.y}, path_nm);
    }
    add_uplink_jitter(optics, draw(draw(settings_.seed, for_jitter), sensor), time_s, pupil, path_nm);
    add_sodium_drift(optics, optics_.sodium, time_s, pupil, path_nm);
  }
  beams_[sensor].add_mirrors(shape_, path_nm);
}

void OpticalScene::integrate(std::size_t sensor) {
  Channel& channel = channels_[sensor];
  if (channel.lit_frames++ == 0)
    channel.path_nm = channel.present_path_nm;
  else
    std::ranges::transform(channel.path_nm, channel.present_path_nm, channel.path_nm.begin(), std::plus{});
  channel.photons += photons_of(optics_.sensors[sensor], light_);
}

void OpticalScene::read_out(std::size_t sensor, std::uint64_t frame) {
  const Sensor& geometry = config_.system.sensors[sensor];
  const SensorOptics& camera = optics_.sensors[sensor];
  Channel& channel = channels_[sensor];
  if (const auto count = static_cast<float>(std::exchange(channel.lit_frames, 0)); count > 0) {
    for (float& path : channel.path_nm) path /= count;
    // With the lamp, it seldom changes.
    if (channel.path_nm != channel.shown_path_nm) {
      channel.shown_path_nm.swap(channel.path_nm);
      std::ranges::fill(channel.light, 0.0F);
      channel.wfs->illuminate(channel.shown_path_nm, channel.light);
    }
  } else {
    channel.shown_path_nm.clear();
    std::ranges::fill(channel.light, 0.0F);
  }
  const auto photons = static_cast<float>(std::exchange(channel.photons, 0) / geometry.rate_divisor);
  channel.is_dim = is_faint(geometry, config_.parameters.sensors[sensor], camera, photons);
  const bool has_photon_noise = camera.photons.has_value();
  const auto read_noise = static_cast<float>(camera.read_noise);
  const auto gain = static_cast<float>(camera.counts_per_electron);
  const auto bias = static_cast<float>(camera.bias);
  const std::uint64_t key = draw(draw(draw(settings_.seed, for_noise), sensor), frame);
  with_pixel_type(geometry.pixel_type, [&]<class Pixel>(Pixel) {
    using Limits = std::numeric_limits<Pixel>;
    auto* pixels = reinterpret_cast<Pixel*>(channel.pixels.data());
    for (std::size_t i = 0; i < channel.light.size(); ++i) {
      const std::uint64_t bits = draw(key, i);
      const float mean = photons * channel.light[i];
      const float electrons = has_photon_noise && mean != 0 ? rng_.poisson(mean, bits) : mean;
      const float counts = bias + gain * (electrons + read_noise * rng_.normal(bits));
      // In this order a NaN, from a wild command, ends up as the lowest value.
      const float kept = std::min<float>(Limits::max(), std::max<float>(Limits::lowest(), counts));
      pixels[i] = static_cast<Pixel>(Limits::is_integer ? std::rint(kept) : kept);
    }
  });
}

void OpticalScene::expose_science_camera(double time_s) {
  if (sky_frames_ == 0) science_ = {std::vector<Psf>(beams_.size() - channels_.size()), {}, science_.central};
  if (sky_frames_++ < *settings_.settle_frames) return;
  const std::uint64_t nth = science_.frames++;
  const std::uint64_t block = nth / science_block_frames;
  const std::uint64_t pick = block == 0 ? 0 : draw(draw(settings_.seed, for_shutter), block) % science_block_frames;
  if (nth % science_block_frames != pick) return;
  for (std::size_t d = 0; d < science_.corrected.size(); ++d) {
    Beam& beam = beams_[channels_.size() + d];
    path_nm_ = ncpa_nm_;
    beam.add_turbulence(time_s, path_nm_);
    if (d == science_.central) camera_->expose(path_nm_, science_.uncorrected);
    beam.add_mirrors(shape_, path_nm_);
    camera_->expose(path_nm_, science_.corrected[d]);
  }
}

bool OpticalScene::is_dim() const {
  bool are_all = true;
  for (std::size_t s = 0; s < channels_.size(); ++s) {
    if (channels_[s].is_dim && !config_.system.sensors[s].is_optional) return true;
    are_all = are_all && (channels_[s].is_dim || config_.system.sensors[s].is_slow());
  }
  return are_all;
}

const Exposure& OpticalScene::expose(std::uint64_t frame, std::span<const float> command, const PollHook& /*poll*/) {
  const bool has_moved = move_mirrors(command);
  const Light before = std::exchange(light_, settings_.light());
  const bool has_changed = light_ != before || light_ == Light::sky || has_moved;
  const double time_s = static_cast<double>(frame) / config_.system.rate_hz;
  for (std::size_t s = 0; s < channels_.size(); ++s) {
    const Sensor& sensor = config_.system.sensors[s];
    const Outage* outage =
        light_ == Light::sky ? outage_at(optics_.sensors[s], frame, config_.system.rate_hz) : nullptr;
    if (light_ != Light::off && outage == nullptr) {
      if (has_changed) trace(s, time_s);
      integrate(s);
    }
    if (!ends_exposure(sensor, frame)) continue;
    read_out(s, frame / sensor.rate_divisor);
    exposure_[s] = outage != nullptr && outage->silent ? std::span<std::byte>() : channels_[s].pixels;
  }
  if (light_ != Light::sky) sky_frames_ = 0;
  if (light_ == Light::sky && settings_.settle_frames) expose_science_camera(time_s);
  return exposure_;
}

}  // namespace tau0::sim
