// Runs one rank's engine on its share. The engine's own polling thread sends the results, follows the root's status and
// moves the messages along, so no hand-off between threads lies on the way to a command. Real-time, but for starting,
// stopping and staging.
#pragma once

#include "rtc/realtime/loop/engine.hpp"
#include "rtc/server/ranks/exchange.hpp"
#include "rtc/server/ranks/ranks.hpp"

namespace tau0::cluster {

class Combiner;

/// How often a state is sent although no frame comes: well within a silence.
std::int64_t status_interval_ns(const System& system) noexcept;

class ShareLoop final : private FrameObserver {
 public:
  /// The engine has the share's parameters staged. All of these must outlive the loop.
  ShareLoop(Ranks& ranks, World& world, const System& share, Engine& engine);
  ShareLoop(const ShareLoop&) = delete;
  ShareLoop& operator=(const ShareLoop&) = delete;
  ~ShareLoop() override;

  /// It has the world until `stop`. On the root, the same thread runs the combiner.
  void start(std::uint32_t run, const std::vector<Source*>& sources, const ThreadPlan& threads,
             Combiner* combiner = nullptr);
  /// Throws Error if the engine had failed.
  void stop();

  /// Makes a set ready, which the loop adopts when the root says so. The one before must have been adopted.
  void stage(const Parameters& parameters) { version_ready_ = engine_.stage_scheduled(parameters); }

  // For any thread: from the root's status.
  [[nodiscard]] std::uint64_t version_requested() const noexcept { return version_requested_; }
  [[nodiscard]] std::uint64_t frames_ended() const noexcept { return frames_ended_; }

 private:
  class View;

  void poll() noexcept;
  bool is_quiet(std::int64_t now_ns) noexcept;
  void apply_root_status(std::int64_t now_ns) noexcept;
  void publish_status(std::int64_t now_ns, bool is_quiet) noexcept;
  void preview(const FrameRecord& record, std::span<const float> part) noexcept override;
  void observe(const FrameRecord& record, const Delivery& delivery, std::span<const float> slopes,
               std::span<const float> part) noexcept override;

  Ranks& ranks_;
  World& world_;
  const System& share_;
  Engine& engine_;
  std::int64_t interval_ns_;
  std::optional<ResultSender> sender_;
  SharedStatusReader<RootStatus> reader_;
  SharedStatus<RankStatus> writer_;
  std::vector<std::unique_ptr<View>> views_;
  std::shared_ptr<Wiring> wiring_;
  Combiner* combiner_ = nullptr;
  bool is_dedicated_ = false;
  std::atomic<std::uint64_t> version_ready_{0};
  std::atomic<std::uint64_t> version_requested_{0};
  std::atomic<std::uint64_t> frames_ended_{0};

  // The real-time thread's.
  RootStatus root_status_;
  RankStatus status_;
  bool is_status_due_ = false;
  std::int64_t status_ns_ = 0;
  std::optional<std::int64_t> clock_lead_ns_;  ///< Over the root's; never too small.
  std::int64_t lead_taken_ns_ = 0;
  std::uint64_t activities_ = 0;
  std::int64_t busy_since_ns_ = 0;  ///< 0 between frames.
  bool has_just_ended_ = false;
};

}  // namespace tau0::cluster
