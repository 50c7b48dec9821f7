#include "rtc/formats/config/conventions.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/matlab_maps.hpp"
#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/geometry.hpp"

namespace tau0 {
namespace {

CellMap read_cell_map(const JsonNode& node) {
  const auto file = node.array();
  return {file->name(), squeezed(file->shape()), with_context(node.where(), [&] { return read_valid_cells(*file); }),
          is_matlab(*file)};
}

/// Reads the keys of one array's convention, and remembers the last that it found.
class ConventionReader {
 public:
  ConventionReader(JsonNode node, std::string prefix) : node_(std::move(node)), prefix_(std::move(prefix)) {}

  [[nodiscard]] const std::optional<JsonNode>& found() const { return found_; }

  SlopeConvention slopes() {
    SlopeConvention convention{flag("interleaved"), flag("side_by_side")};
    if (convention.is_interleaved && convention.is_side_by_side)
      found_->fail(fmt::format(R"("{}interleaved" is set too, but x and y lie in one way only)", prefix_));
    if (const auto valid = find("valid_slopes"); valid && !valid->is_null()) convention.valid = read_cell_map(*valid);
    return convention;
  }

  MatrixConvention matrix() { return {flag("transpose"), flag("negate"), slopes()}; }

 private:
  std::optional<JsonNode> find(const char* key) {
    auto node = node_.find(prefix_ + key);
    if (node) found_ = node;
    return node;
  }
  bool flag(const char* key) {
    const auto node = find(key);
    return node && node->flag();
  }

  JsonNode node_;
  std::string prefix_;
  std::optional<JsonNode> found_;
};

std::optional<CellMap> read_mirror_grid(const JsonNode& mirror, std::size_t actuators) {
  const auto node = mirror.find("grid");
  if (!node) return std::nullopt;
  CellMap grid = read_cell_map(*node);
  if (const Shape stored = node->array()->shape(); stored.size() == 2) grid.shape = stored;  // It may be one row.
  if (grid.shape.size() != 2)
    node->fail(fmt::format("{} is {}, but needs two axes, y × x", grid.name, describe(grid.shape)));
  if (grid.cells.size() != actuators) {
    node->fail(fmt::format(R"({} marks {} actuators, but "actuators" is {})", grid.name, grid.cells.size(), actuators));
  }
  return grid;
}

/// A reference of one axis shows nothing of its order, and comes from the same controller as the matrix or not.
void require_reference_order(const JsonNode& sensor) {
  const auto reference = sensor.find("reference");
  if (!reference || squeezed(reference->array()->shape()).size() > 1) return;
  reference->fail(
      "the matrix has x and y interleaved, and the order of this reference is not declared",
      R"(set "reference_interleaved": true if it is from the same controller, or false if tau0 measured it)");
}

void check_slope_convention(std::span<const Sensor> sensors, std::size_t slopes, const SlopeConvention& convention) {
  if (convention.valid && convention.valid->cells.size() != slopes) {
    throw InputError(
        fmt::format("{} marks {} slopes as valid, but there are {}", convention.valid->name,
                    convention.valid->cells.size(), slopes),
        2 * convention.valid->cells.size() == slopes ? "it needs a cell for each x and for each y slope" : "");
  }
  if (convention.is_interleaved && std::ranges::none_of(sensors, has_two_axes, &Sensor::type)) {
    throw InputError("x and y are declared as interleaved, but only a shack-hartmann or a pyramid has x and y",
                     "the values of any other sensor keep the order in which they come");
  }
  if (convention.is_side_by_side && sensors.size() > 1) {
    throw InputError("x and y are declared as side by side, but that is for a system of one sensor",
                     R"(give each slope's place as an index map in "valid_slopes")");
  }
}

}  // namespace

Conventions Conventions::plain(const System& system) {
  Conventions conventions{.references = std::vector<SlopeConvention>(system.sensors.size())};
  for (const Mirror& mirror : system.mirrors) conventions.actuators.add_mirror(mirror.actuators, std::nullopt);
  return conventions;
}

Conventions Conventions::read(const JsonNode& root, const System& system) {
  Conventions conventions{.matrix = ConventionReader(root.at("reconstructor"), "").matrix()};
  const auto sensors = root.at("sensors").items();
  for (std::size_t s = 0; s < sensors.size(); ++s) {
    ConventionReader keys(sensors[s], "reference_");
    conventions.references.push_back(keys.slopes());
    if (!keys.found() && conventions.matrix.slopes.is_interleaved && has_two_axes(system.sensors[s].type))
      require_reference_order(sensors[s]);
  }
  const auto mirrors = root.at("mirrors").items();
  for (std::size_t m = 0; m < mirrors.size(); ++m) {
    const std::size_t actuators = system.mirrors[m].actuators;
    conventions.actuators.add_mirror(actuators, read_mirror_grid(mirrors[m], actuators));
  }
  return conventions;
}

bool Conventions::is_plain() const {
  const auto is_own = [](const SlopeConvention& slopes) {
    return !slopes.is_interleaved && !slopes.is_side_by_side && !slopes.valid;
  };
  return !matrix.is_transposed && !matrix.is_negated && is_own(matrix.slopes) &&
         std::ranges::all_of(references, is_own);
}

Conventions Conventions::overridden(const JsonNode& root) const {
  Conventions result = *this;
  if (const auto node = root.find("reconstructor")) {
    ConventionReader keys(*node, "");
    if (MatrixConvention own = keys.matrix(); keys.found()) result.matrix = std::move(own);
    const auto has_matrix = [](const JsonNode& sensor) { return sensor.find("matrix_without").has_value(); };
    if (keys.found() && !node->find("matrix") && std::ranges::none_of(root.at("sensors").items(), has_matrix))
      keys.found()->fail("it applies to a reconstructor.matrix that is set with it");
  }
  const auto sensors = root.at("sensors").items();
  for (std::size_t s = 0; s < sensors.size(); ++s) {
    ConventionReader keys(sensors[s], "reference_");
    SlopeConvention own = keys.slopes();
    if (!keys.found()) continue;
    if (!sensors[s].find("reference")) keys.found()->fail("it applies to a reference that is set with it");
    result.references.at(s) = std::move(own);
  }
  return result;
}

void deinterleave(std::span<std::size_t> order) {
  const StoredOrder pairs(order.begin(), order.end());
  for (std::size_t i = 0; i < pairs.size(); ++i) order[i / 2 + i % 2 * (pairs.size() / 2)] = pairs[i];
}

bool split_halves(StoredOrder& order, std::size_t map_width) {
  const std::size_t half = map_width / 2;
  const auto right =
      std::stable_partition(order.begin(), order.end(), [&](std::size_t cell) { return cell % map_width < half; });
  return std::equal(order.begin(), right, right, order.end(),
                    [&](std::size_t x, std::size_t y) { return x + half == y; });
}

void require_known_flattening(const ArrayFile& file, const Shape& shape, const CellMap& valid) {
  const auto cure = [](const Shape& map) {
    return fmt::format("reshape that map to {} before you save it", describe(map));
  };
  const Shape axes = squeezed(shape);
  if (axes.size() == 1 && valid.shape.size() > 1 && is_matlab(file))
    refuse_flattened(file.name(), file.shape(), "the map of the slopes", cure(valid.shape));
  if (axes.size() > 1 && valid.shape.size() == 1 && valid.is_matlab)
    refuse_flattened(valid.name, valid.shape, "the map of the valid slopes", cure(axes));
}

std::optional<StoredOrder> slope_order_in(const ArrayFile& file, const Shape& shape, std::span<const Sensor> sensors,
                                          const SlopeConvention& convention) {
  std::size_t slopes = 0;
  for (const Sensor& sensor : sensors) slopes += sensor.slope_count();
  check_slope_convention(sensors, slopes, convention);
  const auto& valid = convention.valid;
  const Shape axes = squeezed(shape);
  const Shape map = valid && valid->shape.size() > 1 ? valid->shape : axes;
  if (size_of(axes) != (valid ? size_of(valid->shape) : slopes) || (axes.size() > 1 && axes != map))
    return std::nullopt;
  if (valid) require_known_flattening(file, axes, *valid);

  StoredOrder order = valid ? valid->cells : indices_below(slopes);
  if (convention.is_side_by_side) {
    if (map.size() != 2 || map[1] % 2 != 0) {
      throw InputError(
          fmt::format("x and y are declared as side by side, but the slopes are {}, and no map of even width",
                      describe(map)),
          "store them as height × width, or give a mask of the valid slopes in that shape");
    }
    if (!split_halves(order, map[1]))
      throw InputError(valid->name +
                       " needs the same valid slopes in both of its halves, since x and y are side by side");
  }
  std::size_t first = 0;
  for (const Sensor& sensor : sensors) {
    if (convention.is_interleaved && has_two_axes(sensor.type))
      deinterleave(std::span(order).subspan(first, sensor.slope_count()));
    first += sensor.slope_count();
  }
  return order;
}

std::string slope_hint_for(const Shape& shape, std::size_t slopes, const SlopeConvention& convention,
                           const std::string& prefix) {
  const Shape axes = squeezed(shape);
  if (convention.valid)
    return fmt::format("the slopes need to be {}, as {} is", describe(convention.valid->shape), convention.valid->name);
  if (axes.size() < 2 || size_of(axes) < slopes) return {};
  std::string hint;
  if (size_of(axes) > slopes) hint = fmt::format(R"(; give a mask of those in use as "{}valid_slopes")", prefix);
  if (axes.size() == 2 && axes[1] == 2 * axes[0] && !convention.is_side_by_side)
    hint += fmt::format(R"(; if it is x beside y, set "{}side_by_side": true)", prefix);
  else if (axes.back() == 2 && !convention.is_interleaved)
    hint += fmt::format(R"(; if it is pairs of x and y, set "{}interleaved": true)", prefix);
  return hint.empty() ? hint : "the slopes look like a map of " + describe(axes) + hint;
}

std::vector<float> read_reference(const JsonNode& node, const Sensor& sensor, const SlopeConvention& convention) {
  const auto file = node.array();
  const Shape axes = squeezed(file->shape());
  const bool has_y = has_two_axes(sensor.type);
  const Shape two_axes =
      convention.is_interleaved ? Shape{sensor.subapertures.size(), 2} : Shape{2, sensor.subapertures.size()};
  const bool is_map = convention.valid || convention.is_side_by_side;
  const StoredOrder order = with_context(node.where(), [&] {
    auto found = slope_order_in(*file, axes, {&sensor, 1}, convention);
    if (found && (is_map || axes.size() <= 1 || (has_y && axes == two_axes))) return std::move(*found);
    const char* meaning = convention.is_interleaved ? "x and y in turn" : "this sensor's x slopes, then its y";
    refuse_shape(*file, {{sensor.slope_count()}, has_y ? meaning : "one for each slope"},
                 slope_hint_for(axes, sensor.slope_count(), convention, "reference_"));
  });
  std::vector<float> values(order.size());
  with_context(node.where(), [&] { pick_finite(*file, file->read_all<float>(), 0, order, values); });
  return values;
}

}  // namespace tau0
