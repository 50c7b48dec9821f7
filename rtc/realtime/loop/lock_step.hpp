// An engine that is given one frame at a time, and waited for.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "rtc/realtime/loop/engine.hpp"
#include "rtc/realtime/transport/local_source.hpp"

namespace tau0 {

/// A timeout that a slow disk does not reach, for the system of such an engine.
constexpr std::chrono::hours lock_step_timeout{24};

class LockStep final : private FrameObserver {
 public:
  /// A frame that was held has zero slopes and the last command. No slope is −0.
  struct Result {
    Verdict verdict;
    std::vector<float> slopes;
    std::vector<float> command;
    std::vector<float> coefficients;  ///< As the command ring has them; of the last frame that was sent.
  };

  /// The engine has a set staged; it and the system must outlive this. `command` stands until one is sent.
  LockStep(const System& system, Engine& engine, std::vector<float> command);
  ~LockStep() override;

  /// Frame numbers count from 0.
  [[nodiscard]] std::uint32_t next_number() const noexcept { return static_cast<std::uint32_t>(count_.load()); }
  /// A sensor that another rank feeds has no pixels here, and nor has a slow one between its frames.
  const Result& step(const std::function<std::span<const std::byte>(std::size_t sensor)>& pixels_of,
                     GuardAction guard = {}, const SensorNibbles& cuts = {});

 private:
  void observe(const FrameRecord& record, const Delivery& delivery, std::span<const float> slopes,
               std::span<const float> command) noexcept override;

  const System& system_;
  Engine& engine_;
  std::vector<std::unique_ptr<LocalSource>> sources_;
  std::array<std::uint32_t, max_sensors> slow_numbers_{};
  Result latest_;
  std::atomic<std::uint64_t> count_{0};
  std::optional<Wiring> wiring_;
};

}  // namespace tau0
