// The frame processor of the GPU: one thread that turns each step of the FrameLoop into a request to the other blocks.
// Real-time.
#pragma once

#include "kernels/cuda/kernel/channel.hpp"
#include "kernels/cuda/kernel/doorbells.hpp"

namespace tau0::gpu {

template <class Gpu, Instance Kernel>
class Dispatcher {
 public:
  /// Rings are shared with the host or a network card, so their words are read and written at system scope.
  struct Memory {
    TAU0_DEVICE static std::uint64_t load_acquire(std::uint64_t& word) noexcept {
      return Gpu::template load_acquire<Scope::system>(word);
    }
    TAU0_DEVICE static void store_release(std::uint64_t& word, std::uint64_t value) noexcept {
      Gpu::template store_release<Scope::system>(word, value);
    }
    /// The other blocks' reads are ordered already: each acknowledged after them, and that was acquired.
    TAU0_DEVICE static void fence_reads() noexcept {}
  };
  /// Each further word of a ring in host memory costs a round trip over PCIe, during which the one that matters goes
  /// unwatched. The count starts anew with each band, and this many polls outlast the wait for a last band.
  static constexpr std::uint32_t polls_per_check = 128;
  static constexpr bool may_pick_inputs = Kernel == Instance::general;

  TAU0_DEVICE explicit Dispatcher(const KernelArguments& arguments) noexcept
      : arguments_(arguments),
        block_(arguments),
        fetchers_(arguments.control_block->fetchers, arguments.fetchers),
        workers_(arguments.control_block->workers, arguments.workers),
        doorbells_(arguments) {}

  TAU0_DEVICE void run() noexcept {
    auto* tracks = Block<Gpu>::template at<SensorTrack<Memory>>(arguments_.shared.own);
    const std::size_t sensors = block_.sensors().size();
    for (std::size_t s = 0; s < sensors; ++s) new (tracks + s) SensorTrack<Memory>{arguments_.ports[s]};
    if (arguments_.stage_times != nullptr) probe();
    while (staged_version() == 0 && !must_stop()) idle();  // No frame may begin before the first set is seen.
    LoopSettings settings = arguments_.loop;
    settings.bands = block_.bands();
    FrameLoop<Dispatcher>(*this, {tracks, sensors}, settings).run();
    fetchers_.submit({.task = Task::stop});
    workers_.submit({.task = Task::stop});
    Gpu::store_shared(Block<Gpu>::header().has_ended, 1);
    block_.report_stamps(Stage::notice, Stage::notice);
    block_.report_stamps(Stage::acknowledge, Stage::announce);
    if (arguments_.stage_times != nullptr) arguments_.stage_times->frames = entry_;
  }

  TAU0_DEVICE static std::int64_t now_ns() noexcept { return Gpu::now_ns(); }

  /// If the whole GPU has stood still, the copy is as old as this thread's last look.
  TAU0_DEVICE bool must_stop() noexcept {
    const std::int64_t now = now_ns();
    const bool is_stale = now - looked_ns_ > stale_copy_ns;
    looked_ns_ = now;
    return Gpu::load_shared(Block<Gpu>::header().must_stop) != 0 ||
           (is_stale && Memory::load_acquire(arguments_.loop.commands.header().stop) != 0);
  }
  TAU0_DEVICE static std::uint64_t staged_version() noexcept {
    return Gpu::load_shared(Block<Gpu>::header().staged_version);
  }

  // A host thread polls the sources and feeds the sinks.
  TAU0_DEVICE static void poll() noexcept {}
  TAU0_DEVICE static void deliver() noexcept {}
  TAU0_DEVICE static void idle() noexcept { Gpu::relax(); }

  TAU0_DEVICE void adopt(std::uint32_t bank, const LoopParameters& loop_parameters) noexcept {
    bank_ = bank;
    doorbells_.adopt(loop_parameters.resumes);
    arguments_.control_block->loop_parameters = loop_parameters;
    execute({.task = Task::adopt});
  }

  [[nodiscard]] TAU0_DEVICE SensorInputs& inputs() const noexcept { return arguments_.control_block->inputs; }

  TAU0_DEVICE void begin(const FrameParameters& frame_parameters) const noexcept {
    arguments_.control_block->frame_parameters = frame_parameters;
  }

  /// The workers go on unasked to the multiply, and after the last band to the control law, so the lap check costs them
  /// no time. The law writes only a free entry, the spare state and a mailbox slot that is marked as empty.
  TAU0_DEVICE void measure(std::uint32_t frame, std::uint32_t first, std::uint32_t end) noexcept {
    is_result_due_ = end == block_.bands().size();
    if (is_result_due_) block_.stamp(Stage::notice);
    if (first == 0) doorbells_.begin(frame);
    if (needs_backgrounds(first, end))
      execute({.task = Task::backgrounds, .first_band = first, .end_band = end, .frame = frame});
    const Request request{.task = Task::bands, .first_band = first, .end_band = end, .frame = frame};
    if (arguments_.fetchers > 0) {
      fetchers_.submit(request);
      fetchers_.await();
    }
    submit(request);
    if (!arguments_.fetches_all) workers_.await();
  }
  TAU0_DEVICE static void multiply(std::uint32_t /*first*/, std::uint32_t /*end*/) noexcept {}

  TAU0_DEVICE Verdict control(std::uint64_t /*entry*/) noexcept {
    Verdict verdict = await_result();
    if (verdict.outcome == Outcome::sent && arguments_.modal.modes > 0) {
      submit({.task = Task::project});
      verdict = await_result();
    }
    if (verdict.outcome == Outcome::sent) state_ ^= 1U;
    block_.stamp(Stage::acknowledge);
    return verdict;
  }

  TAU0_DEVICE void ring_doorbells() noexcept {
    doorbells_.ring();
    if (!block_.bells().empty()) block_.stamp(Stage::announce);
  }

  TAU0_DEVICE void write_slopes(std::uint64_t /*entry*/) noexcept {
    if (block_.bells().empty()) block_.stamp(Stage::announce);
    end_frame(Task::write_slopes);
    doorbells_.prepare();
  }

  TAU0_DEVICE void abandon() noexcept {
    if (is_result_due_) await_result();
    end_frame(Task::none);
  }

  TAU0_DEVICE void update_history(HistoryUpdate update) noexcept {
    for (std::uint32_t phase = 0; phase < phases_of(update); ++phase)
      execute({.task = Task::update_history, .first_band = phase, .end_band = static_cast<std::uint32_t>(update)});
  }

 private:
  static constexpr std::int64_t stale_copy_ns = 100'000'000;

  [[nodiscard]] TAU0_DEVICE bool needs_backgrounds(std::uint32_t first, std::uint32_t end) const noexcept {
    if (Kernel == Instance::plain || arguments_.workspace.backgrounds == nullptr) return false;
    bool needs = false;
    for (const SensorLayout& sensor : block_.sensors()) needs = needs || sensor.needs_background(first, end);
    return needs;
  }

  TAU0_DEVICE void submit(Request request) noexcept {
    request.entry = entry_;
    request.serial = doorbells_.next_serial();
    request.bank = bank_;
    request.state = state_;
    workers_.submit(request);
  }

  TAU0_DEVICE void execute(const Request& request) noexcept {
    submit(request);
    workers_.await();
  }

  TAU0_DEVICE void end_frame(Task last) noexcept {
    execute({.task = last});
    submit({.task = Task::reset});
    ++entry_;
  }

  TAU0_DEVICE Verdict await_result() noexcept {
    for (;; Gpu::relax()) {
      const std::uint64_t sum = Gpu::template load_acquire<Scope::device>(arguments_.control_block->results);
      const Result result = Result::unpack(sum - results_);
      if (result.workers != arguments_.workers) continue;
      results_ = sum;
      is_result_due_ = false;
      return result.faults > 0 ? Verdict{Outcome::held_non_finite} : result.verdict;
    }
  }

  TAU0_DEVICE void probe() noexcept {
    StageTimes& times = *arguments_.stage_times;
    const std::uint32_t repeats = times.probe_repeats;
    const auto time = [&](Probe which, auto action) {
      const std::int64_t start_ns = now_ns();
      for (std::uint32_t i = 0; i < repeats; ++i) action();
      times.probes_ns[static_cast<std::size_t>(which)] = now_ns() - start_ns;
    };
    CommandRingHeader& words = arguments_.loop.commands.header();
    time(Probe::host_read, [&] {
      if (Memory::load_acquire(words.stop) != 0) Gpu::pause(0);  // A load whose value is unused is not waited for.
    });
    time(Probe::system_fence, [&] { Memory::store_release(words.ended, 0); });
    time(Probe::empty_request, [&] { execute({}); });
  }

  const KernelArguments& arguments_;
  Block<Gpu> block_;
  Requester<Gpu> fetchers_;
  Requester<Gpu> workers_;
  Doorbells<Gpu, Kernel> doorbells_;
  std::uint32_t entry_ = 0;  ///< The command ring's, for the frame in hand.
  std::uint32_t bank_ = 0;
  std::uint32_t state_ = 0;
  bool is_result_due_ = false;
  std::uint64_t results_ = 0;  ///< That word, after the last result.
  std::int64_t looked_ns_ = 0;
};

}  // namespace tau0::gpu
