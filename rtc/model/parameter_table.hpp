// The live scalars of a loop, a sensor, a mirror and a block, each with its row of the parameter table. A new one is a
// member and a row here, and its use in a stage and in the reference engine: the engines get these structs whole, and
// all else is derived from the row. The folder table/ has the other keys, and keys.hpp gives access to all of them.
#pragma once

#include <cstdint>

#include "rtc/model/key.hpp"

namespace tau0 {

struct LoopScalars {
  double gain = 0;
  double leak = 0;
  std::uint32_t ramp_frames = 0;
  double open_leak = 0.05;
};

/// All that measuring slopes needs belongs here, since a rank gets no other scalars.
struct SensorScalars {
  float threshold = 0;
  float min_flux = 0;
  std::uint32_t brightest = 0;
  float peak_share = 0;
  float read_noise = 1;
  float counts_per_electron = 1;
  bool has_window_thresholds = false;  ///< No key: the packer sets it if that share or any window's own is above 0.
  // The supervisor sets these from the light that the loop closed on. A sensor is dark unless its subapertures'
  // weights, each cut off at the cap, sum to more than the least.
  float least_light = 0;
  float light_cap = FLT_MAX;
  float gain = 1;  ///< Its row is with those of its filter, since its default depends on its rate.
};

struct MirrorScalars {
  double offload_gain = 0;
  double max_difference = 0;
  double max_stroke = 0;
  double gain = 1;
  bool is_closed = true;
};

struct BlockScalars {
  double gain = 1;
  double leak = 0;
  double limit = FLT_MAX;
  bool is_closed = true;
};

/// The rows of those members. A member's initial value is its key's default.
template <class Add>
void for_each_live_scalar(Add add) {
  add(&LoopScalars::gain, Key::number("controller.gain", Range::from(0), "The loop gain.").required());
  add(&LoopScalars::leak,
      Key::number("controller.leak", {0, 1}, "The share of the integrator's state that is forgotten in each frame."));
  add(&LoopScalars::open_leak,
      Key::number("controller.open_leak", {0.0001, 1},
                  "The least leak of a block or a mirror that is open while the loop is closed, so that it fades."));
  add(&LoopScalars::ramp_frames,
      Key::whole("safety.ramp_frames", Range::count(), "The commands over which the gain rises when the loop closes."));

  add(&SensorScalars::threshold,
      Key::number("threshold", {}, "Subtracted after the flat field. What is then negative counts as 0.")
          .in("counts")
          .for_types(has_pixels));
  add(&SensorScalars::peak_share,
      Key::number("peak_share", Range::share(), "A threshold for each window, as a share of its brightest pixel.")
          .for_types(is_type<SensorType::shack_hartmann>));
  add(&SensorScalars::min_flux,
      Key::number("min_flux", Range::from(0),
                  "A subaperture whose sum is at or below this is dark; so is a normalised sensor with such a mean.")
          .in("counts")
          .for_types(has_pixels));
  add(&SensorScalars::brightest,
      Key::whole("brightest", {1, max_held_window * max_held_window}, "How many of a subaperture's pixels count.")
          .for_centroiders(is_centroider<Centroider::brightest>)
          .required()
          .own_reader());
  add(&SensorScalars::read_noise,
      Key::number("read_noise", {0, 1e6}, "The rms noise of a calibrated pixel in the dark, before the threshold.")
          .in("counts")
          .for_centroiders(is_centroider<Centroider::matched_filter>));
  add(&SensorScalars::counts_per_electron,
      Key::number("counts_per_electron", {1e-6, 1e6},
                  "A pixel's photon variance over its mean. For an EMCCD it is twice the gain.")
          .for_centroiders(is_centroider<Centroider::matched_filter>));
  add(&SensorScalars::least_light, Key::number("least_light", Range::from(0), {}).internal());
  add(&SensorScalars::light_cap, Key::number("light_cap", Range::from(0), {}).internal());

  add(&MirrorScalars::gain, Key::number("gain", Range::from(0), "Multiplies the loop gain, for this mirror alone.")
                                .recorded_as("MIRROR_GAIN"));
  add(&MirrorScalars::is_closed,
      Key::flag("closed", "With false, this mirror fades to its base while the others go on.")
          .recorded_as("MIRROR_CLOSED"));
  add(&MirrorScalars::max_difference,
      Key::number("max_difference", Range::from(0),
                  "The most that two neighbours on the grid may differ by; 0 for no limit."));
  add(&MirrorScalars::max_stroke,
      Key::number("max_stroke", Range::from(0), "The most for the sum of all actuators' magnitudes; 0 for no limit."));
  add(&MirrorScalars::offload_gain, Key::number("offload.gain", {0, 1}, "The share that is handed over in each frame.")
                                        .required()
                                        .recorded_as("OFFLOAD_GAIN"));

  add(&BlockScalars::gain,
      Key::number("gain", Range::from(0), "Multiplies the gains of its modes.").recorded_as("BLOCK_GAIN"));
  add(&BlockScalars::leak,
      Key::number("leak", {0, 1}, "A leak of its modes, on top of their others.").recorded_as("BLOCK_LEAK"));
  add(&BlockScalars::limit,
      Key::number("limit", Range::from(0), "Each of its coefficients stays within ±limit, as well as within its own.")
          .or_null()
          .by_default("no limit")
          .recorded_as("BLOCK_LIMIT"));
  add(&BlockScalars::is_closed,
      Key::flag("closed", "With false, its modes fade to zero while the others go on.").recorded_as("BLOCK_CLOSED"));
}

}  // namespace tau0
