#include "sim/replay.hpp"

#include <algorithm>
#include <deque>
#include <utility>

#include "rtc/base/clock.hpp"
#include "sim/pacer.hpp"

namespace tau0::sim {
namespace {

/// A stream and its link. It has always looked at its next datagram already.
class StreamPlayer {
 public:
  StreamPlayer(const CapturedStream& stream, const Sensor& sensor, double rate_hz, CameraLink& link,
               std::uint64_t frames)
      : stream_(stream),
        sensor_(sensor),
        reader_(stream, sensor, rate_hz),
        link_(link),
        frames_left_(frames / sensor.rate_divisor) {
    auto* packets = dynamic_cast<net::PacketCamera*>(&link);
    if (packets != nullptr && packets->format() == stream.format) verbatim_ = packets;
    look_ahead();
  }

  [[nodiscard]] bool has_ended() const noexcept { return next_ == stream_.datagrams.size(); }
  /// From the stream's start.
  [[nodiscard]] std::int64_t due_ns() const noexcept {
    return has_ended() ? INT64_MAX : stream_.datagrams[next_].time_ns - stream_.datagrams[0].time_ns;
  }
  [[nodiscard]] bool is_slow() const noexcept { return sensor_.is_slow(); }
  [[nodiscard]] bool begins_frame() const noexcept { return begins_frame_; }
  [[nodiscard]] std::uint32_t frame() const noexcept {
    return reader_.frames().writer().current().number - sensor_.frame_offset;
  }
  /// Of the frame that the datagrams so far belong to.
  [[nodiscard]] bool has_sent_all() const noexcept { return sent_bytes_ == sensor_.raw_bytes(); }

  /// True if that brought more of the frame.
  bool send() {
    const FrameWriter& writer = reader_.frames().writer();
    if (begins_frame_) {
      sent_bytes_ = 0;
      if (verbatim_ == nullptr) link_.begin(writer.current().number, writer.pixels());
    }
    const std::size_t bytes = reader_.frames().whole_bytes();
    const bool is_news = std::exchange(sent_bytes_, bytes) < bytes;
    if (verbatim_ != nullptr) verbatim_->forward(stream_.datagrams[next_].bytes);
    if (verbatim_ == nullptr && is_news) link_.advance(bytes);
    ++next_;
    look_ahead();
    return is_news;
  }

 private:
  void look_ahead() {
    begins_frame_ = !has_ended() && reader_.take(stream_.datagrams[next_]);
    if (begins_frame_ && frames_left_-- == 0) next_ = stream_.datagrams.size();
  }

  const CapturedStream& stream_;
  const Sensor& sensor_;
  StreamReader reader_;
  CameraLink& link_;
  net::PacketCamera* verbatim_ = nullptr;
  std::uint64_t frames_left_;
  std::size_t next_ = 0;
  bool begins_frame_ = false;
  std::size_t sent_bytes_ = 0;
};

class Replay {
 public:
  Replay(const System& system, const std::vector<CapturedStream>& streams, const Links& links, const Pacing& pacing)
      : late_ns_(static_cast<std::int64_t>(ns_per_s / system.rate_hz / 10)),
        commands_(system, links, pacing, summary_),
        pacer_(system, links, pacing, commands_) {
    for (std::size_t s = 0; s < streams.size(); ++s) {
      players_.emplace_back(streams[s], system.sensors[s], system.rate_of(s), *links.cameras[s], pacing.frames);
    }
  }

  Summary run() {
    if (!pacer_.wait_for_controller()) return std::move(summary_);
    start_ns_ = now_ns();
    for (;;) {
      StreamPlayer& player = *std::ranges::min_element(players_, {}, &StreamPlayer::due_ns);
      if (player.has_ended()) break;
      const bool is_new = !player.is_slow() && player.begins_frame() && (summary_.frames == 0 || is_next(player));
      if (is_new && !end_frame(false)) return std::move(summary_);
      if (!pacer_.wait_until(start_ns_ + player.due_ns())) break;
      if (is_new) begin_frame(player);
      const std::uint32_t frame = player.frame();
      const std::int64_t now = now_ns();
      if (player.send() && !player.is_slow()) commands_.note_last_pixel(frame, now);
    }
    end_frame(true);
    return std::move(summary_);
  }

 private:
  [[nodiscard]] bool is_next(const StreamPlayer& player) const noexcept {
    return player.frame() != frame_ && (&player == leader_ || frames_between(frame_, player.frame()) > 0);
  }

  bool end_frame(bool is_last) {
    if (summary_.frames == 0) return true;
    const bool is_whole = std::ranges::all_of(
        players_, [](const StreamPlayer& player) { return player.is_slow() || player.has_sent_all(); });
    if (!is_whole) ++summary_.incomplete_frames;
    const bool has_slow = std::ranges::any_of(players_, &StreamPlayer::is_slow);  // A capture may have any gaps.
    return pacer_.end_frame({.is_whole = is_whole, .is_last = is_last, .lacks_sensor = has_slow});
  }

  // Lost time is not made up: the rest of the capture is played that much later.
  void begin_frame(const StreamPlayer& player) {
    pacer_.reconnect();
    const std::int64_t now = now_ns();
    if (now - (start_ns_ + player.due_ns()) > late_ns_) {
      ++summary_.late_frames;
      start_ns_ = now - player.due_ns();
    }
    if (summary_.frames == 0) first_ns_ = now;
    if (now > first_ns_)
      summary_.rate_hz = static_cast<double>(summary_.frames) * ns_per_s / static_cast<double>(now - first_ns_);
    leader_ = &player;
    commands_.expect(frame_ = player.frame(), now);
  }

  std::int64_t late_ns_;
  Summary summary_;
  CommandReceiver commands_;
  Pacer pacer_;
  std::deque<StreamPlayer> players_;
  const StreamPlayer* leader_ = nullptr;  ///< It began the current frame.
  std::uint32_t frame_ = 0;
  std::int64_t start_ns_ = 0;
  std::int64_t first_ns_ = 0;
};

}  // namespace

Summary replay(const System& system, const std::vector<CapturedStream>& streams, const Links& links,
               const Pacing& pacing) {
  return Replay(system, streams, links, pacing).run();
}

}  // namespace tau0::sim
