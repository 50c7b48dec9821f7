#include "rtc/tools/reconstruction/inputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/conventions.hpp"
#include "rtc/formats/config/geometry.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/tools/reconstruction/interaction_stats.hpp"

namespace tau0::reconstruction {
namespace {

using SlopeOrder = std::vector<std::size_t>;

Shape plain_shape(const ArrayFile& file) {
  return file.shape().size() == 2 ? file.shape() : squeezed(file.shape());
}

/// `axes` says what the two are.
Shape two_axes(const ArrayFile& file, const std::string& name, const char* axes) {
  if (plain_shape(file).size() == 2) return plain_shape(file);
  throw InputError(fmt::format("{} is {}, but needs two axes, {}", name, describe(file.shape()), axes));
}

std::vector<float> read_small(ArrayFile& file) {
  require_memory(4.0 * sizeof(float) * static_cast<double>(size_of(file.shape())), "reading " + file.name(), "");
  std::vector<float> values(size_of(file.shape()));
  read_finite(file, values);
  return values;
}

Mirror mirror_on(std::vector<Point> sites, std::size_t actuators, std::size_t width, std::size_t height) {
  return {.actuators = static_cast<std::uint32_t>(actuators),
          .sites = std::move(sites),
          .grid_size = {static_cast<std::int32_t>(width), static_cast<std::int32_t>(height)}};
}

void separate_halves(SlopeOrder& order, const Shape& map) {
  if (map.size() != 2 || map[1] % 2 != 0) {
    throw InputError("--side-by-side needs slopes that form a map of even width",
                     "store the matrix as actuators × height × width, or give --valid-slopes of height × width");
  }
  if (!tau0::split_halves(order, map[1])) {
    throw InputError("--side-by-side needs the same valid slopes in both halves of the map",
                     "leave single slopes out with --slope-mask");
  }
}

void separate_pairs(SlopeOrder& order, SlopeOrder sensors) {
  if (sensors.empty()) sensors = {order.size()};
  std::size_t first = 0;
  for (const std::size_t count : sensors) {
    if (count % 2 != 0) throw InputError(fmt::format("--interleaved needs pairs, but a sensor has {} slopes", count));
    tau0::deinterleave(std::span(order).subspan(first, count));
    first += count;
  }
}

/// Where each of the valid slopes is stored. `map` takes the mask's shape if it has none of its own.
SlopeOrder stored_slopes(const ArrayFile& file, const Conventions& conventions, Shape& map) {
  if (!conventions.valid_slopes) return all_but(size_of(map), {}, "slope");
  const auto mask = ArrayFile::open(*conventions.valid_slopes);
  if (size_of(mask->shape()) != size_of(map) || (map.size() > 1 && !has_shape(*mask, map)))
    refuse_shape(*mask, {map, "the slopes as the interaction matrix stores them"});
  require_known_flattening(file, map, {mask->name(), squeezed(mask->shape())});
  if (map.size() == 1) map = plain_shape(*mask);
  return read_valid_cells(*mask);
}

void check_size(const ArrayFile& file, const InteractionFile& found, const ExpectedShape& expected,
                bool is_transposed) {
  const std::size_t slopes = std::reduce(expected.sensors.begin(), expected.sensors.end());
  const std::string has = fmt::format("{} is {}, which is {} slopes × {} columns", file.name(), describe(file.shape()),
                                      found.slopes, found.columns);
  const bool is_flat = plain_shape(file).size() == 2;
  const std::string transpose_hint =
      fmt::format("it looks transposed; {} --transpose", is_transposed ? "leave out" : "say");
  if (expected.columns && found.columns != *expected.columns)
    throw InputError(has + ", but " + expected.source,
                     is_flat && found.slopes == *expected.columns ? transpose_hint : "");
  if (slopes > 0 && found.slopes != slopes) {
    throw InputError(fmt::format("{}, but the configuration has {} slopes", has, slopes),
                     found.slopes > slopes ? "pick those in use with --valid-slopes" : "");
  }
  if (!expected.columns && is_flat && found.slopes < found.columns) {
    throw InputError(has + ": fewer slopes than actuators",
                     fmt::format("{}; if it is right as it is, say --actuators {}", transpose_hint, found.columns));
  }
}

}  // namespace

InteractionFile read_interaction(const std::string& name, const Conventions& conventions,
                                 const ExpectedShape& expected) {
  const auto file = ArrayFile::open(name);
  const Shape shape = plain_shape(*file).size() > 2 ? plain_shape(*file) : two_axes(*file, name, "slopes × actuators");
  const bool has_actuators_first = conventions.is_transposed || shape.size() > 2;
  Shape map = has_actuators_first ? Shape(shape.begin() + 1, shape.end()) : Shape{shape[0]};
  const std::size_t stored_count = size_of(map);
  require_memory(2.0 * sizeof(float) * static_cast<double>(size_of(shape)), "reading " + name, "");
  SlopeOrder order = stored_slopes(*file, conventions, map);
  InteractionFile found{order.size(), size_of(shape) / stored_count};
  check_size(*file, found, expected, conventions.is_transposed);
  if (conventions.is_side_by_side) separate_halves(order, map);
  if (conventions.is_interleaved) separate_pairs(order, expected.sensors);
  if (map.size() == 2 && map[1] == 2 * map[0] && map[0] > 2 && !conventions.is_side_by_side &&
      !conventions.is_interleaved) {
    found.warnings.push_back(
        fmt::format("the slopes keep the order of their {} map; if that is x beside y, --side-by-side puts all x first",
                    describe(map)));
  }

  const std::vector<float> stored = file->read_all<float>();
  const std::size_t slope_step = has_actuators_first ? 1 : found.columns;
  const std::size_t column_step = has_actuators_first ? stored_count : 1;
  const float sign = conventions.is_negated ? -1 : 1;
  found.values.reserve(found.slopes * found.columns);
  for (const std::size_t slope : order) {
    for (std::size_t column = 0; column < found.columns; ++column)
      found.values.push_back(sign * stored[slope * slope_step + column * column_step]);
  }
  return found;
}

algebra::Dense read_modes(const std::string& name, std::span<const Mirror> mirrors) {
  const auto file = ArrayFile::open(name);
  const Shape shape = plain_shape(*file);
  ActuatorAxes axes(mirrors);
  if (shape.size() == 3 && std::ranges::all_of(mirrors, [](const Mirror& mirror) { return mirror.sites.empty(); })) {
    throw InputError(
        fmt::format("{} is {}: a cube of maps, which does not say which cell is which actuator", name, describe(shape)),
        R"(give the mirror's mask or index map as --grid, or as its "grid" in the configuration)");
  }
  // The caller knows what a table with another number of actuators is at odds with.
  if (shape.size() != 3 && !axes.order_in(shape) && !axes.order_in({two_axes(*file, name, "actuators × modes")[0]})) {
    if (shape[0] < shape[1]) {
      throw InputError(fmt::format("{} is {}, which is more modes than actuators", name, describe(shape)),
                       "it looks transposed; store it as actuators × modes");
    }
    axes = {};
    axes.add_mirror(shape[0], std::nullopt);
  }
  const std::vector<float> values = read_mode_shapes(*file, axes);
  algebra::Dense modes(values.size() / axes.count(), axes.count());
  std::ranges::copy(values, modes.values.begin());
  return modes;
}

std::vector<float> as_columns(const algebra::Dense& rows) {
  const std::vector<double> values = transpose(rows).values;
  return {values.begin(), values.end()};
}

void write_transposed(const std::filesystem::path& path, const algebra::Dense& rows, const std::string& content) {
  write_fits(path, {rows.columns, rows.rows}, content, as_columns(rows));
}

void write_modes(const std::filesystem::path& path, algebra::Dense modes) {
  for (std::size_t index = 0; index < modes.rows; ++index) {
    const auto mode = modes.row(index);
    const auto moved = static_cast<double>(std::ssize(mode) - std::ranges::count(mode, 0.0));
    algebra::scale(mode, moved == 0 ? 0 : std::sqrt(moved / algebra::dot(mode, mode)));
  }
  write_transposed(path, modes, "modes, actuators x modes");
}

std::vector<double> read_gains(const std::string& name) {
  const auto file = ArrayFile::open(name);
  if (squeezed(file->shape()).size() > 1)
    throw InputError(
        fmt::format("{} is {}, but needs one axis, with a gain for each mode", name, describe(file->shape())));
  const std::vector<float> gains = read_small(*file);
  return {gains.begin(), gains.end()};
}

std::vector<std::size_t> read_masked_slopes(const std::string& name, std::size_t slopes) {
  const auto file = ArrayFile::open(name);
  if (size_of(file->shape()) != slopes) {
    refuse_shape(*file, {{slopes}, "a value for each slope of the reconstructor"},
                 "a mask of the slopes as they are stored is for --valid-slopes");
  }
  return all_but(slopes, read_valid_cells(*file), "slope");
}

std::vector<Mirror> read_mirror_grids(std::span<const std::string> grids) {
  return mapped(grids, [](const std::string& name) {
    const auto file = ArrayFile::open(name);
    const Shape shape = two_axes(*file, name, "y × x");
    const std::vector<std::size_t> cells = read_valid_cells(*file);
    return mirror_on(to_points(cells, shape[1]), cells.size(), shape[1], shape[0]);
  });
}

std::vector<Mirror> mirror_grids(const Optics& optics) {
  return mapped(optics.mirrors, [](const MirrorOptics& mirror) {
    return mirror_on(mirror.cells, mirror.actuator_count(), mirror.columns, mirror.rows);
  });
}

void adopt_grids(std::span<Mirror> mirrors, std::span<const Mirror> grids) {
  if (!std::ranges::equal(mirrors, grids, {}, &Mirror::actuators, &Mirror::actuators)) return;
  for (std::size_t m = 0; m < mirrors.size(); ++m) {
    mirrors[m].sites = grids[m].sites;
    mirrors[m].grid_size = grids[m].grid_size;
  }
}

std::vector<ActuatorPosition> positions_on_grids(std::span<const Mirror> mirrors) {
  std::vector<ActuatorPosition> positions;
  for (std::size_t m = 0; m < mirrors.size(); ++m) {
    for (const Point& site : mirrors[m].sites)
      positions.push_back({m, static_cast<double>(site.x), static_cast<double>(site.y)});
  }
  return positions;
}

void adopt_profile(const std::filesystem::path& path, Optics& optics) {
  const JsonNode root = JsonNode::parse_file(path);
  root.require_format(1);
  const auto needed = [&](const char* key) {
    const std::optional<JsonNode> node = root.find(key);
    if (!node || node->is_null()) {
      root.fail(std::string("there is no ") + key,
                "give the analysis.json of a loop with several sensors; its limits say why one is missing");
    }
    return *node;
  };
  double top_m = 50'000;
  for (const SensorOptics& sensor : optics.sensors)
    top_m = std::min(top_m, 0.99 * sensor.star.altitude_m.value_or(1e9));
  AtmosphereOptics& atmosphere = optics.atmosphere;
  atmosphere.layers.clear();
  double sum = 0;
  for (const JsonNode& layer : needed("profile").at("layers").items(1, 64)) {
    atmosphere.layers.push_back(TurbulentLayer{layer.at("altitude_m").at("value").number_within(0, top_m),
                                               layer.at("share").at("value").positive()});
    sum += atmosphere.layers.back().share;
  }
  for (TurbulentLayer& layer : atmosphere.layers) layer.share /= sum;
  atmosphere.r0_m = needed("r0_m").at("value").number_within(1e-4, 1e6);
  if (const auto outer = root.find("outer_scale_m"); outer && !outer->is_null())
    atmosphere.outer_scale_m = outer->at("value").number_within(0.001, 10'000);
}

std::vector<std::size_t> parse_list(const std::string& text) {
  constexpr std::size_t highest = 1'000'000;
  std::vector<std::size_t> list;
  const char* end = text.data() + text.size();
  for (const char* next = text.data();; ++next) {
    std::size_t first = 0;
    auto parsed = std::from_chars(next, end, first);
    std::size_t last = first;
    if (parsed.ec == std::errc{} && *parsed.ptr == '-') parsed = std::from_chars(parsed.ptr + 1, end, last);
    next = parsed.ptr;
    if (parsed.ec != std::errc{} || last < first || last > highest || (next != end && *next != ','))
      throw InputError(fmt::format("found \"{}\", but needs numbers and ranges from 0 on, as in 3,7-9", text));
    for (; first <= last; ++first) list.push_back(first);
    if (next == end) return list;
  }
}

}  // namespace tau0::reconstruction
