#include "rtc/formats/config/matrix.hpp"

#include <fmt/format.h>

#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/config/arrays.hpp"

namespace tau0 {
namespace {

/// A file's axes, divided between the actuators and the slopes.
struct Split {
  Shape actuators;
  Shape slopes;
};

std::vector<Split> splits_of(const Shape& shape, bool is_transposed) {
  const Shape axes = squeezed(shape);
  std::vector<Split> splits;
  for (std::ptrdiff_t count = 0; count <= std::min<std::ptrdiff_t>(2, std::ssize(axes)); ++count) {
    const auto middle = is_transposed ? axes.end() - count : axes.begin() + count;
    Split& split = splits.emplace_back(Split{Shape(axes.begin(), middle), Shape(middle, axes.end())});
    if (is_transposed) std::swap(split.actuators, split.slopes);
  }
  // Whatever follows an axis of slopes is flattened.
  if (is_transposed && axes.size() > 2) splits.push_back({{size_of(axes) / axes[0]}, {axes[0]}});
  return splits;
}

/// A file as lines of equal length: an actuator's each, or a slope's if it is transposed.
class StoredMatrix {
 public:
  StoredMatrix(std::shared_ptr<ArrayFile> file, const System& system, const MatrixConvention& convention,
               const ActuatorAxes& axes)
      : file_(std::move(file)), is_transposed_(convention.is_transposed), is_negated_(convention.is_negated) {
    for (const Split& split : splits_of(file_->shape(), is_transposed_)) {
      std::vector<StoredOrder> actuators = axes.orders_in(*file_, split.actuators);
      if (actuators.empty()) continue;
      auto slopes = slope_order_in(*file_, split.slopes, system.sensors, convention.slopes);
      if (!slopes) continue;
      line_length_ = size_of(is_transposed_ ? split.actuators : split.slopes);
      lines_ = actuators.size() > 1 ? borne_out(actuators, size_of(split.actuators), *slopes) : std::move(actuators[0]);
      positions_ = std::move(*slopes);
      if (is_transposed_) std::swap(lines_, positions_);
      is_plain_ = size_of(file_->shape()) == lines_.size() * positions_.size() && std::ranges::is_sorted(lines_) &&
                  std::ranges::is_sorted(positions_);
      return;
    }
    const char* outputs = system.modes > 0 ? "the modes of reconstructor.modes" : "actuators";
    const WantedShape plain{{axes.count(), system.slope_count()}, fmt::format("{} × slopes", outputs)};
    const WantedShape turned{{system.slope_count(), axes.count()},
                             fmt::format(R"(slopes × {}, since "transpose" is set)", outputs)};
    refuse_shape(*file_, is_transposed_ ? turned : plain, hint(system, convention.slopes, axes));
  }

  /// From now on it gives only these slopes, and reads no more of a line than it must.
  void narrow_to(const Columns& columns) {
    StoredOrder& slopes = is_transposed_ ? lines_ : positions_;
    slopes = mapped(columns, [&](std::size_t column) { return slopes.at(column); });
    is_plain_ = false;
    is_narrowed_ = true;
  }

  /// Whether the values are stored in the order in which they are wanted.
  [[nodiscard]] bool is_plain() const noexcept { return is_plain_; }

  /// Fills whole lines, in tau0's order and sign.
  void read(std::size_t first_line, std::span<float> values) const {
    if (is_plain_) {
      read_finite(*file_, values, first_line * line_length_);
    } else {
      std::vector<float> stored(line_length_);
      const auto [least, most] = std::ranges::minmax(positions_);
      const bool is_part = is_narrowed_ && !is_transposed_;
      const auto wanted = is_part ? std::span(stored).subspan(least, most + 1 - least) : std::span(stored);
      for (std::size_t done = 0; done < values.size(); done += positions_.size()) {
        const std::size_t first = lines_[first_line++] * line_length_;
        file_->read(first + (is_part ? least : 0), wanted);
        if (is_transposed_) require_empty_off_grid(*file_, stored, positions_, first);
        pick_finite(*file_, stored, first, positions_, values.subspan(done, positions_.size()));
      }
    }
    // From 0, so that a zero keeps its sign.
    if (is_negated_) std::ranges::transform(values, values.begin(), [](float value) { return 0 - value; });
  }

  /// The lines of cells without an actuator are never wanted, but must not command anything.
  void check_spare_lines() const {
    if (is_transposed_ || is_plain_) return;
    std::vector<bool> is_used(size_of(file_->shape()) / line_length_);
    for (const std::size_t line : lines_) is_used[line] = true;
    std::vector<float> stored(line_length_);
    for (std::size_t line = 0; line < is_used.size(); ++line) {
      if (is_used[line]) continue;
      file_->read(line * line_length_, std::span(stored));
      require_empty_off_grid(*file_, stored, {}, line * line_length_);
    }
  }

 private:
  /// The order of the actuators that leaves out only empty cells; or else the first, which reading will refuse.
  [[nodiscard]] StoredOrder borne_out(std::span<const StoredOrder> orders, std::size_t cells,
                                      const StoredOrder& slopes) const {
    std::vector<bool> is_filled(cells);
    std::vector<float> stored(line_length_);
    for (const std::size_t line : is_transposed_ ? slopes : indices_below(cells)) {
      file_->read(line * line_length_, std::span(stored));
      for (std::size_t i = 0; i < stored.size(); ++i) {
        if (std::abs(stored[i]) > 0) is_filled[is_transposed_ ? i : line] = true;
      }
    }
    const auto fits = [&](const StoredOrder& order) {
      return std::ranges::count_if(order, [&](std::size_t cell) -> bool { return is_filled[cell]; }) ==
             std::count(is_filled.begin(), is_filled.end(), true);
    };
    const bool is_zero = std::count(is_filled.begin(), is_filled.end(), true) == 0;
    if (fits(orders[0]) && fits(orders[1]) && !is_zero) refuse_flattened_mirror(*file_);
    return orders[fits(orders[1]) && !is_zero ? 1 : 0];
  }

  [[nodiscard]] std::string hint(const System& system, const SlopeConvention& slopes, const ActuatorAxes& axes) const {
    const std::size_t stored_slopes = slopes.valid ? size_of(slopes.valid->shape) : system.slope_count();
    for (const Split& split : splits_of(file_->shape(), !is_transposed_)) {
      if (axes.order_in(split.actuators) && size_of(split.slopes) == stored_slopes)
        return is_transposed_ ? R"(set "transpose": false)" : R"(it looks transposed; set "transpose": true)";
    }
    for (const Split& split : splits_of(file_->shape(), is_transposed_)) {
      const bool fits_actuators = axes.order_in(split.actuators).has_value();
      const bool fits_slopes = size_of(split.slopes) == stored_slopes;
      if (system.modes > 0 && !fits_actuators && fits_slopes)
        return "the matrix needs a row for each column of the basis; a zonal matrix goes without reconstructor.modes";
      const std::string for_actuators = fits_actuators ? "" : axes.hint_for(split.actuators);
      const std::string for_slopes = fits_slopes ? "" : slope_hint_for(split.slopes, system.slope_count(), slopes, "");
      if (split.actuators.empty() || (!fits_actuators && for_actuators.empty()) || (!fits_slopes && for_slopes.empty()))
        continue;
      return fmt::format("{}{}{}", for_actuators, fits_actuators || fits_slopes ? "" : "; and ", for_slopes);
    }
    return {};
  }

  std::shared_ptr<ArrayFile> file_;
  bool is_transposed_;
  bool is_negated_;
  bool is_plain_ = false;
  bool is_narrowed_ = false;
  StoredOrder lines_;
  StoredOrder positions_;  ///< Within a line.
  std::size_t line_length_ = 0;
};

}  // namespace

std::shared_ptr<const Matrix> read_matrix(const std::string& where, const std::shared_ptr<ArrayFile>& file,
                                          const System& system, const Conventions& conventions, MatrixStorage storage,
                                          const Columns& columns) {
  return with_context(where, [&]() -> std::shared_ptr<const Matrix> {
    const std::size_t outputs = system.output_count();
    const std::size_t slopes = columns.empty() ? system.slope_count() : columns.size();
    const bool is_transposed = conventions.matrix.is_transposed;
    StoredMatrix stored(file, system, conventions.matrix,
                        system.modes > 0 ? Conventions::plain(system.as_zonal()).actuators : conventions.actuators);
    if (!columns.empty()) stored.narrow_to(columns);
    if (storage == MatrixStorage::in_file && !is_transposed && !file->is_column_major()) {
      stored.check_spare_lines();
      return std::make_shared<Matrix>(outputs, slopes, Matrix::RowReader([=](std::size_t first, std::span<float> rows) {
                                        with_context(where, [&] { stored.read(first, rows); });
                                      }));
    }
    // A column-major file that is read in parts is held in double precision meanwhile.
    const std::size_t reordered = file->is_column_major() && !stored.is_plain() ? size_of(file->shape()) : 0;
    require_memory(static_cast<double>(outputs * slopes * (sizeof(float) + size_of(system.precision)) +
                                       reordered * sizeof(double)),
                   "holding " + file->name() + " beside its packed copy",
                   storage == MatrixStorage::in_file ? "store it as actuators × slopes, in row-major order"
                                                     : "without --control, --record and --dump it is held once");
    stored.check_spare_lines();
    auto matrix = std::make_shared<Matrix>(outputs, slopes, is_transposed);
    stored.read(0, matrix->stored());
    return matrix;
  });
}

std::shared_ptr<const Matrix> read_matrix(const std::string& where, const std::shared_ptr<ArrayFile>& file,
                                          const System& system, bool is_transposed, MatrixStorage storage) {
  Conventions conventions = Conventions::plain(system);
  conventions.matrix.is_transposed = is_transposed;
  return read_matrix(where, file, system, conventions, storage);
}

}  // namespace tau0
