// Random numbers that depend on a key alone, so that a point of a turbulent layer or a pixel of a frame has the same
// ones whenever, and in whatever order, it is asked for.
#pragma once

#include <cstdint>
#include <span>

namespace tau0::sim {

/// The `index`th number of the SplitMix64 sequence that starts at `key`. It serves as a key in turn.
constexpr std::uint64_t draw(std::uint64_t key, std::uint64_t index) noexcept {
  std::uint64_t bits = key + (index + 1) * 0x9e37'79b9'7f4a'7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58'476d'1ce4'e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d0'49bb'1331'11eb;
  return bits ^ (bits >> 31);
}

/// Turns random bits into samples.
class CounterRng {
 public:
  CounterRng();

  /// From the low 16 bits. It has a variance of 1, and reaches 4.3.
  [[nodiscard]] float normal(std::uint64_t bits) const noexcept { return quantiles_[bits & 0xffff]; }
  /// From the other bits.
  [[nodiscard]] float poisson(float mean, std::uint64_t bits) const noexcept;

 private:
  std::span<const float> quantiles_;
};

}  // namespace tau0::sim
