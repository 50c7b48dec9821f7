#include "rtc/base/algebra/distributed.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <tuple>

#include "rtc/base/algebra/routines.hpp"

namespace tau0::algebra {
namespace {

using Part = DistributedMatrix::Part;
constexpr std::size_t block_rows = DistributedMatrix::block_rows;

/// A part as Fortran sees it, which is by columns: the transpose of what is stored.
struct Operand {
  explicit Operand(const Part& part) {
    const Part stored = part.is_transposed ? part.transposed() : part;
    DistributedMatrix& matrix = *part.matrix;
    values = matrix.own().values.data();
    offset = stored.first_row * matrix.columns() + stored.first_column;
    row = static_cast<int>(stored.first_column + 1);
    column = static_cast<int>(stored.first_row + 1);
    const auto height = static_cast<int>(matrix.columns());
    constexpr auto block = static_cast<int>(block_rows);
    descriptor = {1, matrix.grid().context(), height, static_cast<int>(matrix.rows()), block, block, 0, 0, height};
  }

  double* values;
  std::size_t offset;
  int row;
  int column;
  std::array<int, 9> descriptor{};
};

/// What an argument becomes for Fortran. Only a matrix differs between LAPACK and ScaLAPACK.
template <bool is_distributed, class T>
auto fortran_arguments(T& argument) {
  if constexpr (std::is_pointer_v<T>) {
    return std::tuple(argument);
  } else if constexpr (!std::is_same_v<T, Operand>) {
    return std::tuple(&argument);
  } else if constexpr (is_distributed) {
    return std::tuple(argument.values, &argument.row, &argument.column, argument.descriptor.data());
  } else {
    return std::tuple(argument.values + argument.offset, &argument.descriptor.back());
  }
}

/// Calls a routine of BLAS or LAPACK, or its namesake with a "p". The lengths of up to four texts come last.
template <class... Arguments>
void call_routine(const ProcessGrid& grid, const std::string& name, std::array<int, 3> sizes, Arguments... arguments) {
  if (std::ranges::min(sizes) == 0) return;
  const auto call = [&]<class... Fortran>(Fortran... all) {
    using Function = void(Fortran..., std::size_t, std::size_t, std::size_t, std::size_t);
    auto* const serial = routine<Function>(name.c_str(), sizes[0], sizes[1], sizes[2]);
    (grid.size() == 1 ? serial : grid.find<Function>(("p" + name).c_str()))(all..., 1, 1, 1, 1);
  };
  if (grid.size() == 1) return std::apply(call, std::tuple_cat(fortran_arguments<false>(arguments)...));
  std::apply(call, std::tuple_cat(fortran_arguments<true>(arguments)...));
}

/// What turns Fortran's view into the part.
const char* operation_for(const Part& part) {
  return part.is_transposed ? "N" : "T";
}

/// sum −= left·right.
void subtract_product(Part sum, Part left, Part right) {
  if (!sum.is_transposed)
    std::tie(sum, left, right) = std::tuple(sum.transposed(), right.transposed(), left.transposed());
  const std::array sizes{static_cast<int>(sum.rows), static_cast<int>(sum.columns), static_cast<int>(left.columns)};
  call_routine(sum.matrix->grid(), "dgemm_", sizes, operation_for(left), operation_for(right), sizes[0], sizes[1],
               sizes[2], -1.0, Operand(left), Operand(right), 1.0, Operand(sum));
}

/// part = triangle⁻¹·part, for a triangle that is stored as a lower one.
void solve_triangle(const Part& triangle, const Part& part) {
  const Part seen = part.is_transposed ? part : part.transposed();
  const std::array sizes{static_cast<int>(seen.rows), static_cast<int>(seen.columns), static_cast<int>(triangle.rows)};
  call_routine(part.matrix->grid(), "dtrsm_", sizes, part.is_transposed ? "L" : "R", "U",
               operation_for(part.is_transposed ? triangle : triangle.transposed()), "N", sizes[0], sizes[1], 1.0,
               Operand(triangle), Operand(part));
}

/// A panel's square on the diagonal, and what is left of it.
struct PanelParts {
  explicit PanelParts(DistributedMatrix& panel)
      : first(panel.columns() - panel.rows()),
        count(panel.rows()),
        left{&panel, 0, count, 0, first},
        diagonal{&panel, 0, count, first, count} {}

  std::size_t first;
  std::size_t count;
  Part left;
  Part diagonal;
};

/// About 32 panels, so 3% of what is stored lies past the diagonal. Each rank has an equal share of a whole one.
std::size_t panel_rows(const ProcessGrid& grid, std::size_t order) {
  const std::size_t round = block_rows * grid.size();
  return round * (1 + order / (32 * round));
}

double share_of(std::size_t done, std::size_t all, int power) {
  return std::pow(static_cast<double>(done) / static_cast<double>(all), power);
}

}  // namespace

DistributedMatrix::DistributedMatrix(const ProcessGrid& grid, std::size_t rows, std::size_t columns)
    : grid_(&grid), rows_(rows) {
  std::size_t own_rows = 0;
  for (std::size_t first = grid.rank() * block_rows; first < rows; first += grid.size() * block_rows)
    own_rows += std::min(block_rows, rows - first);
  if (grid.size() > 1 && own_rows * columns > INT_MAX)
    throw InputError("a rank's part of a matrix would be more than ScaLAPACK can index", "use more ranks");
  own_ = Dense(own_rows, columns);
}

std::vector<DistributedMatrix::RowBlock> DistributedMatrix::own_blocks() {
  std::vector<RowBlock> blocks;
  for (std::size_t own = 0; own < own_.rows; own += block_rows) {
    blocks.push_back({own * grid_->size() + grid_->rank() * block_rows, std::min(block_rows, own_.rows - own),
                      own_.columns, own_.row(own).data()});
  }
  return blocks;
}

void DistributedMatrix::gather(const std::function<void(const RowBlock&)>& take) {
  Dense received(block_rows, columns());
  for (std::size_t block = 0; block * block_rows < rows_; ++block) {
    const std::size_t owner = block % grid_->size();
    const std::span<double> row =
        owner == grid_->rank() ? own_.row(block / grid_->size() * block_rows) : received.row(0);
    const RowBlock rows{block * block_rows, std::min(block_rows, rows_ - block * block_rows), row.size(), row.data()};
    grid_->move_to_root(owner, {rows.values, rows.count * rows.columns});
    if (grid_->rank() == 0) take(rows);
  }
}

Cholesky::Cholesky(const ProcessGrid& grid, std::size_t order) {
  const std::size_t step = panel_rows(grid, order);
  for (std::size_t first = 0; first < order; first += step)
    panels_.emplace_back(grid, std::min(step, order - first), std::min(first + step, order));
}

double Cholesky::bytes(const ProcessGrid& grid, std::size_t order) {
  return 0.5 * sizeof(double) * static_cast<double>(order) * static_cast<double>(order + panel_rows(grid, order)) /
         static_cast<double>(grid.size());
}

std::vector<DistributedMatrix::RowBlock> Cholesky::own_blocks() {
  std::vector<DistributedMatrix::RowBlock> blocks;
  for (DistributedMatrix& panel : panels_) {
    for (const DistributedMatrix::RowBlock& block : panel.own_blocks())
      blocks.emplace_back(block).first += PanelParts(panel).first;
  }
  return blocks;
}

bool Cholesky::factor(const Progress& progress) {
  const std::size_t order = panels_.empty() ? 0 : panels_.back().columns();
  for (DistributedMatrix& panel : panels_) {
    const PanelParts parts(panel);
    solve_lower(parts.left.transposed(), [&](double share) {
      progress(std::lerp(share_of(parts.first, order, 3), share_of(panel.columns(), order, 3), share));
    });
    const auto count = static_cast<int>(parts.count);
    const auto inner = static_cast<int>(parts.first);
    call_routine(panel.grid(), "dsyrk_", {count, count, inner}, "U", "T", count, inner, -1.0, Operand(parts.left), 1.0,
                 Operand(parts.diagonal));
    int status = 0;
    call_routine(panel.grid(), "dpotrf_", {count, count, count}, "U", count, Operand(parts.diagonal), &status);
    if (status != 0) return false;
  }
  return true;
}

void Cholesky::solve_lower(const Part& part, const Progress& progress) {
  for (DistributedMatrix& panel : panels_) {
    const auto [first, count, left, diagonal] = PanelParts(panel);
    if (first == part.rows) break;  // As in `factor`, which needs the panels before its own.
    progress(share_of(first, part.rows, 2));
    subtract_product(part.some_rows(first, count), left, part.some_rows(0, first));
    solve_triangle(diagonal, part.some_rows(first, count));
  }
}

void Cholesky::solve_upper(const Part& part, const Progress& progress) {
  for (std::size_t panel = panels_.size(); panel-- > 0;) {
    const auto [first, count, left, diagonal] = PanelParts(panels_[panel]);
    progress(1 - share_of(first + count, part.rows, 2));
    solve_triangle(diagonal.transposed(), part.some_rows(first, count));
    subtract_product(part.some_rows(0, first), left.transposed(), part.some_rows(first, count));
  }
}

}  // namespace tau0::algebra
