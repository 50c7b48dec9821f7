#include "rtc/model/derived/product.hpp"

#include "rtc/base/wide_vectors.hpp"

// Not by BLAS: its threads would start in the controller's process, and spin on the loop's cores.
namespace tau0 {
namespace {

constexpr std::size_t product_rows = 64;      // With that many columns, they stay in the second cache,
constexpr std::size_t product_columns = 512;  // and these terms in the first.
constexpr std::size_t product_terms = 8;

template <std::size_t Terms>
[[gnu::always_inline]] inline void add_terms(const float* factors, const float* right, std::size_t stride,
                                             std::size_t columns, float* __restrict sums) noexcept {
  for (std::size_t j = 0; j < columns; ++j) {
    float sum = 0;
    for (std::size_t k = 0; k < Terms; ++k) sum += factors[k] * right[k * stride + j];
    sums[j] += sum;
  }
}

TAU0_WIDE_VECTORS void add_product(std::span<const float> left, std::span<const float> right, std::size_t width,
                                   float* product) noexcept {
  const std::size_t depth = right.size() / width;
  for (std::size_t column = 0; column < width; column += product_columns) {
    const std::size_t columns = std::min(product_columns, width - column);
    for (std::size_t k = 0; k < depth; k += k + product_terms <= depth ? product_terms : 1) {
      for (std::size_t row = 0; row < left.size() / depth; ++row) {
        const float* factors = &left[row * depth + k];
        const float* from = &right[k * width + column];
        float* sums = product + row * width + column;
        k + product_terms <= depth ? add_terms<product_terms>(factors, from, width, columns, sums)
                                   : add_terms<1>(factors, from, width, columns, sums);
      }
    }
  }
}

}  // namespace

SharedArray multiply_out(const Matrix& matrix, std::span<const float> interaction) {
  const std::size_t actuators = interaction.size() / matrix.slopes();
  std::vector<float> product(matrix.outputs() * actuators);
  std::vector<float> room(product_rows * matrix.slopes());
  for (std::size_t first = 0; first < matrix.outputs(); first += product_rows) {
    const std::size_t rows = std::min(product_rows, matrix.outputs() - first);
    add_product(matrix.rows(first, std::span(room).first(rows * matrix.slopes())), interaction, actuators,
                &product[first * actuators]);
  }
  return std::make_shared<const std::vector<float>>(std::move(product));
}

}  // namespace tau0
