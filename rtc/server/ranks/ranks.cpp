#include "rtc/server/ranks/ranks.hpp"

#include <fmt/format.h>

#include <csignal>
#include <cstdio>
#include <future>

#include "rtc/base/clock.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/server/ranks/launch.hpp"
#include "rtc/server/supervisor/host.hpp"

namespace tau0::cluster {
namespace {

constexpr std::int64_t longest_silence_ns = 10 * ns_per_s;
// Open MPI 5 kills the other ranks half a second after one has died, and the report is to be written by then.
constexpr std::int64_t longest_silence_at_stop_ns = 250 * ns_per_ms;
constexpr std::chrono::seconds longest_finalize{20};

/// A tenth of the time since something last happened.
void nap_since(std::int64_t event_ns, std::int64_t longest_ns) {
  nap_ns(std::clamp((now_ns() - event_ns) / 10, ns_per_us, longest_ns));
}

/// What `report_failure` has sent.
[[noreturn]] void throw_failure(const std::string& sender, Message& failure) {
  const std::string what = sender + ": " + failure.take<std::string>();
  const auto hint = failure.take<std::string>();
  if (failure.take<bool>()) throw InputError(what, hint);
  throw Error(what, hint);
}

}  // namespace

Ranks::Ranks(std::unique_ptr<World> world) : world_(std::move(world)), rank_(world_->rank()), size_(world_->size()) {
  for (unsigned other = 0; other < size_; ++other) {
    if ((other == 0) != is_root()) peers_.emplace_back(*world_, other);
  }
  message_thread_ = std::jthread([this](const std::stop_token& stop) { run_message_thread(stop); });
}

void Ranks::run_message_thread(const std::stop_token& stop) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  WakingTime waking;
  for (std::int64_t moved_ns = now_ns(), before_ns = 0; !stop.stop_requested(); nap_since(moved_ns, 10 * ns_per_ms)) {
    if (const std::scoped_lock lock(world_mutex_); !is_world_taken_) {
      world_->progress();
      if (progress_messages(now_ns())) moved_ns = now_ns();
    }
    const std::int64_t time_ns = waking.add_ns();
    for (Peer& other : peers_) {
      const std::uint64_t heartbeats = other.channel.heartbeats();
      other.silence_ns =
          std::exchange(other.heartbeats, heartbeats) == heartbeats ? other.silence_ns + time_ns - before_ns : 0;
    }
    before_ns = time_ns;
  }
}

bool Ranks::progress_messages(std::int64_t now_ns) noexcept {
  bool has_moved = false;
  for (Peer& other : peers_) has_moved = other.channel.progress(now_ns) || has_moved;
  return has_moved;
}

World& Ranks::take_world() {
  const std::scoped_lock lock(world_mutex_);
  is_world_taken_ = true;
  return *world_;
}

World& Ranks::open_channel() {
  take_world().open_channel();
  return *world_;
}

void Ranks::release_world() {
  const std::scoped_lock lock(world_mutex_);
  is_world_taken_ = false;
}

std::string Ranks::name_of(unsigned rank) const {
  return fmt::format("rank {}{}", rank, rank < hosts_.size() ? " on " + hosts_[rank] : "");
}

void Ranks::handshake(const std::string& command) {
  const HostReport host = describe_host({});
  const std::string own = host.build.substr(0, host.build.find(',')) + " " + command;
  for (Message& message : gather(Message::of(MessageType::set_up, own, host.name, clock_identity()))) {
    const auto other = message.take<std::string>();
    message.read(hosts_.emplace_back(), clocks_.emplace_back());
    if (other == own) continue;
    throw InputError(fmt::format(R"({} runs "{}", but rank {} runs "{}")",
                                 name_of(static_cast<unsigned>(hosts_.size() - 1)), other, rank_, own),
                     "start the same program, with the same command, on all ranks");
  }
}

void Ranks::require_alive(unsigned rank) {
  Peer& other = peer(rank);
  if (other.silence_ns > (is_stop_requested() ? longest_silence_at_stop_ns : longest_silence_ns)) other.is_lost = true;
  if (other.is_lost) throw Error(name_of(rank) + " does not answer: it has died, hangs, or cannot be reached");
}

void Ranks::wait_until(unsigned rank, const std::function<bool()>& is_done) {
  for (const std::int64_t start_ns = now_ns(); !is_done(); nap_since(start_ns, 5 * ns_per_ms)) require_alive(rank);
}

void Ranks::send(unsigned rank, const Message& message) {
  for (std::size_t done = 0;;) {
    wait_until(rank, [&] { return peer(rank).channel.is_delivered(); });
    if (peer(rank).channel.try_send(message, done)) return;
  }
}

void Ranks::flush() {
  for (Peer& other : peers_) wait_until(other.rank, [&] { return other.channel.is_delivered(); });
}

Message Ranks::receive(unsigned rank) {
  for (;;) {
    wait_until(rank, [&] { return has_message(rank); });
    std::optional<Message> message = peer(rank).channel.try_receive();
    if (!message) continue;
    if (message->type() == MessageType::failure) throw_failure(name_of(rank), *message);
    if (message->type() != MessageType::shutdown) return std::move(*message);
    has_root_ended_ = true;
    message->read(is_whole_);
    throw RootEnded();
  }
}

Message Ranks::expect(unsigned rank, MessageType type) {
  Message message = receive(rank);
  if (message.type() != type) throw Error(name_of(rank) + " is out of step", "give all ranks the same arguments");
  return message;
}

std::vector<Message> Ranks::gather(const Message& own) {
  std::vector<std::vector<std::byte>> contents{own.bytes()};
  if (!is_root()) send(0, own);
  for (unsigned other = 1; is_root() && other < size_; ++other)
    contents.push_back(expect(other, MessageType::set_up).bytes());
  broadcast(Message::of(MessageType::set_up, contents)).read(contents);
  return mapped(contents, [](auto& content) { return Message(MessageType::set_up, std::move(content)); });
}

Message Ranks::broadcast(Message message) {
  if (!is_root()) return expect(0, MessageType::set_up);
  for (unsigned other = 1; other < size_; ++other) send(other, message);
  return message;
}

bool Ranks::report_failure(const Error& error, bool is_bad_input) noexcept {
  try {
    require_alive(0);
    send(0, Message::of(MessageType::failure, std::string(error.what()), error.hint(), is_bad_input));
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void Ranks::await_shutdown() {
  try {
    while (!has_root_ended_) receive(0);
  } catch (const RootEnded&) {
    return;
  }
}

// A rank that is still writing cannot read, so its messages are thrown away.
void Ranks::shut_down_others() {
  const auto is_lost = [](const Peer& other) { return other.is_lost.load(); };
  is_whole_ = std::ranges::none_of(peers_, is_lost);
  for (Peer& other : peers_) {
    const auto is_delivered = [&] {
      other.channel.try_receive();
      return other.channel.is_delivered();
    };
    try {
      wait_until(other.rank, is_delivered);
      send(other.rank, Message::of(MessageType::shutdown, is_whole_));
      wait_until(other.rank, is_delivered);
    } catch (const Error&) {
      is_whole_ = false;
    }
  }
}

void Ranks::leave(int status) noexcept {
  release_world();
  try {
    is_root() ? shut_down_others() : await_shutdown();
    message_thread_ = {};
    static_cast<void>(std::fflush(nullptr));
    std::promise<void> finalized;
    const std::jthread guard([status, future = finalized.get_future()] {
      if (future.wait_for(longest_finalize) == std::future_status::timeout) std::_Exit(status);
    });
    if (is_whole_) world_->finalize();
    finalized.set_value();
  } catch (const std::exception&) {
    is_whole_ = false;
  }
  // MPI may still write into the slots, and its handlers at exit may wait.
  if (!is_whole_) std::_Exit(status);
}

}  // namespace tau0::cluster
