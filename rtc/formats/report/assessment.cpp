// The verdict on a run, and the reasons for it. Each reason rests on a figure that was measured.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/report/report.hpp"

namespace tau0 {
namespace {

std::string counted(std::uint64_t frames) {
  return fmt::format("{} frame{}", frames, frames == 1 ? "" : "s");
}

class BudgetCheck {
 public:
  explicit BudgetCheck(const Report& report) : report_(report) {}

  Assessment run() {
    const double median_us = latency_.percentile_us(50, frames_.never_finished());
    result_.latency_us = latency_.percentile_us(budget_.percentile, frames_.never_finished());
    result_.jitter_us = std::isinf(result_.latency_us) ? result_.latency_us : result_.latency_us - median_us;
    result_.jitter_share = result_.jitter_us / median_us;
    result_.is_latency_met = result_.latency_us <= budget_.latency_us;
    result_.is_jitter_met = result_.jitter_us <= budget_.jitter_us;
    result_.is_share_met = frames_.sent() - frames_.send_failures >= nearest_rank(budget_.percentile, frames_.total());
    result_.is_met = result_.is_latency_met && result_.is_jitter_met && result_.is_share_met && report_.failure.empty();

    if (!report_.failure.empty()) note("the run failed: {}", report_.failure);
    if (frames_.total() == 0) note("no frame arrived");
    if (!report_.is_lock_step) explain_timing();
    explain_losses();
    report_.is_lock_step ? withhold_verdict() : add_caveats();
    return result_;
  }

 private:
  template <class... Values>
  void note(fmt::format_string<Values...> text, Values&&... values) {
    result_.notes.push_back(fmt::format(text, std::forward<Values>(values)...));
  }

  void explain_timing() {
    const double period_us = 1e6 / report_.system.rate_hz;
    const double readout_us = measured_.readout.percentile_us(50);
    const double tail_us = measured_.from_last_pixel.percentile_us(50);
    const bool readout_breaks = counts_readout_ && readout_us > budget_.latency_us;
    if (readout_breaks) note("the readout alone takes {:.0f} µs, which is over the budget", readout_us);

    if (tail_us > period_us) {
      note(
          "this machine is too slow for this system: a command follows its last pixel by {:.0f} µs, but frames are due "
          "every {:.0f} µs; {} of {} were late",
          tail_us, period_us, frames_.late, frames_.total());
    } else if (latency_.percentile_us(50) > budget_.latency_us) {
      if (!readout_breaks)
        note("even the median frame is over the budget; it takes {:.0f} µs after its last pixel", tail_us);
    } else if (frames_.late > 0 || (latency_.count() > 0 && frames_.never_finished() == 0 &&
                                    !(result_.is_latency_met && result_.is_jitter_met))) {
      explain_stalls(readout_us);
    }
  }

  void explain_stalls(double readout_us) {
    const HostReport& host = report_.host;
    std::vector<std::string> causes;
    if (frames_.late > 0) causes.push_back(counted(frames_.late) + " late");
    const double spread_us = measured_.readout.percentile_us(budget_.percentile) - readout_us;
    if (counts_readout_ && spread_us > budget_.jitter_us / 2) {
      causes.push_back(fmt::format("the camera's own readout varied by {:.0f} µs", spread_us));
    }
    if (!host.is_dedicated) causes.emplace_back("the engine had no core to itself");
    causes.push_back(fmt::format("the engine was preempted {} times{}", host.preemptions,
                                 host.is_isolated ? "" : " on a core that is not isolated"));
    if (host.is_virtual) causes.push_back(fmt::format("this is a virtual machine ({:.0f} ms stolen)", host.stolen_ms));
    const bool is_median_met = latency_.percentile_us(50, frames_.never_finished()) <= budget_.latency_us;
    note("{}: {}",
         is_median_met ? "the median is in budget, but some frames stall"
                       : "this machine is too slow for this system, or stalled for most frames",
         fmt::join(causes, "; "));
  }

  void explain_losses() {
    if (frames_.send_failures > 0)
      note("a sink did not take {} commands, which count as infinitely late", frames_.send_failures);
    if (frames_.untimed > 0) {
      note(
          "the arrival times of {} lie outside this run, and count as infinitely late; a camera must stamp "
          "CLOCK_MONOTONIC",
          counted(frames_.untimed));
    }
    if (frames_.of(Outcome::held_missing) > 0) compare_numbers();
    for (std::size_t s = 0; s < report_.system.sensors.size(); ++s) {
      if (const std::uint64_t held = frames_.held_by_sensor.at(s); held > 0)
        note("{} held because of {}", counted(held), report_.describe_sensor(s));
    }
    if (const std::uint64_t held = frames_.of(Outcome::held_plugin); held > 0)
      note("{} held because a plug-in failed, or missed its deadline_us", counted(held));
    explain_ranks();
    if (const std::uint64_t absent = frames_.of(Outcome::dropped_absent); absent > 0)
      note("{} never arrived", counted(absent));
    for (const SourceReport& source : report_.sources) {
      Counters counters = source.counters;
      if (!report_.is_lock_step) counters.emplace_back("silences", source.silences.count);
      list_faults(source.address, counters);
    }
    for (const SinkReport& sink : report_.sinks) list_faults(sink.address, sink.counters);
  }

  void explain_ranks() {
    for (std::size_t r = 0; r < report_.ranks.size(); ++r) {
      const RankReport& rank = report_.ranks[r];
      if (rank.tally.late > 0) {
        note("{} held because rank {} on {} was late or did not answer; it has {}", counted(rank.tally.late), r,
             rank.host, fmt::join(report_.names_of(rank), ", "));
      }
      if (rank.tally.slopes_lost > 0)
        note("rank {}'s slopes of {} never came, so telemetry has zeros for them", r, counted(rank.tally.slopes_lost));
    }
  }

  void list_faults(const std::string& address, const Counters& counters) {
    std::vector<std::string> faults;
    for (const auto& [name, count] : counters) {
      if (count > 0 && name != "packets") faults.push_back(fmt::format("{} {}", name, count));
    }
    if (!faults.empty()) note("{} counted: {}", address, fmt::join(faults, ", "));
  }

  void compare_numbers() {
    const auto& sources = report_.sources;
    for (std::size_t s = 1; s < sources.size(); ++s) {
      if (!sources[0].newest_frame || !sources[s].newest_frame) continue;
      const std::int32_t ahead = frames_between(*sources[0].newest_frame, *sources[s].newest_frame);
      // Ranks do not stop at the same moment.
      const std::int64_t allowed = report_.ranks.empty() ? 1 : static_cast<std::int64_t>(report_.system.rate_hz);
      if (std::abs(std::int64_t{ahead}) <= allowed) continue;
      note(
          R"(the last frame number of sensor "{}" is {:+} from that of "{}"; if both ran to the end, add that to its frame_offset)",
          report_.system.sensors.at(s).name, ahead, report_.system.sensors[0].name);
    }
  }

  void withhold_verdict() {
    result_ = {.latency_us = NAN, .jitter_us = NAN, .jitter_share = NAN, .notes = std::move(result_.notes)};
    note("in lock-step the camera waits for the controller, so this run measures no latency and meets no budget");
  }

  void add_caveats() {
    const double rate_hz = measured_.frame_rate_hz;
    if (rate_hz > 0 && std::abs(rate_hz / report_.system.rate_hz - 1) > 0.05) {
      note("the camera ran at {:.0f} Hz, not at the configured {:g} Hz", rate_hz, report_.system.rate_hz);
    }
    const std::uint64_t total = frames_.total();
    result_.is_too_short = total > 0 && budget_.percentile < 100 && nearest_rank(budget_.percentile, total) == total;
    if (result_.is_too_short) {
      note("a run of {} is too short to measure p{:g}, which needs {:.0f}, so its worst frame stands for that",
           counted(total), budget_.percentile, std::ceil(100 / (100 - budget_.percentile) - 1e-3));
    }
  }

  const Report& report_;
  const Budget& budget_ = report_.budget;
  const Measurements& measured_ = report_.measured;
  const FrameCounts& frames_ = measured_.frames;
  bool counts_readout_ = budget_.from == LatencyOrigin::first_pixel;
  const Histogram& latency_ = measured_.latency(budget_.from);
  Assessment result_;
};

}  // namespace

std::string Report::describe_sensor(std::size_t sensor) const {
  std::string text = fmt::format("sensor \"{}\"", system.sensors.at(sensor).name);
  for (std::size_t r = 0; r < ranks.size(); ++r) {
    if (std::ranges::count(ranks[r].sensors, sensor) > 0) text += fmt::format(" (rank {} on {})", r, ranks[r].host);
  }
  return text;
}

std::vector<std::string> Report::names_of(const RankReport& rank) const {
  return mapped(rank.sensors, [&](std::size_t sensor) { return system.sensors.at(sensor).name; });
}

Assessment assess(const Report& report) {
  return BudgetCheck(report).run();
}

}  // namespace tau0
