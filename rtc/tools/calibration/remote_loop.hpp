// A running controller, as a calibration sees it through the control interface. Nothing here trusts the nominal frame
// rate. A call that waits throws Error when the frames stop, the loop is no longer open, or a signal asks for a stop.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/control/batch.hpp"
#include "rtc/formats/control/client.hpp"
#include "rtc/formats/report/picture.hpp"
#include "rtc/tools/calibration/stroke.hpp"

namespace tau0::calibration {

/// Receives a calibration's progress, warnings, results and picture.
class ProgressListener {
 public:
  virtual ~ProgressListener() = default;
  /// A `total` of 0 is work whose end cannot be foreseen.
  virtual void progress(const std::string& task, std::size_t done, std::size_t total) = 0;
  virtual void warn(const std::string& text) = 0;
  /// A line of the results, under the step's name. An empty name continues the step before.
  virtual void result(const std::string& step, const std::string& text) = 0;

  html::Picture picture;  ///< Of what the steps have found so far.
};

/// One frame of telemetry. The views are valid only during the call that receives it.
struct LoopFrame {
  EntryHead head;
  std::span<const float> slopes;
  std::span<const float> command;
  std::uint64_t missed = 0;  ///< Entries before this one that the telemetry lost before they were read.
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
/// The first frame of the disturbance that is playing or is about to, if there is one.
std::optional<std::uint32_t> disturbance_start(const control::Client& client);
/// Throws Error if there is.
void refuse_disturbance(const control::Client& client);

struct Connection {
  std::string at = control::usual_address();
  std::optional<std::string> token_file;
  std::optional<double> timeout_s;  ///< For the next frame.
  std::uint32_t pixels_every = 0;   ///< 0 for as many as the controller has time for.
  double wait_s = 0;                ///< For a controller that is still starting.

  [[nodiscard]] control::Client open() const;
};

class RemoteLoop {
 public:
  using FrameVisitor = std::function<void(const LoopFrame&)>;
  /// Receives each sensor's raw pixels.
  using PictureVisitor = std::function<void(std::span<const std::span<const std::byte>>)>;

  /// Throws Error unless the loop is open and nothing else moves the mirrors. From here on the process catches stop
  /// signals, so that a step can undo its changes.
  RemoteLoop(const Connection& connection, ProgressListener& listener);

  [[nodiscard]] const System& system() const noexcept { return remote_.system; }
  [[nodiscard]] const Stroke& stroke() const noexcept { return stroke_; }
  [[nodiscard]] ProgressListener& listener() const noexcept { return listener_; }
  [[nodiscard]] bool is_lock_step() const noexcept { return remote_.is_lock_step; }
  /// Whether an optional sensor's camera sends nothing just now.
  [[nodiscard]] bool is_silent(std::size_t sensor) const;
  /// As measured; 0 until it is known.
  [[nodiscard]] double rate_hz() const noexcept { return rate_hz_; }

  /// A parameter in force, by its key in the status; nothing if it is null or absent.
  [[nodiscard]] std::optional<double> number(const std::string& key) const;
  [[nodiscard]] std::vector<float> array(const std::string& key) const { return remote_array(client_, key); }
  /// Empty if the controller has none.
  [[nodiscard]] std::vector<float> optional_array(const std::string& key) const;

  [[nodiscard]] bool is_pseudo_open() const { return number("controller.pseudo_open_loop.delay_frames").has_value(); }

  /// The basis and the arrays of a modal loop, and all mirrors' and blocks' gains, as if none were open.
  [[nodiscard]] Parameters modal_parameters() const;

  /// A setting for `set`. Its temporary file lasts until the next upload for the same key.
  [[nodiscard]] Setting upload(const std::string& key, const Shape& shape, std::span<const float> values) const;
  /// Returns the first frame of the new version.
  std::uint32_t set(std::span<const Setting> settings);

  /// For a setting that changes the mirrors' base. Returns once they rest there, and the sensors have seen that.
  void move_base(const Setting& setting);

  /// Skips all frames so far, and those of a walk that is under way. Returns the number of the newest.
  std::uint32_t catch_up();
  /// Visits the next frames, at least one. Those that the telemetry has lost meanwhile are left out.
  void read_frames(const FrameVisitor& visit);
  /// Likewise, and then the raw pixels of those that have any. Throws InputError if the controller cannot spare pixels.
  void read_pictures(const FrameVisitor& visit_frame, const PictureVisitor& visit);

 private:
  void read_parameters();
  [[nodiscard]] Parameters read_limits() const;
  [[nodiscard]] control::BatchReader fetch(const std::string& query);
  void visit_entries(const control::BatchReader& batch, const FrameVisitor& visit);
  void follow_rate(const EntryHead& head);
  [[noreturn]] void refuse_mode(std::string_view mode) const;

  control::Client client_;
  Connection connection_;
  ProgressListener& listener_;
  TemporaryFolder uploads_;
  RemoteSystem remote_;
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
class FrameLosses {
 public:
  /// Returns whether the frame was sent, and the sinks took its command.
  bool count_frame(const LoopFrame& frame) noexcept;
  /// For a frame that was sent without an optional sensor that the step needs.
  void count_lost(std::size_t sensor) noexcept {
    ++lost_;
    lost_sensor_ = sensor;
  }
  [[noreturn]] void give_up(const System& system, const std::string& otherwise) const;

 private:
  std::array<std::uint64_t, outcome_names.size()> outcomes_{};
  std::uint64_t refused_ = 0;
  std::uint64_t missed_ = 0;
  std::uint64_t lost_ = 0;
  std::size_t lost_sensor_ = 0;
  std::uint8_t sensor_ = no_sensor;
};

}  // namespace tau0::calibration
