#include "rtc/server/guardian/guardian.hpp"

#include <fmt/format.h>

#include <cmath>

#include "drivers/shm/shm.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/model/limits.hpp"
#include "rtc/server/guardian/state_file.hpp"

namespace tau0::guardian {
namespace {

constexpr std::int64_t retry_interval_ns = 5 * ns_per_s;

/// The configuration may have changed since the mirror got this shape. Its safe shape keeps every limit.
void bring_within_limits(std::span<float> shape, const WalkPlan& plan, const MirrorLaw& law) {
  constexpr int parts = 100;
  plan.clamp(shape);
  for (int left = parts; left > 0 && coupled_excess(law, shape); --left) {
    for (std::size_t a = 0; a < shape.size(); ++a)
      shape[a] = std::lerp(shape[a], plan.goal[a], 1 / static_cast<float>(left));
  }
}

/// Each mirror's way to its safe shape.
class Plans {
 public:
  Plans(const System& system, const Parameters& parameters)
      : system_(system), limits_(system, parameters), goal_(shape_at_start(system, parameters)) {}

  [[nodiscard]] const std::vector<float>& goal() const noexcept { return goal_; }
  [[nodiscard]] WalkPlan of(std::size_t mirror) const noexcept {
    const auto own = [&](std::span<const float> all) { return system_.part_of(mirror, all); };
    return {own(goal_), own(limits_.walk_step), own(limits_.low), own(limits_.high)};
  }

 private:
  const System& system_;
  ActuatorLimits limits_;
  std::vector<float> goal_;
};

}  // namespace

std::optional<Resumption> find_resumption(const Config& config, const std::vector<SinkIdentity>& identities,
                                          std::span<const float> parked) {
  const System& system = config.system;
  const Plans plans(system, config.parameters);
  std::vector<float> command = plans.goal();
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const Mirror& mirror = system.mirrors[m];
    try {
      auto left = read_left_command(state_path(identities[m].name), mirror.actuators);
      if (!left && !parked.empty()) left.emplace(system.part_of(m, parked).begin(), system.part_of(m, parked).end());
      if (!left) continue;
      const std::span<float> shape = system.part_of(m, std::span(command));
      std::ranges::copy(*left, shape.begin());
      bring_within_limits(shape, plans.of(m), config.parameters.law(m));
      if (!std::ranges::equal(shape, *left))
        tell(fmt::format("warning: \"{}\" was left outside its present limits, and starts just within them",
                         mirror.name));
    } catch (const InputError&) {
      throw;
    } catch (const Error& error) {
      tell(fmt::format("warning: \"{}\" is taken to be at its safe shape, since {}", mirror.name, error.what()));
    }
  }
  if (command == plans.goal()) return std::nullopt;
  return Resumption{std::move(command)};
}

Guardian::Guardian(const Config& config, const std::vector<SinkIdentity>& identities, const std::vector<Sink*>& sinks,
                   Journal& journal, HistorySink* next)
    : system_(config.system),
      journal_(journal),
      next_(next),
      orders_{.period_ns = static_cast<std::int64_t>(ns_per_s / config.system.rate_hz)} {
  try {
    for (std::size_t m = 0; m < sinks.size(); ++m)
      with_context(config.sinks[m].where, [&] { claim(config, m, identities[m], *sinks[m]); });
  } catch (...) {
    dismiss_if_unused();
    throw;
  }
  if (config.parameters.resumption)
    journal.write(EventKind::note, "the mirrors start from where an earlier controller has left them");
  if (!config.has_guardian) {
    dismiss();
    return;
  }
  follow(config.parameters);
  start_process();
}

Guardian::~Guardian() {
  dismiss_if_unused();
}

void Guardian::claim(const Config& config, std::size_t mirror, const SinkIdentity& identity, const Sink& sink) {
  MirrorOrders orders{system_.mirrors[mirror], config.sinks[mirror], state_path(identity.name)};
  const std::size_t actuators = orders.mirror.actuators;
  FileDescriptor file;
  try {
    file = claim_state_file(orders.state_path, actuators);
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    if (!config.has_guardian) return;
    journal_.write(EventKind::note, fmt::format("after a crash, the next controller will not know where \"{}\" is: {}",
                                                orders.mirror.name, error.what()));
    file = unnamed_state_file(actuators);
  }
  orders.sink.address = identity.address;
  orders.state = file.get();
  orders.segment = shm::descriptor_of(sink);
  MirrorState state(file, actuators);
  const std::vector<float> safe_shape = shape_at_start(system_, config.parameters);
  state.save_start(system_.part_of(mirror, std::span(safe_shape)));
  if (const auto& resumption = config.parameters.resumption)
    state.command().save(0, system_.part_of(mirror, std::span(resumption->command)));
  mirrors_.push_back({std::move(file), std::move(state)});
  orders_.mirrors.push_back(std::move(orders));
}

void Guardian::follow(const Parameters& parameters) {
  const Plans plans(system_, parameters);
  for (std::size_t m = 0; m < mirrors_.size(); ++m) mirrors_[m].state.save_plan(plans.of(m));
}

void Guardian::start_process() {
  try {
    process_.emplace(orders_);
    journal_.clear("guardian");
  } catch (const Error& error) {
    next_try_ns_ = now_ns() + retry_interval_ns;
    journal_.raise("guardian", fmt::format("the guardian cannot be started, so a crash would not park the mirrors: {}",
                                           error.what()));
  }
}

void Guardian::check() {
  for (const Guarded& mirror : mirrors_) refresh_state_file(mirror.file);
  if (process_ && process_->has_died()) {
    process_->dismiss();
    process_.reset();
    journal_.write(EventKind::alarm, "the guardian has died, and is started again");
  }
  if (!process_ && !mirrors_.empty() && now_ns() >= next_try_ns_) start_process();
}

void Guardian::finish() {
  for (std::size_t m = 0; m < mirrors_.size(); ++m) {
    if (mirrors_[m].state.next_command(system_.mirrors[m].keeps_shape)) return;
  }
  dismiss();
}

void Guardian::dismiss_if_unused() noexcept {
  if (std::ranges::all_of(mirrors_, [](const Guarded& mirror) { return mirror.state.command().is_blank(); })) dismiss();
}

void Guardian::dismiss() noexcept {
  if (process_) process_->dismiss();
  process_.reset();
  for (std::size_t m = 0; m < mirrors_.size(); ++m) remove_state_file(orders_.mirrors[m].state_path, mirrors_[m].file);
  mirrors_.clear();
}

bool Guardian::send(std::uint32_t frame, std::span<const float> command) noexcept {
  for (std::size_t m = 0; m < mirrors_.size(); ++m)
    mirrors_[m].state.command().save(frame, system_.part_of(m, command));
  return true;
}

void Guardian::note_change(const Change& change) {
  if (!mirrors_.empty()) follow(*change.parameters);
  if (next_ != nullptr) next_->note_change(change);
}

void Guardian::note_command(std::uint32_t frame, std::span<const float> command) {
  if (next_ != nullptr) next_->note_command(frame, command);
}

void Guardian::note_fault(const std::string& reason) {
  if (next_ != nullptr) next_->note_fault(reason);
}

void Guardian::wait_for_room() {
  if (next_ != nullptr) next_->wait_for_room();
}

}  // namespace tau0::guardian
