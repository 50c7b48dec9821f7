// What each request to the control interface does.
#pragma once

#include <string>

#include "rtc/server/http/service.hpp"

namespace httplib {
class Server;
}

namespace tau0::control {

/// The service must outlive the server. An empty token admits anybody on this machine.
void add_routes(httplib::Server& server, Service& service, const std::string& token);

}  // namespace tau0::control
