// The processes that one launch has started. Rank 0, the root, leads: the others talk only to it, and it alone tells
// the user what went wrong. No wait outlasts a rank that has fallen silent.
#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "rtc/server/ranks/message_channel.hpp"

namespace tau0::cluster {

/// Thrown on another rank when the root has ended.
class RootEnded : public std::exception {};

class Ranks {
 public:
  explicit Ranks(std::unique_ptr<World> world);

  [[nodiscard]] unsigned rank() const noexcept { return rank_; }
  [[nodiscard]] unsigned size() const noexcept { return size_; }
  [[nodiscard]] bool is_root() const noexcept { return rank_ == 0; }

  /// First of all. Throws InputError unless every rank has the same command and the same release.
  void handshake(const std::string& command);
  [[nodiscard]] const std::string& host_of(unsigned rank) const { return hosts_.at(rank); }
  [[nodiscard]] bool has_root_clock(unsigned rank) const { return clocks_.at(rank) == clocks_.at(0); }
  /// "rank 1 on HOST".
  [[nodiscard]] std::string name_of(unsigned rank) const;

  // For one thread at a time. They throw Error for a rank that is lost; those that read throw what it has failed
  // with, or RootEnded.
  void send(unsigned rank, const Message& message);
  /// Whether a message has begun to come.
  [[nodiscard]] bool has_message(unsigned rank) { return peer(rank).channel.has_piece(); }
  Message receive(unsigned rank);
  Message expect(unsigned rank, MessageType type);
  /// Gives every rank all of them, in order.
  std::vector<Message> gather(const Message& own);
  /// Gives every rank the root's.
  Message broadcast(Message message);
  /// Waits until all that was sent has arrived.
  void flush();
  /// Polls, with longer naps as time goes by.
  void wait_until(unsigned rank, const std::function<bool()>& is_done);

  /// Throws Error if that rank has been silent for too long, now or before.
  void require_alive(unsigned rank);

  /// The world is the caller's, or its real-time thread's, until `release_world`. Else a thread of this class has it.
  World& take_world();
  void release_world();
  /// Takes it, for making the slots of a new loop. All ranks do so at the same point.
  World& open_channel();
  /// Real-time, for the thread that has the world.
  bool progress_messages(std::int64_t now_ns) noexcept;

  /// On another rank: leaves it to the root to tell. False if the root is lost.
  bool report_failure(const Error& error, bool is_bad_input) noexcept;
  /// Last of all. If MPI then waits for a rank that is gone, the process ends with this status.
  void leave(int status) noexcept;

 private:
  struct Peer {
    Peer(World& world, unsigned number) : rank(number), channel(world, number) {}

    unsigned rank;
    MessageChannel channel;
    std::uint64_t heartbeats = 0;
    std::atomic<std::int64_t> silence_ns{0};
    std::atomic<bool> is_lost{false};
  };

  Peer& peer(unsigned rank) { return peers_.at(is_root() ? rank - 1 : 0); }
  void run_message_thread(const std::stop_token& stop);
  void shut_down_others();
  void await_shutdown();

  std::unique_ptr<World> world_;
  unsigned rank_;
  unsigned size_;
  std::deque<Peer> peers_;
  std::vector<std::string> hosts_;
  std::vector<std::string> clocks_;
  bool has_root_ended_ = false;
  bool is_whole_ = true;  ///< No rank is known to be lost.
  std::mutex world_mutex_;
  bool is_world_taken_ = false;
  std::jthread message_thread_;
};

}  // namespace tau0::cluster
