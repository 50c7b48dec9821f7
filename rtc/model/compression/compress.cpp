#include "rtc/model/compression/compress.hpp"

#include <fmt/format.h>

#include <mutex>

#include "rtc/base/clock.hpp"
#include "rtc/base/console.hpp"
#include "rtc/base/disk_cache.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/model/compression/partition.hpp"
#include "rtc/model/compression/test_slopes.hpp"
#include "rtc/model/packed/piston.hpp"

namespace tau0 {
namespace {

using namespace compression;

// Shares of the tolerance.
constexpr double accepted_share = 0.7;  // A run has more frames than there are test slopes, and some will be worse.
constexpr double first_share = 0.5;     // For the Frobenius norm, which stands for a mean over white slopes.

constexpr int most_attempts = 2;          // In each precision.
constexpr double worthwhile_share = 0.8;  // Of the dense bytes. Blocks take a little longer for each byte.
constexpr std::size_t least_cached_entries = 1'000'000;

/// The form depends on all of this. The name changes with the method, so that a better one is not hidden by the cache.
CacheKey cache_key(const System& system, const Matrix& matrix) {
  CacheKey key("compressed-3");
  const auto add = [&](const auto& values) { key.add(std::as_bytes(std::span(values))); };
  add(std::array{system.tolerance});
  for (const Mirror& mirror : system.mirrors) add(std::array{mirror.actuators, mirror.removes_piston ? 1U : 0U});
  for (const Sensor& sensor : system.sensors) add(sensor.subapertures);
  for (const SlopeGroup& group : slope_groups(system)) {
    add(std::array{group.sensor, group.slopes.size()});
    add(group.slopes);
  }
  std::vector<float> room(panel_rows * matrix.slopes());
  for (std::size_t first = 0; first < matrix.outputs(); first += panel_rows) {
    const std::size_t rows = std::min<std::size_t>(panel_rows, matrix.outputs() - first);
    add(matrix.rows(first, std::span(room).first(rows * matrix.slopes())));
  }
  return key;
}

/// Nothing if the matrix will do as it is.
std::optional<Matrix> in_memory_without_piston(const System& system, const Matrix& matrix) {
  if (!matrix.stored().empty() && std::ranges::none_of(system.mirrors, &Mirror::removes_piston)) return std::nullopt;
  require_memory(static_cast<double>(matrix.outputs() * matrix.slopes() * sizeof(float)), "compressing the matrix",
                 R"("precision": "f16" needs half as much)");
  Matrix copy(matrix.outputs(), matrix.slopes());
  PistonRemover(BandPlan(system, {}), matrix).rows(0, copy.stored());
  return copy;
}

/// Rounding to f16 gives about 2·10⁻⁴. More comes from terms that cancel, and that varies widely between frames.
CompressedMatrix dense_form(double half_precision_error, double tolerance) {
  const double margin = 2 * std::max(half_precision_error - 2.5e-4, 0.0);
  if (half_precision_error + margin <= tolerance) return {Precision::f16, half_precision_error};
  return {Precision::f32};
}

CompressedMatrix choose_form(const System& system, const Matrix& matrix) {
  std::int64_t told_ns = now_ns();
  const auto tell_progress = [&](double share) {
    if (now_ns() - told_ns < ns_per_s) return;
    told_ns = now_ns();
    tell(fmt::format("compressing the matrix: {:.0f}%", 100 * share));
  };
  const TestSlopes tests(system, matrix);
  const double rounding = tests.half_precision_error();
  CompressedMatrix dense = dense_form(rounding, system.tolerance);
  const auto most_bytes = static_cast<std::size_t>(worthwhile_share * static_cast<double>(dense.bytes(system)));
  tell_progress(0);

  const Partitioner partitioner(system, matrix);
  for (const Precision entries : {Precision::f16, Precision::f32}) {
    if (entries == Precision::f16 && rounding > accepted_share * system.tolerance) continue;
    double truncation = first_share * system.tolerance;
    for (int attempt = 0; attempt < most_attempts; ++attempt) {
      CompressedMatrix blocks = partitioner.partition(truncation, entries, most_bytes, tell_progress);
      if (blocks.is_dense()) return dense;
      blocks.error = tests.error_of(blocks);
      if (blocks.error <= accepted_share * system.tolerance) return blocks;
      truncation *= first_share * system.tolerance / blocks.error;
    }
  }
  return dense;
}

}  // namespace

CompressedMatrix compress(const System& system, const Matrix& matrix) {
  static std::mutex one_at_a_time;  // For the algebra.
  const std::scoped_lock lock(one_at_a_time);
  algebra::load_library();  // Even for a cached result, so that it is not loaded beside a running loop.
  const bool is_large = matrix.outputs() * matrix.slopes() >= least_cached_entries;
  const std::optional<CacheKey> key = is_large ? std::optional(cache_key(system, matrix)) : std::nullopt;
  if (const auto bytes = key ? read_cached(*key) : std::nullopt) {
    const std::span array(reinterpret_cast<const float*>(bytes->data()), bytes->size() / sizeof(float));
    CompressedMatrix cached = CompressedMatrix::from_array(array, system);
    tell("matrix: " + cached.summary(system) + ", from the cache");
    return cached;
  }
  CompressedMatrix result = [&] {
    const std::optional<Matrix> copy = in_memory_without_piston(system, matrix);
    return choose_form(system, copy ? *copy : matrix);
  }();
  if (key) {
    const std::vector<float> array = result.to_array();
    write_cached(*key, std::as_bytes(std::span(array)));
  }
  tell("matrix: " + result.summary(system));
  return result;
}

}  // namespace tau0
