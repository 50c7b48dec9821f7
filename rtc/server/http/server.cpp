#include "rtc/server/http/server.hpp"

#include <fmt/format.h>
#include <httplib.h>

#include "rtc/server/http/connection.hpp"
#include "rtc/server/http/form_reader.hpp"
#include "rtc/server/http/handlers.hpp"

// NOLINTBEGIN(*-redundant-string-cstr): cpp-httplib 0.10 takes only C strings.
namespace tau0::control {
namespace {

constexpr std::int64_t grace_ns = ns_per_s;

/// Leaves each accepted socket to the listening thread, which passes it to `Connections`.
class NoQueue final : public httplib::TaskQueue {
 public:
  // Later versions of the library return whether the task was taken.
  using Taken = decltype(std::declval<TaskQueue>().enqueue({}));
  Taken enqueue(std::function<void()> task) override { return task(), Taken(true); }
  void shutdown() override {}
};

/// A connection as the library reads and writes it. Which of these methods it declares depends on its version.
// NOLINTBEGIN(*-use-override, *-explicit-virtual-functions, *-convert-member-functions-to-static)
class ConnectionStream final : public httplib::Stream {
 public:
  explicit ConnectionStream(Connection& connection) : connection_(connection) {}

  void end_head(const httplib::Request& request) {
    connection_.end_head();
    is_form_ = request.is_multipart_form_data();
  }

  ssize_t read(char* bytes, std::size_t size) {
    return is_form_ ? form_.read(connection_, {bytes, size}) : connection_.read({bytes, size});
  }
  /// All of it, since cpp-httplib 0.10 does not send the rest.
  ssize_t write(const char* bytes, std::size_t size) {
    for (std::span rest(bytes, size); !rest.empty();) {
      const ssize_t sent = connection_.write(rest);
      if (sent <= 0) return -1;
      rest = rest.subspan(static_cast<std::size_t>(sent));
    }
    return static_cast<ssize_t>(size);
  }
  [[nodiscard]] int socket() const { return connection_.socket(); }
  // The connection does its own waiting, and no route asks for an address.
  [[nodiscard]] bool is_readable() const { return true; }
  [[nodiscard]] bool is_writable() const { return true; }
  [[nodiscard]] bool wait_readable() const { return true; }
  [[nodiscard]] bool wait_writable() const { return true; }
  [[nodiscard]] std::time_t duration() const { return 0; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}

 private:
  Connection& connection_;
  bool is_form_ = false;
  FormReader form_;
};
// NOLINTEND(*-use-override, *-explicit-virtual-functions, *-convert-member-functions-to-static)

}  // namespace

class Server::Http final : public httplib::Server {
 public:
  Http() {
    new_task_queue = [] { return new NoQueue; };
    // In place of the library's SO_REUSEPORT, with which a second controller would get half of the requests.
    set_socket_options([](int socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
      // Else the kernel would take megabytes for each client that does not read, and keep them after the close.
      const int most_unsent_bytes = 128 << 10;
      setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &most_unsent_bytes, sizeof most_unsent_bytes);
    });
    set_tcp_nodelay(true);
    set_payload_max_length(SIZE_MAX);  // The routes check each body's length.
  }
  Http(const Http&) = delete;
  Http& operator=(const Http&) = delete;
  ~Http() override {
    if (svr_sock_ >= 0) close(svr_sock_);
  }

  /// The library's backlog of five would make a burst of readers wait for seconds.
  void widen_backlog() { static_cast<void>(::listen(svr_sock_, SOMAXCONN)); }
  /// Once nothing listens any more.
  void close_connections() { connections_.close_all(); }

 private:
  bool process_and_close_socket(int socket) override { return connections_.add(socket), true; }

  /// One request only: what is left of a refused body must not be read as the next one.
  template <class Self>
  static void answer(Self& self, Connection& connection) {
    ConnectionStream stream(connection);
    bool is_closed = false;
    const auto end_head = std::bind_front(&ConnectionStream::end_head, &stream);
    if constexpr (requires { self.process_request(stream, true, is_closed, end_head); }) {
      self.process_request(stream, true, is_closed, end_head);
    } else {  // Later versions of the library take both ends' addresses.
      self.process_request(stream, "", 0, "", 0, true, is_closed, end_head);
    }
  }

  Connections connections_{[this](Connection& connection) { answer(*this, connection); }};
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
    address_.port = http_->bind_to_any_port(address_.host.c_str());
  } else if (!http_->bind_to_port(address_.host.c_str(), address_.port)) {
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

Server::~Server() {
  stop();
}

void Server::listen() {
  add_routes(*http_, service_, address_, token_);
  thread_ = std::jthread([this] {
    try {
      if (!http_->listen_after_bind())
        service_.hold()->journal.raise("control", "the control interface has failed, and the loop goes on");
    } catch (const Conflict&) {  // NOLINT(*-empty-catch): there is no loop left to tell.
    }
    has_returned_ = true;
  });
  while (!http_->is_running() && !has_returned_) nap_ns(100 * ns_per_us);  // Else `stop` would do nothing.
}

void Server::stop() {
  if (!thread_.joinable()) return;
  service_.close();
  http_->stop();
  thread_.join();
  http_->close_connections();
}

Server::Serving::Serving(Server& server, Service& service) : server_(server), service_(service) {
  server_.service_.offer(service);
  if (!server_.thread_.joinable()) server_.listen();
}

void Server::Serving::hand_over() {
  is_handed_over_ = service_.has_ended = true;
  server_.service_.withdraw();
}

Server::Serving::~Serving() {
  if (is_handed_over_) return;
  service_.has_ended = true;
  if (now_ns() - service_.last_read_ns < 3 * grace_ns) nap_ns(grace_ns);
  server_.stop();
  server_.service_.withdraw();
}

}  // namespace tau0::control
// NOLINTEND(*-redundant-string-cstr)
