// The simulator's DMs: they take the commands, match each to its frame, and time the round trip.
#pragma once

#include "rtc/model/system.hpp"
#include "sim/run.hpp"

namespace tau0::sim {

/// Frame numbers are the loop's. All that it is given must outlive it.
class CommandReceiver {
 public:
  CommandReceiver(const System& system, const Links& links, const Pacing& pacing, Summary& summary);

  /// A frame begins: it gets the summary's next row.
  void expect(std::uint32_t frame, std::int64_t first_pixel_ns);
  /// Pixels of it that were read at this time have been sent.
  void note_last_pixel(std::uint32_t frame, std::int64_t time_ns) noexcept;
  void take();
  /// Looks after the links, and says whether all are connected.
  bool connect();

  [[nodiscard]] std::uint32_t latest_frame() const noexcept { return latest_; }
  /// Whether some mirror has no command for the latest frame.
  [[nodiscard]] bool is_due() const noexcept { return trip_of(latest_).commands_due > 0; }
  /// How many frames have been answered in full.
  [[nodiscard]] std::uint64_t count() const noexcept { return summary_.from_first_pixel.count(); }
  /// The mirrors' present shape.
  [[nodiscard]] std::span<const float> command() const noexcept { return command_; }

 private:
  struct RoundTrip {
    std::uint32_t frame = 0;
    std::size_t row = 0;
    std::int64_t first_pixel_ns = 0;
    std::int64_t last_pixel_ns = 0;
    std::size_t commands_due = 0;
  };

  [[nodiscard]] const RoundTrip& trip_of(std::uint32_t frame) const noexcept { return trips_[frame % trips_.size()]; }
  RoundTrip& trip_of(std::uint32_t frame) noexcept { return trips_[frame % trips_.size()]; }
  void note_command(std::uint32_t frame, std::span<const float> slice);

  const System& system_;
  const Links& links_;
  bool keeps_commands_;
  Summary& summary_;
  std::size_t mirror_count_;
  std::vector<float> command_;
  std::vector<RoundTrip> trips_;
  std::uint32_t latest_ = 0;
};

}  // namespace tau0::sim
