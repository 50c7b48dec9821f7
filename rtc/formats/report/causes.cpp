#include "rtc/formats/report/causes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tau0 {
namespace {

// An explanation must account for this much of a stall.
constexpr double least_share = 0.5;
// The thread's clock and the wall clock are not read at one moment.
constexpr double least_absence_us = 5;
// What one of each can cost. A fault may have to clear a huge page, and an interrupt to run a batch of deferred work.
constexpr double longest_fault_us = 1000;
constexpr double longest_interrupt_us = 100;

double in_us(std::int64_t ns) {
  return static_cast<double>(ns) / 1000;
}

class StallClassifier {
 public:
  StallClassifier(const Report& report, const Incident& incident, double median_us)
      : report_(report),
        incident_(incident),
        result_{incident, std::max(0.0, in_us(incident.latency_ns()) - median_us)} {}

  // The direct evidence comes first, and mere coincidence last.
  Diagnosis run() {
    const bool is_classified = match_readout() || match_bunching() || match_absence() || match_page_faults() ||
                               match_parameter_swap() || match_other_threads() || match_interrupts() ||
                               match_timer_tick();
    if (!is_classified) {
      classify(Cause::unknown, "{}",
               report_.engine.name == "cuda" ? "the host's thread kept its core; the GPU is not watched"
                                             : "the engine kept its core, and nothing unusual was counted");
    }
    return result_;
  }

 private:
  template <class... Values>
  bool classify(Cause cause, fmt::format_string<Values...> text, Values&&... values) {
    result_.cause = cause;
    result_.evidence = fmt::format(text, std::forward<Values>(values)...);
    return true;
  }

  [[nodiscard]] bool explains(double us) const { return us > 0 && us >= least_share * result_.stall_us; }

  /// The most of some measure, among the unusual intervals that overlap the incident.
  [[nodiscard]] CoreInterval interval_with_most(std::int64_t CoreInterval::*measure) const {
    CoreInterval most;
    for (const CoreInterval& interval : report_.cores.unusual) {
      if (interval.start_ns <= incident_.end_ns && interval.end_ns >= incident_.start_ns &&
          interval.*measure > most.*measure)
        most = interval;
    }
    return most;
  }

  bool match_readout() {
    const FrameTiming& timing = incident_.timing;
    if (report_.budget.from != LatencyOrigin::first_pixel || timing.is_timed == 0) return false;
    const double readout_us = in_us(timing.last_pixel_ns - timing.first_pixel_ns);
    const double usual_us = report_.measured.readout.percentile_us(50);
    return explains(readout_us - usual_us) &&
           classify(Cause::late_camera, "its readout took {:.1f} µs, against a median of {:.1f}", readout_us, usual_us);
  }

  bool match_absence() {
    if (absent_us_ < least_absence_us || !explains(absent_us_)) return false;
    if (usage_.sleeps > 0 && usage_.page_faults > 0)
      return classify(Cause::page_faults, "the engine slept for {:.0f} µs, and had {} faults", absent_us_,
                      usage_.page_faults);
    if (usage_.sleeps > 0)
      return classify(Cause::unknown, "the engine slept for {:.0f} µs, as when a signal or a debugger stops it",
                      absent_us_);
    if (usage_.preemptions > 0 && host_.throttle_us > 0 && absent_us_ >= least_share * host_.throttle_us) {
      return classify(Cause::throttling,
                      "the engine lost its core for {:.0f} µs, and sched_rt_runtime_us holds back {:.0f}", absent_us_,
                      host_.throttle_us);
    }
    // A task that became due during steal time gets the core after it, so a switch alone proves nothing.
    const std::int64_t waited_ns =
        std::max(interval_with_most(&CoreInterval::first_waited_ns).first_waited_ns, report_.cores.usual_wait_ns);
    const bool is_stolen =
        host_.is_virtual && (host_.stolen_ms + 10) * 1000 >= absent_us_;  // Counted in hundredths of a second.
    if (usage_.preemptions > 0 && (!is_stolen || in_us(waited_ns) >= least_share * absent_us_))
      return classify(Cause::preemption, "another task had the core for {:.0f} µs", absent_us_);
    // Linux leaves only these two more out of a thread's time.
    if (is_stolen)
      return classify(Cause::steal, "the core did not run for {:.0f} µs, and no other task had it", absent_us_);
    return classify(Cause::interrupts, "the core spent {:.0f} µs outside any task", absent_us_);
  }

  // Frames that were there on time can have waited only while the engine was not polling.
  bool match_bunching() {
    const double gap_us = in_us(incident_.longest_gap_ns);
    const bool is_skipped = incident_.timing.outcome == Outcome::dropped_skipped;
    return is_skipped && report_.engine.name != "cuda" && !explains(gap_us) &&
           classify(Cause::late_camera, "frames came late and bunched; the engine looked at least every {:.0f} µs",
                    gap_us);
  }

  bool match_page_faults() {
    return explains(static_cast<double>(usage_.page_faults) * longest_fault_us) &&
           classify(Cause::page_faults, "the engine's thread had {}", usage_.page_faults);
  }

  bool match_parameter_swap() {
    return incident_.has_new_parameters && classify(Cause::parameter_swap, "it was the first with new parameters");
  }

  bool match_other_threads() {
    const CoreInterval interval = interval_with_most(&CoreInterval::waited_ns);
    return explains(in_us(interval.waited_ns)) &&
           classify(Cause::preemption, "another engine thread waited {:.0f} µs for its core, within the same {:.0f} ms",
                    in_us(interval.waited_ns), in_us(interval.end_ns - interval.start_ns) / 1000);
  }

  bool match_interrupts() {
    const CoreInterval interval = interval_with_most(&CoreInterval::interrupts);
    const double usual = report_.cores.interrupts_per_s * in_us(interval.end_ns - interval.start_ns) / 1e6;
    return explains((static_cast<double>(interval.interrupts) - 2 * usual) * longest_interrupt_us) &&
           classify(Cause::interrupts, "{} came within the same {:.0f} ms, against {:.1f} on average",
                    interval.interrupts, in_us(interval.end_ns - interval.start_ns) / 1000, usual);
  }

  // Linux puts its ticks on whole multiples of their period.
  bool match_timer_tick() {
    const std::int64_t tick_ns = report_.cores.tick_ns;
    if (tick_ns == 0 || incident_.late_frames > 0 || !explains(longest_interrupt_us)) return false;
    const std::int64_t ticked_ns = incident_.end_ns / tick_ns * tick_ns;
    return in_us(incident_.timing.last_pixel_ns - ticked_ns) <= longest_interrupt_us &&
           classify(Cause::interrupts, "the timer tick was due {:.0f} µs before its command left",
                    in_us(incident_.end_ns - ticked_ns));
  }

  const Report& report_;
  const HostReport& host_ = report_.host;
  const Incident& incident_;
  const ThreadUsage& usage_ = incident_.usage;
  /// At one stretch: many short absences while it waited for pixels delay nothing.
  double absent_us_ = in_us(std::min(usage_.time_ns - usage_.on_core_ns, incident_.longest_gap_ns));
  Diagnosis result_;
};

}  // namespace

std::vector<Diagnosis> diagnose(const Report& report) {
  const Histogram& latency = report.measured.latency(report.budget.from);
  const double median_us = latency.count() > 0 ? latency.percentile_us(50) : 0;
  std::vector<Diagnosis> diagnoses;
  for (const Incident& incident : report.worst) {
    Diagnosis found = StallClassifier(report, incident, median_us).run();
    if (found.stall_us != 0 || incident.late_frames != 0) diagnoses.push_back(std::move(found));
  }
  return diagnoses;
}

std::string count_causes(const std::vector<Diagnosis>& diagnoses) {
  std::array<int, cause_names.size()> counts{};
  for (const Diagnosis& diagnosis : diagnoses) ++counts.at(static_cast<std::size_t>(diagnosis.cause));
  std::vector<std::string> parts;
  for (auto* most = std::ranges::max_element(counts); *most > 0; most = std::ranges::max_element(counts)) {
    parts.push_back(fmt::format("{} {}", std::exchange(*most, 0),
                                in_words(cause_names.at(static_cast<std::size_t>(most - counts.data())))));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string in_words(std::string_view name) {
  std::string words(name);
  std::replace(words.begin(), words.end(), '_', ' ');
  return words;
}

}  // namespace tau0
