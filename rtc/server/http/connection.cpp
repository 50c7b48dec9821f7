#include "rtc/server/http/connection.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "rtc/base/clock.hpp"

namespace tau0::control {
namespace {

// Only the time spent waiting for the client counts, so that a busy controller fails no request.
constexpr std::int64_t longest_stall_ms = 5000;
constexpr std::int64_t deadline_ms = 10'000;
constexpr std::int64_t bytes_for_a_second_more = std::int64_t{32} << 10;

thread_local Connection* served_connection = nullptr;  // NOLINT(*-avoid-non-const-global-variables)

}  // namespace

Connection& Connection::current() noexcept {
  return *served_connection;
}

ssize_t Connection::read(std::span<char> bytes) {
  constexpr std::size_t most_lines = most_headers + 2;  // With the request's line and the empty one.
  if (is_in_head_ && (head_bytes_ >= most_head_bytes || head_lines_ >= most_lines)) return 0;
  if (is_interrupted_) return -1;
  if (unread_.empty()) {
    const ssize_t size = transfer(POLLIN, [&] { return recv(socket(), buffer_.data(), buffer_.size(), MSG_DONTWAIT); });
    if (size <= 0) return size;
    unread_ = std::span(buffer_).first(static_cast<std::size_t>(size));
  }
  const auto part = unread_.first(std::min(bytes.size(), unread_.size()));
  unread_ = unread_.subspan(part.size());
  std::ranges::copy(part, bytes.begin());
  if (is_in_head_) {
    head_bytes_ += part.size();
    head_lines_ += static_cast<std::size_t>(std::ranges::count(part, '\n'));
  }
  return std::ssize(part);
}

ssize_t Connection::write(std::span<const char> bytes) {
  return transfer(POLLOUT, [&] { return send(socket(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL); });
}

ssize_t Connection::transfer(short event, const std::function<ssize_t()>& attempt) {
  ssize_t size = attempt();
  while (size < 0 && errno == EAGAIN && wait_for(event)) size = attempt();
  moved_bytes_ += std::max<ssize_t>(size, 0);
  return size;
}

bool Connection::wait_for(short event) {
  const std::int64_t left_ms = deadline_ms + (1000 * moved_bytes_ / bytes_for_a_second_more) - waited_ms_;
  const std::int64_t limit_ms = std::min(left_ms, longest_stall_ms);
  const std::int64_t start_ms = now_ns() / ns_per_ms;
  pollfd wanted{.fd = socket(), .events = event};
  is_waiting_ = true;  // Before the other flag is read: `interrupt` does the reverse, so one sees the other.
  const bool is_in_time = limit_ms > 0 && !is_interrupted_ && poll(&wanted, 1, static_cast<int>(limit_ms)) != 0;
  is_waiting_ = false;
  waited_ms_ += std::min((now_ns() / ns_per_ms) - start_ms, limit_ms);  // More was this process's own pause.
  if (!is_in_time) is_interrupted_ = true;
  return is_in_time;
}

bool Connection::hold(Usage& usage, std::size_t amount, std::size_t most) {
  std::size_t used = usage;
  while (used + amount <= most) {
    if (!usage.compare_exchange_weak(used, used + amount)) continue;
    held_.emplace_back(&usage, amount);
    is_holding_ = true;
    return true;
  }
  return false;
}

bool Connection::is_abandoned() const noexcept {
  pollfd wanted{.fd = socket(), .events = POLLRDHUP};
  return poll(&wanted, 1, 0) > 0;
}

void Connection::run(const std::function<void(Connection&)>& serve) {
  served_connection = this;
  try {
    serve(*this);
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): a want of memory ends this request, and not the loop.
  }
  served_connection = nullptr;
  for (const auto& [usage, amount] : held_) *usage -= amount;
  const std::scoped_lock lock(closing_);
  shutdown(socket(), SHUT_RDWR);
  socket_ = {};
  is_done_ = true;
}

void Connection::interrupt() {
  const std::scoped_lock lock(closing_);
  is_interrupted_ = true;
  if (is_waiting_) shutdown(socket(), SHUT_RDWR);
}

void Connections::add(int socket) {
  Connection& added = open_.emplace_back(socket);
  for (;; nap_ns(100 * ns_per_us)) {
    open_.remove_if([](const Connection& other) { return other.is_done_.load(); });
    if (open_.size() <= most_connections && start(added)) return;
    if (open_.size() == 1) break;
    const auto oldest =
        std::ranges::find_if(open_, [](const Connection& other) { return other.is_waiting_ && !other.is_holding_; });
    if (oldest != open_.end()) oldest->interrupt();
  }
  added.run(serve_);  // There is no thread to be had.
}

bool Connections::start(Connection& connection) {
  try {
    connection.thread_ = std::jthread([this, &connection] { connection.run(serve_); });
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

void Connections::close_all() {
  for (Connection& connection : open_) connection.interrupt();
  open_.clear();
}

}  // namespace tau0::control
