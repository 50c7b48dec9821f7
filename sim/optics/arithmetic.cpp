#include "sim/optics/arithmetic.hpp"

#include "rtc/base/algebra/open_blas.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/wide_vectors.hpp"

namespace tau0::sim {
namespace {

using Sgemm = void(int, int, int, int, int, int, float, const float*, int, const float*, int, float, float*, int);

Sgemm* load_sgemm() {
  const algebra::OpenBlas library(algebra::OpenBlas::candidates().back(), RTLD_NODELETE);
  if (auto* sgemm = library.find<Sgemm>("cblas_sgemm")) return sgemm;
  throw Error("the optics need OpenBLAS, which is not installed", "apt-get install libopenblas0");
}

Sgemm* sgemm() {
  static Sgemm* const function = load_sgemm();
  return function;
}

void call_sgemm(std::span<const float> left, std::span<const float> right, std::size_t inner, float kept,
                std::span<float> result) {
  constexpr int row_major = 101;
  constexpr int as_it_is = 111;
  const auto depth = static_cast<int>(inner);
  const auto columns = static_cast<int>(right.size() / inner);
  sgemm()(row_major, as_it_is, as_it_is, static_cast<int>(left.size() / inner), columns, depth, 1, left.data(), depth,
          right.data(), columns, kept, result.data(), columns);
}

}  // namespace

void load_blas() {
  sgemm();
}

void multiply(std::span<const float> left, std::span<const float> right, std::size_t inner, std::span<float> product) {
  call_sgemm(left, right, inner, 0, product);
}

void multiply_add(std::span<const float> left, std::span<const float> right, std::size_t inner, std::span<float> sum) {
  call_sgemm(left, right, inner, 1, sum);
}

// The library's sine does not vectorise. This takes the series for half the angle, and doubles it: good to 2·10⁻⁶.
TAU0_WIDE_VECTORS void make_field(std::span<const float> amplitude, std::span<const float> path_nm,
                                  double wavelength_nm, std::span<float> field) {
  constexpr float rounder = 0x1.8p23F;  // A sum with it has no fraction.
  const auto turns_per_nm = static_cast<float>(1 / wavelength_nm);
  const std::size_t count = amplitude.size();
  for (std::size_t i = 0; i < count; ++i) {
    const float turns = path_nm[i] * turns_per_nm;
    const float half = std::numbers::pi_v<float> * (turns - ((turns + rounder) - rounder));
    const float q = half * half;
    const float sine =
        half * (1 - q * (1.F / 6 - q * (1.F / 120 - q * (1.F / 5040 - q * (1.F / 362880 - q * (1 / 39916800.F))))));
    const float cosine = 1 - q * (1.F / 2 - q * (1.F / 24 - q * (1.F / 720 - q * (1.F / 40320 - q * (1.F / 3628800)))));
    const float size = amplitude[i];
    field[i] = size * (cosine * cosine - sine * sine);
    field[count + i] = size * 2 * sine * cosine;
  }
}

}  // namespace tau0::sim
