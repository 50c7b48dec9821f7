#include "sim/optics/screen.hpp"

#include <algorithm>
#include <cmath>

#include "rtc/base/wide_vectors.hpp"
#include "rtc/formats/config/optics.hpp"
#include "sim/optics/arithmetic.hpp"

namespace tau0::sim {
namespace {

// A blur's standard deviation is 2^(step/2) of the finest grid's samples.
constexpr int first_step = -4;
constexpr int first_coarse_step = 4;         // From here on, a coarser grid costs a blur under 1% of its slopes.
constexpr double widest_outer_scales = 0.7;  // A wider blur would have e⁻¹⁹ of its weight.

/// The share of the spectrum for a blur of this width, and for those up to half a step away.
double variance_nm2(double width_m, double r0_m, double outer_scale_m) {
  constexpr double spectrum_constant = 0.022896;
  constexpr double gamma_of_11_sixths = 0.940656;
  const double t = std::pow(full_turn * width_m, 2);
  const double radians2 = spectrum_constant * std::pow(r0_m, -5.0 / 3) * std::numbers::pi * std::numbers::ln2 *
                          std::pow(t, 5.0 / 6) * std::exp(-t / (outer_scale_m * outer_scale_m)) / gamma_of_11_sixths;
  return radians2 * std::pow(r0_wavelength_m * 1e9 / full_turn, 2);
}

std::vector<float> gaussian_taps(double width, double variance) {
  const auto reach = static_cast<int>(std::ceil(3.5 * width));
  std::vector<float> taps;
  double power = 0;
  for (int i = -reach; i <= reach; ++i) {
    taps.push_back(static_cast<float>(std::exp(-i * i / (2 * width * width))));
    power += taps.back() * taps.back();
  }
  for (float& tap : taps) tap *= static_cast<float>(std::sqrt(std::sqrt(variance) / power));
  return taps;
}

/// sum[i] += Σ taps[k]·values[i + k·stride].
TAU0_WIDE_VECTORS void add_blurred(std::span<const float> taps, const float* values, std::size_t stride,
                                   std::span<float> sum) {
  for (const float tap : taps) {
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += tap * values[i];
    values += stride;
  }
}

/// What `refine` needs for a patch.
Patch coarser(const Patch& fine) {
  return {(fine.left >> 1) - 1, (fine.top >> 1) - 1, fine.side / 2 + 4};
}

/// By a cubic. `from` is at the coarse sample before the one that is at or before the fine one.
float between(const float* from, std::size_t stride, std::int64_t place) {
  return (place & 1) == 0 ? from[stride] : (9 * (from[stride] + from[2 * stride]) - from[0] - from[3 * stride]) / 16;
}

void refine(const Patch& coarse, Patch& fine) {
  std::vector<float> row(coarse.side);
  auto next = fine.path_nm.begin();
  const auto side = static_cast<std::int64_t>(fine.side);
  for (std::int64_t y = fine.top; y < fine.top + side; ++y) {
    const float* above = &coarse.path_nm[static_cast<std::size_t>((y >> 1) - 1 - coarse.top) * coarse.side];
    for (std::size_t i = 0; i < row.size(); ++i) row[i] = between(above + i, coarse.side, y);
    for (std::int64_t x = fine.left; x < fine.left + side; ++x)
      *next++ = between(&row[static_cast<std::size_t>((x >> 1) - 1 - coarse.left)], 1, x);
  }
}

}  // namespace

Screen::Screen(double r0_m, double outer_scale_m, double spacing_m, std::uint64_t key)
    : spacing_m_(spacing_m), octaves_(1) {
  for (int step = first_step; std::exp2(step / 2.0) * spacing_m < widest_outer_scales * outer_scale_m; ++step) {
    const int octave = step < first_coarse_step ? 0 : (step - first_coarse_step) / 2 + 1;
    double variance = variance_nm2(std::exp2(step / 2.0) * spacing_m, r0_m, outer_scale_m);
    if (step == first_step) variance /= 1 - std::exp2(-5.0 / 6);  // It is white, and stands for all finer ones.
    octaves_.resize(static_cast<std::size_t>(octave) + 1);
    octaves_.back().push_back({gaussian_taps(std::exp2(step / 2.0 - octave), variance),
                               draw(key, static_cast<std::uint64_t>(step - first_step))});
  }
}

void Screen::add_noise(const Blur& blur, Patch& patch) const {
  const std::size_t reach = blur.taps.size() / 2;
  std::vector<float> noise(patch.side + 2 * reach);
  std::vector<float> rows(noise.size() * patch.side);
  for (std::size_t y = 0; y < noise.size(); ++y) {
    const std::uint64_t row_key = draw(blur.key, static_cast<std::uint64_t>(patch.top) + y - reach);
    for (std::size_t x = 0; x < noise.size(); ++x)
      noise[x] = rng_.normal(draw(row_key, static_cast<std::uint64_t>(patch.left) + x - reach));
    add_blurred(blur.taps, noise.data(), 1, std::span(rows).subspan(y * patch.side, patch.side));
  }
  add_blurred(blur.taps, rows.data(), patch.side, patch.path_nm);
}

Patch Screen::patch(std::int64_t left, std::int64_t top, std::size_t side) const {
  std::vector<Patch> patches{{left, top, side}};
  while (patches.size() < octaves_.size()) patches.push_back(coarser(patches.back()));
  for (std::size_t octave = patches.size(); octave-- > 0;) {
    Patch& patch = patches[octave];
    patch.path_nm.resize(patch.side * patch.side);
    if (octave + 1 < patches.size()) refine(patches[octave + 1], patch);
    for (const Blur& blur : octaves_[octave]) add_noise(blur, patch);
  }
  return std::move(patches.front());
}

}  // namespace tau0::sim
