// The control interface's port and threads.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "rtc/formats/control/access.hpp"
#include "rtc/formats/control/batch.hpp"
#include "rtc/server/http/service.hpp"

namespace tau0::control {

class Server {
 public:
  /// Takes the port, and answers nobody yet. Port 0 is any that is free. Throws InputError.
  Server(HostAndPort address, std::string token);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  [[nodiscard]] std::string url() const { return "http://" + address_.text() + "/"; }

  /// Answers for a service for as long as this lives. At its end the service has ended.
  class Serving {
   public:
    Serving(Server& server, Service& service);
    Serving(const Serving&) = delete;
    Serving& operator=(const Serving&) = delete;
    /// Readers get a moment to learn of the end, and then the server stops.
    ~Serving();

    /// In place of that: the server stays, and has its requests wait for the next service.
    void hand_over();

   private:
    Server& server_;
    Service& service_;
    bool is_handed_over_ = false;
  };

  /// Closes the port and every connection, whatever its client does.
  void stop();

 private:
  class Http;

  void listen();

  HostAndPort address_;
  std::string token_;
  CurrentService service_;
  std::unique_ptr<Http> http_;
  std::atomic<bool> has_returned_{false};
  std::jthread thread_;
};

}  // namespace tau0::control
