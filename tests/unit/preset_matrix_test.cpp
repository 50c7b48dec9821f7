// The presets' reconstructors, against a dense solution and against what a mirror needs of them.
#include "sim/preset_matrix.hpp"

#include <cmath>
#include <filesystem>

#include "rtc/base/algebra/dense.hpp"
#include "tests/support/testing.hpp"

namespace tau0::sim {
namespace {

algebra::Dense dense_of(const SparseMatrix& sparse, std::size_t columns) {
  algebra::Dense dense(sparse.size(), columns);
  for (std::size_t i = 0; i < sparse.size(); ++i) {
    for (const SparseEntry& entry : sparse[i]) dense(i, entry.column) = entry.value;
  }
  return dense;
}

/// For each actuator, from its column and row on the grid.
std::vector<double> mirror_shape(const Preset& preset, const std::function<double(int, int)>& height) {
  const std::vector<float> mask = actuator_mask(preset);
  const auto side = static_cast<int>(preset.pitches) + 1;
  std::vector<double> shape;
  for (int i = 0; i < side * side; ++i) {
    if (mask[static_cast<std::size_t>(i)] != 0) shape.push_back(height(i % side - side / 2, i / side - side / 2));
  }
  return shape;
}

/// Astigmatism must come back, and piston must not. Nor must waffle, unless the sensor samples it more finely than the
/// mirror, and sees it.
void check_response(const Preset& preset) {
  const std::vector<double> smooth = mirror_shape(preset, [](int x, int y) { return x * y / 1000.0; });
  const std::vector<double> waffle = mirror_shape(preset, [](int x, int y) { return (x + y) % 2 == 0 ? 1 : -1; });
  std::vector<double> slopes;
  for (const auto& row : sparse_interaction(preset)) {
    double& slope = slopes.emplace_back();
    for (const auto& [a, response] : row) slope += response * (smooth[a] + waffle[a]);
  }
  std::vector<double> command;
  for_each_matrix_row(preset, [&](std::span<const float> row) {
    command.push_back(std::inner_product(row.begin(), row.end(), slopes.begin(), 0.0));
  });
  REQUIRE(command.size() == preset.actuator_count());
  CHECK(algebra::dot(command, smooth) / algebra::dot(smooth, smooth) == doctest::Approx(1).epsilon(0.02));
  if (preset.cells == preset.pitches)
    CHECK(std::abs(algebra::dot(command, waffle)) < 0.1 * algebra::dot(waffle, waffle));
  CHECK(std::abs(std::accumulate(command.begin(), command.end(), 0.0)) < 1e-3);
}

}  // namespace

TEST_SUITE("preset_matrix") {
  TEST_CASE("the banded solution is LAPACK's dense one, with and without piston") {
    const Preset& preset = find_preset("bench-sh");
    for (const bool is_piston_free : {false, true}) {
      const LeastSquares problem{241, sparse_interaction(preset), mirror_laplacian(preset), 1e-3, is_piston_free};
      algebra::Dense expected = dense_of(problem.interaction, 241);
      algebra::Dense normal = algebra::gram(expected);
      algebra::add_gram(normal, dense_of(problem.prior, 241),
                        1e-3 * algebra::dot(expected.values, expected.values) / 241);
      for (double& entry : normal.values) entry += is_piston_free ? 1e6 : 0;
      REQUIRE(algebra::divide_by_positive(expected, normal));
      std::size_t a = 0;
      double worst = 0;
      solve(problem, [&](std::span<const float> row) {
        for (std::size_t i = 0; i < row.size(); ++i) worst = std::max(worst, std::abs(row[i] - expected(i, a)));
        ++a;
      });
      CHECK(a == 241);
      CHECK(worst < 1e-6 * std::ranges::max(expected.values));
    }
  }

  TEST_CASE("an actuator that neither the sensor nor the prior sees is an error") {
    CHECK_THROWS_WITH(solve({2, {{{0, 1}}}, {}}, {}), doctest::Contains("undetermined"));
  }

  TEST_CASE("the ELT's mirror covers its pupil, and reaches less than three pitches beyond it") {
    const Preset& preset = find_preset("elt-scao-sh");
    const std::vector<double> radii = mirror_shape(preset, [](int x, int y) { return std::hypot(x, y); });
    CHECK(std::ranges::min(radii) > 0.285 * 40 - 3);
    CHECK(std::ranges::max(radii) < 40 + 3);
    // Of the 24 actuators within its reach, a subaperture on the grid's edge has 16.
    CHECK(std::ranges::all_of(sparse_interaction(preset), [](const auto& row) { return row.size() >= 16; }));
  }

  TEST_CASE("vlt-sh corrects a smooth shape, and neither waffle nor piston") {
    check_response(find_preset("vlt-sh"));
  }

  TEST_CASE("so do the ELT's matrices, which are computed once [slow]") {
    const std::filesystem::path cache = testing::variable("XDG_CACHE_HOME") + "/tau0/matrices";
    for (const char* name : {"elt-scao-sh", "elt-scao-pyramid"}) {
      remove_all(cache);
      check_response(find_preset(name));
      // A new entry would be renamed over this one, and leave the link alone with the old.
      const std::filesystem::path entry = *std::filesystem::directory_iterator(cache);
      create_hard_link(entry, cache / "link");
      check_response(find_preset(name));
      CHECK(hard_link_count(entry) == 2);
    }
  }
}

}  // namespace tau0::sim
