// The engines of all ranks as one, on the root. So the supervisor, the control interface, the recorder and the report
// work as they do in a single process.
#pragma once

#include "rtc/server/ranks/combiner.hpp"
#include "rtc/server/ranks/worker_rank.hpp"

namespace tau0::cluster {

class ClusterEngine final : public Engine {
 public:
  /// Each rank's engine has its share of the set that will be staged here first. `own` is the root's, with this matrix.
  ClusterEngine(Ranks& ranks, const System& whole, std::vector<Share> shares, std::unique_ptr<Engine> own,
                std::shared_ptr<const Matrix> own_matrix);
  ~ClusterEngine() override { halt(); }

  [[nodiscard]] EngineInfo info() const override;
  [[nodiscard]] std::string cause_of_failure() override;
  [[nodiscard]] GpuAccess* gpu() noexcept override { return own_->gpu(); }

  /// What stands for a sensor of another rank; null for one of the root's.
  std::unique_ptr<Source> remote_source(std::size_t sensor);

  /// While it runs: whether a rank has stopped on a signal.
  [[nodiscard]] bool is_stop_wanted() const noexcept { return is_stop_wanted_; }
  /// Once it has stopped.
  [[nodiscard]] const RankTally& tally(unsigned rank) const { return tallies_.at(rank); }

 private:
  class RemoteSource;
  /// What the ranks' engines have to know of a set.
  struct ShareDigest {
    std::uint64_t calibrations = 0;
    std::weak_ptr<const Matrix> matrix;

    [[nodiscard]] bool matches(const Parameters& parameters, std::uint64_t digest) const {
      return calibrations == digest && matrix.lock() == parameters.matrix;
    }
  };
  struct RankState {
    std::optional<Summary> summary;
    bool has_failed = false;
  };

  void fill_matrix(std::uint32_t bank, const Parameters& parameters) override {
    tables_.fill_matrices(bank, system(), parameters);
  }
  void fill_tables(std::uint32_t bank, std::uint32_t matrix_bank, const Parameters& parameters) override;
  void prepare_extra(std::uint32_t matrix_bank, const Parameters& parameters) override;
  void launch(Wiring& wiring, const ThreadPlan& threads, const LoopSettings& settings) override;
  void join() override;
  bool has_failed() override;

  void distribute(const Parameters& parameters, std::uint64_t digest);
  /// If the action throws Error, the rank has failed. Then one returns false, and the other throws.
  bool attempt(unsigned rank, const std::function<void()>& action);
  void with_rank(unsigned rank, const std::function<void()>& action);
  void await_answer(unsigned rank);
  void take_summary(unsigned rank, Message message);

  Ranks& ranks_;
  std::vector<Share> shares_;
  std::unique_ptr<Engine> own_;
  World& world_;
  cpu::TableBanks tables_;  ///< Of the control law alone.
  SwapCoordinator coordinator_;
  std::vector<ResultQueue> queues_;
  std::vector<RankTally> tallies_;
  std::optional<Combiner> combiner_;
  ShareLoop loop_;
  std::uint32_t run_ = 0;
  std::array<std::uint64_t, 2> share_versions_{};
  ShareDigest staged_;
  ShareDigest prepared_;
  std::shared_ptr<const Matrix> own_matrix_;
  Parameters own_prepared_;
  std::mutex message_mutex_;
  std::vector<RankState> rank_states_;
  std::exception_ptr failure_;  ///< The first.
  bool is_failure_reported_ = false;
  std::atomic<bool> is_stop_wanted_{false};
};

}  // namespace tau0::cluster
