// The client of the control interface, for tau0 ctl and tau0 calibrate.
#pragma once

#include <map>
#include <span>
#include <string>

#include "rtc/formats/config/update.hpp"
#include "rtc/formats/control/access.hpp"

namespace tau0::control {

/// These return the controller's JSON. They throw InputError if it refuses the request itself, and Error if it cannot
/// be reached or its state does not allow the request.
class Client {
 public:
  /// From the values of --at and --token-file.
  Client(const std::string& at, const std::optional<std::string>& token_file)
      : address_(with_context(at == address_variable() ? "TAU0_AT" : "--at", [&] { return HostAndPort::parse(at); })),
        token_(find_token(token_file)) {}

  /// For a controller that is still starting. If none answers in time, the next request says so.
  void wait_for_controller(double seconds) const;

  [[nodiscard]] std::string status() const;
  /// What any other path answers, such as an array or a batch of telemetry.
  [[nodiscard]] std::string get(const std::string& path) const;
  /// "open", "close", "hold" or "stop". A stop returns when the port is free, so that another run may follow.
  [[nodiscard]] std::string order(const std::string& action) const;
  /// Each `upload` is a file of this machine. A forced change may have a value that is otherwise refused as unsafe.
  [[nodiscard]] std::string set(std::span<const Setting> settings, bool is_forced = false) const;
  /// A whole configuration of this machine: its file, or the folder that has its config.json.
  [[nodiscard]] std::string load(std::filesystem::path config, bool is_forced = false) const;
  /// "start", "stop" or "last", with the parameters of that request.
  [[nodiscard]] std::string record(const std::string& action, const std::map<std::string, std::string>& query) const;

 private:
  HostAndPort address_;
  std::string token_;
};

}  // namespace tau0::control
