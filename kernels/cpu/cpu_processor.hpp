// The CPU engine's arithmetic, as FrameLoop calls for it. The threads share out each band's subapertures, and each owns
// a run of actuators for good, so that its part of the matrix stays in its own cache. Real-time, but for the
// constructor.
#pragma once

#include <array>
#include <vector>

#include "kernels/cpu/bank.hpp"
#include "kernels/cpu/prefetcher.hpp"
#include "kernels/cpu/routines.hpp"
#include "kernels/cpu/worker_pool.hpp"
#include "rtc/realtime/loop/host_processor.hpp"

namespace tau0::cpu {

class CpuProcessor : public HostProcessor {
 public:
  struct Setup {
    const BandPlan& plan;
    const Banks& banks;
    const Routines& routines;
    Precision precision;
    unsigned threads;
    bool dedicated;
  };

  CpuProcessor(Wiring& wiring, const Setup& setup);

  void idle() noexcept { idle(members_[0]); }
  void adopt(std::uint32_t bank, const LoopParameters& loop_parameters) noexcept;
  void begin(const FrameParameters& cue) noexcept { cue_ = cue; }
  void measure(std::uint32_t frame, std::uint32_t first, std::uint32_t end) noexcept;
  void multiply(std::uint32_t first, std::uint32_t end) noexcept;
  Verdict control(std::uint64_t entry) noexcept;
  void describe(std::uint64_t entry) noexcept;
  void abandon() noexcept { clear(); }
  void update_history(HistoryUpdate how) noexcept;

  /// The life of every thread but the first.
  void serve(unsigned member) noexcept {
    team_.serve(member, [&] { idle(members_[member]); });
  }
  void dismiss() noexcept { team_.dismiss(); }

 private:
  /// What belongs to one thread.
  struct alignas(cache_line_bytes) Member {
    std::uint32_t first_panel = 0;
    std::uint32_t end_panel = 0;
    bool is_finite = true;
    Prefetcher prefetcher;
  };

  void idle(Member& member) const noexcept;
  void expect(unsigned m, std::size_t index) noexcept;
  void weigh_sensors() noexcept;
  void propose(Member& member) noexcept;
  void clear() noexcept;
  [[nodiscard]] float* sums(std::size_t sensor) const noexcept {
    return sums_.as<float>() + sensor * setup_.plan.padded_actuators;
  }

  WorkerPool team_;
  Setup setup_;
  std::vector<Member> members_;
  Pages columns_;
  Pages weights_;
  Pages sums_;
  Pages past_;
  std::array<Pages, 2> states_;  ///< The state and the last command, and those that the frame in hand proposes.
  std::vector<float> sensor_weights_;
  std::vector<SensorTerm> terms_;
  Verdict verdict_;  ///< On the sensors, once the last band has been measured.
  Workspace workspace_;
  std::uint32_t passing_columns_;  ///< The bands that start among these are read in passing.
  const MatrixBank* matrix_ = nullptr;
  const float* product_ = nullptr;
  const float* tables_ = nullptr;
  FrameParameters cue_;
};

}  // namespace tau0::cpu
