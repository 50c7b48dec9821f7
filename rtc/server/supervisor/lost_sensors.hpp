// What the watchdog does about optional sensors that are lost: it tells of them, and has the prepared matrix swapped in
// and out. The engine has gone on without them already.
#pragma once

#include <future>

#include "rtc/server/supervisor/parameter_server.hpp"

namespace tau0 {

class LostSensors {
 public:
  /// All of these must outlive it.
  LostSensors(const Config& config, const Guard& guard, ParameterServer& parameter_server, Journal& journal)
      : config_(config), guard_(guard), parameter_server_(parameter_server), journal_(journal) {}

  /// For one thread at a time. It waits for a matrix to be packed only in lock-step.
  void follow();

 private:
  void update_alarm(std::size_t sensor, const Parameters& set);
  /// The lost sensor whose matrix should be in force, if any.
  [[nodiscard]] std::optional<std::size_t> wanted(const Parameters& set) const;
  void swap(std::optional<std::size_t> sensor) noexcept;

  const Config& config_;
  const Guard& guard_;
  ParameterServer& parameter_server_;
  Journal& journal_;
  std::future<void> swap_;
};

}  // namespace tau0
