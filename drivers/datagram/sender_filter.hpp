// Keeps a source to one sender, and takes another only once that one has fallen silent. docs/transports.md tells the
// rules in words. Real-time, but for `alarm`.
#pragma once

#include <netinet/in.h>

#include <array>
#include <atomic>
#include <cstring>
#include <optional>

#include "drivers/datagram/address.hpp"
#include "drivers/datagram/frame_assembler.hpp"

namespace tau0::net {

/// A sender's address and port of either family, as the kernel writes them over zeros.
struct Peer {
  sockaddr_in6 raw{};

  [[nodiscard]] const sockaddr& address() const noexcept { return reinterpret_cast<const sockaddr&>(raw); }
  bool operator==(const Peer& other) const noexcept { return std::memcmp(&raw, &other.raw, sizeof raw) == 0; }
};

/// How long an alarm outlasts its last packet, so that a slow sender does not make it flicker.
constexpr std::int64_t alarm_hold_ns = 2'000'000'000;

class SenderFilter {
 public:
  SenderFilter(FrameAssembler& assembler, std::optional<Address> only_host);

  [[nodiscard]] bool is_camera(const Peer& peer) const noexcept { return peer == camera_.peer; }
  /// For a datagram from any other: whether the assembler may take it. If not, it has been counted.
  bool admits(const Peer& peer, std::span<const std::byte> datagram, std::int64_t time_ns) noexcept;
  /// After the assembler has taken a datagram.
  void note_taken(const Peer& peer, std::int64_t time_ns) noexcept;
  /// The lost packets may have been the camera's, so its silence starts anew.
  void note_overflow(std::int64_t time_ns) noexcept;

  /// Not real-time, and for one thread: who is being refused, and the cure; or nothing.
  std::string alarm(std::int64_t now_ns);

 private:
  struct Camera {
    Peer peer;
    std::uint32_t frame = 0;
    std::int64_t heard_ns = 0;
    std::int64_t frame_begun_ns = 0;
    std::array<std::int64_t, 2> intervals_ns{};  ///< Between its latest frames.
    std::uint64_t whole_frames = 0;              ///< From this port, since another was last used.
    std::uint64_t frames_since_whole = 0;
    bool changes_port = false;
  };

  /// A sender that is being refused.
  struct Other {
    Peer peer;
    std::array<std::uint32_t, 3> frames{};  ///< Its latest numbers, the newest last.
    std::uint64_t frame_count = 0;
    std::uint64_t frames_alone = 0;  ///< In a rising run, since the camera was last heard.
    std::int64_t alone_ns = 0;       ///< How long it has kept sending since then.
    std::int64_t heard_ns = INT64_MIN;
    std::uint64_t camera_packets = 0;  ///< When it was last heard.
    bool has_overlapped = false;       ///< The camera sent after it had begun, so it is not that camera restarted.
    bool has_contradicted = false;     ///< It sent other pixels under the camera's frame number.
    bool changes_port = false;
  };

  struct Refusal {
    Peer refused;
    Peer camera;
    std::uint64_t camera_packets = 0;
    std::uint64_t adoptions = 0;
    bool is_wrong_host = false;
    bool is_lasting = false;  ///< It has sent more than a restarted camera needs to.
  };

  [[nodiscard]] std::int64_t silence_ns() const noexcept;
  [[nodiscard]] bool may_change_port() const noexcept;
  [[nodiscard]] bool continues_camera(const Peer& peer, std::uint32_t frame) noexcept;
  [[nodiscard]] bool has_succeeded_camera(const Other& other) const noexcept;
  [[nodiscard]] Other* find(const Peer& peer) noexcept;
  Other& entry_for(const Peer& peer, std::uint32_t frame, std::int64_t time_ns) noexcept;
  bool begins_frame(Other& other, std::uint32_t frame, std::int64_t time_ns) noexcept;
  bool follow_port(const Peer& peer, std::int64_t time_ns) noexcept;
  void adopt(Other& other) noexcept;
  void forget(Other& other) noexcept;
  void report(const Peer& peer, bool is_wrong_host, bool is_lasting) noexcept;

  FrameAssembler& assembler_;
  std::optional<Address> only_host_;
  Camera camera_;
  std::array<Other, 8> others_;
  std::atomic<std::uint64_t> camera_packets_{0};
  std::atomic<std::uint64_t> adoptions_{0};
  Refusal posted_;  ///< The real-time thread's while `is_posted_` is false, and else that of `alarm`.
  std::atomic<bool> is_posted_{false};
  std::optional<Refusal> shown_;
  std::int64_t shown_ns_ = 0;
};

}  // namespace tau0::net
