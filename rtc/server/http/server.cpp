#include "rtc/server/http/server.hpp"

#include <fmt/core.h>
#include <httplib.h>

#include <future>
#include <list>

#include "rtc/server/http/handlers.hpp"

namespace tau0::control {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_connections = 512;
constexpr std::time_t stall_timeout_s = 5;
constexpr std::int64_t grace_ns = ns_per_s;

/// A thread for each connection. With a fixed pool, a few readers that wait could keep an operator from opening the
/// loop.
class Connections final : public httplib::TaskQueue {
 public:
  // Later versions of the library return whether the task was taken.
  using Taken = decltype(std::declval<TaskQueue>().enqueue({}));
  Taken enqueue(std::function<void()> task) override {
    for (;; nap_ns(ns_per_ms)) {
      running_.remove_if(
          [](const std::future<void>& other) { return other.wait_for(0s) == std::future_status::ready; });
      if (running_.size() >= most_connections) continue;
      try {
        running_.push_back(std::async(std::launch::async, task));
      } catch (const std::system_error&) {
        task();  // There is no thread to be had.
      }
      return Taken(true);
    }
  }
  void shutdown() override { running_.clear(); }

 private:
  std::list<std::future<void>> running_;
};

}  // namespace

class Server::Http final : public httplib::Server {
 public:
  Http() {
    new_task_queue = [] { return new Connections; };
    // In place of the library's SO_REUSEPORT, with which a second controller would get half of the requests.
    set_socket_options([](int socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    });
    set_tcp_nodelay(true);
    set_keep_alive_max_count(1);  // What is left of a refused body must not be read as the next request.
    set_keep_alive_timeout(1);
    set_read_timeout(stall_timeout_s, 0);
    set_write_timeout(stall_timeout_s, 0);
  }
  Http(const Http&) = delete;
  Http& operator=(const Http&) = delete;
  ~Http() override {
    if (svr_sock_ >= 0) close(svr_sock_);
  }

  /// The library's backlog of five would make a burst of readers wait for seconds.
  void widen_backlog() { static_cast<void>(::listen(svr_sock_, SOMAXCONN)); }
};

Server::Server(HostAndPort address, std::string token)
    : address_(std::move(address)), token_(std::move(token)), http_(std::make_unique<Http>()) {
  if (token_.empty() && !is_loopback(address_.host)) {
    throw InputError(address_.host + " is not a loopback address, so it needs a token",
                     "set TAU0_TOKEN or --token-file; or use 127.0.0.1 through an SSH tunnel");
  }
  errno = 0;
  const std::string asked = address_.text();
  if (address_.port == 0) {
    address_.port = http_->bind_to_any_port(address_.host);
  } else if (!http_->bind_to_port(address_.host, address_.port)) {
    address_.port = -1;
  }
  if (const int cause = errno; address_.port < 0) {
    const bool is_known = cause == EADDRINUSE || cause == EADDRNOTAVAIL || cause == EACCES;
    throw InputError(
        fmt::format("cannot listen on {}: {}", asked, is_known ? system_message(cause) : "no such address here"),
        cause == EADDRINUSE ? "another controller may have it: pick another port" : "");
  }
  http_->widen_backlog();
}

Server::~Server() = default;

Server::Serving::Serving(Server& server, Service& service) : server_(server), service_(service) {
  add_routes(*server_.http_, service, server_.token_);
  thread_ = std::jthread([this] {
    if (!server_.http_->listen_after_bind())
      service_.journal.raise("control", "the control interface has failed, and the loop goes on");
    has_returned_ = true;
  });
  while (!server_.http_->is_running() && !has_returned_) nap_ns(100 * ns_per_us);  // Else `stop` would do nothing.
}

Server::Serving::~Serving() {
  service_.has_ended = true;
  if (now_ns() - service_.last_read_ns < 3 * grace_ns) nap_ns(grace_ns);
  server_.http_->stop();
}

}  // namespace tau0::control
