// Times an engine through its real rings. The camera and the mirror are simulated on the engine's own polling thread,
// so that no further core is needed; that part is real-time. A frame's time counts from when its last pixel was due.
#pragma once

#include "kernels/cuda/runtime.hpp"
#include "rtc/realtime/loop/engine.hpp"
#include "rtc/tools/bench/workload.hpp"

namespace tau0::bench {

/// How a frame's rows are published. Each frame follows at once on the command of the one before.
struct Schedule {
  std::size_t frames = 0;       ///< That are timed. A quarter as many come first, to warm up and settle.
  std::int64_t readout_ns = 0;  ///< From the first row to the last.
  bool is_paced = false;        ///< The rows between come evenly, and not at once with the first.
};

/// Who rings: the CPU, or the kernel. With `slot`, it rings a card that reads only the slot that its register names.
enum class Doorbell : std::uint8_t { cpu, kernel, slot };
constexpr std::array<std::string_view, 3> doorbell_names{"cpu", "kernel", "kernel, by slot"};

/// Where a GPU's frames land, and whether the kernel or the CPU rings the mirror's doorbell.
struct Route {
  gpu::Runtime* gpu = nullptr;  ///< The engine's, if that has a persistent kernel.
  bool is_ring_on_gpu = false;  ///< Copies fill it, standing in for a network card.
  Doorbell doorbell = Doorbell::cpu;
  bool evicts_first = false;
};

class Feeder {
 public:
  /// The engine has the workload's parameters. Both must outlive this.
  Feeder(const Workload& workload, Engine& engine, const Route& route = {});
  ~Feeder();

  /// Starts the engine and stops it again. Returns each frame's time from last pixel to command, in µs.
  std::vector<double> run(const Schedule& schedule, const ThreadPlan& threads, const Pages* stage_times = nullptr);
  /// Likewise, with the kernel's own clock on its stages. Nothing unless the route has a GPU.
  std::optional<gpu::StageTimes> time_stages(const Schedule& schedule, const ThreadPlan& threads);
  /// The worst of all commands so far, against the reference's.
  [[nodiscard]] double error() const noexcept { return error_; }
  /// In the last run: the median time from a command until the sources were polled for the next frame.
  [[nodiscard]] double after_us() const noexcept { return after_us_; }
  /// In the last run: each frame's time, and that after the command before it.
  [[nodiscard]] const std::vector<double>& periods_us() const noexcept { return periods_us_; }

 private:
  class Camera;
  class Session;

  const Workload& workload_;
  Engine& engine_;
  Route route_;
  std::unique_ptr<gpu::Queue> copies_;
  std::vector<std::shared_ptr<Camera>> cameras_;
  Pages stage_times_{sizeof(gpu::StageTimes)};
  double error_ = 0;
  double after_us_ = 0;
  std::vector<double> periods_us_;
};

}  // namespace tau0::bench
