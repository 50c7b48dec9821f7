// Where the control interface listens, and which requests it admits.
#pragma once

#include <optional>
#include <string>

#include "rtc/base/error.hpp"

namespace tau0::control {

constexpr const char* default_address = "127.0.0.1:7070";

/// A request that is turned down with this HTTP status.
class Refusal : public Error {
 public:
  Refusal(int status, const std::string& message, std::string hint = {})
      : Error(message, std::move(hint)), status_(status) {}
  [[nodiscard]] int status() const noexcept { return status_; }

 private:
  int status_;
};

struct HostAndPort {
  std::string host;  ///< Without brackets.
  int port = 0;

  /// From HOST:PORT or [IPV6]:PORT, with or without http://. Throws InputError.
  static HostAndPort parse(const std::string& text);
  [[nodiscard]] std::string text() const;
};

/// By its spelling alone: a name that merely resolves to loopback may be made to resolve elsewhere.
bool is_loopback(const std::string& host);

/// From TAU0_AT, if that is set.
std::optional<std::string> address_variable();
/// That, or else the default.
std::string usual_address();

/// From the file if one is named, else from TAU0_TOKEN; empty if there is none. Throws InputError.
std::string find_token(const std::optional<std::string>& file);

/// The headers of a request that say who sent it; empty if they are absent.
struct Credentials {
  std::string host;
  std::string origin;
  std::string fetch_site;
  std::string authorization;
};

/// Throws Refusal unless the request may use the interface.
void admit(const Credentials& credentials, const std::string& token);

}  // namespace tau0::control
