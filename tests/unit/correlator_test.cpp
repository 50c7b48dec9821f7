// The streaming correlator against sums over all rows in double precision.
#include "rtc/tools/analysis/correlator.hpp"

#include <array>
#include <cmath>
#include <random>

#include "tests/support/testing.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t correlated_width = 5;
constexpr std::size_t break_every = 701;

using Series = std::vector<std::array<float, correlated_width>>;

/// Each column follows its neighbour by three rows, on an offset that dwarfs it.
Series drifting_series(std::size_t rows) {
  std::mt19937 random(5);
  std::normal_distribution<float> normal;
  Series series(rows);
  for (std::size_t n = 0; n < rows; ++n) {
    for (std::size_t i = 0; i < correlated_width; ++i)
      series[n][i] = normal(random) + (i > 0 && n >= 3 ? series[n - 3][i - 1] : 1000);
  }
  return series;
}

Correlator correlate(const Series& series, std::size_t lag) {
  std::vector<Cell> cells;
  cells.reserve(std::size_t{correlated_width} * correlated_width);
  for (std::uint32_t c = 0; c < correlated_width * correlated_width; ++c)
    cells.push_back(Cell{c / std::uint32_t{correlated_width}, c % std::uint32_t{correlated_width}});
  Correlator correlator(correlated_width, lag, cells, 100);
  for (std::size_t n = 0; n < series.size(); ++n) correlator.add(series[n], n % break_every != 0);
  correlator.finish();
  return correlator;
}

double plain_covariance(const Series& series, std::size_t lag, Cell cell, std::size_t first_row = 0) {
  double count = 0;
  double earlier = 0;
  double later = 0;
  double products = 0;
  for (std::size_t n = first_row; n < series.size(); ++n) {
    if (n % break_every < lag) continue;
    ++count;
    earlier += series[n - lag][cell.row];
    later += series[n][cell.column];
    products += double{series[n - lag][cell.row]} * series[n][cell.column];
  }
  return products / count - earlier * later / count / count;
}

}  // namespace

TEST_SUITE("correlator") {
  TEST_CASE("it gives the covariance at any lag and length, in at most 16 stretches") {
    for (const std::size_t rows : {450U, 1600U, 1650U, 300'000U}) {
      const Series series = drifting_series(rows);
      for (const std::size_t lag : {0U, 3U}) {
        const Correlator correlator = correlate(series, lag);
        CHECK(correlator.segments() >= 4);
        CHECK(correlator.segments() <= 16);
        const std::vector<double> found = correlator.covariances();
        for (std::size_t c = 0; c < found.size(); ++c)
          CHECK(std::abs(found[c] - plain_covariance(series, lag, correlator.cells()[c])) < 1e-3);
      }
    }
  }

  TEST_CASE("a stretch that is left out is that run of rows") {
    const Series series = drifting_series(4000);
    const Correlator correlator = correlate(series, 0);
    REQUIRE(correlator.segments() == 10);
    CHECK(std::abs(correlator.covariances(0)[7] - plain_covariance(series, 0, correlator.cells()[7], 400)) < 1e-4);
  }

  TEST_CASE("the jackknife of a mean is its standard error") {
    const std::vector<double> means_without{3, 8.0 / 3, 7.0 / 3, 2};  // Of 1, 2, 3 and 4.
    CHECK(std::abs(jackknife_error(means_without) - std::sqrt(5.0 / 3 / 4)) < 1e-12);
  }
}

}  // namespace tau0::analysis
