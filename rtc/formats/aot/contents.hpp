// Maps a recording to the rows and images of AOT. docs/aot.md describes them.
#pragma once

#include "rtc/formats/aot/aot_file.hpp"
#include "rtc/formats/aot/parameter_history.hpp"
#include "rtc/formats/recording/description.hpp"

namespace tau0::aot {

/// A wavefront sensor (WFS) in AOT's terms: one of its two types, and a square mask of subapertures.
struct SensorGeometry {
  bool is_pyramid = false;  ///< Else it is a Shack-Hartmann.
  std::size_t dimensions = 2;
  std::size_t subapertures = 0;
  std::size_t mask_side = 0;       ///< 0 if there is no mask.
  std::vector<std::size_t> cells;  ///< Each subaperture's row-major index in the mask.
  std::vector<double> x_offsets;   ///< Of each copy of the mask; without a mask, of each window.
  std::vector<double> y_offsets;
  std::optional<double> subaperture_size;
  std::vector<std::string> notes;
};

/// `stated_types` has a NAME=TYPE for each sensor whose optics tau0 does not know. Throws InputError.
std::vector<SensorGeometry> sensor_geometries(const System& system, const std::vector<std::string>& stated_types);

/// Each subaperture's index in its cell, and -1 elsewhere.
std::vector<float> mask_of(const SensorGeometry& geometry);

/// A row of AOT_TIME that grows with the recording: its UID, and the names of its lists.
struct TimeAxis {
  std::string uid;
  std::string timestamps = "the timestamps of the " + uid;
  std::string numbers = "the numbers of the " + uid;
};

/// The names of all that is filled from the frames.
struct Streams {
  TimeAxis frames{"frames"};
  TimeAxis pictures{"pictures"};
  std::vector<std::string> measurements;  ///< For each sensor.
  std::vector<std::string> pixels;        ///< For each sensor; empty for one without.
  std::vector<std::string> commands;      ///< For each mirror.
  bool has_pixels = false;                ///< For any sensor.
  // Only for a modal loop.
  std::string modal_commands = "MODAL_COEFFICIENTS";
  std::vector<std::string> residual_commands;  ///< For each mirror.
};

struct Contents {
  std::map<std::string, std::vector<Row>> tables;
  std::vector<Image> images;
  Streams streams;
  std::vector<std::function<void(AotFile&)>> writers;  ///< For the other images.
  std::vector<std::string> changing;                   ///< The parameters that have a time axis.
};

/// The arguments must outlive the result.
Contents contents_of(const System& system, const std::vector<SensorGeometry>& geometries, const Scan& scan,
                     ParameterHistory& history);

/// What a reader of an export must know, and AOT has no field for. Each note is ASCII, and fit for a header.
std::vector<std::string> notes_on(const recording::Description& description,
                                  const std::vector<SensorGeometry>& geometries, const Scan& scan,
                                  ParameterHistory& history, const Contents& contents);

}  // namespace tau0::aot
