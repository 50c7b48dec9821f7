// The simulated network's arithmetic, with no clock involved.
#include "sim/network.hpp"

#include <algorithm>
#include <set>

#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

constexpr net::Cut elt_frame{std::size_t{1600} * 1600 * 2, 8192, 32};

sim::FrameTransit cross(const sim::NetworkSettings& settings, double readout_us = 0, std::size_t link = 0) {
  sim::FrameTransit transit;
  sim::Network(settings, link).carry(elt_frame, {1600, readout_us}, transit);
  return transit;
}

double last_us(const sim::FrameTransit& transit) {
  return static_cast<double>(transit.arrivals.back().arrival_ns) / 1000;
}

TEST_SUITE_BEGIN("network");

TEST_CASE("the study's arithmetic: 1600² pixels take a millisecond on 40 Gb/s, and 130 km add 0.64 ms") {
  // 5,120,000 bytes of pixels are 1024 µs; the headers of 625 packets add 12.25.
  CHECK(sim::Network({.link_gbps = 40}, 0).transfer_us(elt_frame) == doctest::Approx(1036.25));
  CHECK(last_us(cross({.link_gbps = 40})) == doctest::Approx(1036.25));
  CHECK(last_us(cross({.link_gbps = 40, .fibre_km = 130})) == doctest::Approx(1036.25 + 637));
  CHECK(cross({.fibre_km = 130}, 500).delay_ns == 637'000);
}

TEST_CASE("a packet leaves when its last row has been read, and a fast link adds only the last one's time") {
  const sim::FrameTransit ideal = cross({}, 1599);
  CHECK(ideal.arrivals[0] == sim::PacketArrival{2000, 0});
  CHECK(ideal.arrivals.back() == sim::PacketArrival{1'599'000, 624});
  CHECK(last_us(cross({.link_gbps = 100}, 1599)) == doctest::Approx(1599 + 8290 * 8e-5));
}

TEST_CASE("the chances are as asked, and no packet comes before its time") {
  const sim::FrameTransit clean = cross({.link_gbps = 40});
  sim::Network network({.link_gbps = 40, .loss = 0.01, .reorder = 0.05, .duplicate = 0.02, .jitter_us = 50}, 0);
  double lost = 0;
  double doubled = 0;
  double overtaken = 0;
  std::set<std::int64_t> delays;
  sim::FrameTransit transit;
  for (int frame = 0; frame < 400; ++frame) {
    network.carry(elt_frame, {1600, 0}, transit);
    std::set<std::size_t> seen;
    for (const sim::PacketArrival& arrival : transit.arrivals) {
      if (!seen.empty() && arrival.packet < *seen.rbegin()) ++overtaken;
      if (!seen.insert(arrival.packet).second) ++doubled;
    }
    lost += static_cast<double>(625 - seen.size());
    delays.insert(transit.delay_ns - clean.delay_ns);
    CHECK(transit.is_whole == (seen.size() == 625));
    CHECK(std::ranges::is_sorted(transit.arrivals, {}, &sim::PacketArrival::arrival_ns));
    CHECK(std::ranges::all_of(transit.arrivals, [&](auto arrival) {
      return arrival.arrival_ns >= clean.arrivals[arrival.packet].arrival_ns;
    }));
  }
  CHECK(std::abs(lost / 250'000 / 0.01 - 1) < 0.1);
  CHECK(std::abs(doubled / 250'000 / 0.02 - 1) < 0.1);
  CHECK(std::abs(overtaken / 250'000 / 0.05 - 1) < 0.1);
  CHECK((*delays.begin() >= 0 && *delays.begin() < 2000));
  CHECK((*delays.rbegin() > 48'000 && *delays.rbegin() <= 50'000));
}

TEST_CASE("a seed repeats itself, and each link has its own luck") {
  const sim::NetworkSettings settings{.loss = 0.1, .seed = 7};
  CHECK(cross(settings).arrivals == cross(settings).arrivals);
  CHECK(cross(settings).arrivals != cross(settings, 0, 1).arrivals);
  CHECK(cross(settings).arrivals != cross({.loss = 0.1, .seed = 8}).arrivals);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
