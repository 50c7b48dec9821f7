// The interfaces of a transport: WFS sources and DM sinks on the controller's side, and their far ends for a simulator.
// Real-time where a method says so.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "rtc/base/host_memory.hpp"
#include "rtc/realtime/rings/frame_ring.hpp"
#include "rtc/realtime/rings/mailbox.hpp"

namespace tau0 {

using Counters = std::vector<std::pair<std::string, std::uint64_t>>;

struct PacketPort;

/// What sources and sinks have in common. None of it is for a real-time thread.
class Transport {
 public:
  virtual ~Transport() = default;
  /// Opens up to the peer. It is called once the engine runs, so that no frame waits through the start-up, and so that
  /// any thread that it starts keeps off the engine's cores.
  virtual void start() {}
  /// Which way the data takes and why, where there is a choice.
  [[nodiscard]] virtual std::string path() const { return {}; }
  /// What the operator should know, and has not been told: a line each, with the cure.
  virtual std::vector<std::string> take_notices() { return {}; }
  /// What is wrong now, with the cure; empty if nothing is. One thread asks about ten times a second while the loop
  /// runs, and the answer stands as an alarm for as long as there is one.
  virtual std::string alarm() { return {}; }
  /// What was refused or lost, by cause. Only for after the engine has stopped.
  [[nodiscard]] virtual Counters counters() const { return {}; }
};

struct Arrival {
  std::int64_t first_pixel_ns = 0;
  std::int64_t last_pixel_ns = 0;
};

/// A copy of `head`, `ignored` and `restarts`, from a header that may still be written to.
inline FrameRingHeader summary_of(FrameRingHeader& header) noexcept {
  return {.head = HostMemory::load_acquire(header.head),
          .ignored = HostMemory::load_acquire(header.ignored),
          .restarts = HostMemory::load_acquire(header.restarts)};
}

/// Owns one sensor's frame ring, and sees that it is filled.
class Source : public Transport {
 public:
  [[nodiscard]] virtual FrameRing ring() const noexcept = 0;
  /// If the GPU kernel is to fill the ring itself, from raw packets: where those are. The engine maps host memory.
  [[nodiscard]] virtual const PacketPort* packet_port() const noexcept { return nullptr; }
  /// Real-time: moves whatever has arrived into the ring, without waiting for more.
  virtual void poll() noexcept {}
  /// Real-time: 0 until the first frame begins, and then it changes with each.
  [[nodiscard]] virtual std::uint64_t activity() const noexcept {
    return HostMemory::load_acquire(ring().header().head);
  }

  /// Who stamps the arrival of pixels, for the report.
  [[nodiscard]] virtual std::string_view timing_method() const noexcept = 0;
  /// False if the ring's writer is on another clock. Then `arrival_of` has the times, and the ring's mean nothing.
  [[nodiscard]] virtual bool is_stamped_in_ring() const noexcept { return true; }
  /// Real-time: for a frame that came whole. Zeros if it is not known.
  virtual Arrival arrival_of(std::uint32_t /*number*/) noexcept { return {}; }

  /// For any thread: whether the last frame number that it refused as stale or far off is this one.
  [[nodiscard]] virtual bool has_ignored(std::uint32_t /*number*/) const noexcept { return false; }

  /// A copy of the ring's `head`, `ignored` and `restarts`. Only for after the engine has stopped.
  [[nodiscard]] virtual FrameRingHeader final_header() const { return summary_of(ring().header()); }
};

/// What the GPU kernel has done with a command, for a sink that shares a send queue with it.
enum class KernelPost : std::uint8_t { none, posted, lost };

/// Takes one mirror's commands.
class Sink : public Transport {
 public:
  /// Real-time: never waits. False if the command could not be handed over.
  virtual bool send(std::uint32_t frame, std::span<const float> command) noexcept = 0;
  /// Real-time, after a refusal: true, once, if commands that it had taken were lost with their connection or stream.
  /// `held` then gets what the mirror has, such as the last that it acknowledged. It takes no command until it has been
  /// asked.
  virtual bool roll_back(std::span<float> /*held*/) noexcept { return false; }
  /// Real-time: a command is about to come, so this may fetch the memory that it will write.
  virtual void prefetch() noexcept {}
  /// If the GPU kernel is to post the commands and ring for them itself: where, by the kernel's addresses.
  [[nodiscard]] virtual std::optional<Bell> kernel_bell() const { return std::nullopt; }
  /// Real-time, after the kernel has rung: false if its writes do not arrive.
  virtual bool is_kernel_heard() noexcept { return true; }

  // Real-time, and only if the bell has a queue. The engine's commands count from 1.
  /// For each command in turn. One that the kernel has not posted is left to `send`.
  virtual KernelPost kernel_post(std::uint64_t /*command*/) noexcept { return KernelPost::none; }
  /// `send` has just taken this command as it was, so the kernel may post those that follow.
  virtual void permit_kernel(std::uint64_t /*command*/) noexcept {}
  /// The kernel is parked or dead. If it has posted more than `kernel_post` has told, `held` gets the last.
  virtual void recall_kernel(std::span<float> /*held*/) noexcept {}
};

/// Sources or sinks, as a Wiring takes them.
template <class T>
std::vector<T*> pointers_to(const std::vector<std::unique_ptr<T>>& owners) {
  std::vector<T*> pointers;
  pointers.reserve(owners.size());
  for (const auto& owner : owners) pointers.push_back(owner.get());
  return pointers;
}

/// The camera's end of a source.
class CameraLink {
 public:
  virtual ~CameraLink() = default;
  /// Whether a controller is there to take frames. A link that cannot tell says true.
  virtual bool connect() = 0;
  /// False while a connection that the controller can renew is down. It is cheap enough for each frame.
  virtual bool is_streaming() { return true; }
  /// Starts a frame. `pixels` stays valid until the next call.
  virtual void begin(std::uint32_t number, std::span<const std::byte> pixels) = 0;
  /// The frame has been read out up to this byte.
  virtual void advance(std::size_t bytes) = 0;
};

/// The mirror's end of a sink.
class MirrorLink {
 public:
  virtual ~MirrorLink() = default;
  /// Looks after the connection, and says whether a controller's command would now come; a link that cannot tell says
  /// true. It may take a system call or more, so it is for between frames. The last command of a controller that has
  /// gone can still be received.
  virtual bool connect() { return true; }
  /// Takes the next whole command, if one has come, and returns its frame number. Else `command` is left alone.
  virtual std::optional<std::uint32_t> receive(std::span<float> command) = 0;
};

}  // namespace tau0
