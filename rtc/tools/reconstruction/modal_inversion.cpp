#include "rtc/tools/reconstruction/modal_inversion.hpp"

#include <fmt/format.h>

#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/tools/reconstruction/gram_schmidt.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"
#include "rtc/tools/reconstruction/interaction_stats.hpp"

namespace tau0::reconstruction {
namespace {

constexpr std::size_t modes_ahead = 8;  // So that a piston in first place is not the measure of itself.
/// Two mirrors that nearly cancel each other spend stroke on nothing, so that is allowed this many times less.
constexpr double other_mirror_factor = 10;

std::vector<std::size_t> mirrors_of(const ControlBasis& basis, const algebra::Dense& modes) {
  return mapped(indices_below(modes.rows), [&](std::size_t k) { return basis.mirror_of(modes.row(k)); });
}

/// A mode is kept if its weakest combination with those before it is strong enough, and more signal than noise.
Orthonormalised choose_modes(const ControlBasis& basis, const ModalResponse& response, double condition) {
  const std::vector<double> best = best_responses(basis, response.modes, response.slopes);
  const std::vector<std::size_t> mirrors = mirrors_of(basis, response.modes);
  Orthonormalised chosen =
      gram_schmidt(algebra::gram(transpose(response.slopes)), [&](std::span<const double> weights) {
        double amplification = 0;
        double noise_share = 0;
        for (std::size_t j = 0; j < weights.size(); ++j) {
          const double part =
              weights[j] * best[j] * (mirrors[j] == mirrors[weights.size() - 1] ? 1 : other_mirror_factor);
          amplification += part * part;
          noise_share += std::pow(weights[j] * response.errors[j], 2);
        }
        return amplification <= condition * condition && noise_share < 0.5;
      });
  // A gap would put Noll's numbers out of step.
  const bool has_one_mirror = std::ranges::count(mirrors, mirrors[0]) == std::ssize(mirrors);
  if (basis.kind() == BasisKind::zernike && has_one_mirror) keep_leading_run(chosen);
  return chosen;
}

void report_left_out(const ControlBasis& basis, std::span<const std::size_t> left_out, std::size_t all,
                     Reconstructor& result) {
  const char* cure = "measure with more light or more frames, or allow weaker modes with --condition";
  if (left_out.size() == all) throw InputError("the sensors see none of the modes", cure);
  if (left_out.empty()) return;
  const std::string text = fmt::format("the sensors cannot tell {} of {} modes from noise or from the modes before: {}",
                                       left_out.size(), all, describe_list(left_out));
  if (basis.kind() == BasisKind::given) {
    result.unseen.assign(left_out.begin(), left_out.end());
    result.warnings.push_back(
        fmt::format("{}. They get rows of zeros, and are not controlled. If they should be, {}", text, cure));
  } else if (left_out[0] < 2 || 2 * left_out.size() > all) {
    result.warnings.push_back(fmt::format("{}. They are left out. If they should not be, {}", text, cure));
  } else {
    result.notes.push_back(text + ". They are left out");
  }
}

}  // namespace

std::vector<double> row_lengths(const algebra::Dense& rows) {
  return mapped(indices_below(rows.rows),
                [&](std::size_t k) { return std::sqrt(algebra::dot(rows.row(k), rows.row(k))); });
}

std::vector<double> best_responses(const ControlBasis& basis, const algebra::Dense& modes,
                                   const algebra::Dense& slopes) {
  const std::vector<double> sizes = row_lengths(modes);
  const std::vector<double> responses = row_lengths(slopes);
  const std::vector<std::size_t> mirrors = mirrors_of(basis, modes);
  std::vector<double> best_of_mirror(basis.system().mirrors.size());
  std::vector<double> best;
  for (std::size_t k = 0; k < modes.rows; ++k) {
    for (std::size_t j = k; j <= std::min(k + modes_ahead, modes.rows - 1); ++j) {
      if (sizes[j] > 0) best_of_mirror[mirrors[j]] = std::max(best_of_mirror[mirrors[j]], responses[j] / sizes[j]);
    }
    best.push_back(best_of_mirror[mirrors[k]] * sizes[k]);
  }
  return best;
}

std::vector<std::size_t> invert_modes(const ControlBasis& basis, const ModalResponse& response, double condition,
                                      Reconstructor& result) {
  const Orthonormalised chosen = choose_modes(basis, response, condition);
  const bool is_given = basis.kind() == BasisKind::given;
  result.basis = is_given ? response.modes : select_rows(response.modes, chosen.kept);
  result.basis_content = basis.content();
  result.blocks = basis.blocks(result.basis);
  result.modes = result.basis.rows;
  result.kept = chosen.kept.size();
  result.method = "least squares";
  result.notes.push_back(basis.describe(result.modes));
  report_left_out(basis, all_but(response.modes.rows, chosen.kept, "mode"), response.modes.rows, result);

  // The weights W make the slopes S orthonormal, so the pseudo-inverse is WᵀW·S. It has zeros for the other modes.
  algebra::Dense inverse = algebra::product(algebra::gram(chosen.weights), response.slopes);
  if (!is_given) inverse = select_rows(inverse, chosen.kept);
  require_f32_range(std::ranges::max(mapped(inverse.values, [](double value) { return std::abs(value); })));
  result.matrix.assign(inverse.values.begin(), inverse.values.end());
  return chosen.kept;
}

std::vector<float> zonal_matrix(const algebra::Dense& modes, std::span<const float> modal_matrix) {
  const std::size_t slopes = modal_matrix.size() / modes.rows;
  std::vector<float> matrix(modes.columns * slopes);
  const std::vector<float> columns = as_columns(modes);
  algebra::add_product(matrix, {columns, modes.rows}, {modal_matrix, slopes});
  return matrix;
}

algebra::Dense select_rows(const algebra::Dense& matrix, std::span<const std::size_t> rows) {
  algebra::Dense selected(rows.size(), matrix.columns);
  for (std::size_t i = 0; i < rows.size(); ++i) std::ranges::copy(matrix.row(rows[i]), selected.row(i).begin());
  return selected;
}

}  // namespace tau0::reconstruction
