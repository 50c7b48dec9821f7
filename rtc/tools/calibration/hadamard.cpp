#include "rtc/tools/calibration/hadamard.hpp"

#include <algorithm>
#include <bit>
#include <random>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/base/ranges.hpp"

namespace tau0::calibration {
namespace {

bool is_prime(std::size_t odd) {
  for (std::size_t factor = 3; factor * factor <= odd; factor += 2) {
    if (odd % factor == 0) return false;
  }
  return true;
}

void walsh_hadamard_transform(std::span<float> rows, std::size_t length) {
  for (std::size_t half = length; half < rows.size(); half *= 2) {
    for (std::size_t block = 0; block < rows.size(); block += 2 * half) {
      for (std::size_t at = block; at < block + half; ++at) {
        const float other = rows[at + half];
        rows[at + half] = rows[at] - other;
        rows[at] += other;
      }
    }
  }
}

}  // namespace

HadamardMatrix::HadamardMatrix(HadamardKind kind, std::size_t least_order) : order_(std::bit_ceil(least_order)) {
  if (kind == HadamardKind::sylvester) return;
  std::size_t prime = 3;
  while (prime + 1 < least_order || !is_prime(prime)) prime += 4;
  order_ = prime + 1;
  signs_.assign(prime, -1);
  for (std::size_t root = 1; root < prime; ++root) signs_[root * root % prime] = 1;
  // In Paley's order, each row is the last one shifted, so a mirror that creeps would mix neighbouring columns.
  places_ = indices_below(order_);
  std::ranges::shuffle(places_, std::mt19937(1));
}

float HadamardMatrix::at(std::size_t row, std::size_t column) const noexcept {
  if (signs_.empty()) return std::popcount(row & column) % 2 == 0 ? 1 : -1;
  const std::size_t prime = signs_.size();
  if (places_[row] == prime || places_[column] == prime) return 1;
  return signs_[(prime + places_[column] - places_[row]) % prime];
}

void HadamardMatrix::multiply_transposed(std::span<float> rows) const {
  constexpr std::size_t block_rows = 256;
  const std::size_t length = rows.size() / order_;
  if (signs_.empty()) return walsh_hadamard_transform(rows, length);
  const std::vector<float> factor(rows.begin(), rows.end());
  std::ranges::fill(rows, 0.0F);
  for (std::size_t first = 0; first < order_; first += block_rows) {
    const std::size_t count = std::min(block_rows, order_ - first);
    std::vector<float> block(count * order_);
    for (std::size_t i = 0; i < block.size(); ++i) block[i] = at(i % order_, first + i / order_);
    algebra::add_product(rows.subspan(first * length, count * length), {block, order_}, {factor, length});
  }
}

}  // namespace tau0::calibration
