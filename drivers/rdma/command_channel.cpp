// Both ends of rdma:// for commands. The controller keeps a mailbox of its own, and repeats each command in the
// mirror's.
#include <algorithm>
#include <mutex>
#include <utility>

#include "drivers/rdma/connector.hpp"
#include "drivers/rdma/listener.hpp"
#include "drivers/rdma/rdma.hpp"
#include "rtc/base/host_memory.hpp"
#include "rtc/realtime/rings/mailbox_ends.hpp"
#include "rtc/realtime/transport/periodic_thread.hpp"

namespace tau0::rdma {
namespace {

constexpr std::uint32_t writes_per_command = 4;
/// The slot that is filled next is never one that the card may still be reading.
constexpr std::uint32_t sink_depth = writes_per_command * (mailbox_slots - 1);
constexpr std::chrono::milliseconds connect_interval{10};
constexpr std::int64_t first_try_ns = ns_per_s;
constexpr std::int64_t drain_timeout_ns = ns_per_s;

class RdmaSink final : public Sink {
 public:
  RdmaSink(const Endpoint& endpoint, const Mirror& mirror)
      : memory_(Mailbox::bytes_for(mirror.actuators)),
        mailbox_(memory_.bytes().data(), mirror.actuators),
        connector_(endpoint.address, StreamShape::of(mirror), memory_.bytes(), sink_depth,
                   [this] { borrowed_.recall(); }) {}
  RdmaSink(const RdmaSink&) = delete;
  RdmaSink& operator=(const RdmaSink&) = delete;
  ~RdmaSink() override {
    borrowed_.use([](Connection& connection) {  // The last command is still on its way.
      const std::int64_t deadline_ns = now_ns() + drain_timeout_ns;
      while (connection.completed() < connection.posted() && !connection.is_broken() && now_ns() < deadline_ns) {
        nap_ns(100 * ns_per_us);
      }
    });
  }

  // The first try is made here: a mirror that is there gets the first command, and one that is wrong stops the start.
  void start() override {
    const std::int64_t deadline_ns = now_ns() + first_try_ns;
    while (maintain_connection() == Connector::State::connecting && now_ns() < deadline_ns) nap_ns(ns_per_ms);
    thread_.start(connect_interval, [this] { maintain_connection(); });
  }

  bool send(std::uint32_t frame, std::span<const float> command) noexcept override {
    bool is_sent = false;
    borrowed_.use([&](Connection& connection) {
      const std::uint64_t serial = connection.posted() / writes_per_command + 1;
      post(mailbox_, serial, frame, command);
      const MailboxSlot& slot = mailbox_.slot(serial);
      const std::span<const std::byte> contents(reinterpret_cast<const std::byte*>(&slot.frame),
                                                std::to_address(std::as_bytes(mailbox_.values(serial)).end()));
      // The next slot is marked as empty last, so that this command does not wait behind that.
      constexpr std::uint64_t empty = 0;
      is_sent = connection.post(
          std::array<Write, writes_per_command>{{{contents, remote(contents.data())},
                                                 {bytes_of(serial), remote(&slot.serial)},
                                                 {bytes_of(serial), remote(&mailbox_.header().published)},
                                                 {bytes_of(empty), remote(&mailbox_.slot(serial + 1).serial)}}});
      has_delivered_.store(connection.completed() > 0, std::memory_order_relaxed);
    });
    return is_sent;
  }

  std::vector<std::string> take_notices() override { return thread_.notices().take(); }
  std::string alarm() override {
    const std::scoped_lock lock(mutex_);
    if (is_served_) return {};
    if (!failure_.empty()) return "commands do not reach the mirror: " + failure_;
    return "the mirror does not answer, and gets no command until it does; check that it runs, and listens there";
  }
  [[nodiscard]] Counters counters() const override {
    return {{"reconnections", std::max<std::uint64_t>(connections_, 1) - 1}};
  }

 private:
  static std::span<const std::byte> bytes_of(const std::uint64_t& word) noexcept {
    return std::as_bytes(std::span(&word, 1));
  }
  [[nodiscard]] Region remote(const void* local) const noexcept {
    return connector_.remote(local, sizeof(MailboxHeader));
  }

  Connector::State maintain_connection() {
    const Connector::State state = connector_.step();
    if (state == Connector::State::fresh) {
      has_delivered_ = false;
      borrowed_.lend(connector_.connection());
      connector_.connection().post_uncounted(mailbox_signature, remote(&mailbox_.header().signature));
      ++connections_;
    }
    report(state == Connector::State::fresh || state == Connector::State::unchanged);
    return state;
  }

  // A mirror that refuses every write still accepts each new connection. So a failure stands until a command arrives.
  void report(bool is_connected) {
    const std::scoped_lock lock(mutex_);
    if (std::string failure = connector_.take_failure(); !failure.empty()) {
      thread_.notices().post(failure);
      failure_ = std::move(failure);
    }
    if (is_connected && has_delivered_) failure_.clear();
    const bool is_served = is_connected && failure_.empty();
    if (std::exchange(is_served_, is_served) == is_served || !failure_.empty()) return;
    thread_.notices().post(std::string(is_served ? "connected to the mirror" : "the mirror has gone"));
  }

  Pages memory_;
  Mailbox mailbox_;
  BorrowedHandle<Connection> borrowed_;
  Connector connector_;
  std::atomic<std::uint64_t> connections_{0};
  std::atomic<bool> has_delivered_{false};  ///< A command, on this connection.
  std::mutex mutex_;                        ///< For the next two.
  std::string failure_;
  bool is_served_ = false;
  PeriodicThread thread_;
};

class RdmaMirror final : public MirrorLink {
 public:
  RdmaMirror(const Endpoint& endpoint, const Mirror& mirror)
      : memory_(Mailbox::bytes_for(mirror.actuators)),
        mailbox_(memory_.bytes().data(), mirror.actuators),
        reader_(mailbox_),
        listener_(endpoint.address, StreamShape::of(mirror), 0) {
    const Region whole = listener_.domain().expose(memory_.bytes(), MemoryRegistrar::Access::write);
    listener_.listen({.header = whole, .body = {whole.address + sizeof(MailboxHeader), whole.key}});
  }

  bool connect() override {
    listener_.serve(notices_, [this] {
      std::ranges::fill(memory_.bytes(), std::byte{0});
      reader_ = MailboxReader(mailbox_);
    });
    return listener_.writer().use([](Connection&) {}) &&
           HostMemory::load_acquire(mailbox_.header().signature) == mailbox_signature;
  }

  std::optional<std::uint32_t> receive(std::span<float> command) override {
    const std::optional<std::uint32_t> frame = reader_.receive(command);
    if (frame) listener_.note_activity(now_ns());
    return frame;
  }

 private:
  Pages memory_;
  Mailbox mailbox_;
  MailboxReader reader_;
  Listener listener_;
  Notices notices_;  ///< Nobody reads them: a controller that is refused says so itself.
};

}  // namespace

std::unique_ptr<Sink> make_sink(const Endpoint& endpoint, const Mirror& mirror) {
  return std::make_unique<RdmaSink>(endpoint, mirror);
}

std::unique_ptr<MirrorLink> make_mirror(const Endpoint& endpoint, const Mirror& mirror) {
  return std::make_unique<RdmaMirror>(endpoint, mirror);
}

}  // namespace tau0::rdma
