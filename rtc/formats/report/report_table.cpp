// The short table that ends a run.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/report/causes.hpp"
#include "rtc/formats/report/count_summary.hpp"

namespace tau0 {
namespace {

std::string shown(double us) {
  if (std::isnan(us)) return "-";
  return std::isinf(us) ? "late" : fmt::format("{:.1f}", us);
}

std::string latency_row(std::string_view title, const Histogram& times, std::uint64_t infinite) {
  return fmt::format("  {:<18} {:>9} {:>9} {:>9} {:>9} {:>9}\n", title, shown(times.min_us()),
                     shown(times.percentile_us(50, infinite)), shown(times.percentile_us(99, infinite)),
                     shown(times.percentile_us(99.9, infinite)), shown(times.max_us()));
}

/// " (3 incomplete, 1 dark)", or nothing.
std::string reasons(const FrameCounts& frames, bool dropped) {
  std::vector<std::string> parts;
  for (std::size_t i = 1; i < outcome_names.size(); ++i) {
    if (frames.outcomes.at(i) == 0 || is_dropped(static_cast<Outcome>(i)) != dropped) continue;
    parts.push_back(fmt::format("{} {}", frames.outcomes.at(i), outcome_names.at(i)));
  }
  return parts.empty() ? "" : fmt::format(" ({})", fmt::join(parts, ", "));
}

std::string residual_row(const std::vector<ResidualSample>& samples) {
  if (samples.empty()) return {};
  return fmt::format("residual  {:.3g} (rms slope at frame {})\n",
                     fmt::join(mapped(samples, &ResidualSample::rms), " → "),
                     fmt::join(mapped(samples, &ResidualSample::nth), ", "));
}

template <class Transports>
std::string path_rows(const char* title, const Transports& transports) {
  std::string text;
  for (const auto& transport : transports) {
    if (!transport.path.empty()) text += fmt::format("{:<10}{}: {}\n", title, transport.address, transport.path);
  }
  return text;
}

std::string saturated_and_dark_rows(const Report& report) {
  std::string text;
  for (std::size_t m = 0; m < report.saturated_commands.size(); ++m) {
    if (const CountSummary found = summarize_counts(report.saturated_commands[m]); found.affected > 0)
      text +=
          fmt::format("saturated {}: {}\n", report.system.mirrors.at(m).name, found.describe("actuator", "command"));
  }
  for (std::size_t s = 0; s < report.dark_frames.size(); ++s) {
    if (const CountSummary found = summarize_counts(report.dark_frames[s]); found.affected > 0)
      text += fmt::format("dark      {}: {}\n", report.system.sensors.at(s).name, found.describe("window", "frame"));
  }
  return text;
}

std::string rank_rows(const Report& report) {
  std::string text;
  for (std::size_t r = 0; r < report.ranks.size(); ++r) {
    const RankReport& rank = report.ranks[r];
    text += fmt::format("rank {:<5}{}: {} ({}) on CPU {}, with {}; last in {} frames\n", r, rank.host, rank.engine.name,
                        rank.engine.detail, fmt::join(rank.engine_cpus, ","), fmt::join(report.names_of(rank), ", "),
                        rank.tally.last);
  }
  return text;
}

std::string verdict_rows(const Report& report) {
  const Assessment verdict = assess(report);
  const Budget& budget = report.budget;
  const FrameCounts& frames = report.measured.frames;
  const auto row = [](const std::string& title, const std::string& found, const std::string& allowed, bool is_met) {
    return fmt::format("  {:<38}{:>10}{:>10}{:>10}\n", title, found, allowed, is_met ? "ok" : "missed");
  };
  const double unsent = 100.0 * static_cast<double>(frames.total() - frames.sent() + frames.send_failures) /
                        static_cast<double>(frames.total());
  std::string text = fmt::format("{:<40}{:>10}{:>10}\n", "budget", "found", "allowed");
  text += row(fmt::format("p{:g} from the {} pixel, µs", budget.percentile,
                          budget.from == LatencyOrigin::first_pixel ? "first" : "last"),
              shown(verdict.latency_us), fmt::format("{:g}", budget.latency_us), verdict.is_latency_met);
  text += row(fmt::format("jitter (p{:g} − p50), µs", budget.percentile), shown(verdict.jitter_us),
              fmt::format("{:g}", budget.jitter_us), verdict.is_jitter_met);
  text += row("frames not sent, %", std::isnan(unsent) ? "-" : fmt::format("{:.3g}", unsent),
              fmt::format("{:.3g}", 100 - budget.percentile), verdict.is_share_met);
  text += fmt::format("\nverdict   budget {}\n", verdict.is_met ? "met" : "missed");
  for (const std::string& note : verdict.notes) text += fmt::format("  - {}\n", note);
  return text;
}

std::string worst_rows(const Report& report) {
  const std::vector<Diagnosis> worst = diagnose(report);
  if (worst.empty()) return {};
  const Diagnosis& first = worst.front();
  return fmt::format("worst     frame {}, {:.1f} µs over the median; {}: {}\ncauses    of the worst {}: {}\n",
                     first.incident.timing.frame, first.stall_us,
                     in_words(cause_names.at(static_cast<std::size_t>(first.cause))), first.evidence, worst.size(),
                     count_causes(worst));
}

std::string strehl_rows(const StrehlReport& strehl) {
  std::string text = fmt::format("strehl    {:.3f} open, {:.3f} closed (at {:g} nm, over {} frames)", strehl.open,
                                 strehl.closed, strehl.wavelength_nm, strehl.frames);
  const auto& map = strehl.map;
  if (map.size() > 1) {
    text += fmt::format("\nfield     closed, from x = {:g}″ to {:g}″", map.front().x_arcsec, map.back().x_arcsec);
    for (std::size_t d = 0; d < map.size(); ++d) {
      if (d == 0 || map[d].y_arcsec != map[d - 1].y_arcsec)
        text += fmt::format("\n          y = {:>5g}″", map[d].y_arcsec);
      text += fmt::format("{:>6.2f}", map[d].closed);
    }
  }
  if (strehl.images.empty()) return text + "\nimages    --out DIR keeps pictures of the star\n";
  return text + fmt::format("\nimages    {}\n", fmt::join(strehl.images, ", "));
}

std::string recording_row(const RecordingReport& recording) {
  std::vector<std::string> parts;
  if (recording.rows > 0) parts.push_back(fmt::format("{} rows of frames", recording.rows));
  if (recording.dumps > 0)
    parts.push_back(
        fmt::format("{} {}", recording.dumps, recording.dumps == 1 ? "dump of a fault" : "dumps of faults"));
  if (!recording.loss.empty()) parts.push_back(recording.loss);
  return fmt::format("recording {}{}{}\n", recording.folder, parts.empty() ? "" : ": ", fmt::join(parts, ", "));
}

}  // namespace

std::string to_table(const Report& report) {
  const System& system = report.system;
  const Measurements& measured = report.measured;
  const FrameCounts& frames = measured.frames;
  std::string text = fmt::format("system    {}{}{} slopes × {} actuators, {}, {:g} Hz, loop {}\n", report.label,
                                 report.label.empty() ? "" : ": ", system.slope_count(), system.actuator_count(),
                                 name_of(system.precision), system.rate_hz, name_of(report.mode));
  text += fmt::format("engine    {} ({})\n", report.engine.name, report.engine.detail);
  if (report.compressed) text += fmt::format("matrix    {}\n", report.compressed->summary(system));
  text += rank_rows(report) + path_rows("source", report.sources) + path_rows("sink", report.sinks);
  text += fmt::format("frames    {} total: {} sent, {} held{}, {} dropped{}; {} late\n", frames.total(), frames.sent(),
                      frames.held(), reasons(frames, false), frames.dropped(), reasons(frames, true), frames.late);
  text += residual_row(measured.residuals) + saturated_and_dark_rows(report);
  for (const std::string& line : report.interventions) text += fmt::format("safety    {}\n", line);
  if (report.recording) text += recording_row(*report.recording);
  if (report.strehl) text += strehl_rows(*report.strehl);
  if (report.is_lock_step) return text + fmt::format("note      {}\n", fmt::join(assess(report).notes, "\nnote      "));
  text += fmt::format("\n{:<20}{:>10}{:>10}{:>10}{:>10}{:>10}\n", "latency, µs", "min", "p50", "p99", "p99.9", "max");
  text += latency_row("from first pixel", measured.from_first_pixel, frames.never_finished());
  text += latency_row("from last pixel", measured.from_last_pixel, frames.never_finished());
  text += latency_row("readout", measured.readout, 0);
  for (std::size_t r = 0; r < report.ranks.size(); ++r) {
    text += latency_row(fmt::format("rank {} compute", r), report.ranks[r].tally.compute, 0);
    text += latency_row(fmt::format("rank {} exchange", r), report.ranks[r].tally.exchange, 0);
  }
  if (report.noise_floor) text += latency_row("noise floor", report.noise_floor->delay, 0);
  return text + "\n" + verdict_rows(report) + worst_rows(report);
}

}  // namespace tau0
