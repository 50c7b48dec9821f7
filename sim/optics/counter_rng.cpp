#include "sim/optics/counter_rng.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "sim/optics/arithmetic.hpp"

namespace tau0::sim {
namespace {

std::vector<float> normal_quantiles() {
  constexpr std::size_t half = 1 << 15;
  std::vector<float> quantiles(2 * half);
  double value = 0;
  for (std::size_t i = 0; i < half; ++i) {
    const double share = (static_cast<double>(i) + 0.5) / half;
    double step = 1;
    while (std::abs(step) > 1e-4) {  // Newton's method, from the quantile before.
      step = (share - std::erf(value / std::numbers::sqrt2)) * std::sqrt(full_turn) / 2 * std::exp(value * value / 2);
      value += step;
    }
    quantiles[half + i] = static_cast<float>(value);
    quantiles[half - 1 - i] = static_cast<float>(-value);
  }
  return quantiles;
}

}  // namespace

CounterRng::CounterRng() {
  static const std::vector<float> quantiles = normal_quantiles();
  quantiles_ = quantiles;
}

float CounterRng::poisson(float mean, std::uint64_t bits) const noexcept {
  constexpr float many = 12;
  if (!(mean > 0)) return 0;
  if (mean >= many) {
    // Cornish and Fisher's expansion, which gives a normal sample the right skew.
    const float z = normal(bits >> 16);
    return std::max(0.0F, std::rint(mean + std::sqrt(mean) * z + (z * z - 1) / 6));
  }
  float left = static_cast<float>(bits >> 40) * 0x1p-24F;
  if (left < 0.999F - mean) return 0;  // As in most pixels. It is below exp(−mean), which is slow.
  float chance = std::exp(-mean);
  int count = 0;
  while (left >= chance && chance > 0x1p-24F) {
    left -= chance;
    chance *= mean / static_cast<float>(++count);
  }
  return static_cast<float>(count);
}

}  // namespace tau0::sim
