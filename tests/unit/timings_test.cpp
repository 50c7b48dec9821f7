// What is kept of a long run: the timeline, the curves and the file of timings.
#include <algorithm>
#include <numeric>

#include "rtc/base/clock.hpp"
#include "rtc/formats/report/curves.hpp"
#include "rtc/formats/report/timing_file.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

FrameTiming timing_at(std::uint32_t frame, std::int64_t time_ns, std::int64_t compute_ns = 4000) {
  const std::int64_t computed_ns = time_ns + 500'000 + compute_ns;
  return {frame, 1, 3, Outcome::sent, 0, 0, 1, time_ns, time_ns + 500'000, computed_ns, computed_ns + 250};
}

/// Frames 0 to 9 in a file with room for 4.
std::string wrapped_timings(const Scratch& scratch) {
  TimingWriter writer(scratch / "timings.bin", 4);
  std::vector<FrameTiming> timings;
  timings.reserve(9);
  for (std::uint32_t frame = 0; frame < 9; ++frame) timings.push_back(timing_at(frame, frame * ns_per_ms));
  timings.push_back({9, 2, 3, Outcome::dropped_skipped, 1, 0, 0, 0, 0, 77});
  writer.append(std::span(timings).first(3));
  writer.append(std::span(timings).subspan(3), 5);
  writer.commit();
  return read_text(scratch / "timings.bin");
}

TEST_SUITE_BEGIN("timings");

TEST_CASE("a year's timeline has few bins, every frame, and its one stall in place") {
  constexpr std::int64_t step_ns = 1000 * ns_per_s;
  Timeline timeline;
  for (std::uint32_t frame = 0; frame < 31'536; ++frame)
    timeline.add(timing_at(frame, frame * step_ns, frame == 777 ? 123'456 : 4000));
  const Curve curve = time_curve(timeline, LatencyOrigin::last_pixel);
  CHECK(curve.size() >= 256);
  CHECK(curve.size() <= 512);
  std::uint64_t frames = 0;
  for (const Timeline::Bin& bin : timeline.bins()) frames += bin.timed;
  CHECK(frames == 31'536);
  for (const auto& row : curve) {
    CHECK(row[1] == 4.25);
    CHECK(row[3] == (static_cast<std::int64_t>(row[0]) == 777 * step_ns / timeline.bin_ns() ? 123.706 : 4.25));
  }
}

TEST_CASE("the curves count every frame, and the tail ends at the exact maximum") {
  Histogram times;
  for (std::int64_t i = 0; i < 99'989; ++i) times.add(4000 + i % 1000);
  times.add(1'234'567);
  const Curve histogram = histogram_curve(times);
  CHECK(std::accumulate(histogram.begin(), histogram.end(), 0.0,
                        [](double sum, const auto& row) { return sum + row[1]; }) == 99'990);
  CHECK(histogram.front()[0] == 32);
  CHECK(histogram.back() == std::vector{164.0, 1.0});
  CHECK(tail_curve(times, 0).front()[0] == 1);
  CHECK(tail_curve(times, 0).back() == std::vector{99'990.0, 1234.567});
  CHECK(tail_curve(times, 10).back() == std::vector{9090.909, 1234.567});
  CHECK(tail_curve(times, 0).size() < 200);
}

TEST_CASE("the file keeps the newest timings, and they export a row for each frame") {
  const Scratch scratch;
  CHECK(wrapped_timings(scratch).size() == std::size_t{5} * 48);
  const TimingExport result = export_timings(scratch / "timings.bin", scratch / "out.csv");
  CHECK(result.frames == 5);
  CHECK(result.overwritten == 6);
  CHECK(result.missed == 5);
  const std::string text = read_text(scratch / "out.csv");
  CHECK(text.substr(text.find('\n') + 1) ==
        "6,1,sent,,0,3,6504000,6000000,500.000,4.000,0.250,504.250,4.250\n"
        "7,1,sent,,0,3,7504000,7000000,500.000,4.000,0.250,504.250,4.250\n"
        "8,1,sent,,0,3,8504000,8000000,500.000,4.000,0.250,504.250,4.250\n"
        "9,1,dropped,skipped,1,3,77,,,,,,\n"
        "10,1,dropped,skipped,1,3,77,,,,,,\n");
}

TEST_CASE("a damaged file of timings is refused by its cause, and leaves no CSV") {
  const Scratch scratch;
  const std::string whole = wrapped_timings(scratch);
  const auto refused = [&](const std::string& bytes, const std::string& cause) {
    const std::string path = scratch.write("bad.bin", bytes);
    check_mentions(input_error_of([&] { export_timings(path, scratch / "out.csv"); }), {"bad.bin", cause});
    CHECK_FALSE(std::filesystem::exists(scratch / "out.csv"));
  };
  const auto with_byte = [&](std::size_t at, char value) { return std::string(whole).replace(at, 1, 1, value); };
  export_timings(scratch.write("long.bin", with_byte(2 * 48 + 7, 1)), scratch / "long.csv");
  CHECK(read_text(scratch / "long.csv").ends_with("\n9,16777218,dropped,skipped,1,3,77,,,,,,\n"));
  refused("", "not a file of tau0's timings");
  refused(with_byte(8, 2), "found format 2");
  refused(with_byte(16, 0), "header is damaged");
  refused(whole.substr(0, 200), "found 3 of 4 records");
  refused(with_byte(48 + 12, 99), "frame 8 is damaged");
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
