// Runs the tau0 program as a user would.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "rtc/base/child_process.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {

enum class Build { real, host_gpu };

class Tau0 : public ChildProcess {
 public:
  explicit Tau0(std::vector<std::string> arguments, Build build = Build::real);

  void wait_for_output(const std::string& text);
  /// Waits for its end, checks the status, and returns its output.
  std::string ends_with(int expected_status);
};

/// Two addresses that nothing else uses, for a source and a sink.
std::vector<std::string> fresh_addresses(const std::string& scheme);

/// Writes bench-sh with these addresses and without the guards, which a loaded machine could set off. It returns the
/// configuration's path.
std::string init_bench(const Scratch& scratch, const std::vector<std::string>& addresses);

/// Also checks that the frames add up.
nlohmann::json read_report(const std::string& folder);

}  // namespace tau0::testing
