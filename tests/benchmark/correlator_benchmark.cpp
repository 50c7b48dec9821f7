// The covariance of vlt-sh's slopes as an analysis takes it, with its jackknife and noise, beside a bare ssyrk of the
// same frames in blocks of the same size. Both are timed in turn on one core, by processor time.
//
// correlator_benchmark [FRAMES]
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <random>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/tools/analysis/sensor_covariance.hpp"

namespace {

using namespace tau0;
using analysis::Block;

Sensor vlt_sensor() {
  Sensor sensor{.name = "wfs", .width = 240, .height = 240, .window = 6};
  for (int cell = 0; cell < 40 * 40; ++cell) {
    const auto [y, x] = std::div(cell, 40);
    const double radius = std::hypot(x - 19.5, y - 19.5);
    if (radius < 20 && radius > 2.8) sensor.subapertures.push_back(Point{6 * x, 6 * y});
  }
  return sensor;
}

template <class Work>
double seconds_of(Work work) {
  const std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

void compare(std::size_t blocks) {
  analysis::Loop loop;
  loop.system.sensors.push_back(vlt_sensor());
  Optics optics;
  optics.telescope = {.diameter_m = 8, .obstruction = 0.14};
  optics.sensors.emplace_back().pixel_arcsec = 0.5;
  const std::size_t width = loop.system.slope_count();
  std::vector<float> slopes(Block::most_frames * width);
  std::mt19937 random(1);
  std::ranges::generate(slopes, [&] { return std::normal_distribution<float>()(random); });
  const Block block{.frames = Block::most_frames, .follows = true, .slopes = slopes, .open_slopes = slopes};

  fmt::print("{}; {} slopes, {} frames\n", algebra::load_library(), width, blocks * block.frames);
  std::vector<double> shares;
  for (int round = 0; round < 5; ++round) {
    std::vector<float> matrix(width * width);
    analysis::SensorCovariance covariance(analysis::Lenslets(loop, optics, 0));
    double bare_s = 0;
    double ours_s = 0;
    for (std::size_t b = 0; b < blocks; ++b) {
      bare_s += seconds_of([&] { algebra::add_gram(matrix, {slopes, width}); });
      ours_s += seconds_of([&] { covariance.add(block); });
    }
    const double to_us = 1e6 / static_cast<double>(blocks * block.frames);
    fmt::print("bare syrk {:.1f} µs a frame, correlator {:.1f}\n", bare_s * to_us, ours_s * to_us);
    shares.push_back(bare_s / ours_s);
  }
  std::ranges::sort(shares);
  fmt::print("the correlator runs at {:.0f}% of a bare syrk ({:.0f} to {:.0f}%)\n", 100 * shares[2], 100 * shares[0],
             100 * shares[4]);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    compare(std::max<std::size_t>(1, (argc > 1 ? std::stoul(argv[1]) : 30'000) / Block::most_frames));
    return 0;
  } catch (const std::exception& error) {
    static_cast<void>(std::fputs(error.what(), stderr));
    return 1;
  }
}
