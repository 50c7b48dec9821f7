// The Hadamard matrices of a calibration.
#include "rtc/tools/calibration/hadamard.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <tuple>

namespace tau0::calibration {
namespace {

TEST_SUITE("hadamard") {
  TEST_CASE("the transpose undoes the matrix") {
    for (const auto& [kind, least, order] : {std::tuple{HadamardKind::sylvester, 243U, 256U},
                                             {HadamardKind::paley, 4U, 4U},
                                             {HadamardKind::paley, 402U, 420U}}) {
      const HadamardMatrix matrix(kind, least);
      REQUIRE(matrix.order() == order);
      std::vector<float> rows(matrix.order() * order);
      std::vector<float> wanted(rows.size());
      for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = matrix.at(i / order, i % order);
      for (std::size_t i = 0; i < order; ++i) wanted[i * order + i] = static_cast<float>(order);
      matrix.multiply_transposed(rows);
      CHECK(rows == wanted);
    }
  }

  TEST_CASE("Paley's matrix spreads a cubic error over all columns") {
    const auto largest_error = [](HadamardKind kind) {
      const HadamardMatrix matrix(kind, 402);
      std::vector<float> errors(matrix.order());
      for (std::size_t i = 0; i < errors.size(); ++i)
        errors[i] = matrix.at(i, 40) * matrix.at(i, 41) * matrix.at(i, 62);
      matrix.multiply_transposed(errors);
      const auto [lowest, highest] = std::ranges::minmax(errors);
      return std::max(-lowest, highest) / static_cast<double>(matrix.order());
    };
    CHECK(largest_error(HadamardKind::sylvester) == 1);
    CHECK(largest_error(HadamardKind::paley) < 2.5 / std::sqrt(420));
  }
}

}  // namespace
}  // namespace tau0::calibration
