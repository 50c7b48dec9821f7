#include "rtc/realtime/transport/wiring.hpp"

#include <bitset>
#include <utility>

#include "rtc/realtime/loop/skew.hpp"

namespace tau0 {

constexpr std::int64_t least_idle_gap_ns = 10 * ns_per_us;

Wiring::Wiring(const System& system, std::vector<Source*> sources, const std::vector<Sink*>& sinks,
               FrameObserver& observer, Clock& clock)
    : clock_(clock),
      sources_(std::move(sources)),
      silences_(system, clock),
      observer_(observer),
      commands_(nullptr, system.actuator_count(), system.slope_count(), system.modes),
      memory_(commands_.bytes()),
      last_command_{std::vector<float>(system.actuator_count())},
      catch_up_command_(system.actuator_count()) {
  commands_ = commands_.at(memory_.bytes().data());
  const SkewLimit skew = SkewLimit::of(system.rate_hz, system.max_skew);
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    ports_.push_back({sources_.at(s)->ring(), system.sensors[s].frame_offset, sources_[s]->is_stamped_in_ring(),
                      skew.period_ns, skew.max_skew_ns, system.sensors[s].rate_divisor, system.sensors[s].is_optional});
  }
  for (std::size_t m = 0; m < sinks.size(); ++m) {
    std::optional<Bell> bell = sinks[m]->kernel_bell();
    const bool shares_queue = bell && bell->queue != nullptr;
    outputs_.push_back(
        {sinks[m], system.first_actuator(m), system.mirrors.at(m).actuators, bell && !shares_queue, shares_queue});
    if (!bell) continue;
    bell->first_actuator = static_cast<std::uint32_t>(system.first_actuator(m));
    kernel_bells_.push_back(*bell);
  }
  hand_back();
}

void Wiring::note_poll(std::int64_t time_ns) noexcept {
  longest_gap_ns_ = std::max(longest_gap_ns_, time_ns - std::exchange(polled_ns_, time_ns));
}

void Wiring::poll() noexcept {
  const std::int64_t polled_ns = clock_.now_ns();
  note_poll(polled_ns);
  const std::uint64_t all_sent = all_sent_.load(std::memory_order_acquire);
  // The slow ones last, so that a frame of theirs which was sent before another sensor's is never seen after it.
  for (const bool is_slow : {false, true}) {
    for (std::size_t s = 0; s < sources_.size(); ++s) {
      if (ports_[s].is_slow() == is_slow) sources_[s]->poll();
    }
  }
  std::uint64_t& told = commands_.header().all_sent;
  if (all_sent != 0 && HostMemory::load_acquire(told) != all_sent) HostMemory::store_release(told, all_sent);
  if (HostMemory::load_acquire(commands_.header().ended) != 0) return;
  std::uint64_t activities = 0;
  for (std::size_t s = 0; s < sources_.size(); ++s) {
    const std::uint64_t activity = sources_[s]->activity();
    silences_.check(s, activity, polled_ns);
    activities += activity;
  }
  is_idle_ = std::exchange(activities_, activities) == activities && is_idle_;
  if (!is_idle_) return;
  idle_until_ns_ = polled_ns;
  if (longest_gap_ns_ > least_idle_gap_ns) observer_.observe_idle_gap(std::exchange(longest_gap_ns_, 0));
}

void Wiring::prefetch_sinks() noexcept {
  static_cast<void>(sink_access_.use([&](LastCommand& /*last*/) {
    for (const MirrorOutput& output : outputs_) output.sink->prefetch();
  }));
}

FrameRecord Wiring::with_all_arrivals(FrameRecord record, const SensorInputs& inputs) noexcept {
  for (std::size_t s = 0; s < sources_.size(); ++s) {
    if (ports_[s].is_stamped || ports_[s].is_slow() || inputs.is_absent(s)) continue;
    const Arrival arrival = sources_[s]->arrival_of(record.frame + ports_[s].frame_offset);
    record.first_pixel_ns = std::min(record.first_pixel_ns, arrival.first_pixel_ns);
    record.last_pixel_ns = std::max(record.last_pixel_ns, arrival.last_pixel_ns);
  }
  return record;
}

bool Wiring::send_to(MirrorOutput& output, std::uint32_t frame, std::span<const float> command,
                     const LastCommand& last) noexcept {
  const KernelPost post = output.shares_queue ? output.sink->kernel_post(engine_commands_) : KernelPost::none;
  if (post != KernelPost::none) {
    output.is_behind = post == KernelPost::lost;
    return !output.is_behind;
  }
  bool has_arrived = true;
  if (output.is_behind && !catch_up_limits_.read().walk_step.empty()) {
    const auto own = [&](auto all) { return all.subspan(output.first_actuator, output.actuators); };
    output.copy(last.values, catch_up_command_);
    has_arrived =
        step_toward(own(std::span(catch_up_command_)), own(command), own(std::span(catch_up_limits_.read().walk_step)));
  }
  const bool is_taken = output.send(frame, has_arrived ? command : catch_up_command_);
  output.is_behind = !is_taken || !has_arrived;
  if (output.shares_queue && !output.is_behind) output.sink->permit_kernel(engine_commands_);
  return is_taken;
}

// Another program may have left the mirror outside its range.
bool Wiring::roll_back(const MirrorOutput& output, LastCommand& last) noexcept {
  if (!output.sink->roll_back(output.part_of(last.values))) return false;
  const ActuatorLimits& limits = catch_up_limits_.read();
  for (std::size_t a = output.first_actuator; a < output.first_actuator + output.actuators && a < limits.low.size();
       ++a)
    last.values[a] = std::clamp(last.values[a], limits.low[a], limits.high[a]);
  return true;
}

void Wiring::send_to_all(std::uint32_t frame, std::span<const float> command, LastCommand& last,
                         Delivery& delivery) noexcept {
  std::bitset<max_mirrors> refused;
  for (std::size_t m = 0; m < outputs_.size(); ++m) {
    MirrorOutput& output = outputs_[m];
    if (output.is_rung_by_kernel || send_to(output, frame, command, last)) continue;
    refused[m] = !roll_back(output, last) || !send_to(output, frame, command, last);
  }
  delivery.handed_over_ns = clock_.now_ns();
  for (std::size_t m = 0; m < outputs_.size(); ++m) {
    const MirrorOutput& output = outputs_[m];
    if (refused[m] || (output.is_rung_by_kernel && !output.sink->is_kernel_heard())) {
      delivery.refusing_mirror = static_cast<std::uint8_t>(m);
      continue;
    }
    output.copy(output.is_behind ? catch_up_command_ : command, last.values);
    delivery.is_catching_up = delivery.is_catching_up || output.is_behind;
    last.is_known = true;
  }
  delivery.failed = delivery.refusing_mirror.has_value();
  if (copy_ != nullptr && last.is_known) copy_->send(frame, last.values);
}

Delivery Wiring::send(std::uint64_t entry) noexcept {
  const FrameRecord& record = commands_.record(entry);
  Delivery delivery{.begun_ns = clock_.now_ns()};
  note_poll(delivery.begun_ns);
  delivery.longest_gap_ns = std::exchange(longest_gap_ns_, 0);
  delivery.idle_until_ns = std::exchange(idle_until_ns_, 0);
  is_idle_ = true;
  const bool is_sent = record.verdict.outcome == Outcome::sent;
  const std::span<const float> command = commands_.command(entry);
  if (outputs_.empty())
    is_sent ? observer_.preview(with_all_arrivals(record, {}), command) : observer_.preview(record, {});
  if (!is_sent) return delivery;
  ++engine_commands_;
  const bool has_sinks =
      sink_access_.use([&](LastCommand& last) { send_to_all(record.frame, command, last, delivery); });
  if (!has_sinks) delivery.handed_over_ns = clock_.now_ns();
  delivery.failed = delivery.failed || !has_sinks;
  return delivery;
}

void Wiring::deliver() noexcept {
  CommandRingHeader& words = commands_.header();
  // In this order, so that nothing counts as described before it has been sent.
  const std::uint64_t described = HostMemory::load_acquire(words.described);
  const std::uint64_t doorbell = HostMemory::load_acquire(words.doorbell);
  for (; sent_ < doorbell; ++sent_) deliveries_[sent_ % command_slots] = send(sent_);
  for (; observed_ < described; ++observed_) {
    const FrameRecord& record = commands_.record(observed_);
    Delivery& delivery = deliveries_[observed_ % command_slots];
    delivery.inputs = words.inputs[observed_ % command_slots];
    newest_frame_.store(std::uint32_t{record.frame + record.count - 1}, std::memory_order_relaxed);
    if (record.verdict.outcome == Outcome::sent) {
      delivery.fluxes = commands_.fluxes(observed_);
      delivery.coefficients = commands_.coefficients(observed_);
      delivery.residuals = commands_.residuals(observed_);
      observer_.observe(with_all_arrivals(record, delivery.inputs), delivery, commands_.slopes(observed_),
                        commands_.command(observed_));
    } else {
      observer_.observe(record, delivery, {}, {});
    }
    if (frees_entries_) HostMemory::store_release(words.consumed, observed_ + 1);
  }
}

std::optional<std::uint32_t> Wiring::newest_frame() const noexcept {
  const std::uint64_t frame = newest_frame_.load(std::memory_order_relaxed);
  return frame == no_frame_yet ? std::nullopt : std::optional(static_cast<std::uint32_t>(frame));
}

bool Wiring::has_ignored(std::uint32_t frame) const noexcept {
  for (std::size_t s = 0; s < sources_.size(); ++s) {
    if (!ports_[s].is_slow() && sources_[s]->has_ignored(frame + ports_[s].frame_offset)) return true;
  }
  return false;
}

void Wiring::wait_for_delivery() const noexcept {
  CommandRingHeader& words = commands_.header();
  const std::uint64_t finished = HostMemory::load_acquire(words.described);
  for (WakingTime waited(clock_);
       HostMemory::load_acquire(words.consumed) < finished && waited.add_ns() < 2 * ns_per_s;)
    nap_ns(100 * ns_per_us);
}

std::vector<float> Wiring::take_over() {
  wait_for_delivery();
  if (!sink_access_.recall(clock_)) return {};
  supervisor_frame_ = newest_frame().value_or(UINT32_MAX);
  // If the thread that delivers has stalled, the kernel has gone on ringing for its own sinks.
  CommandRingHeader& words = commands_.header();
  const std::uint64_t doorbell = HostMemory::load_acquire(words.doorbell);
  for (std::uint64_t entry = HostMemory::load_acquire(words.consumed); entry < doorbell; ++entry) {
    if (commands_.record(entry).verdict.outcome != Outcome::sent) continue;
    for (const MirrorOutput& output : outputs_) {
      if (output.is_rung_by_kernel) output.copy(commands_.command(entry), last_command_.values);
    }
  }
  for (const MirrorOutput& output : outputs_) {
    if (output.shares_queue) output.sink->recall_kernel(output.part_of(last_command_.values));
    output.sink->roll_back(output.part_of(last_command_.values));
  }
  return last_command_.is_known ? last_command_.values : std::vector<float>();
}

std::vector<float> Wiring::send_for_supervisor(std::span<const float> command) {
  ++supervisor_frame_;
  for (const MirrorOutput& output : outputs_) {
    if (output.send(supervisor_frame_, command)) {
      output.copy(command, last_command_.values);
    } else {
      output.sink->roll_back(output.part_of(last_command_.values));
    }
  }
  if (copy_ != nullptr) copy_->send(supervisor_frame_, last_command_.values);
  std::uint64_t& count = commands_.header().supervisor_commands;
  HostMemory::store_release(count, HostMemory::load_acquire(count) + 1);
  return last_command_.values;
}

}  // namespace tau0
