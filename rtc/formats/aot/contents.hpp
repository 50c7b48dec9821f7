// Maps a recording to the rows and images of AOT. docs/aot.md describes them.
#pragma once

#include "rtc/formats/aot/aot_file.hpp"
#include "rtc/formats/aot/parameter_history.hpp"
#include "rtc/formats/aot/sensor_geometry.hpp"

namespace tau0::aot {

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

}  // namespace tau0::aot
