// The loop's metrics, in Prometheus's text format. docs/prometheus.md lists them.
#include <fmt/format.h>

#include <numeric>

#include "rtc/server/http/handlers.hpp"
#include "rtc/server/supervisor/guard_counts.hpp"

namespace tau0::control {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char letter : value) {
    if (letter == '"' || letter == '\\' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + '"';
}

class Exposition {
 public:
  /// The samples that follow are this metric's.
  Exposition& metric(std::string_view name, std::string_view type, std::string_view help) {
    name_ = fmt::format("tau0_{}", name);
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type);
    return *this;
  }
  void sample(auto value, const std::string& labels = {}, std::string_view suffix = {}) {
    text_ += fmt::format("{}{}{} {}\n", name_, suffix, labels.empty() ? "" : "{" + labels + "}", value);
  }
  [[nodiscard]] const std::string& text() const noexcept { return text_; }

 private:
  std::string name_;
  std::string text_;
};

double seconds(std::int64_t duration_ns) {
  return static_cast<double>(duration_ns) / ns_per_s;
}

void add_state(Exposition& out, const Service& service) {
  const LoopState state = service.supervisor.parameter_server().loop_state();
  out.metric("info", "gauge", "The configuration's label, and the engine.")
      .sample(1, label("label", service.config.label) + "," + label("engine", service.engine.name));
  out.metric("start_time_seconds", "gauge", "When this run began, in Unix time.")
      .sample(seconds(static_cast<std::int64_t>(service.run)));
  out.metric("loop_state", "gauge", "1 for the state that the loop is in.");
  for (const LoopMode mode : {LoopMode::open, LoopMode::closed, LoopMode::hold, LoopMode::parked})
    out.sample(mode == state.parameters->mode ? 1 : 0, label("state", name_of(mode)));
  out.metric("parameter_version", "gauge", "The version of the parameter set in force.").sample(state.version);
  out.metric("gain", "gauge", "The loop gain.").sample(state.parameters->gain);
  out.metric("recording", "gauge", "1 while every frame is recorded.").sample(service.recordings.current() ? 1 : 0);
}

void add_frames(Exposition& out, const Service& service) {
  const LiveStatus& live = service.supervisor.live();
  out.metric("frames_total", "counter", "Frames, by how they ended.");
  for (std::size_t outcome = 0; outcome < outcome_names.size(); ++outcome)
    out.sample(live.outcomes.at(outcome).load(), label("outcome", outcome_names.at(outcome)));
  out.metric("late_frames_total", "counter", "Frames that were lost to the controller's own delay.")
      .sample(live.late.load());
  out.metric("refused_commands_total", "counter", "Commands that a mirror's sink did not take.")
      .sample(live.refused.load());
  out.metric("latency_seconds", "histogram", "From a frame's first or last pixel until its command has left.");
  for (std::size_t origin = 0; origin < live.latencies.size(); ++origin) {
    const LiveHistogram& histogram = live.latencies.at(origin);
    const std::string from = label("from", latency_origin_names.at(origin));
    std::uint64_t count = 0;
    for (std::size_t b = 0; b < histogram.counts.size(); ++b) {
      const auto& bounds = LiveHistogram::bounds_us;
      const std::string bound = b < bounds.size() ? fmt::format("{}", seconds(bounds.at(b) * ns_per_us)) : "+Inf";
      out.sample(count += histogram.counts.at(b), from + "," + label("le", bound), "_bucket");
    }
    out.sample(seconds(histogram.sum_ns), from, "_sum");
    out.sample(count, from, "_count");
  }
  const Budget& budget = service.config.budget;
  out.metric("latency_budget_seconds", "gauge", "The latency that the budget allows.")
      .sample(budget.latency_us / 1e6, label("from", latency_origin_names.at(static_cast<std::size_t>(budget.from))));
}

void add_signals(Exposition& out, const Service& service) {
  const System& system = service.config.system;
  const LiveStatus& live = service.supervisor.live();
  if (const auto sent = service.telemetry.newest([](Outcome outcome) { return outcome == Outcome::sent; })) {
    out.metric("command_age_seconds", "gauge", "Since the last command.").sample(seconds(now_ns() - sent->sent_ns));
    out.metric("residual_rms", "gauge", "The rms slope of the last frame that was sent.")
        .sample(double{sent->residual});
    out.metric("dark_windows", "gauge", "Dark subapertures in that frame.").sample(sent->dark_windows);
  }
  out.metric("flux", "gauge", "The mean flux of a sensor's subapertures, in counts.");
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    if (const auto flux = live.fluxes.at(s).get()) out.sample(*flux, label("sensor", system.sensors[s].name));
  }
  out.metric("sensor_lost", "gauge", "1 while the loop goes without an optional sensor.");
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    if (system.sensors[s].is_optional)
      out.sample(is_lost(service.supervisor.sensor_state(s)) ? 1 : 0, label("sensor", system.sensors[s].name));
  }
  const SaturationMonitor& saturation = service.supervisor.guard().saturation();
  out.metric("saturated_actuators", "gauge", "A mirror's saturated actuators in the last command.");
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    std::size_t count = 0;
    for (std::size_t a = system.first_actuator(m); a < system.first_actuator(m + 1); ++a)
      count += saturation.is_saturated(a) ? 1 : 0;
    out.sample(count, label("mirror", system.mirrors[m].name));
  }
  out.metric("saturations_total", "counter", "A mirror's saturated actuators, summed over all commands.");
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const std::vector<std::uint64_t> counts = saturated_commands_of(system, service.supervisor.guard(), m);
    out.sample(std::accumulate(counts.begin(), counts.end(), std::uint64_t{0}),
               label("mirror", system.mirrors[m].name));
  }
}

void add_alarms(Exposition& out, const Journal& journal) {
  const auto alarms = journal.alarms();
  out.metric("alarms", "gauge", "The alarms that stand.").sample(alarms.size());
  out.metric("alarm", "gauge", "1 for each alarm that stands. The status has its text.");
  for (const auto& alarm : alarms) out.sample(1, label("name", alarm.first));
  out.metric("alarms_raised_total", "counter", "All alarms so far, those between two scrapes too.")
      .sample(journal.alarm_count());
}

}  // namespace

std::string metrics_text(const Service& service) {
  Exposition out;
  add_state(out, service);
  add_frames(out, service);
  add_signals(out, service);
  add_alarms(out, service.journal);
  return out.text();
}

}  // namespace tau0::control
