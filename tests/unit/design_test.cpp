// The choice of modal gains, on made-up modes whose best gains are known to be equal, or known to differ.
#include "rtc/tools/tuning/design.hpp"

#include <algorithm>
#include <random>

#include "tests/support/testing.hpp"

namespace tau0::tuning {
namespace {

constexpr std::size_t designed_modes = 60;

/// Each mode wanders by steps of its own rms, and is seen through white noise of rms 1.
Designer designer_for(const std::vector<float>& step_rms, unsigned seed, std::vector<double> trims = {}) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  analysis::FilterBank bank(step_rms.size(), 256, 1000);
  std::vector<float> turbulence(step_rms.size());
  std::vector<float> seen(step_rms.size());
  for (int frame = 0; frame < 3000; ++frame) {
    for (std::size_t mode = 0; mode < turbulence.size(); ++mode) {
      turbulence[mode] = 0.99F * turbulence[mode] + step_rms[mode] * normal(random);
      seen[mode] = turbulence[mode] + normal(random);
    }
    bank.add(seen);
  }
  const analysis::Spectra spectra = bank.spectra();
  TunableLaw law{
      {std::vector(step_rms.size(), Dynamics{Filter::integrator(0.01), 2}), std::vector(step_rms.size(), 0.1)},
      std::move(trims)};
  law.trims.resize(step_rms.size(), 1);
  return {spectra, std::vector<double>(spectra.channels()), {}, std::move(law), {}};
}

TEST_SUITE("design") {
  TEST_CASE("modes that differ only by chance get gains that serve the turbulence that follows") {
    const std::vector<float> steps(designed_modes, 0.1F);
    const Design best = designer_for(steps, 1).propose().best;
    const Designer later = designer_for(steps, 2);
    const double least = later.propose().single.variance;
    CHECK(later.assess(best.filter, best.gains).variance < 1.003 * least);
    // A Kalman filter on such a walk has a gain of 0.087.
    CHECK(std::ranges::count_if(best.gains, [](double gain) { return gain > 0.07 && gain < 0.1; }) >= 54);
  }

  TEST_CASE("a mode that differs from its neighbours keeps its own gain") {
    std::vector<float> steps(designed_modes, 0.1F);
    steps[0] = steps[30] = 0.5F;
    steps[45] = 0;
    const auto gains = designer_for(steps, 1).propose().best.gains;
    CHECK(gains[0] > 2.5 * gains[1]);
    CHECK(gains[30] > 2.5 * gains[31]);
    CHECK(gains[45] < 0.4 * gains[46]);
  }

  TEST_CASE(
      "a mode that is turned down gets the gain that suits it in full, and one that is turned up keeps its margin") {
    const std::vector<float> steps(designed_modes, 3);
    const auto plain = designer_for(steps, 1).propose().best.gains;
    const Proposal trimmed = designer_for(steps, 1, {0.5, 2, 0}).propose();
    const auto& gains = trimmed.best.gains;
    CHECK(plain[1] > 0.4);
    CHECK(gains[0] == plain[0]);
    CHECK(2 * gains[1] <= std::ranges::max(plain));
    CHECK(2 * gains[1] > 0.9 * plain[1]);
    CHECK(gains[2] == 0);
    CHECK(trimmed.best.variance <= trimmed.single.variance);
  }
}

}  // namespace
}  // namespace tau0::tuning
