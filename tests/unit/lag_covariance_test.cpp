#include "rtc/tools/prediction/lag_covariance.hpp"

#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::prediction {
namespace {

TEST_CASE("the sums over a window's lags are those of the whole windows in each run, beside a large offset") {
  constexpr std::uint32_t window = 7;
  testing::Random random(1);
  Runs runs;
  for (const std::size_t frames : {7U, 58U, 59U, 201U})
    runs.push_back({3, testing::scatter(random, 3 * frames, 999, 1001)});
  LagCovariance covariance({runs[0], runs[1], runs[2]}, window);
  covariance.add({{runs[3]}, window});

  const auto summed = [&](Term one, Term other) {
    double sum = 0;
    for (const Series& run : runs) {
      for (std::size_t n = window - 1; n < run.frames(); ++n)
        sum += double{run.rows(n - one.lag)[one.signal]} * run.rows(n - other.lag)[other.signal];
    }
    return sum;
  };
  const std::vector<Term> terms{{2, 6}, {0, 0}, {1, 3}, {0, 3}, {2, 1}};
  const algebra::Dense sums = covariance.among(terms);
  for (std::size_t i = 0; i < sums.values.size(); ++i)
    CHECK(std::abs(sums.values[i] - summed(terms[i / terms.size()], terms[i % terms.size()])) < 1e-4);
  CHECK(std::abs(covariance.between(1, 3)(2, 0) - summed({2, 1}, {0, 3})) < 1e-4);
}

}  // namespace
}  // namespace tau0::prediction
