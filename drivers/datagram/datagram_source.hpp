// A source that drains a UDP socket into the frame ring. Real-time in `poll`. Packets come in batches, and the kernel
// copies each payload straight to where it belongs if they are in order. Any other is moved afterwards.
#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "drivers/datagram/frame_assembler.hpp"
#include "drivers/datagram/overflow_count.hpp"
#include "drivers/datagram/sender_filter.hpp"
#include "drivers/datagram/socket.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/base/pages.hpp"
#include "rtc/model/system.hpp"
#include "rtc/realtime/transport/transport.hpp"

namespace tau0::net {

struct Listening {
  Address address;
  std::string interface;               ///< For a multicast group.
  std::optional<Address> only_sender;  ///< A host of the address's family; its port does not matter.
  bool takes_any_sender = false;       ///< Even several at once.
};

class DatagramSource : public Source {
 public:
  DatagramSource(Listening listening, const Sensor& sensor, double rate_hz, std::unique_ptr<PacketDecoder> decoder,
                 const Clock& clock = Clock::system());

  void start() override;
  [[nodiscard]] FrameRing ring() const noexcept final { return ring_; }
  [[nodiscard]] std::string_view timing_method() const noexcept final { return "stamped by the kernel on receipt"; }
  void poll() noexcept final;
  [[nodiscard]] bool has_ignored(std::uint32_t number) const noexcept final { return assembler_.has_ignored(number); }
  std::vector<std::string> take_notices() override;
  std::string alarm() override;
  [[nodiscard]] Counters counters() const final;

  /// Once it has started.
  [[nodiscard]] Address bound_address() const { return local_address(socket_); }

 private:
  static constexpr std::size_t batch = 32;

  /// Where one datagram is received: its header in `staging`, its payload in `place` if it has one, and the rest in
  /// `staging` again, behind a gap that `place` would fill.
  struct Buffer {
    std::byte* staging = nullptr;
    std::span<std::byte> place;
    std::array<iovec, 3> parts{};
    Peer sender;
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(timespec)) + CMSG_SPACE(sizeof(std::uint32_t))> control{};
  };

  /// What `alarm` remembers of the packets that were ignored for their frame number.
  struct StaleRun {
    std::uint64_t before = 0;
    std::uint64_t latest = 0;
    std::int64_t latest_ns = 0;
  };

  void lay_out_batch() noexcept;
  std::size_t take_batch(std::size_t count) noexcept;
  void take_packet(std::size_t index, std::size_t count, const PacketInfo& info, std::int64_t arrival_ns) noexcept;
  void move_to_staging(std::size_t first, std::size_t end) noexcept;
  [[nodiscard]] bool keeps_ignoring(std::int64_t now_ns);
  void check_for_unreported_overflow() noexcept;
  [[nodiscard]] std::uint32_t socket_drops() const noexcept;

  const Clock& clock_;  ///< For how long no packet has come. Arrivals are stamped by the kernel.
  Listening listening_;
  FileDescriptor socket_;
  std::size_t buffer_bytes_;
  Pages staging_;
  Pages memory_;
  FrameRing ring_;
  FrameAssembler assembler_;
  SenderFilter senders_;
  OverflowCount overflow_;
  OverflowCount noticed_overflow_ = overflow_;  ///< For the thread that takes the notices.
  std::uint32_t last_overflow_ = 0;
  std::atomic<std::uint64_t> stale_packets_{0};
  std::atomic<std::size_t> packets_per_frame_{0};
  StaleRun stale_run_;
  std::array<Buffer, batch> buffers_;
  std::array<mmsghdr, batch> messages_{};
  unsigned batch_size_ = 0;
  std::size_t header_bytes_ = 0;
  std::int64_t last_packet_ns_ = 0;
  std::size_t overflow_checks_ = 0;  ///< For overflow, since the last packet.
  std::array<bool, 4> has_reported_{};
};

}  // namespace tau0::net
