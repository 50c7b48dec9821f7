// Measures the error of a compressed matrix, on white slopes and on turbulent ones. Off the loop.
#pragma once

#include "rtc/base/algebra/dense.hpp"
#include "rtc/model/compressed_matrix.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0::compression {

/// An error is the largest ‖R̃·s − R·s‖ / ‖R·s‖ of any test vector s. Neither kind would do alone: a matrix that
/// amplifies noise flatters the error on white slopes, and one with strong low orders that on turbulent ones.
///
/// It is taken for the whole matrix, and for its part between each mirror and each sensor, whose units may differ.
class TestSlopes {
 public:
  /// The system must outlast this.
  TestSlopes(const System& system, const Matrix& matrix);

  /// Of the dense matrix in f16.
  [[nodiscard]] double half_precision_error() const noexcept { return half_precision_error_; }
  [[nodiscard]] double error_of(const CompressedMatrix& compressed) const;

 private:
  /// For each sensor: actuators × vectors.
  using Products = std::vector<std::vector<double>>;

  [[nodiscard]] Products multiply(const Matrix& matrix, Precision entries) const;
  [[nodiscard]] double error_of(const Products& products) const;

  const System& system_;
  algebra::Dense slopes_;  ///< A column for each vector.
  Products exact_;
  double half_precision_error_;
};

}  // namespace tau0::compression
