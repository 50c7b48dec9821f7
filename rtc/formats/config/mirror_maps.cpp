#include "rtc/formats/config/mirror_maps.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <exception>

#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/matlab_maps.hpp"
#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/geometry.hpp"

namespace tau0 {
namespace {

constexpr const char* other_mirror_hint = "it may be for another mirror, or turned or shifted against the grid";

StoredOrder unused_cells(std::size_t cells, const StoredOrder& order) {
  std::vector<bool> is_used(cells);
  for (const std::size_t cell : order) is_used[cell] = true;
  StoredOrder unused = indices_below(cells);
  std::erase_if(unused, [&](std::size_t cell) { return is_used[cell]; });
  return unused;
}

/// One way in which a file may hold some shapes of the mirrors.
struct ShapeStack {
  StoredOrder order;
  std::size_t shapes = 1;
  bool has_shapes_last = false;

  /// A row for each shape. `stored` is the whole file.
  [[nodiscard]] std::vector<float> rows(const ArrayFile& file, std::span<const float> stored) const {
    const std::size_t cells = stored.size() / shapes;
    const auto in_file = [&](std::size_t cell) { return has_shapes_last ? cell * shapes : cell; };
    const StoredOrder used = mapped(order, in_file);
    const StoredOrder unused = mapped(unused_cells(cells, order), in_file);
    std::vector<float> values(shapes * used.size());
    for (std::size_t shape = 0; shape < shapes; ++shape) {
      const std::size_t first = has_shapes_last ? shape : shape * cells;
      require_one_fill(file, stored.subspan(first), first, unused);
      pick_finite(file, stored.subspan(first), first, used,
                  std::span(values).subspan(shape * used.size(), used.size()));
    }
    return values;
  }

  /// Beside NaN, a map may have one value in all its unused cells, such as a bias. Values that differ there are
  /// another mirror's actuators, and a single cell cannot show that they do not.
  static void require_one_fill(const ArrayFile& file, std::span<const float> stored, std::size_t first,
                               StoredOrder unused) {
    std::erase_if(unused, [&](std::size_t cell) { return std::isnan(stored[cell]); });
    const auto entry = [&](std::size_t cell) {
      return fmt::format("{} at {}", stored[cell], describe_position(file.shape(), first + cell));
    };
    const auto other =
        std::ranges::find_if(unused, [&](std::size_t cell) { return stored[cell] != stored[unused[0]]; });
    if (other == unused.end() && (unused.size() != 1 || stored[unused[0]] == 0)) return;
    throw InputError(fmt::format("{} has {}{} where the mirror's grid has no actuator, but needs NaN, 0 or one bias in "
                                 "all such cells",
                                 file.name(), entry(unused[0]), other == unused.end() ? "" : " and " + entry(*other)),
                     other_mirror_hint);
  }
};

/// A table has its shapes on the one axis that is usual for it. A cube of maps may have them first or last.
std::vector<ShapeStack> stacks_in(const ArrayFile& file, const ActuatorAxes& axes, bool is_usually_last) {
  const Shape shape = squeezed(file.shape());
  if (axes.order_in(shape))
    return mapped(axes.orders_in(file, shape), [](const StoredOrder& order) { return ShapeStack{order}; });
  std::vector<ShapeStack> stacks;
  for (const bool is_last : {is_usually_last, !is_usually_last}) {
    if (shape.empty() || (is_last != is_usually_last && shape.size() != 3)) break;
    for (StoredOrder& order :
         axes.orders_in(file, Shape(shape.begin() + (is_last ? 0 : 1), shape.end() - (is_last ? 1 : 0))))
      stacks.push_back({std::move(order), is_last ? shape.back() : shape.front(), is_last});
  }
  return stacks;
}

/// The rows of each way that the unused cells bear out. Throws the first one's InputError if there is none.
std::vector<std::vector<float>> readings_of(ArrayFile& file, std::span<const ShapeStack> stacks, const char* cure) {
  require_memory(3.0 * sizeof(float) * static_cast<double>(size_of(file.shape())), file.name(), cure);
  const std::vector<float> stored = file.read_all<float>();
  std::vector<std::vector<float>> readings;
  std::exception_ptr refusal;
  for (const ShapeStack& stack : stacks) {
    try {
      readings.push_back(stack.rows(file, stored));
    } catch (const InputError&) {
      if (!refusal) refusal = std::current_exception();
    }
  }
  if (readings.empty()) std::rethrow_exception(refusal);
  // The two ways of a cube differ in the axis of its shapes, and those of flattened maps do not.
  if (readings.size() > 1 && stacks[0].has_shapes_last == stacks[1].has_shapes_last && readings[0] != readings[1])
    refuse_flattened_mirror(file);
  return readings;
}

/// For a file of several shapes that fits in no way.
std::string stack_hint(const Shape& shape, const ActuatorAxes& axes, bool is_usually_last) {
  if (shape.size() < 2) return axes.hint_for(shape);
  const Shape leading(shape.begin(), shape.end() - 1);
  const Shape trailing(shape.begin() + 1, shape.end());
  if (shape.size() == 2 && axes.order_in(is_usually_last ? trailing : leading)) return "it looks transposed";
  const bool is_last = shape.size() == 3 ? shape[0] == shape[1] : is_usually_last;
  return axes.hint_for(is_last ? leading : trailing);
}

std::vector<ShapeStack> stacks_of_modes(const ArrayFile& file, const ActuatorAxes& axes) {
  std::vector<ShapeStack> stacks = stacks_in(file, axes, true);
  if (!stacks.empty() && stacks[0].shapes <= axes.count()) return stacks;
  throw InputError(
      fmt::format("{} is {}, but needs {} rows, one for each actuator, and no more modes than that as columns",
                  file.name(), describe(file.shape()), axes.count()),
      stack_hint(squeezed(file.shape()), axes, true));
}

}  // namespace

ActuatorAxes::ActuatorAxes(std::span<const Mirror> mirrors) {
  for (const Mirror& mirror : mirrors) {
    const Shape shape{static_cast<std::size_t>(mirror.grid_size.y), static_cast<std::size_t>(mirror.grid_size.x)};
    const StoredOrder cells = mapped(mirror.sites, [&](const Point& site) {
      return static_cast<std::size_t>(site.y) * shape[1] + static_cast<std::size_t>(site.x);
    });
    add_mirror(mirror.actuators, cells.empty() ? std::nullopt : std::optional(CellMap{mirror.name, shape, cells}));
  }
}

void ActuatorAxes::add_mirror(std::size_t actuators, std::optional<CellMap> grid) {
  for (std::size_t a = 0; a < actuators; ++a) {
    const std::size_t cell = grid ? grid->cells[a] : a;
    on_grids_.push_back(cells_ + cell);
    by_columns_.push_back(cells_ + (grid ? cell % grid->shape[1] * grid->shape[0] + cell / grid->shape[1] : a));
  }
  cells_ += grid ? size_of(grid->shape) : actuators;
  actuators_.push_back(actuators);
  grids_.push_back(std::move(grid));
}

ActuatorAxes ActuatorAxes::of_mirror(std::size_t mirror) const {
  ActuatorAxes axes;
  axes.add_mirror(actuators_.at(mirror), grids_.at(mirror));
  return axes;
}

std::optional<StoredOrder> ActuatorAxes::order_in(const Shape& shape) const {
  const Shape axes = squeezed(shape);
  if (axes == squeezed({count()})) return indices_below(count());
  if (axes == Shape{cells_} || (grids_.size() == 1 && grids_[0] && axes == grids_[0]->shape)) return on_grids_;
  return std::nullopt;
}

std::vector<StoredOrder> ActuatorAxes::orders_in(const ArrayFile& file, const Shape& shape) const {
  const std::optional<StoredOrder> order = order_in(shape);
  if (!order) return {};
  const bool is_flattened = cells_ > count() && squeezed(shape) == Shape{cells_};
  if (is_flattened && is_matlab(file) && by_columns_ != on_grids_) return {*order, by_columns_};
  return {*order};
}

void ActuatorAxes::place(Mirror& mirror) const {
  const std::optional<CellMap>& grid = grids_.at(0);
  if (!grid) return;
  mirror.sites = to_points(grid->cells, grid->shape[1]);
  mirror.grid_size = {static_cast<std::int32_t>(grid->shape[1]), static_cast<std::int32_t>(grid->shape[0])};
}

std::vector<float> ActuatorAxes::neighbours() const {
  const std::optional<CellMap>& grid = grids_.at(0);
  if (!grid) return {};
  const std::size_t width = grid->shape[1];
  std::vector<std::optional<std::size_t>> actuator_at(cells_);
  for (std::size_t a = 0; a < count(); ++a) actuator_at[grid->cells[a]] = a;
  std::vector<float> result(neighbour_sides * count());
  for (std::size_t a = 0; a < count(); ++a) {
    const std::size_t cell = grid->cells[a];
    // Above the first row, the difference wraps round to a large number.
    const std::array beside{cell % width > 0 ? cell - 1 : cell, (cell + 1) % width > 0 ? cell + 1 : cell, cell - width,
                            cell + width};
    for (std::size_t side = 0; side < neighbour_sides; ++side)
      result[side * count() + a] =
          static_cast<float>(beside[side] < cells_ ? actuator_at[beside[side]].value_or(a) : a);
  }
  return result;
}

std::string ActuatorAxes::hint_for(const Shape& shape) const {
  const Shape axes = squeezed(shape);
  if (grids_.size() == 1 && grids_[0])
    return fmt::format("the mirror's grid of {} will do for its actuators too", describe(grids_[0]->shape));
  if (cells_ > count())
    return fmt::format("all {} cells of the mirrors' grids, in a row, will do for the actuators too", cells_);
  const std::size_t cells = size_of(axes);
  const auto side = static_cast<std::size_t>(std::lround(std::sqrt(cells)));
  const bool is_map = axes.size() == 2 || (axes.size() == 1 && side * side == cells);
  if (!is_map || cells < count() || cells > 2 * count()) return {};
  return fmt::format(R"(it looks like a mirror's map of {}, which does not say which cell is which actuator; give )"
                     R"(the mirror a "grid": a mask if they count along the rows, or else an index map)",
                     describe(axes.size() == 2 ? axes : Shape{side, side}));
}

void require_empty_off_grid(const ArrayFile& file, std::span<const float> stored, const StoredOrder& order,
                            std::size_t first) {
  if (order.size() == stored.size()) return;
  for (const std::size_t cell : unused_cells(stored.size(), order)) {
    if (stored[cell] == 0 || std::isnan(stored[cell])) continue;
    throw InputError(fmt::format("{} has {} at {}, but needs 0 or NaN there, since the mirror's grid has no actuator",
                                 file.name(), stored[cell], describe_position(file.shape(), first + cell)),
                     other_mirror_hint);
  }
}

void refuse_flattened_mirror(const ArrayFile& file) {
  refuse_flattened(file.name(), file.shape(), "the mirror's map",
                   "reshape those cells to the grid before you save it, or save only the actuators, in their order");
}

std::vector<float> read_mirror_shape(const JsonNode& node, const ActuatorAxes& axes) {
  const WantedShape wanted{{axes.count()}, "one for each actuator"};
  if (!node.is_text()) return read_array_or_number(node, wanted);
  const auto file = node.array();
  return with_context(node.where(), [&] {
    if (!axes.order_in(file->shape())) refuse_shape(*file, wanted, axes.hint_for(file->shape()));
    return std::move(readings_of(*file, stacks_in(*file, axes, false), "").front());
  });
}

std::vector<float> read_mirror_shapes(const JsonNode& node, const ActuatorAxes& axes) {
  const auto file = node.array();
  return with_context(node.where(), [&] {
    const std::vector<ShapeStack> stacks = stacks_in(*file, axes, false);
    if (stacks.empty()) {
      throw InputError(fmt::format("{} is {}, but needs a row for each frame with {} values (all mirrors' actuators)",
                                   file->name(), describe(file->shape()), axes.count()),
                       stack_hint(squeezed(file->shape()), axes, false));
    }
    return std::move(readings_of(*file, stacks, R"(use "repeat")").front());
  });
}

std::size_t count_modes(const ArrayFile& file, const ActuatorAxes& axes) {
  return stacks_of_modes(file, axes)[0].shapes;
}

std::vector<float> read_mode_shapes(ArrayFile& file, const ActuatorAxes& axes) {
  std::vector<std::vector<float>> readings = readings_of(file, stacks_of_modes(file, axes), "use fewer modes");
  if (readings.size() > 1 && readings[0] != readings[1]) {
    throw InputError(fmt::format("{} is {}, and nothing tells whether its modes are on the first axis or on the last",
                                 file.name(), describe(file.shape())),
                     "store it as actuators × modes");
  }
  return std::move(readings.front());
}

}  // namespace tau0
