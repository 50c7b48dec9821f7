// The sources of an analysis's telemetry: a recording, a running controller, or another controller's files.
#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "rtc/formats/control/client.hpp"
#include "rtc/realtime/monitoring/telemetry.hpp"

namespace tau0::analysis {

struct Loop;
struct TelemetryOptions;

/// The views last until the next one is asked for.
struct SourceEntry {
  EntryHead head;
  std::span<const float> slopes;
  std::span<const float> command;
  std::span<const float> modal_command;  ///< Empty in a zonal loop.
};

class TelemetrySource {
 public:
  virtual ~TelemetrySource() = default;

  [[nodiscard]] virtual const System& system() const = 0;
  /// Null unless the source has had to describe the whole loop itself.
  [[nodiscard]] virtual const Loop* own_loop() const { return nullptr; }
  /// Those of the first closed loop from this frame on, or else the last.
  virtual std::shared_ptr<const Parameters> main_parameters(std::optional<std::uint32_t> first_frame) = 0;
  /// Null if they can no longer be had.
  virtual std::shared_ptr<const Parameters> parameters(std::uint64_t version) = 0;
  /// The share of some sensor's subapertures that have a saturated pixel; 0 if that is not known.
  virtual double clipped_share(std::optional<std::uint32_t> /*first_frame*/) { return 0; }
  /// Nothing at the end.
  virtual std::optional<SourceEntry> next() = 0;
  /// Caveats on the entries so far.
  [[nodiscard]] virtual std::vector<std::string> remarks() const { return {}; }
};

std::unique_ptr<TelemetrySource> open_recording(const std::filesystem::path& folder);
/// With `takes_history`, it begins with the oldest entry that the controller still holds.
std::unique_ptr<TelemetrySource> open_controller(control::Client client, bool takes_history);
/// An AOT file, or plain arrays.
std::unique_ptr<TelemetrySource> open_outside(const TelemetryOptions& options);

}  // namespace tau0::analysis
