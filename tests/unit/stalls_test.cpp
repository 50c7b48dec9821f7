// The worst frames and their causes, on a scripted clock.
#include <nlohmann/json.hpp>

#include <sstream>

#include "rtc/base/clock.hpp"
#include "rtc/formats/report/causes.hpp"
#include "rtc/server/supervisor/core_watch.hpp"
#include "rtc/server/supervisor/host.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

/// Frame n begins at n ms, takes 500 µs to read out, and is answered 10 µs later.
class ScriptedRun {
 public:
  struct Mishap {
    std::int64_t readout_us = 0;
    std::int64_t compute_us = 0;
    std::int64_t away_us = 0;
    ThreadUsage counted;
    bool has_swap = false;
  };

  ScriptedRun() { steady(100); }

  ScriptedRun& steady(int count) {
    for (int i = 0; i < count; ++i) frame({});
    return *this;
  }
  ScriptedRun& frame(const Mishap& mishap) {
    const std::int64_t first_ns = ++number_ * ns_per_ms;
    const std::int64_t last_ns = first_ns + (500 + mishap.readout_us) * ns_per_us;
    time_ns_ = std::max(time_ns_, last_ns) + (10 + mishap.compute_us + mishap.away_us) * ns_per_us;
    version_ += mishap.has_swap ? 1 : 0;
    return observe({.frame = number_, .version = version_, .first_pixel_ns = first_ns, .last_pixel_ns = last_ns},
                   mishap);
  }
  /// The engine skips frames, one record at a time, after a mishap between two.
  ScriptedRun& late(int count, Mishap mishap) {
    time_ns_ += (mishap.readout_us + mishap.away_us) * ns_per_us;
    for (int i = 0; i < count; ++i) {
      observe({.frame = ++number_, .verdict = {.outcome = Outcome::dropped_skipped, .late = true}, .version = version_},
              std::exchange(mishap, {}));
    }
    return *this;
  }

  [[nodiscard]] Report report() const {
    return {.system = make_system({slopes_sensor(1)}, {1}),
            .budget = {1000, 100},
            .engine = {"cpu", "test"},
            .measured = tally_.result(),
            .worst = worst_.result()};
  }

 private:
  ScriptedRun& observe(const FrameRecord& record, const Mishap& mishap) {
    away_ns_ += mishap.away_us * ns_per_us;
    usage_ = {time_ns_, time_ns_ - away_ns_, usage_.preemptions + mishap.counted.preemptions,
              usage_.sleeps + mishap.counted.sleeps, usage_.page_faults + mishap.counted.page_faults};
    const std::int64_t gap_ns = (10 + mishap.compute_us + mishap.away_us) * ns_per_us;
    const Delivery delivery{time_ns_, false, time_ns_ - ns_per_us, gap_ns, time_ns_ - gap_ns};
    tally_.observe(record, delivery, 0);
    worst_.add(tally_.latest(), delivery, usage_);
    return *this;
  }

  Tally tally_{1};
  WorstFrames worst_{LatencyOrigin::first_pixel, 1000};
  ThreadUsage usage_;
  std::uint32_t number_ = 0;
  std::uint64_t version_ = 1;
  std::int64_t time_ns_ = 0;
  std::int64_t away_ns_ = 0;
};

std::string cause_of(const Report& report) {
  const Diagnosis worst = diagnose(report).at(0);
  CHECK(worst.incident.timing.frame == 101);
  CHECK_FALSE(worst.evidence.empty());
  return std::string(cause_names.at(static_cast<std::size_t>(worst.cause)));
}

Report report_after(const ScriptedRun::Mishap& mishap) {
  return ScriptedRun().frame(mishap).steady(100).report();
}

TEST_SUITE_BEGIN("stalls");

TEST_CASE("the worst frames are the worst, in order, with their sizes") {
  ScriptedRun run;
  for (int i = 0; i < 50; ++i) run.frame({.compute_us = 1 + i * 7 % 50}).steady(2);
  const auto worst = nlohmann::json::parse(to_json(run.report()))["worst"];
  REQUIRE(worst.size() == WorstFrames::most);
  for (std::size_t i = 0; i < worst.size(); ++i) CHECK(worst[i]["latency_us"] == 560 - i);
  CHECK(worst[0]["frame"] == 101 + 7 * 3);
  CHECK(std::abs(worst[0]["stall_us"].get<double>() - 50) < 0.52);
}

TEST_CASE("a stall that costs frames is one entry, at its first frame") {
  const ScriptedRun::Mishap preempted{.away_us = 30'000, .counted = {.preemptions = 1}};
  ScriptedRun run;
  std::int64_t latency_us = 0;
  SUBCASE("between two frames") {
    run.late(29, preempted);
    latency_us = 29'509;
  }
  SUBCASE("within a frame") {
    run.frame(preempted).late(29, {});
    latency_us = 30'509;
  }
  CHECK(cause_of(run.report()) == "preemption");  // Even if the run ends there.
  const Report report = run.steady(100).report();
  CHECK(cause_of(report) == "preemption");
  CHECK(report.worst.at(0).late_frames == 29);
  CHECK(report.worst.at(0).latency_ns() == latency_us * ns_per_us);
  CHECK(diagnose(report).size() == 1);
}

TEST_CASE("the engine's own evidence names a cause only if it explains the stall") {
  CHECK(cause_of(report_after({.readout_us = 300})) == "late_camera");
  CHECK(cause_of(report_after({.readout_us = 30, .compute_us = 300})) == "unknown");
  CHECK(cause_of(ScriptedRun().late(4, {.readout_us = 5000}).steady(100).report()) == "late_camera");
  CHECK(cause_of(report_after({.away_us = 300, .counted = {.preemptions = 1}})) == "preemption");
  CHECK(cause_of(report_after({.compute_us = 300, .away_us = 20, .counted = {.preemptions = 1}})) == "unknown");
  CHECK(cause_of(report_after({.away_us = 300, .counted = {.preemptions = 1, .sleeps = 1}})) == "unknown");
  CHECK(cause_of(report_after({.away_us = 300, .counted = {.sleeps = 1, .page_faults = 1}})) == "page_faults");
  CHECK(cause_of(report_after({.compute_us = 300, .counted = {.page_faults = 9}})) == "page_faults");
  CHECK(cause_of(report_after({.compute_us = 30'000, .counted = {.page_faults = 1}})) == "unknown");
  CHECK(cause_of(report_after({.compute_us = 300, .has_swap = true})) == "parameter_swap");
}

TEST_CASE("the camera is blamed for skipped frames after its own pause, and never for a slow engine") {
  const ScriptedRun::Mishap paused{.readout_us = 60'000, .away_us = 4000, .counted = {.preemptions = 1}};
  CHECK(cause_of(ScriptedRun().late(63, paused).report()) == "late_camera");
  const Report both = ScriptedRun().late(4, paused).report();
  CHECK(cause_of(both) == "preemption");
  CHECK(both.worst.at(0).latency_ns() == 4009 * ns_per_us);
  ScriptedRun slow;
  for (int i = 0; i < 30; ++i) slow.frame({.compute_us = 4990}).late(4, {});
  for (const Diagnosis& found : diagnose(slow.report())) CHECK(found.cause == Cause::unknown);
}

TEST_CASE("time off the core is told apart by what the host is") {
  Report report = report_after({.away_us = 300});
  CHECK(cause_of(report) == "interrupts");
  report.host.is_virtual = true;
  CHECK(cause_of(report) == "hypervisor_steal");

  report = ScriptedRun().late(49, {.away_us = 50'000, .counted = {.preemptions = 1}}).steady(10).report();
  CHECK(cause_of(report) == "preemption");
  report.host.throttle_us = 50'000;
  CHECK(cause_of(report) == "real_time_throttling");
  report.host.throttle_us = 500'000;
  CHECK(cause_of(report) == "preemption");

  report.host = {.is_virtual = true, .stolen_ms = 50};
  report.cores = {.unusual = {{.end_ns = ns_per_s, .first_waited_ns = ns_per_ms}}, .usual_wait_ns = 0};
  CHECK(cause_of(report) == "hypervisor_steal");
  report.cores.unusual[0].first_waited_ns = 49 * ns_per_ms;
  CHECK(cause_of(report) == "preemption");
}

TEST_CASE("what was seen from another core counts only if it was unusual, and at that time") {
  const auto with = [](const CoreHistory& cores) {
    Report report = report_after({.compute_us = 80});
    report.cores = cores;
    return cause_of(report);
  };
  CHECK(with({{{0, 250 * ns_per_ms, 40}}, 4}) == "interrupts");
  CHECK(with({{{0, 250 * ns_per_ms, 40}}, 160}) == "unknown");
  CHECK(with({{{0, 100 * ns_per_ms, 40}}, 4}) == "unknown");
  CHECK(with({{{0, 250 * ns_per_ms, 0, 70 * ns_per_us}}}) == "preemption");
  CHECK(with({{{0, 250 * ns_per_ms, 0, 7 * ns_per_us}}}) == "unknown");
  CHECK(with({.tick_ns = 101'505 * ns_per_us}) == "interrupts");
  CHECK(with({.tick_ns = 4 * ns_per_ms}) == "unknown");
}

TEST_CASE("interrupts are read from the engine's columns, whichever CPUs are offline") {
  std::istringstream table(
      "           CPU0       CPU2       CPU3\n"
      " 24:          1         20        300  IO-APIC   5-edge      eth0\n"
      " 11:          1       2000          3  GICv3  30 Level     arch_timer\n"
      "LOC:          5      60000          7  Local timer interrupts\n"
      "TLB:          9        400          9  TLB shootdowns\n"
      "ERR:         77\n");
  const InterruptCounts counts = count_interrupts(table, {0, 2});
  CHECK(counts.timer == 62006);
  CHECK(counts.others == 430);
}

TEST_CASE("a thread's sleep is time off its core [real time]") {
  const ThreadUsage before = thread_usage();
  nap_ns(20 * ns_per_ms);
  const ThreadUsage used = thread_usage() - before;
  CHECK(used.sleeps > 0);
  CHECK(used.time_ns - used.on_core_ns > 10 * ns_per_ms);
  CHECK(throttle_us(0) == 0);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
