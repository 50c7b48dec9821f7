// Writes a recording as an Adaptive Optics Telemetry (AOT) file, in memory that does not grow with its frames.
#pragma once

#include "rtc/formats/aot/scan.hpp"

namespace tau0::aot {

struct ExportRequest {
  std::filesystem::path folder;
  std::filesystem::path output;
  Range range;
  std::string ao_mode;                    ///< Empty for a placeholder.
  std::vector<std::string> sensor_types;  ///< Each NAME=TYPE.
};

struct ExportResult {
  Scan scan;
  std::vector<std::string> notes;  ///< The file has them too.
};

/// Throws InputError, or Error if the file cannot be written or a stop is requested. Then the output is untouched.
ExportResult write_export(const ExportRequest& request);

/// Lets Ctrl-C end the long steps of an export.
void throw_if_interrupted();

}  // namespace tau0::aot
