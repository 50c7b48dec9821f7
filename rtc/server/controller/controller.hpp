// The process around a loop: sets up its engine, transports, recording and control server, runs it, and reports.
#pragma once

#include <functional>

#include "rtc/base/file_descriptor.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/server/controller/rank_resources.hpp"
#include "rtc/server/controller/rebuild_request.hpp"
#include "rtc/server/http/server.hpp"
#include "rtc/server/supervisor/supervisor.hpp"

namespace tau0 {

struct LoopOptions {
  EngineOptions engine;
  std::optional<std::uint64_t> frames;
  std::optional<std::string> out;
  std::vector<std::string> images;  ///< What `on_report` may write into that folder.
  std::uint64_t kept_timings = 3'600'000;
  bool check = false;
  std::optional<std::string> control;
  std::optional<std::string> token_file;
  RecordingOptions recording;
  std::string rebuild_obstacle;  ///< Why the loop must keep its shape, if it must.

  /// Whether the loop must keep telemetry, and its parameters in memory.
  [[nodiscard]] bool needs_telemetry() const noexcept { return control || recording.record || recording.dump; }
};

struct ControllerHooks {
  std::function<void()> on_ready;
  std::function<void()> check_health;      ///< Called now and then. It fails the run by throwing Error.
  std::function<void()> on_end;            ///< Called before the mirrors are brought to their safe shapes.
  std::function<void(Report&)> on_report;  ///< Adds to the report before it is written. Throwing fails the run.
};

class Controller {
 public:
  /// Checks what can be checked, then loads and packs the matrix. No transport is open yet. If there are
  /// ranks, this is their root.
  Controller(Config config, LoopOptions options, const MatrixLoader& load, cluster::Ranks* ranks = nullptr);

  [[nodiscard]] const Placement& placement() const noexcept {
    return resources_ ? resources_->placement() : *placed_.placement;
  }

  /// Until the frame limit, a stop signal or a stop request. It writes the report before it waits for any client,
  /// and before a request to stop is answered. If the loop is rebuilt meanwhile, each run has a report of its own, and
  /// this returns the last.
  Report run(const ControllerHooks& hooks = {});

  /// Prints the table, and returns the exit status.
  [[nodiscard]] int conclude(const Report& report) const;

 private:
  /// All that a run leaves for the next.
  struct Succession {
    Rebuild rebuild;
    std::vector<float> parked;  ///< What the mirrors have.
  };

  void build(const MatrixLoader& load, cluster::Ranks* ranks, std::span<const float> parked);
  Report run_loop(const ControllerHooks& hooks);
  void prepare_succession(std::optional<Rebuild> rebuild, const Report& report, control::Service& service,
                          control::Server::Serving& serving);
  Report rebuild_and_run(Succession next, ControllerHooks hooks);
  void claim_out();
  void start_results(TimingLog* timings, Journal& journal);
  void add_measurements(Report& report) const;
  void write_report(Report& report, const ControllerHooks& hooks, Journal& journal);
  [[noreturn]] void abandon(const Report& report) const;
  [[nodiscard]] Transports open_own_transports() const;
  [[nodiscard]] std::string ready_line() const;

  Config config_;
  LoopOptions options_;
  std::optional<control::Server> server_;
  std::optional<RankResources> resources_;
  PlacedEngine placed_;
  cluster::ClusterEngine* cluster_ = nullptr;  ///< That engine, if there are ranks.
  FileDescriptor out_lock_;
  std::optional<ResultFiles> results_;
  std::optional<Succession> succession_;
  std::string report_failure_;  ///< Why the report was not written.
};

struct RunOptions {
  std::string config;
  bool closed = false;
  LoopOptions loop;
};

/// Runs a configuration's loop, alone or as one of mpirun's ranks. Returns the exit status.
int run_controller(const RunOptions& options);

}  // namespace tau0
