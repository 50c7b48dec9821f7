// What a guardian's process is told at its start, as its arguments. It reads no configuration file, which may have
// changed or gone by the time that it is needed.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "rtc/model/endpoint.hpp"
#include "rtc/model/system.hpp"

namespace tau0::guardian {

/// The process's name, and its first argument: the program then runs as a guardian.
constexpr const char* process_name = "tau0-guardian";

struct MirrorOrders {
  Mirror mirror;
  Endpoint sink;
  std::string state_path;
  // Descriptors that it inherits.
  int state = -1;
  int segment = -1;  ///< Of a shm:// sink.
};

struct Orders {
  int controller = 0;  ///< Its process id.
  int link = -1;       ///< A socket to it, which either side sees closed when the other has died.
  std::int64_t period_ns = 0;
  std::vector<MirrorOrders> mirrors;

  /// All that it inherits, beside the standard streams.
  [[nodiscard]] std::set<int> descriptors() const;
  [[nodiscard]] std::vector<std::string> to_arguments() const;
  /// Throws InputError if they are not from `to_arguments`.
  static Orders from_arguments(std::span<char* const> arguments);
};

}  // namespace tau0::guardian
