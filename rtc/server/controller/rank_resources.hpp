// Sets one rank up for its share of a system: its GPU, its cores, its engine and its columns of the matrix.
#pragma once

#include "rtc/formats/report/report.hpp"
#include "rtc/server/controller/engines.hpp"
#include "rtc/server/ranks/cluster_engine.hpp"
#include "rtc/server/ranks/worker_rank.hpp"

namespace tau0 {

/// Loads these columns of the matrix.
using MatrixLoader = std::function<std::shared_ptr<const Matrix>(const Config&, const Columns&)>;

/// Its constructor and `stage` are for all ranks together.
class RankResources {
 public:
  /// `has_cameras` if the configuration's sources will be opened.
  RankResources(cluster::Ranks& ranks, const Config& config, const EngineOptions& options, bool has_cameras);

  [[nodiscard]] const cluster::Share& share() const { return shares_.at(ranks_.rank()); }
  [[nodiscard]] const std::vector<cluster::Share>& shares() const noexcept { return shares_; }
  [[nodiscard]] const Placement& placement() const noexcept { return *placed_.placement; }
  /// Without their tallies.
  [[nodiscard]] const std::vector<RankReport>& reports() const noexcept { return reports_; }
  /// Of this rank's engine, until `make_root_engine`.
  [[nodiscard]] GpuAccess* gpu() const noexcept { return placed_.engine->gpu(); }

  /// Returns once every rank has packed its share.
  void stage(Parameters own);
  /// Loads this rank's columns, and stages them. A member then lets go of the configuration's calibrations. The root's
  /// gets a matrix, but one with values only if it `needs_whole`, or a pseudo open loop does.
  void load(Config& config, const MatrixLoader& loader, bool needs_whole);

  /// On the root: the engine of all ranks, with nothing staged yet.
  std::unique_ptr<cluster::ClusterEngine> make_root_engine(const System& whole);
  /// On a member. Its threads spin only if they are `is_dedicated`.
  void serve(cluster::RankSources& cameras, bool is_dedicated);

 private:
  cluster::Ranks& ranks_;
  std::vector<cluster::Share> shares_;
  PlacedEngine placed_;
  Parameters parameters_;
  std::vector<RankReport> reports_;
};

/// What each rank but the root does in `run` and `demo`. Returns the exit status.
int serve_cameras(cluster::Ranks& ranks, Config config, const EngineOptions& options, const MatrixLoader& loader);

}  // namespace tau0
