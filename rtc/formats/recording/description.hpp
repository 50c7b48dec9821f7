// recording.json: what stays the same throughout a recording. docs/recording.md describes the format.
#pragma once

#include <filesystem>
#include <string>

#include "rtc/realtime/loop/engine.hpp"

namespace tau0::recording {

constexpr int format = 1;
constexpr std::size_t mode_width = 8;  ///< Of the MODE columns.
constexpr const char* description_name = "recording.json";
constexpr const char* changes_name = "changes.fits";
constexpr const char* events_name = "events.fits";
constexpr const char* takeovers_name = "takeovers.fits";
constexpr const char* arrays_name = "arrays";

struct Description {
  std::string label;
  System system;
  EngineInfo engine;
  std::uint32_t pixels_every = 0;
  std::string fault;               ///< What a dump was made for; else empty.
  std::uint64_t first_serial = 0;  ///< Of the telemetry entry that it begins with.
};

class ArrayStore;

/// The names of each sensor's arrays; empty for one that it lacks.
struct StoredGeometry {
  struct Names {
    std::string sites;
    std::string pixel_map;
    std::string background;
  };
  std::vector<Names> sensors;

  [[nodiscard]] std::vector<std::string> files() const;
};

StoredGeometry store_geometry(const System& system, ArrayStore& store);
void write_description(const std::filesystem::path& folder, const Description& description,
                       const StoredGeometry& geometry);
/// Throws InputError unless the folder holds a recording that this release can read.
Description read_description(const std::filesystem::path& folder);

/// "frames-000012.fits".
std::string segment_name(const std::string& stem, std::size_t number);

}  // namespace tau0::recording
