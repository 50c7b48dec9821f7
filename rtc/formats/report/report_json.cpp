// report.json. docs/reports.md describes the format.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "rtc/base/clock.hpp"
#include "rtc/formats/report/causes.hpp"
#include "rtc/formats/report/curves.hpp"

namespace tau0 {
namespace {

using Json = nlohmann::ordered_json;

constexpr int report_format = 1;

/// To the nanosecond; null if infinite or unknown.
Json figure(double value) {
  return std::isfinite(value) ? Json(std::round(value * 1000) / 1000) : Json();
}

Json latency(const Histogram& times, std::uint64_t infinite = 0) {
  return {{"min", figure(times.min_us())},
          {"p50", figure(times.percentile_us(50, infinite))},
          {"p99", figure(times.percentile_us(99, infinite))},
          {"p99.9", figure(times.percentile_us(99.9, infinite))},
          {"max", figure(times.max_us())},
          {"std", figure(times.standard_deviation_us())}};
}

Json reasons(const FrameCounts& frames) {
  Json counts = {{"held", Json::object()}, {"dropped", Json::object()}};
  for (std::size_t i = 1; i < outcome_names.size(); ++i) {
    if (static_cast<Outcome>(i) == Outcome::held_plugin && frames.outcomes.at(i) == 0) continue;
    counts[is_dropped(static_cast<Outcome>(i)) ? "dropped" : "held"][std::string(outcome_names.at(i))] =
        frames.outcomes.at(i);
  }
  return counts;
}

Json to_object(const Counters& counters) {
  Json object = Json::object();
  for (const auto& [name, count] : counters) object[name] = count;
  return object;
}

Json mirrors(const Report& report) {
  Json list = Json::array();
  for (std::size_t m = 0; m < report.sinks.size(); ++m) {
    const SinkReport& sink = report.sinks[m];
    list.push_back({{"name", report.system.mirrors.at(m).name},
                    {"sink", sink.address},
                    {"path", sink.path},
                    {"counters", to_object(sink.counters)}});
  }
  return list;
}

Json sensors(const Report& report) {
  Json list = Json::array();
  for (std::size_t s = 0; s < report.sources.size(); ++s) {
    const SourceReport& source = report.sources[s];
    list.push_back({{"name", report.system.sensors.at(s).name},
                    {"source", source.address},
                    {"path", source.path},
                    {"arrival", source.timing_method},
                    {"held", report.measured.frames.held_by_sensor.at(s)},
                    {"silences", source.silences.count},
                    {"longest_silence_us", figure(static_cast<double>(source.silences.longest_ns) / 1000)},
                    {"counters", to_object(source.counters)}});
  }
  return list;
}

Json ranks(const Report& report) {
  Json list = Json::array();
  const Histogram none;
  for (const RankReport& rank : report.ranks) {
    const RankTally& tally = rank.tally;
    list.push_back({{"host", rank.host},
                    {"engine", rank.engine.name},
                    {"engine_detail", rank.engine.detail},
                    {"engine_cpus", rank.engine_cpus},
                    {"sensors", report.names_of(rank)},
                    {"clock", rank.has_root_clock ? "shared" : "estimated"},
                    {"compute_us", latency(report.is_lock_step ? none : tally.compute)},
                    {"exchange_us", latency(report.is_lock_step ? none : tally.exchange)},
                    {"last", tally.last},
                    {"held", tally.held},
                    {"late", tally.late},
                    {"slopes_lost", tally.slopes_lost}});
  }
  return list;
}

Json host(const HostReport& facts) {
  return {{"name", facts.name},
          {"build", facts.build},
          {"processor", facts.processor},
          {"kernel", facts.kernel},
          {"virtual", facts.is_virtual},
          {"engine_cpus", facts.engine_cpus},
          {"dedicated", facts.is_dedicated},
          {"isolated", facts.is_isolated},
          {"memory_locked", facts.is_memory_locked},
          {"scheduling", facts.scheduling},
          {"preemptions", facts.preemptions},
          {"stolen_ms", facts.stolen_ms}};
}

Json worst_frames(const Report& report) {
  Json list = Json::array();
  for (const Diagnosis& found : diagnose(report)) {
    const Incident& incident = found.incident;
    const std::int64_t since_start_ns =
        std::max<std::int64_t>(0, incident.start_ns - report.measured.timeline.start_ns());
    list.push_back({{"frame", incident.timing.frame},
                    {"time_s", figure(static_cast<double>(since_start_ns) / ns_per_s)},
                    {"latency_us", figure(static_cast<double>(incident.latency_ns()) / ns_per_us)},
                    {"stall_us", figure(found.stall_us)},
                    {"late_frames", incident.late_frames},
                    {"cause", cause_names.at(static_cast<std::size_t>(found.cause))},
                    {"evidence", found.evidence}});
  }
  return list;
}

Json noise_floor(const std::optional<NoiseFloor>& floor) {
  if (!floor) return {};
  return {{"cpu", floor->cpu}, {"seconds", figure(floor->seconds)}, {"delay_us", latency(floor->delay)}};
}

Json curves(const Report& report) {
  const Measurements& measured = report.measured;
  const Timeline& timeline = measured.timeline;
  if (report.is_lock_step) return {};
  Json all = {{"bins_per_octave", bins_per_octave}, {"bin_s", static_cast<double>(timeline.bin_ns()) / ns_per_s}};
  for (const LatencyOrigin origin : {LatencyOrigin::first_pixel, LatencyOrigin::last_pixel}) {
    all[std::string(latency_origin_names.at(static_cast<std::size_t>(origin)))] = {
        {"histogram", histogram_curve(measured.latency(origin))},
        {"tail", tail_curve(measured.latency(origin), measured.frames.never_finished())},
        {"time", time_curve(timeline, origin)}};
  }
  all["untimed"] = untimed_curve(timeline);
  if (report.noise_floor) all["noise_floor"] = tail_curve(report.noise_floor->delay, 0);
  return all;
}

Json strehl_figures(const StrehlReport& strehl) {
  Json map = Json::array();
  for (const StrehlReport::Direction& star : strehl.map)
    map.push_back({{"direction_arcsec", {star.x_arcsec, star.y_arcsec}}, {"closed", star.closed}});
  return {{"open", strehl.open},
          {"closed", strehl.closed},
          {"wavelength_nm", strehl.wavelength_nm},
          {"frames", strehl.frames},
          {"map", map},
          {"images", strehl.images}};
}

Json recording_facts(const RecordingReport& recording) {
  return {{"folder", recording.folder},
          {"rows", recording.rows},
          {"dumps", recording.dumps},
          {"lost", to_object(recording.lost)},
          {"loss", recording.loss.empty() ? Json() : Json(recording.loss)}};
}

}  // namespace

std::string to_json(const Report& report) {
  const Assessment verdict = assess(report);
  const Measurements& measured = report.measured;
  const FrameCounts& frames = measured.frames;
  Json residuals = Json::array();
  for (const ResidualSample& sample : measured.residuals)
    residuals.push_back({{"frame", sample.nth}, {"rms", sample.rms}});

  Json json = {{"format", report_format},
               {"label", report.label},
               {"engine", report.engine.name},
               {"engine_detail", report.engine.detail},
               {"started", report.started},
               {"duration_s", figure(static_cast<double>(measured.timeline.length_ns()) / ns_per_s)},
               {"loop", name_of(report.mode)},
               {"lock_step", report.is_lock_step},
               {"interventions", report.interventions},
               {"system",
                {{"slopes", report.system.slope_count()},
                 {"actuators", report.system.actuator_count()},
                 {"precision", name_of(report.system.precision)},
                 {"rate_hz", report.system.rate_hz}}},
               {"frames",
                {{"total", frames.total()},
                 {"sent", frames.sent()},
                 {"held", frames.held()},
                 {"dropped", frames.dropped()},
                 {"late", frames.late}}},
               {"reasons", reasons(frames)},
               {"send_failures", frames.send_failures},
               {"untimed", frames.untimed},
               {"dark_windows", frames.dark_windows},
               {"latency_us",
                {{"first_pixel", latency(measured.from_first_pixel, frames.never_finished())},
                 {"last_pixel", latency(measured.from_last_pixel, frames.never_finished())}}},
               {"split_us",
                {{"readout", latency(measured.readout)},
                 {"compute", latency(measured.compute)},
                 {"send", latency(measured.send)}}},
               {"readout_us", figure(measured.readout.percentile_us(50))},
               {"jitter_us", figure(verdict.jitter_us)},
               {"jitter_share", std::isfinite(verdict.jitter_share) ? Json(verdict.jitter_share) : Json()},
               {"measured_rate_hz", measured.frame_rate_hz > 0 ? figure(measured.frame_rate_hz) : Json()},
               {"budget",
                {{"latency_us", report.budget.latency_us},
                 {"jitter_us", report.budget.jitter_us},
                 {"percentile", report.budget.percentile},
                 {"from", latency_origin_names.at(static_cast<std::size_t>(report.budget.from))},
                 {"found_latency_us", figure(verdict.latency_us)},
                 {"latency_met", verdict.is_latency_met},
                 {"jitter_met", verdict.is_jitter_met},
                 {"share_met", verdict.is_share_met},
                 {"too_short", verdict.is_too_short},
                 {"met", verdict.is_met}}},
               {"notes", verdict.notes},
               {"worst", worst_frames(report)},
               {"noise_floor", noise_floor(report.noise_floor)},
               {"residual", residuals},
               {"sensors", sensors(report)},
               {"mirrors", mirrors(report)},
               {"host", host(report.host)}};
  if (report.is_lock_step) {
    for (const char* key : {"latency_us", "split_us"}) {
      for (Json& figures : json[key]) std::fill(figures.begin(), figures.end(), nullptr);
    }
    json["readout_us"] = nullptr;
  }
  if (const auto& matrix = report.compressed)
    json["compression"] = {{"form", matrix->form()}, {"bytes", matrix->bytes(report.system)}, {"error", matrix->error}};
  if (!report.ranks.empty()) json["ranks"] = ranks(report);
  if (report.recording) json["recording"] = recording_facts(*report.recording);
  if (report.strehl) json["strehl"] = strehl_figures(*report.strehl);
  // These take a line each at the end, since a line for each number would bury the rest.
  const std::string text = json.dump(2, ' ', false, Json::error_handler_t::replace);
  return text.substr(0, text.rfind('\n')) + ",\n  \"saturated_commands\": " + Json(report.saturated_commands).dump() +
         ",\n  \"dark_frames\": " + Json(report.dark_frames).dump() + ",\n  \"curves\": " + curves(report).dump() +
         "\n}\n";
}

}  // namespace tau0
