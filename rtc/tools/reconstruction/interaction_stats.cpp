#include "rtc/tools/reconstruction/interaction_stats.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/tools/reconstruction/structure.hpp"

namespace tau0::reconstruction {
namespace {

/// Drops the slopes that are all zero, and gives each column's sum of squares.
std::vector<double> column_powers(const Interaction& interaction, std::vector<std::size_t>& slopes,
                                  std::span<const std::size_t> columns) {
  std::vector<double> powers(interaction.actuators);
  std::erase_if(slopes, [&](std::size_t slope) {
    bool is_zero = true;
    for (const std::size_t column : columns) {
      const double value = interaction.at(slope, column);
      if (!std::isfinite(value)) {
        throw InputError(
            fmt::format("the interaction matrix has {} for slope {} and actuator {}, but needs finite values", value,
                        slope, column),
            "measure it again, or leave that slope or actuator out");
      }
      powers[column] += value * value;
      is_zero = is_zero && value == 0;
    }
    return is_zero;
  });
  return powers;
}

/// Estimates the noise of an entry. An actuator moves few slopes, so most entries of a zonal matrix are noise alone.
/// Nothing for a matrix that is not so.
std::optional<double> background_of(const Interaction& interaction, std::span<const std::size_t> slopes,
                                    std::span<const std::size_t> columns) {
  constexpr std::size_t most_samples = 200'000;
  if (slopes.size() < least_slopes_to_judge) return std::nullopt;
  const std::size_t entries = slopes.size() * columns.size();
  std::size_t step = 1 + entries / most_samples;
  while (std::gcd(step, columns.size()) != 1) ++step;
  std::vector<double> sizes;
  for (std::size_t i = 0; i < entries; i += step)
    sizes.push_back(std::abs(interaction.at(slopes[i / columns.size()], columns[i % columns.size()])));
  const auto moment = [&](int power) {
    const auto add = [&](double sum, double size) { return sum + std::pow(size, power); };
    return std::accumulate(sizes.begin(), sizes.end(), 0.0, add) / static_cast<double>(sizes.size());
  };
  const double background = median(sizes) / normal_quartile;
  const bool has_peaks = moment(2) > 4 * background * background || moment(4) > 10 * moment(2) * moment(2);
  // High Zernike modes have peaks too, at the rim, and noisy slopes have them in every column.
  return has_peaks && is_local(interaction, slopes, columns) ? std::optional(background) : std::nullopt;
}

}  // namespace

std::vector<std::size_t> all_but(std::size_t count, std::span<const std::size_t> list, const std::string& kind) {
  std::vector<bool> is_listed(count);
  for (const std::size_t index : list) {
    if (index >= count)
      throw InputError(fmt::format("there is no {} {}: they count from 0 to {}", kind, index, count - 1));
    is_listed[index] = true;
  }
  std::vector<std::size_t> others;
  for (std::size_t index = 0; index < count; ++index) {
    if (!is_listed[index]) others.push_back(index);
  }
  return others;
}

InteractionStats inspect(const Interaction& interaction, const InteractionMetadata& metadata, bool is_zonal) {
  InteractionStats found{.slopes = all_but(interaction.slopes, metadata.unused_slopes, "slope")};
  const std::vector<std::size_t> columns = all_but(interaction.actuators, metadata.unused_actuators, "actuator");
  if (found.slopes.empty() || columns.empty())
    throw InputError(fmt::format("every {} is left out", columns.empty() ? "actuator" : "slope"));
  const std::vector<double> powers = column_powers(interaction, found.slopes, columns);
  if (found.slopes.empty()) {
    throw InputError("the interaction matrix is all zero: the mirror did not move, or the sensor had no light",
                     "check both, and measure it again");
  }
  std::vector<std::size_t> moving = columns;
  std::erase_if(moving, [&](std::size_t column) { return powers[column] == 0; });
  const auto background = is_zonal ? background_of(interaction, found.slopes, moving) : std::nullopt;
  found.is_sparse = background.has_value();
  found.noise = metadata.noise.value_or(background.value_or(0));

  // Columns of exact zeros mean that the measurement has marked the dead actuators, which is better than an estimate.
  const double noise = moving.size() < columns.size() ? metadata.noise.value_or(0) : found.noise;
  // Noise alone gives a column the power of a χ² variable. Allow it five standard deviations.
  const auto count = static_cast<double>(found.slopes.size());
  const double least_power =
      std::max(noise * noise * (count + 5 * std::sqrt(2 * count)), 1e-10 * median(picked(powers, moving)));
  for (const std::size_t column : columns) {
    const bool is_live = powers[column] > least_power;
    (is_live ? found.live : found.dead).push_back(column);
    if (is_live) found.responses.push_back(std::sqrt(powers[column]));
  }
  if (found.live.empty()) {
    throw InputError(fmt::format("the interaction matrix is only noise: no actuator stands out of {:.3g} an entry; the "
                                 "mirror did not move, or too little",
                                 found.noise),
                     "check the mirror, and measure it again with a larger amplitude or more frames");
  }
  return found;
}

algebra::Dense live_block(const Interaction& interaction, const InteractionStats& stats, std::size_t first,
                          std::size_t most) {
  algebra::Dense block(std::min(most, stats.slopes.size() - first), stats.live.size());
  for (std::size_t row = 0; row < block.rows; ++row) {
    for (std::size_t column = 0; column < block.columns; ++column)
      block(row, column) = interaction.at(stats.slopes[first + row], stats.live[column]);
  }
  return block;
}

}  // namespace tau0::reconstruction
