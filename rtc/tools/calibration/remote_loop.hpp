// A running controller, as a calibration sees it through the control interface. Nothing here trusts the nominal frame
// rate. All that waits throws Error when the frames stop, the loop is no longer open, or a signal asks for a stop.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/control/client.hpp"
#include "rtc/realtime/monitoring/telemetry.hpp"
#include "rtc/tools/calibration/progress_listener.hpp"

namespace tau0::calibration {

/// The views last for as long as the call that hands it out.
struct LoopFrame {
  EntryHead head;
  std::span<const float> slopes;
  std::span<const float> command;
  std::uint64_t missed = 0;  ///< Entries before this one that the telemetry lost before they were read.
};

/// What the open loop sends, and how far a calibration may go from there. Each has a value for every actuator.
struct Stroke {
  std::vector<float> base;
  std::vector<float> room;      ///< To the nearer limit.
  std::vector<float> max_step;  ///< Infinite if there is none.

  /// Whether a command is the base plus this shape; an empty one is flat.
  [[nodiscard]] bool has_shape(std::span<const float> command, std::span<const float> shape) const noexcept;
};

/// What stays fixed while a controller runs.
struct RemoteSystem {
  System system;
  std::uint64_t run = 0;
  bool is_lock_step = false;
};

RemoteSystem describe_remote(const control::Client& client);
/// An array in force, by its key.
std::vector<float> remote_array(const control::Client& client, const std::string& key);

class RemoteLoop {
 public:
  struct Patience {
    std::optional<double> timeout_s;  ///< For the next frame.
    std::uint32_t pixels_every = 0;   ///< 0 for as many as the controller has time for.
  };
  using FrameVisitor = std::function<void(const LoopFrame&)>;
  /// It gets each sensor's raw pixels.
  using PictureVisitor = std::function<void(std::span<const std::span<const std::byte>>)>;

  /// Throws Error unless the loop is open and nothing else moves the mirrors.
  RemoteLoop(control::Client client, const Patience& patience, ProgressListener& listener);

  [[nodiscard]] const System& system() const noexcept { return system_; }
  [[nodiscard]] const Stroke& stroke() const noexcept { return stroke_; }
  [[nodiscard]] ProgressListener& listener() const noexcept { return listener_; }
  /// As measured; 0 until it is known.
  [[nodiscard]] double rate_hz() const noexcept { return rate_hz_; }

  /// A parameter in force, by its key in the status; nothing if it is null or absent.
  [[nodiscard]] std::optional<double> number(const std::string& key) const;
  [[nodiscard]] std::vector<float> array(const std::string& key) const;

  [[nodiscard]] bool is_pseudo_open() const { return number("controller.pseudo_open_loop.delay_frames").has_value(); }

  /// It lasts until the same key is asked for again.
  [[nodiscard]] Setting upload(const std::string& key, const Shape& shape, std::span<const float> values) const;
  /// Returns the first frame of the new version.
  std::uint32_t set(std::span<const Setting> settings);

  /// Passes over all frames so far, and returns the number of the newest.
  std::uint32_t catch_up();
  /// Hands out the next frames, at least one. Those that the telemetry has lost meanwhile are left out.
  void read_frames(const FrameVisitor& visit);
  /// Likewise, but there may be none. Throws InputError if the controller cannot spare pixels.
  void read_pictures(const FrameVisitor& visit_frame, const PictureVisitor& visit);

 private:
  void read_description();
  void read_parameters();
  [[nodiscard]] std::string fetch(const std::string& query);
  void visit_entries(const std::string& batch, const FrameVisitor& visit);
  void follow_rate(const EntryHead& head);
  [[noreturn]] void refuse_mode(std::string_view mode) const;

  control::Client client_;
  Patience patience_;
  ProgressListener& listener_;
  TemporaryFolder uploads_;
  System system_;
  bool is_lock_step_ = false;
  std::uint64_t run_ = 0;
  std::map<std::string, double> numbers_;
  Stroke stroke_;
  std::uint64_t next_serial_ = 0;
  std::optional<EntryHead> rate_start_;
  double rate_hz_ = 0;
  bool has_warned_of_rate_ = false;
};

/// "sensors[1].dark".
std::string sensor_key(std::size_t sensor, const std::string& name);
std::string mirror_key(std::size_t mirror, const std::string& name);

/// Counts why frames were of no use, so that a step which gets none can say why.
class Losses {
 public:
  /// Whether the frame was sent, and the sinks took its command. If not, it is counted.
  bool admits(const LoopFrame& frame) noexcept;
  [[noreturn]] void give_up(const System& system, const std::string& otherwise) const;

 private:
  std::array<std::uint64_t, outcome_names.size()> outcomes_{};
  std::uint64_t refused_ = 0;
  std::uint64_t missed_ = 0;
  std::uint8_t sensor_ = no_sensor;
};

}  // namespace tau0::calibration
