// The last seconds of a loop: an entry for each frame, and the pixels of those that a reader has asked for. Real-time
// for the loop's thread, which writes it after the command has left. Any thread may read it, and none can hold the
// writer up.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "rtc/model/telemetry_plan.hpp"
#include "rtc/realtime/rings/overwriting_ring.hpp"
#include "rtc/realtime/transport/wiring.hpp"

namespace tau0 {

/// The start of an entry; the slopes, the command and the modal coefficients follow. It goes over the wire as it is:
/// see docs/control.md.
struct EntryHead {
  static constexpr std::uint8_t is_late = 1;
  static constexpr std::uint8_t has_failed = 2;
  static constexpr std::uint8_t has_picture = 4;

  std::uint64_t serial = 0;
  std::uint64_t version = 0;
  std::int64_t utc_ns = 0;
  std::int64_t first_pixel_ns = 0;
  std::int64_t last_pixel_ns = 0;
  std::int64_t sent_ns = 0;
  std::uint32_t frame = 0;
  std::uint32_t count = 0;
  std::uint32_t dark_windows = 0;
  std::uint32_t saturated = 0;
  float residual = 0;
  std::uint32_t closed_frames = 0;
  Outcome outcome{};
  LoopMode mode{};
  std::uint8_t sensor = 0;
  std::uint8_t flags = 0;
  std::uint32_t picture = 0;  ///< The low bits of its picture's serial.

  [[nodiscard]] GuardAction guard() const noexcept {
    return {static_cast<std::uint8_t>(flags & GuardAction::all_bits)};
  }
};
static_assert(sizeof(EntryHead) == 80);

/// The start of a picture; each sensor's pixels follow.
struct PictureHead {
  std::uint64_t serial = 0;  ///< Its entry's.
  std::uint64_t frame = 0;
};

/// What the tally and the guard have measured of a frame.
struct FrameMetrics {
  float residual = 0;
  std::uint32_t saturated = 0;
};

class Telemetry {
 public:
  /// `recorded_every` is a decimation that is kept for good, like the plan's, or 0. Only if it `takes_requests` may
  /// readers ask for others, and only if it `takes_recordings` may those. Throws InputError if there is too little
  /// memory.
  Telemetry(const System& system, const TelemetryPlan& plan, std::uint32_t recorded_every, bool takes_requests,
            bool takes_recordings = false);

  /// Before the loop starts. Throws InputError if pixels are to be kept that the CPU cannot read.
  void attach(std::span<const SensorPort> ports);
  /// Real-time.
  void publish(const FrameRecord& record, const Delivery& delivery, const FrameMetrics& metrics,
               std::span<const float> slopes, std::span<const float> command) noexcept;

  /// Keeps the pixels of every frame whose number is a multiple of this, for the next ten seconds. Throws Error, as
  /// when that would cost the loop too much time.
  void ask_for_pixels(std::uint32_t every);
  /// Likewise for a recording, until the next call; with 0, no longer.
  void record_pixels(std::uint32_t every);

  [[nodiscard]] const OverwritingRing& entries() const noexcept { return entries_; }
  /// The first entry from this one on that is worth asking for. A reader that has been lapped is put well ahead of the
  /// writer, or it would lose every other entry.
  [[nodiscard]] std::uint64_t first_kept(std::uint64_t serial) const noexcept;
  /// Nothing if it no longer has one with such an outcome.
  [[nodiscard]] std::optional<EntryHead> newest(bool (*has_outcome)(Outcome)) const noexcept;
  /// How many entries make the plan's seconds, or fewer if they do not fit.
  [[nodiscard]] std::size_t history() const noexcept { return entries_.capacity() * 2 / 3; }
  /// How long a reader may stay away: a quarter of the history at `rate_hz`, but at least a millisecond.
  [[nodiscard]] std::int64_t safe_pause_ns() const noexcept;

  /// The finest of the decimations that are kept for good; 0 if there is none.
  [[nodiscard]] std::uint32_t permanent_decimation() const noexcept { return permanent_decimation_; }
  [[nodiscard]] std::size_t picture_bytes() const noexcept { return picture_bytes_; }
  /// False if the entry never had one, or has it no longer.
  [[nodiscard]] bool read_picture(const EntryHead& head, std::span<std::byte> to) const noexcept;

  /// False if it has them no longer. If no sensor is slow or optional, there is nothing to read.
  [[nodiscard]] bool read_inputs(std::uint64_t serial, SensorInputs& to) const noexcept {
    return !inputs_ || inputs_->read(serial, std::as_writable_bytes(std::span(&to, 1)));
  }

  // The parts of what was read.
  [[nodiscard]] static EntryHead head_of(std::span<const std::byte> entry) noexcept;
  [[nodiscard]] std::span<const std::byte> slopes_of(std::span<const std::byte> entry) const noexcept;
  [[nodiscard]] std::span<const std::byte> command_of(std::span<const std::byte> entry) const noexcept;
  /// Each mode's residual, and then each one's command.
  [[nodiscard]] std::span<const std::byte> coefficients_of(std::span<const std::byte> entry) const noexcept {
    return entry.last(last_coefficients_.size() * sizeof(float));
  }
  [[nodiscard]] std::span<const std::byte> pixels_of(std::span<const std::byte> picture,
                                                     std::size_t sensor) const noexcept;

 private:
  struct Request {
    std::atomic<std::uint32_t> every{0};
    std::atomic<std::int64_t> until_ns{0};
  };

  /// False if they are kept anyway. Throws InputError if they cannot be.
  [[nodiscard]] bool needs_request(std::uint32_t every) const;
  [[nodiscard]] bool is_wanted(std::uint32_t frame) const noexcept;
  bool take_picture(std::uint32_t frame, const SensorInputs& inputs) noexcept;

  OverwritingRing entries_;
  std::optional<OverwritingRing> inputs_;  ///< Of each entry.
  std::optional<OverwritingRing> pictures_;
  Pages no_pixels_;  ///< Zeros, for a sensor that is absent.
  std::vector<float> no_slopes_;
  std::vector<float> last_command_;
  std::vector<float> last_coefficients_;
  std::vector<std::size_t> frame_bytes_;
  std::size_t picture_bytes_;
  double rate_hz_;
  std::uint32_t permanent_decimation_ = 0;
  std::vector<SensorPort> ports_;
  std::array<Request, 16> requests_;
  std::atomic<std::uint32_t> recording_every_{0};
  std::mutex requests_mutex_;
};

}  // namespace tau0
