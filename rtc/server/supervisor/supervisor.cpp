#include "rtc/server/supervisor/supervisor.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "rtc/server/supervisor/guard_counts.hpp"
#include "rtc/server/supervisor/host.hpp"

namespace tau0 {
namespace {

constexpr std::int64_t supervisor_tick_ns = 100 * ns_per_ms;

SourceReport describe_source(const Source& source, const Endpoint& endpoint, const Sensor& sensor) {
  SourceReport report{.address = endpoint.address,
                      .timing_method = std::string(source.timing_method()),
                      .counters = source.counters(),
                      .path = source.path()};
  const FrameRingHeader header = source.final_header();
  report.counters.emplace_back("ignored_numbers", header.ignored);
  report.counters.emplace_back("camera_restarts", header.restarts);
  const Progress head = Progress::unpack(header.head);
  if (head.epoch != 0) report.newest_frame = head.number - sensor.frame_offset;
  return report;
}

}  // namespace

Supervisor::Supervisor(const Config& config, Engine& engine, const Transports& transports, const Placement& placement,
                       const Observers& observers, Clock& clock)
    : config_(config),
      engine_(engine),
      transports_(transports),
      placement_(placement),
      observers_(observers),
      worst_(config.budget.from, config.system.rate_hz),
      wiring_(config.system, pointers_to(transports.sources), pointers_to(transports.sinks), *this, clock),
      guard_(config.system, wiring_.commands().header(), silence_limit_ns(config)),
      parameter_server_(config, engine, wiring_, guard_, observers.journal, observers.history_sink),
      watchdog_(config, wiring_, guard_, parameter_server_, observers.journal, observers.history_sink),
      host_(describe_host(placement.engine_cpus())) {
  // In lock-step no latency is at stake, and whatever makes the frames needs the cores.
  host_.is_dedicated = placement.is_dedicated() && !config.is_lock_step;
  if (observers.telemetry != nullptr) observers.telemetry->attach(wiring_.ports());
  if (observers.mirror_copy != nullptr) wiring_.keep_copy_in(*observers.mirror_copy);
}

// The engine uses the wiring and the observers until it has stopped.
Supervisor::~Supervisor() {
  end_loop({});
  engine_.halt();
}

void Supervisor::observe(const FrameRecord& record, const Delivery& delivery, std::span<const float> slopes,
                         std::span<const float> command) noexcept {
  const float residual = slopes.empty() ? 0 : root_mean_square(slopes);
  const Guard::Finding finding = guard_.observe(record, delivery, slopes, command, residual);
  if (observers_.telemetry != nullptr) tally_.observe_light(config_.system, record, delivery);
  tally_.observe(record, delivery, residual);
  if (observers_.telemetry != nullptr)
    observers_.telemetry->publish(record, delivery, {residual, finding.saturated}, slopes, command);
  if (finding.needs_watchdog) wiring_.silences().wake();
  if (observers_.timings != nullptr) observers_.timings->add(tally_.latest());
  if (!config_.is_lock_step) worst_.add(tally_.latest(), delivery, thread_usage());
  acks_.note(record, delivery);
}

void Supervisor::observe_idle_gap(std::int64_t gap_ns) noexcept {
  guard_.observe_gap(gap_ns);
  if (!config_.is_lock_step) worst_.add_idle_gap(gap_ns, thread_usage());
}

void Supervisor::start(std::uint64_t frame_limit) {
  const bool is_throttled = is_real_time_throttled();
  const auto enter = [this, is_throttled](unsigned thread) {
    placement_.bind_to_engine(thread);
    if (host_.is_dedicated) scheduling_ = raise_priority(is_throttled);
    const ThreadUsage usage = thread_usage();
    preemptions_ -= usage.preemptions;
    if (thread == 0) worst_.begin(usage);
    thread_ids_[thread] = static_cast<pid_t>(syscall(SYS_gettid));
  };
  const auto leave = [this](unsigned /*thread*/) { preemptions_ += thread_usage().preemptions; };
  const auto move_memory = std::bind_front(&Placement::move_to_engine, &placement_);
  placement_.bind_to_others();
  frame_limit_ = frame_limit;
  thread_ids_.resize(host_.engine_cpus.size());
  started_ = utc_text(utc_ns());
  engine_.start(wiring_, {enter, leave, host_.is_dedicated, move_memory}, frame_limit);
  has_loop_ = true;
  watchdog_.start();
  slow_loops_.start();
  acks_.start(ack_socket_name(config_.sources, config_.sinks), parameter_server_.patience_ns());
  if (!config_.is_lock_step) core_watch_.start(host_.engine_cpus, thread_ids_);
  host_.is_memory_locked = lock_memory();
  host_.stolen_ms = -stolen_ms(host_.engine_cpus);
  for_each_transport([&](Transport& transport, const Endpoint& endpoint) {
    with_context(endpoint.where, [&] { transport.start(); });
    if (!transport.path().empty())
      observers_.journal.write(EventKind::note, endpoint.address + ": " + transport.path());
  });
}

Report Supervisor::watch(const SupervisorHooks& hooks) {
  try {
    forward_notices(hooks.on_notice);
    if (hooks.on_ready) hooks.on_ready();
    while (parameter_server_.is_engine_running() && !is_stop_requested_ &&
           (!hooks.on_tick || hooks.on_tick(tally_.live()))) {
      // Somebody may give the engine a real-time policy at any time, and it can be asked only while it runs.
      if (host_.throttle_us == 0) host_.throttle_us = throttle_us(thread_ids_[0]);
      observers_.journal.wait(events_forwarded_, supervisor_tick_ns);
      forward_notices(hooks.on_notice);
    }
  } catch (const std::exception& error) {
    failure_ = error.what();
  }
  end_loop(hooks.on_end);
  forward_notices(hooks.on_notice);
  return report();
}

void Supervisor::settle() {
  CommandRingHeader& words = wiring_.commands().header();
  const std::uint64_t commands = HostMemory::load_acquire(words.doorbell);
  for (WakingTime waited(wiring_.clock());
       HostMemory::load_acquire(words.described) < commands && waited.add_ns() < parameter_server_.patience_ns();)
    nap_ns(100 * ns_per_us);
  wiring_.wait_for_delivery();
  parameter_server_.wait_for_change();
}

SensorState Supervisor::sensor_state(std::size_t sensor) const noexcept {
  const StandingFault frozen = guard_.fault(Fault::frozen);
  const StandingFault held = guard_.fault(Fault::held);
  if (!config_.is_lock_step && wiring_.silences().of(sensor).is_going_on) return SensorState::silent;
  if (frozen.stands && frozen.culprit == sensor) return SensorState::frozen;
  if (held.stands && held.culprit == sensor && held.outcome == Outcome::held_dark) return SensorState::dark;
  return guard_.sensor_state(sensor);
}

void Supervisor::request_stop() noexcept {
  is_stop_requested_ = true;
  observers_.journal.wake();
}

std::uint64_t Supervisor::ended_frames() {
  wiring_.wait_for_delivery();
  return live().sent + live().held + live().dropped;
}

void Supervisor::end_loop(const std::function<void()>& on_end) noexcept {
  if (!std::exchange(has_loop_, false)) return;
  const auto attempt = [&](const std::function<void()>& action) {
    try {
      action();
    } catch (const std::exception& error) {
      failure_ = error.what();
    }
  };
  attempt([&] {
    parameter_server_.retire();
    watchdog_.stop();
    const bool has_ended_itself = !engine_.is_running();
    engine_.request_stop();
    for (WakingTime waited(wiring_.clock()); !parameter_server_.is_engine_stuck() && engine_.is_running();
         nap_ns(100 * ns_per_us)) {
      if (waited.add_ns() > parameter_server_.patience_ns()) break;
    }
    if (engine_.is_running()) {
      failure_ = "the engine hangs";
      for (const Plugin& plugin : config_.system.plugins)
        failure_.append(", perhaps in the plug-in \"").append(plugin.name).append("\"");
    } else if (const std::string cause = engine_.cause_of_failure(); !cause.empty()) {
      failure_ = cause;
    } else if (parameter_server_.is_engine_stuck()) {
      failure_ = "the engine hung for a while";
    } else if (has_ended_itself && failure_.empty() && ended_frames() < frame_limit_) {
      failure_ = "the engine ended by itself, as the GPU kernel does when the host is silent for too long";
    }
    if (!failure_.empty()) watchdog_.intervene("failure", "the loop has ended: " + failure_);
    if (on_end) on_end();
  });
  attempt([&] { watchdog_.leave_safe(); });
  attempt([&] {
    is_engine_abandoned_ = engine_.is_running();
    if (is_engine_abandoned_) return;
    parameter_server_.wait_for_operators();
    engine_.stop();
  });
  acks_.stop();
  slow_loops_.stop();
}

Report Supervisor::report() {
  host_.stolen_ms += stolen_ms(host_.engine_cpus);
  host_.scheduling = scheduling_;
  host_.preemptions = static_cast<std::uint64_t>(std::max<std::int64_t>(0, preemptions_));
  Report result{.label = config_.label,
                .system = config_.system,
                .budget = config_.budget,
                .engine = engine_.info(),
                .compressed = parameter_server_.loop_state().compressed,
                .mode = parameter_server_.loop_state().parameters->mode,
                .measured = tally_.result(),
                .host = host_,
                .interventions = watchdog_.interventions(),
                .failure = failure_,
                .started = started_,
                .worst = is_engine_abandoned_ ? std::vector<Incident>() : worst_.result(),
                .cores = core_watch_.finish()};
  for (std::size_t s = 0; s < transports_.sources.size(); ++s) {
    result.sources.push_back(describe_source(*transports_.sources[s], config_.sources[s], config_.system.sensors[s]));
    result.sources.back().silences = wiring_.silences().of(s);
    result.dark_frames.push_back(dark_frames_of(config_.system, guard_, s));
  }
  for (std::size_t m = 0; m < transports_.sinks.size(); ++m) {
    result.sinks.push_back({config_.sinks[m].address, transports_.sinks[m]->path(), transports_.sinks[m]->counters()});
    result.saturated_commands.push_back(saturated_commands_of(config_.system, guard_, m));
  }
  result.is_lock_step = config_.is_lock_step;
  return result;
}

// Sinks first, so that the first frame's command has somewhere to go.
void Supervisor::for_each_transport(const std::function<void(Transport&, const Endpoint&)>& action) const {
  for (std::size_t m = 0; m < transports_.sinks.size(); ++m) action(*transports_.sinks[m], config_.sinks[m]);
  for (std::size_t s = 0; s < transports_.sources.size(); ++s) action(*transports_.sources[s], config_.sources[s]);
}

void Supervisor::forward_notices(const std::function<void(const std::string&)>& forward) {
  for_each_transport([&](Transport& transport, const Endpoint& endpoint) {
    for (const std::string& line : transport.take_notices())
      observers_.journal.write(EventKind::note, endpoint.address + ": " + line);
    const std::string alarm = has_loop_ ? transport.alarm() : "";
    observers_.journal.set_alarm(endpoint.address, alarm.empty() ? "" : endpoint.address + ": " + alarm);
  });
  for (const Event& event : observers_.journal.read(events_forwarded_)) {
    if (forward && event.kind != EventKind::setting) forward(event.line());
  }
}

}  // namespace tau0
