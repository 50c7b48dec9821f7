#include "sim/preset_matrix.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <random>

#include "rtc/base/console.hpp"
#include "rtc/base/disk_cache.hpp"

namespace tau0::sim {
namespace {

constexpr double damping = 1e-3;
constexpr double curvature_penalty = 5e-4;
constexpr std::size_t least_cached_entries = 10'000'000;  // A smaller matrix takes a fraction of a second.

/// Each row is a stretch of one long random sequence. It is small enough that an open-ended loop stays within limits.
void for_each_random_row(const Preset& preset, const RowSink& take) {
  const std::size_t slopes = preset.slope_count();
  std::mt19937 random(preset.subapertures);
  const float bound = 0.01F / std::sqrt(static_cast<float>(slopes));
  std::uniform_real_distribution<float> entry(-bound, bound);
  std::vector<float> sequence(slopes + preset.actuator_count());
  for (float& value : sequence) value = entry(random);
  for (std::size_t a = 0; a < preset.actuator_count(); ++a) take(std::span(sequence).subspan(a, slopes));
}

// Kolmogorov turbulence has a spectrum of f^(−11/3), whose inverse is close to the f⁴ of a squared Laplacian. So the
// curvature is a sparse prior for it. It also damps waffle, which the sensor does not see.
LeastSquares problem_of(const Preset& preset) {
  const std::size_t actuators = preset.actuator_count();
  if (preset.matrix == PresetMatrix::regularised)
    return {actuators, sparse_interaction(preset), mirror_laplacian(preset), curvature_penalty, true};
  SparseMatrix identity(actuators);
  for (std::uint32_t a = 0; a < actuators; ++a) identity[a] = {{a, 1}};
  return {actuators, sparse_interaction(preset), std::move(identity), damping, false};
}

CacheKey cache_key_of(const LeastSquares& problem) {
  CacheKey key("least-squares-1");  // Raise the number when `solve` gives another result.
  const auto add = [&](const auto& value) { key.add(std::as_bytes(std::span(&value, 1))); };
  add(problem.actuators);
  add(problem.penalty);
  add(problem.is_piston_free);
  for (const SparseMatrix* matrix : {&problem.interaction, &problem.prior}) {
    add(matrix->size());
    for (const auto& row : *matrix) {
      add(row.size());
      key.add(std::as_bytes(std::span(row)));
    }
  }
  return key;
}

void solve_through_cache(const std::string& name, const LeastSquares& problem, const RowSink& take) {
  const CacheKey key = cache_key_of(problem);
  const std::size_t row_bytes = problem.interaction.size() * sizeof(float);
  const std::size_t total = problem.actuators * row_bytes;
  if (const auto cached = read_cached(key); cached && cached->size() == total) {
    std::vector<float> row(problem.interaction.size());
    for (std::size_t first = 0; first < total; first += row_bytes) {
      std::memcpy(row.data(), &(*cached)[first], row_bytes);
      take(row);
    }
    return;
  }
  std::vector<std::byte> bytes;
  bytes.reserve(total);
  std::size_t quarters = 0;
  solve(problem, [&](std::span<const float> row) {
    if (4 * bytes.size() >= quarters * total)
      tell(fmt::format("computing the reconstructor of {}: {}%", name, 25 * quarters++));
    bytes.insert(bytes.end(), std::as_bytes(row).begin(), std::as_bytes(row).end());
    take(row);
  });
  write_cached(key, bytes);
}

}  // namespace

void for_each_matrix_row(const Preset& preset, const RowSink& take) {
  if (preset.matrix == PresetMatrix::random) return for_each_random_row(preset, take);
  if (preset.actuator_count() * preset.slope_count() < least_cached_entries) return solve(problem_of(preset), take);
  solve_through_cache(preset.name, problem_of(preset), take);
}

}  // namespace tau0::sim
