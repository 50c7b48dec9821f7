#include "rtc/model/compression/partition.hpp"

#include <cmath>
#include <numeric>

#include "rtc/model/compression/low_rank.hpp"
#include "rtc/model/packed/band_plan.hpp"

namespace tau0::compression {
namespace {

using algebra::Dense;
using Blocks = std::vector<MatrixBlock>;

constexpr Leaves row_leaves{4 * panel_rows, 4 * panel_rows};  // What an engine multiplies at once.
constexpr Leaves column_leaves{128, 1};
constexpr std::size_t most_merged = 4;

std::size_t entries_of(std::span<const MatrixBlock> blocks) {
  return std::transform_reduce(blocks.begin(), blocks.end(), std::size_t{0}, std::plus(),
                               std::mem_fn(&MatrixBlock::entries));
}

/// Works on the matrix in its new order.
struct BlockMaker {
  const Matrix& matrix;
  const CompressedMatrix& order;
  Precision entries;

  [[nodiscard]] Dense gather(Interval rows, Interval columns) const {
    Dense part(rows.count, columns.count);
    for (std::size_t r = 0; r < rows.count; ++r) {
      for (std::size_t c = 0; c < columns.count; ++c)
        part(r, c) = matrix.at(order.actuator_of_row[rows.first + r], order.slope_of_column[columns.first + c]);
    }
    return part;
  }

  [[nodiscard]] std::vector<float> round(std::span<const double> values) const {
    std::vector<float> result(values.size());
    std::ranges::transform(values, result.begin(), [&](double value) { return rounded(value, entries); });
    return result;
  }

  /// The halves come first, and one block replaces theirs if it is smaller. Dense blocks get no values yet.
  // NOLINTNEXTLINE(misc-no-recursion): as deep as the clusters.
  [[nodiscard]] Blocks cut(const Cluster& rows, const Cluster& columns, double allowed_per_entry) const {
    const bool halves_rows =
        !rows.halves.empty() && (columns.halves.empty() || rows.places.count >= columns.places.count);
    Blocks blocks;
    for (const Cluster& half : halves_rows ? rows.halves : columns.halves) {
      Blocks part = cut(halves_rows ? half : rows, halves_rows ? columns : half, allowed_per_entry);
      std::ranges::move(part, std::back_inserter(blocks));
    }
    const std::size_t area = std::size_t{rows.places.count} * columns.places.count;
    if (rows.halves.empty() && columns.halves.empty()) {
      blocks.push_back({rows.places, columns.places});
    } else if (blocks.size() > most_merged || blocks.empty() || entries_of(blocks) == area) {
      return blocks;  // What has not merged so far will not now.
    }
    const auto factors = factorise(gather(rows.places, columns.places), allowed_per_entry * static_cast<double>(area),
                                   (entries_of(blocks) - 1) / (rows.places.count + columns.places.count));
    if (!factors) return blocks;
    if (factors->right.empty()) return {};
    return {{rows.places, columns.places, static_cast<std::uint32_t>(factors->right.rows),
             round(algebra::transpose(factors->left).values), round(factors->right.values)}};
  }

  /// No sensor sees piston, so an error in it would add up for ever. This block of rank 1 cancels the others' error in
  /// each column's sum over a mirror. An actuator that the matrix never moves takes no part.
  [[nodiscard]] std::optional<MatrixBlock> piston_correction(Interval rows, Interval columns,
                                                             std::span<const MatrixBlock> blocks) const {
    std::vector<double> missing(columns.count);
    std::vector<double> is_used(rows.count);
    for (std::uint32_t r = 0; r < rows.count; ++r) {
      const Dense row = gather({rows.first + r, 1}, columns);
      std::ranges::transform(missing, row.values, missing.begin(), std::plus());
      is_used[r] = std::ranges::any_of(row.values, [](double value) { return value != 0; }) ? 1 : 0;
    }
    for (const MatrixBlock& block : blocks) {
      Dense sums(1, block.width());
      for (std::size_t i = 0; i < block.left.size(); ++i) sums.values[i % block.width()] += block.left[i];
      const std::vector<double> right(block.right.begin(), block.right.end());
      if (block.rank > 0) sums = algebra::product(sums, {right, block.columns.count});
      for (std::size_t c = 0; c < block.columns.count; ++c)
        missing[block.columns.first - columns.first + c] -= sums.values[c];
    }
    const double length = std::sqrt(algebra::dot(missing, missing));
    const double share = length > 0 ? std::exp2(std::round(std::log2(length / algebra::dot(is_used, is_used)))) : 0;
    if (!std::isnormal(static_cast<float>(share))) return std::nullopt;
    algebra::scale(missing, 1 / (share * algebra::dot(is_used, is_used)));
    algebra::scale(is_used, share);
    return MatrixBlock{rows, columns, 1, round(is_used), round(missing)};
  }

  /// Gives the dense blocks their values, and adds the correction.
  void complete(Interval rows, Interval columns, Blocks& blocks) const {
    for (MatrixBlock& block : blocks) {
      if (block.rank == 0) block.left = round(gather(block.rows, block.columns).values);
    }
    if (auto correction = piston_correction(rows, columns, blocks)) blocks.push_back(std::move(*correction));
  }
};

}  // namespace

std::vector<SlopeGroup> slope_groups(const System& system) {
  const BandPlan plan(system, {});
  std::vector<std::uint32_t> slope_of_column(plan.padded_columns);
  for (std::uint32_t slope = 0; slope < plan.column_of_slope.size(); ++slope)
    slope_of_column[plan.column_of_slope[slope]] = slope;
  std::vector<SlopeGroup> groups;
  for (const Band& band : plan.bands) {
    if (groups.empty() || groups.back().sensor != band.sensor || groups.back().rows != band.rows)
      groups.push_back({band.sensor, band.rows});
    std::copy_n(&slope_of_column[band.first_column], band.columns, std::back_inserter(groups.back().slopes));
  }
  return groups;
}

Partitioner::Partitioner(const System& system, const Matrix& matrix) : system_(system), matrix_(matrix) {
  const Positions positions = find_positions(system, matrix);
  std::vector<std::uint32_t>& rows = order_.actuator_of_row;
  std::vector<float> room(matrix.slopes());
  for (const Mirror& mirror : system.mirrors) {
    const Interval places{static_cast<std::uint32_t>(rows.size()), mirror.actuators};
    mean_squares_.resize(mean_squares_.size() + system.sensors.size());
    const std::span<double> means = std::span(mean_squares_).last(system.sensors.size());
    for (std::uint32_t a = places.first; a < places.end(); ++a) {
      rows.push_back(a);
      const std::span<const float> row = matrix.rows(a, room);
      for (std::size_t s = 0; s < means.size(); ++s) {
        const std::span<const float> part = row.subspan(system.first_slope(s), system.sensors[s].slope_count());
        means[s] += std::transform_reduce(part.begin(), part.end(), 0.0, std::plus(), [](double x) { return x * x; }) /
                    static_cast<double>(part.size() * mirror.actuators);
      }
    }
    mirrors_.push_back(bisect(rows, places, positions.actuators, row_leaves));
  }
  std::vector<std::uint32_t>& columns = order_.slope_of_column;
  for (const SlopeGroup& group : slope_groups(system)) {
    const Interval places{static_cast<std::uint32_t>(columns.size()), static_cast<std::uint32_t>(group.slopes.size())};
    columns.insert(columns.end(), group.slopes.begin(), group.slopes.end());
    groups_.push_back({group.sensor, bisect(columns, places, positions.slopes, column_leaves)});
  }
}

CompressedMatrix Partitioner::partition(double error, Precision entries, std::size_t most_bytes,
                                        const std::function<void(double)>& progress) const {
  const BlockMaker maker{matrix_, order_, entries};
  std::vector<Blocks> parts;  // By group and then mirror.
  // An engine pads the factors, and the corrections of piston come on top. With few actuators that outweighs any gain.
  const std::size_t overhead = (40 * matrix_.slopes() + matrix_.outputs() * groups_.size()) * size_of(entries);
  std::size_t bytes = 0;
  for (const auto& [sensor, columns] : groups_) {
    for (std::size_t m = 0; m < mirrors_.size(); ++m) {
      const double allowed = error * error * mean_squares_[m * system_.sensors.size() + sensor];
      bytes += entries_of(parts.emplace_back(maker.cut(mirrors_[m], columns, allowed))) * size_of(entries);
      if (bytes + overhead > most_bytes) return {};
    }
    progress(columns.places.end() / static_cast<double>(matrix_.slopes()));
  }
  if (bytes == 0) return {};
  CompressedMatrix result = order_;
  result.entries = entries;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    maker.complete(mirrors_[i % mirrors_.size()].places, groups_[i / mirrors_.size()].cluster.places, parts[i]);
    std::ranges::move(parts[i], std::back_inserter(result.blocks));
  }
  return result;
}

}  // namespace tau0::compression
