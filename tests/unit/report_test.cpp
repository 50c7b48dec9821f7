#include "rtc/formats/report/report.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

/// Frames at 1 kHz, against a budget of 1000 µs and 100 µs at p99.9.
class Run {
 public:
  Run& sent(int count, std::int64_t readout_us, std::int64_t tail_us, bool sink_fails = false) {
    for (int i = 0; i < count; ++i) {
      const std::int64_t first_ns = ++frames_ * 1'000'000;
      const std::int64_t last_ns = first_ns + readout_us * 1000;
      tally_.observe({.first_pixel_ns = first_ns, .last_pixel_ns = last_ns}, {last_ns + tail_us * 1000, sink_fails}, 3);
    }
    return *this;
  }
  Run& lost(std::uint32_t count, Verdict verdict) {
    frames_ += count;
    tally_.observe({.count = count, .verdict = verdict}, {}, 0);
    return *this;
  }
  Run& stamped(std::int64_t arrival_ns) {
    tally_.observe({.first_pixel_ns = arrival_ns, .last_pixel_ns = arrival_ns}, {++frames_ * 1'000'000}, 0);
    return *this;
  }
  Run& late(std::uint32_t count) { return lost(count, {.outcome = Outcome::dropped_skipped, .late = true}); }
  Run& from_last_pixel() {
    budget_.from = LatencyOrigin::last_pixel;
    return *this;
  }

  [[nodiscard]] Report report() const {
    return {.system = make_system({slopes_sensor(20)}, {1}),
            .budget = budget_,
            .engine = {"cpu", "test"},
            .measured = tally_.result()};
  }
  [[nodiscard]] nlohmann::json json() const { return nlohmann::json::parse(to_json(report())); }
  [[nodiscard]] bool is_met() const { return json()["budget"]["met"]; }
  [[nodiscard]] std::string table() const { return to_table(report()); }

 private:
  Tally tally_{1};
  Budget budget_{1000, 100};
  std::int64_t frames_ = 0;
};

TEST_SUITE_BEGIN("report");

TEST_CASE("percentiles are never under the true value, nor over it by more than 0.1%") {
  Random random(1);
  Histogram histogram;
  std::vector<std::int64_t> samples(10'000);
  for (std::int64_t& ns : samples)
    histogram.add(ns = static_cast<std::int64_t>(std::exp(std::uniform_real_distribution(0.0, 25.0)(random))));
  std::sort(samples.begin(), samples.end());
  const auto sample_us = [&](std::size_t rank) { return static_cast<double>(samples[rank - 1]) / 1000; };
  for (std::size_t rank = 10; rank <= samples.size(); rank += 70) {
    const double found = histogram.percentile_us(static_cast<double>(rank) / 100);
    CHECK(found >= sample_us(rank));
    CHECK(found <= sample_us(rank) * 1.001);
  }
  CHECK(histogram.min_us() == sample_us(1));
  CHECK(histogram.max_us() == sample_us(samples.size()));
  histogram.add(INT64_MAX);
  CHECK(histogram.percentile_us(100) == histogram.max_us());
}

TEST_CASE("the figures of a run within its budget") {
  const auto json = Run().sent(500, 500, 20).sent(499, 500, 60).sent(1, 500, 5000).json();
  CHECK(json["format"] == 1);
  CHECK(json["engine"] == "cpu");
  CHECK(json["frames"] == nlohmann::json{{"total", 1000}, {"sent", 1000}, {"held", 0}, {"dropped", 0}, {"late", 0}});
  const auto near = [](double value) { return doctest::Approx(value).epsilon(0.001); };
  CHECK(json["latency_us"]["first_pixel"]["min"] == 520);
  CHECK(json["latency_us"]["first_pixel"]["p99.9"].get<double>() == near(560));
  CHECK(json["latency_us"]["first_pixel"]["max"] == 5500);
  CHECK(json["latency_us"]["last_pixel"]["p50"].get<double>() == near(20));
  CHECK(json["latency_us"]["last_pixel"]["std"].get<double>() == near(158.04));
  CHECK(json["readout_us"] == 500);
  CHECK(std::abs(json["jitter_us"].get<double>() - 40) < 0.6);
  CHECK(json["measured_rate_hz"] == 1000);
  CHECK(json["residual"].back() == nlohmann::json{{"frame", 1000}, {"rms", 3}});
  CHECK(json["budget"]["met"] == true);
  CHECK(json["notes"].empty());
}

TEST_CASE("late frames enter the percentiles as infinite") {
  CHECK(Run().sent(999, 500, 20).late(1).is_met());
  const auto json = Run().sent(998, 500, 20).late(2).json();
  CHECK(json["latency_us"]["first_pixel"]["p99"] == 520);
  CHECK(json["latency_us"]["first_pixel"]["p99.9"].is_null());
  CHECK(json["latency_us"]["first_pixel"]["max"] == 520);
  CHECK(json["jitter_us"].is_null());
  CHECK(json["budget"]["met"] == false);
}

TEST_CASE("each part of the budget can fail it, and the table says why") {
  const auto missed = [](const Run& run, std::initializer_list<std::string> parts) {
    CHECK_FALSE(run.is_met());
    check_mentions(run.table(), {"budget missed"});
    check_mentions(run.table(), parts);
  };
  missed(Run(), {"no frame arrived"});
  missed(Run().sent(1000, 500, 600), {"even the median", "600 µs"});
  missed(Run().sent(1000, 1200, 10), {"the readout alone takes 1200 µs"});
  missed(Run().sent(990, 500, 10).sent(10, 500, 200), {"some frames stall", "preempted"});
  missed(Run().sent(990, 500, 10).sent(10, 700, 10), {"the camera's own readout varied by 200 µs"});
  missed(Run().sent(100, 500, 9000).late(900), {"too slow", "900 of 1000 were late", "900 dropped (900 skipped)"});
  missed(Run().sent(998, 500, 10).lost(1, {Outcome::held_dark, 0}).lost(1, {Outcome::dropped_absent}),
         {"1 held (1 dark)", "sensor \"wfs0\"", "never arrived"});
  missed(Run().sent(998, 500, 10).sent(2, 500, 10, true), {"did not take 2 commands"});
  missed(Run().sent(100, 500, 10).late(900), {"or stalled for most frames"});
  missed(Run().stamped(0), {"CLOCK_MONOTONIC"});
  missed(Run().stamped(1'800'000'000'000'000'000), {"CLOCK_MONOTONIC"});
  CHECK(Run().sent(1000, 1200, 10).from_last_pixel().is_met());
}

TEST_CASE("sensors whose numbers disagree are told the frame_offset that they need") {
  Report report = Run().lost(1, {Outcome::held_missing, 1}).report();
  report.system = make_system({slopes_sensor(1), slopes_sensor(1)}, {1});
  report.sources = {{.newest_frame = UINT32_MAX}, {.newest_frame = 6}};
  check_mentions(to_table(report), {R"("wfs1" is +7 from that of "wfs0")", "frame_offset"});
}

TEST_CASE("a run too short for its percentile says so") {
  check_mentions(Run().sent(999, 500, 10).table(), {"budget met", "too short to measure p99.9"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
