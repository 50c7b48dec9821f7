// The controller as `run` and `demo` drive it: set up, run, and conclude with the report.
#pragma once

#include <functional>

#include "rtc/cli/commands.hpp"
#include "rtc/cli/seat.hpp"
#include "rtc/server/http/server.hpp"
#include "rtc/server/supervisor/supervisor.hpp"

namespace tau0::cli {

struct Hooks {
  std::function<void()> on_ready;
  std::function<void()> check_health;  ///< Called now and then. It fails the run by throwing Error.
  std::function<void()> on_end;        ///< Called before the mirrors are brought to their safe shapes.
};

class Controller {
 public:
  /// Checks what can be checked, then loads and packs the matrix. Nothing answers to the outside yet. If there are
  /// ranks, this is their root.
  Controller(Config config, LoopOptions options, const MatrixLoader& load, cluster::Ranks* ranks = nullptr);

  [[nodiscard]] const Placement& placement() const noexcept { return seat_ ? seat_->placement() : *placed_.placement; }

  /// Until the frame limit, a stop signal or an operator's word.
  Report run(const Hooks& hooks = {});

  /// Writes the report, prints the table, and returns the exit status.
  [[nodiscard]] int conclude(const Report& report) const;

 private:
  Report supervise(const Hooks& hooks);
  [[noreturn]] void abandon(const Report& report) const;
  [[nodiscard]] Transports open_own_transports() const;
  void check_recording() const;
  [[nodiscard]] std::string ready_line() const;

  Config config_;
  LoopOptions options_;
  std::optional<control::Server> server_;
  std::optional<Seat> seat_;
  PlacedEngine placed_;
  cluster::ClusterEngine* cluster_ = nullptr;  ///< That engine, if there are ranks.
  std::string recording_summary_;
};

}  // namespace tau0::cli
