// The control interface's port and threads.
#pragma once

#include <memory>
#include <string>

#include "rtc/formats/control/access.hpp"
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

  /// Answers for as long as this lives. At its end the service has ended, and readers get a moment to learn that.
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
