// The control interface's port and threads.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "rtc/formats/control/access.hpp"
#include "rtc/formats/control/batch.hpp"
#include "rtc/server/supervisor/recordings.hpp"
#include "rtc/server/supervisor/supervisor.hpp"

namespace tau0::control {

/// A running loop, as the control interface sees it.
struct Service {
  const Config& config;
  EngineInfo engine;
  Supervisor& supervisor;
  Telemetry& telemetry;
  Journal& journal;
  Recordings& recordings;

  /// Tells this run from another one at the same address.
  std::uint64_t run = static_cast<std::uint64_t>(utc_ns());
  std::atomic<std::int64_t> last_read_ns{INT64_MIN / 2};  ///< When a reader last got telemetry.
  std::atomic<bool> has_ended{false};                     ///< The mirrors are safe, and the recording is closed.
};

class Server {
 public:
  /// Takes the port, and answers nobody yet. Port 0 is any that is free. Throws InputError.
  Server(HostAndPort address, std::string token);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  [[nodiscard]] std::string url() const { return "http://" + address_.text() + "/"; }

  /// Answers for as long as this lives. At its end the service has ended, and readers get a moment to learn that.
  /// Then every connection is closed, whatever its client does.
  class Serving {
   public:
    Serving(Server& server, Service& service);
    Serving(const Serving&) = delete;
    Serving& operator=(const Serving&) = delete;
    ~Serving();

   private:
    Server& server_;
    Service& service_;
    std::atomic<bool> has_returned_{false};
    std::jthread thread_;
  };

 private:
  class Http;

  HostAndPort address_;
  std::string token_;
  std::unique_ptr<Http> http_;
};

}  // namespace tau0::control
