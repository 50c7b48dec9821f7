#include "rtc/model/compressed_matrix.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "rtc/base/error.hpp"

namespace tau0 {
namespace {

constexpr float array_version = 1;

/// sums += factors·values, where each value is a row of `vectors` numbers.
void add_weighted(std::span<const float> factors, const double* values, std::size_t vectors, double* __restrict sums) {
  for (const double factor : factors) {
    for (std::size_t v = 0; v < vectors; ++v) sums[v] += factor * values[v];
    values += vectors;
  }
}

class ArrayReader {
 public:
  explicit ArrayReader(std::span<const float> array) : rest_(array) {}

  static void require(bool holds) {
    if (!holds) throw InputError("the compressed matrix is damaged, or is of another system");
  }
  [[nodiscard]] bool is_done() const noexcept { return rest_.empty(); }

  std::vector<float> values(std::size_t count) {
    require(count <= rest_.size());
    const std::span<const float> taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return {taken.begin(), taken.end()};
  }
  std::uint32_t whole(std::size_t most) {
    const float value = values(1)[0];
    require(value >= 0 && value <= static_cast<float>(most) && value == std::floor(value));
    return static_cast<std::uint32_t>(value);
  }
  std::vector<std::uint32_t> order(std::size_t count) {
    std::vector<std::uint32_t> members(count);
    std::vector<int> uses(count);
    for (std::uint32_t& member : members) require(uses[member = whole(count - 1)]++ == 0);
    return members;
  }
  Interval interval(std::size_t size) {
    const std::uint32_t first = whole(size - 1);
    const Interval result{first, whole(size - first)};
    require(result.count > 0);
    return result;
  }

 private:
  std::span<const float> rest_;
};

}  // namespace

std::size_t CompressedMatrix::bytes(const System& system) const noexcept {
  std::size_t count = is_dense() ? system.output_count() * system.slope_count() : 0;
  for (const MatrixBlock& block : blocks) count += block.entries();
  return count * size_of(entries);
}

std::string CompressedMatrix::form() const {
  return fmt::format("{} {}", is_dense() ? "dense" : "low-rank", name_of(entries));
}

std::string CompressedMatrix::summary(const System& system) const {
  return fmt::format("{}, {} bytes in place of {}, with an error of {:.2g}", form(), bytes(system),
                     CompressedMatrix().bytes(system), error);
}

std::vector<double> CompressedMatrix::times(std::span<const double> slopes, std::size_t vectors, std::size_t first,
                                            std::size_t end) const {
  std::vector<double> columns(slopes.size());
  for (std::size_t c = 0; c < slope_of_column.size(); ++c)
    std::copy_n(&slopes[slope_of_column[c] * vectors], vectors, &columns[c * vectors]);
  std::vector<double> product(actuator_of_row.size() * vectors);
  for (const MatrixBlock& block : blocks) {
    if (const std::size_t slope = slope_of_column[block.columns.first]; slope < first || slope >= end) continue;
    const double* inputs = &columns[block.columns.first * vectors];
    std::vector<double> coefficients(block.rank * vectors);
    for (std::size_t k = 0; k < block.rank; ++k) {
      add_weighted(std::span(block.right).subspan(k * block.columns.count, block.columns.count), inputs, vectors,
                   &coefficients[k * vectors]);
    }
    for (std::size_t r = 0; r < block.rows.count; ++r) {
      add_weighted(std::span(block.left).subspan(r * block.width(), block.width()),
                   block.rank == 0 ? inputs : coefficients.data(), vectors,
                   &product[actuator_of_row[block.rows.first + r] * vectors]);
    }
  }
  return product;
}

std::vector<float> CompressedMatrix::to_array() const {
  std::vector<float> array{array_version, static_cast<float>(8 * size_of(entries)), static_cast<float>(error)};
  const auto append = [&](const auto& values) {
    for (const auto value : values) array.push_back(static_cast<float>(value));
  };
  append(actuator_of_row);
  append(slope_of_column);
  for (const MatrixBlock& block : blocks) {
    append(std::array{block.rows.first, block.rows.count, block.columns.first, block.columns.count, block.rank});
    append(block.left);
    append(block.right);
  }
  return array;
}

CompressedMatrix CompressedMatrix::from_array(std::span<const float> array, const System& system) {
  ArrayReader reader(array);
  const std::vector<float> head = reader.values(3);
  ArrayReader::require(head[0] == array_version && (head[1] == 16 || head[1] == 32));
  CompressedMatrix matrix{head[1] == 16 ? Precision::f16 : Precision::f32, head[2]};
  if (reader.is_done()) return matrix;
  matrix.actuator_of_row = reader.order(system.output_count());
  matrix.slope_of_column = reader.order(system.slope_count());
  std::vector<std::size_t> sensor_of_slope;
  for (std::size_t s = 0; s < system.sensors.size(); ++s) sensor_of_slope.resize(system.first_slope(s + 1), s);
  do {
    MatrixBlock& block = matrix.blocks.emplace_back();
    block.rows = reader.interval(system.output_count());
    block.columns = reader.interval(system.slope_count());
    block.rank = reader.whole(block.columns.count);
    block.left = reader.values(block.rows.count * block.width());
    block.right = reader.values(std::size_t{block.rank} * block.columns.count);
    const auto slopes = std::span(matrix.slope_of_column).subspan(block.columns.first, block.columns.count);
    for (const std::uint32_t slope : slopes) ArrayReader::require(sensor_of_slope[slope] == sensor_of_slope[slopes[0]]);
  } while (!reader.is_done());
  return matrix;
}

}  // namespace tau0
