#include "rtc/tools/bench/feeder.hpp"

#include <cmath>
#include <cstring>
#include <deque>
#include <semaphore>

#include "kernels/cuda/cuda_engine.hpp"
#include "rtc/base/error.hpp"
#include "rtc/model/packed/band_plan.hpp"
#include "rtc/realtime/rings/frame_writer.hpp"
#include "rtc/realtime/transport/decoded_source.hpp"
#include "rtc/tools/bench/timing.hpp"
#include "sim/raw_frame.hpp"

namespace tau0::bench {
namespace {

/// Which of the workload's frames a copy brings. It changes with each lap, so that a stale read gives a wrong command.
std::uint32_t copied_frame(std::uint32_t number) noexcept {
  return number + number / frame_slots;
}

}  // namespace

/// One sensor's ring, which holds the workload's frames throughout. If the engine's pixels are on the GPU, they are
/// copied there. Its header stays on the host, since a copy of a word would take longer than the kernel needs to read
/// it.
class Feeder::Camera final : public Source {
 public:
  Camera(const Workload& workload, std::size_t sensor, gpu::Runtime* gpu, gpu::Queue* copies)
      : memory_(FrameRing::bytes_for(workload.system.sensors[sensor].raw_bytes())),
        ring_(memory_.bytes().data(), workload.system.sensors[sensor].raw_bytes(),
              workload.system.sensors[sensor].raw_rows()),
        used_rows_(BandPlan({.sensors = {workload.system.sensors[sensor]}}, {}).bands.back().rows),
        is_slow_(workload.system.sensors[sensor].is_slow()),
        writer_(ring_, 1),
        gpu_(gpu),
        copies_(copies) {
    for (std::uint32_t slot = 0; slot < frame_slots; ++slot) {
      const std::vector<std::byte>& image = workload.frames.at(slot)[sensor];
      std::vector<std::byte> raw = image;
      if (workload.system.sensors[sensor].readout)
        sim::make_raw_frame(workload.system.sensors[sensor], image, slot, raw);
      std::ranges::copy(raw, ring_.pixels(slot));
    }
    if (copies != nullptr) device_ = gpu->allocate_for_card(memory_.bytes().size()).data();
  }

  void reset(std::function<void()> on_poll) {
    on_poll_ = std::move(on_poll);
    ring().header() = {};
    writer_ = FrameWriter(ring(), 1);
    if (copies_ != nullptr) gpu_->map(memory_.bytes());
  }

  void begin(std::uint32_t number) noexcept { static_cast<void>(writer_.begin(number, 0)); }
  /// Copies the frame to the GPU up to this row. False if there was nothing new.
  bool copy_pixels(std::uint32_t rows) noexcept {
    const Progress done = writer_.current();
    if (rows <= done.rows) return false;
    const std::size_t offset = done.rows * row_bytes();
    copies_->copy(ring().pixels(done.number) + offset, ring_.pixels(copied_frame(done.number)) + offset,
                  rows * row_bytes() - offset);
    return true;
  }
  void publish(std::uint32_t rows) noexcept {
    writer_.publish(divide_up<std::size_t>(rows * ring_.frame_bytes(), ring_.rows()), 0);
  }

  [[nodiscard]] bool is_slow() const noexcept { return is_slow_; }
  /// Rows below these hold no slope, and come with the last that does.
  [[nodiscard]] std::uint32_t used_rows() const noexcept { return used_rows_; }
  [[nodiscard]] FrameRing ring() const noexcept override {
    return copies_ != nullptr ? ring_.at(header_.bytes().data(), device_, RingLocation::pixels_on_gpu) : ring_;
  }
  void poll() noexcept override {
    if (on_poll_) on_poll_();
  }
  [[nodiscard]] std::uint64_t activity() const noexcept override { return 0; }
  [[nodiscard]] std::string_view timing_method() const noexcept override { return "by the schedule"; }
  [[nodiscard]] bool is_stamped_in_ring() const noexcept override { return copies_ == nullptr; }

 private:
  [[nodiscard]] std::size_t row_bytes() const noexcept { return ring_.frame_bytes() / ring_.rows(); }

  Pages memory_;
  Pages header_{sizeof(FrameRingHeader)};  ///< Of the ring on the GPU.
  FrameRing ring_;
  std::uint32_t used_rows_;
  bool is_slow_;
  FrameWriter writer_;
  gpu::Runtime* gpu_;
  gpu::Queue* copies_;
  std::byte* device_ = nullptr;
  std::function<void()> on_poll_;
};

/// One start of the engine. Real-time, but for the constructor and `wait`.
class Feeder::Session final : public Sink, public FrameObserver {
 public:
  Session(Feeder& feeder, const Schedule& schedule)
      : feeder_(feeder),
        schedule_(schedule),
        total_(schedule.frames +
               std::max<std::size_t>(divide_up<std::size_t>(schedule.frames, 4), feeder.workload_.settling_frames)),
        card_(round_up(cache_line_bytes + Mailbox::bytes_for(actuators()), small_page_bytes)) {
    times_us_.reserve(total_);
    afters_us_.reserve(total_);
    if (feeder.route_.doorbell == Doorbell::cpu) return;
    std::byte* mapped = feeder.route_.gpu->map_window(card_.bytes());
    bell_ = {.mailbox = Mailbox(mapped + cache_line_bytes, actuators()),
             .target = reinterpret_cast<std::uint32_t*>(mapped),
             .counts = true,
             .names_slot = feeder.route_.doorbell == Doorbell::slot};
  }

  void poll() noexcept {
    if (bell_ && answered_ns_ == 0 &&
        std::atomic_ref(*card_.as<std::uint32_t>()).load(std::memory_order_acquire) > times_us_.size()) {
      answered_ns_ = now_ns();
    }
    if (begun_ == times_us_.size() && begun_ < total_) begin();
    if (is_reading_out_) read_out();
  }

  [[nodiscard]] std::optional<Bell> kernel_bell() const override { return bell_; }
  bool send(std::uint32_t /*frame*/, std::span<const float> command) noexcept override {
    std::memcpy(&card_.bytes()[cache_line_bytes], command.data(), command.size_bytes());
    return true;
  }

  void observe(const FrameRecord& record, const Delivery& delivery, std::span<const float> /*slopes*/,
               std::span<const float> command) noexcept override {
    const std::int64_t end_ns =
        answered_ns_ != 0 ? std::min(answered_ns_, delivery.handed_over_ns) : delivery.handed_over_ns;
    times_us_.push_back(static_cast<double>(end_ns - due_ns_) / ns_per_us);
    answered_ns_ = 0;
    ended_ns_ = end_ns;
    const std::int64_t checking_ns = now_ns();
    if (bell_) command = Mailbox(&card_.bytes()[cache_line_bytes], actuators()).values(times_us_.size());
    const bool is_sent = record.verdict.outcome == Outcome::sent;
    feeder_.error_ = std::max(
        feeder_.error_,
        is_sent ? feeder_.workload_.error_of(feeder_.copies_ ? copied_frame(record.frame) : record.frame, command)
                : HUGE_VAL);
    ended_ns_ += now_ns() - checking_ns;
    if (times_us_.size() == total_) is_over_.release();
  }

  /// Asleep, since it may share a core with the engine.
  std::vector<double> wait() {
    while (!is_over_.try_acquire_for(std::chrono::seconds(1)) && feeder_.engine_.is_running()) continue;
    feeder_.engine_.stop();
    if (failure_ != nullptr) throw Error(std::string("a copy to the GPU failed: ").append(failure_));
    if (times_us_.size() < total_) throw Error("the engine ended before its last frame");
    for (std::vector<double>* times : {&times_us_, &afters_us_})
      times->erase(times->begin(), times->end() - static_cast<std::ptrdiff_t>(schedule_.frames));
    feeder_.after_us_ = median_of(afters_us_);
    feeder_.periods_us_.clear();
    std::ranges::transform(times_us_, afters_us_, std::back_inserter(feeder_.periods_us_), std::plus());
    return times_us_;
  }

 private:
  [[nodiscard]] std::size_t actuators() const noexcept { return feeder_.workload_.system.actuator_count(); }

  void begin() noexcept {
    if (begun_ > 0) afters_us_.push_back(us_since(ended_ns_));
    // A slow sensor has a new frame each time, which is the most work, and has it before the others begin.
    for (const auto& camera : feeder_.cameras_) {
      if (!camera->is_slow()) continue;
      camera->begin(static_cast<std::uint32_t>(begun_));
      if (feeder_.copies_ && camera->copy_pixels(camera->ring().rows())) finish_copies();
      camera->publish(camera->ring().rows());
    }
    for (const auto& camera : feeder_.cameras_) {
      if (!camera->is_slow()) camera->begin(static_cast<std::uint32_t>(begun_));
    }
    ++begun_;
    is_reading_out_ = true;
    due_ns_ = now_ns() + schedule_.readout_ns;
  }

  void read_out() noexcept {
    const std::int64_t now = schedule_.readout_ns > 0 ? now_ns() : due_ns_;
    is_reading_out_ = now < due_ns_;
    const auto rows_due = [&](const Camera& camera) {
      if (!is_reading_out_ || camera.is_slow()) return camera.ring().rows();
      const std::uint32_t height = camera.used_rows();
      return height - 1 -
             static_cast<std::uint32_t>(schedule_.is_paced ? (due_ns_ - now) * (height - 1) / schedule_.readout_ns : 0);
    };
    if (feeder_.copies_) {
      // Copying pixels stands in for a network card, so its time is left out.
      bool has_copied = false;
      for (const auto& camera : feeder_.cameras_) has_copied = camera->copy_pixels(rows_due(*camera)) || has_copied;
      finish_copies();
      if (!is_reading_out_ || (has_copied && !schedule_.is_paced)) due_ns_ += now_ns() - now;
    }
    for (const auto& camera : feeder_.cameras_) camera->publish(rows_due(*camera));
  }

  void finish_copies() noexcept {
    const char* failure = feeder_.copies_->finish();
    if (failure == nullptr || std::exchange(failure_, failure) != nullptr) return;
    is_over_.release();
  }

  Feeder& feeder_;
  Schedule schedule_;
  std::size_t total_;
  Pages card_;  ///< A register, and then a mailbox.
  std::optional<Bell> bell_;
  std::vector<double> times_us_;
  std::vector<double> afters_us_;
  std::int64_t ended_ns_ = 0;
  std::size_t begun_ = 0;
  bool is_reading_out_ = false;
  std::int64_t due_ns_ = 0;
  std::int64_t answered_ns_ = 0;  ///< When the register was seen to change.
  const char* failure_ = nullptr;
  std::counting_semaphore<2> is_over_{0};
};

Feeder::Feeder(const Workload& workload, Engine& engine, const Route& route)
    : workload_(workload),
      engine_(engine),
      route_(route),
      copies_(route.is_ring_on_gpu ? route.gpu->make_queue(false) : nullptr) {
  for (std::size_t s = 0; s < workload.system.sensors.size(); ++s) {
    cameras_.push_back(std::make_shared<Camera>(workload, s, route.gpu, copies_.get()));
  }
}

Feeder::~Feeder() = default;

std::vector<double> Feeder::run(const Schedule& schedule, const ThreadPlan& threads, const Pages* stage_times) {
  if (route_.gpu != nullptr) set_kernel_options(engine_, {stage_times, route_.evicts_first});
  Session session(*this, schedule);
  std::vector<Source*> sources;
  std::deque<DecodedSource> decoded;
  for (const auto& camera : cameras_) {
    const Sensor& sensor = workload_.system.sensors[sources.size()];
    camera->reset(sources.empty() ? [&session] { session.poll(); } : std::function<void()>());
    sensor.readout ? sources.push_back(&decoded.emplace_back(camera, sensor)) : sources.push_back(camera.get());
  }
  const System one_mirror{.sensors = workload_.system.sensors,
                          .mirrors = {{"all", static_cast<std::uint32_t>(workload_.system.actuator_count())}},
                          .modes = workload_.system.modes};
  Wiring wiring(one_mirror, sources, {&session}, session);
  engine_.start(wiring, threads);
  return session.wait();
}

std::optional<gpu::StageTimes> Feeder::time_stages(const Schedule& schedule, const ThreadPlan& threads) {
  if (route_.gpu == nullptr) return std::nullopt;
  *stage_times_.as<gpu::StageTimes>() = {};
  run(schedule, threads, &stage_times_);
  return *stage_times_.as<gpu::StageTimes>();
}

}  // namespace tau0::bench
