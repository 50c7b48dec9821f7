// A configuration file, read and checked. docs/configuration.md describes the format. All failures are InputErrors
// that name the file, the key, what was found and what is needed.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "rtc/formats/config/matrix.hpp"
#include "rtc/model/budget.hpp"
#include "rtc/model/endpoint.hpp"
#include "rtc/model/telemetry_plan.hpp"

namespace tau0 {

class JsonNode;

/// An array that stays fixed during a run, such as a mask, as its file had it.
struct FixedArray {
  Shape shape;
  std::vector<float> values;
};

struct Config {
  std::filesystem::path path;
  std::vector<std::filesystem::path> inputs;  ///< Itself and all that it may name: what no output may replace.
  // What a controller needs to save it, whatever has become of the files.
  std::string text;
  std::map<std::string, FixedArray> fixed_arrays;  ///< By key.
  std::string label;
  System system;
  Parameters parameters;  ///< Without the matrix, which only a controller needs: see `load_matrix`.
  std::string matrix_file;
  bool lacks_matrix = false;  ///< The system is not calibrated yet.
  Conventions conventions;
  std::vector<Endpoint> sources;
  std::vector<Endpoint> sinks;
  std::vector<unsigned> sensor_ranks;  ///< For each sensor, or for none.
  Budget budget;
  std::chrono::microseconds silence_timeout{0};  ///< After this the supervisor takes over; 0 for never.
  bool parks_open_loop = true;                   ///< If not, only where a mirror has a safe shape.
  bool is_lock_step = false;  ///< The frames are the only clock, so a pause between them is no fault.
  bool has_guardian = true;
  double least_leak = 0;  ///< That a lasting integrator needs for its matrix's error.
  TelemetryPlan telemetry;
  bool states_telemetry_seconds = false;
  double readout_us = 0;         ///< For the simulator.
  std::string interaction_file;  ///< For the simulator; may be empty.
};

enum class Role { controller, simulator, rank };

/// Refuses a system that does not fit in this machine's memory in that role. A rank's share is left to the caller.
Config load_config(const std::filesystem::path& path, Role role);
/// Likewise, from the root of this text.
Config read_config(const std::filesystem::path& path, std::string text, const JsonNode& root, Role role);

std::shared_ptr<const Matrix> load_matrix(const Config& config, MatrixStorage storage = MatrixStorage::in_file,
                                          const Columns& columns = {});

/// The simulator's model of the mirrors: slopes × actuators, row-major.
std::vector<float> load_interaction(const Config& config);

}  // namespace tau0
