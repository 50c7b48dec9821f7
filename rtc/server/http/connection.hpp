// The control interface's connections, and what each may take of its time and memory. The HTTP library limits neither a
// request's head nor its whole duration, and cannot close a connection from outside.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "rtc/base/file_descriptor.hpp"

namespace tau0::control {

constexpr std::size_t most_connections = 512;
constexpr std::size_t most_head_bytes = std::size_t{32} << 10;
constexpr std::size_t most_headers = 100;

/// How much all connections together hold of something.
using Usage = std::atomic<std::size_t>;

/// One request and its answer, on a thread of their own. With a fixed pool, a few readers that wait could keep an
/// operator from opening the loop.
class Connection {
 public:
  explicit Connection(int socket) : socket_(socket) {}

  /// The one that this thread serves. The library gives a handler no way to it.
  static Connection& current() noexcept;

  /// As `recv` and `send`. Both fail once the client is too slow, and a head that is too long is cut off.
  ssize_t read(std::span<char> bytes);
  ssize_t write(std::span<const char> bytes);
  void end_head() noexcept { is_in_head_ = false; }

  /// Adds to the usage until the connection ends, unless that would exceed `most`. A connection that holds anything is
  /// not closed to make room for another.
  [[nodiscard]] bool hold(Usage& usage, std::size_t amount, std::size_t most);
  /// Whether the client has closed its end, and so no longer waits for the answer.
  [[nodiscard]] bool is_abandoned() const noexcept;
  [[nodiscard]] int socket() const noexcept { return socket_.get(); }

 private:
  friend class Connections;

  void run(const std::function<void(Connection&)>& serve);
  /// For another thread. Nothing more is read or waited for, but an answer that is being made still goes out.
  void interrupt();
  ssize_t transfer(short event, const std::function<ssize_t()>& attempt);
  bool wait_for(short event);

  std::mutex closing_;  ///< So that `interrupt` never meets a descriptor that has been reused.
  FileDescriptor socket_;
  std::array<char, std::size_t{16} << 10> buffer_{};  ///< The library reads a head one byte at a time.
  std::span<const char> unread_;
  bool is_in_head_ = true;
  std::size_t head_bytes_ = 0;
  std::size_t head_lines_ = 0;
  std::int64_t moved_bytes_ = 0;
  std::int64_t waited_ms_ = 0;
  std::vector<std::pair<Usage*, std::size_t>> held_;
  std::atomic<bool> is_holding_{false};
  std::atomic<bool> is_waiting_{false};
  std::atomic<bool> is_interrupted_{false};
  std::atomic<bool> is_done_{false};
  std::jthread thread_;  ///< Last, so that it is joined first.
};

/// For one thread at a time.
class Connections {
 public:
  explicit Connections(std::function<void(Connection&)> serve) : serve_(std::move(serve)) {}

  /// Takes the socket over. If there is no room, the oldest connection that waits for its client is closed.
  void add(int socket);
  /// Waits for the answers that are being made, but for no client.
  void close_all();

 private:
  bool start(Connection& connection);

  std::function<void(Connection&)> serve_;
  std::list<Connection> open_;  ///< The oldest first.
};

}  // namespace tau0::control
