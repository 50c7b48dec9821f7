// Opens another controller's plain arrays, and adds the options to those or to an AOT file.
#include <fmt/format.h>

#include <cmath>

#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/formats/recording/description.hpp"
#include "rtc/tools/analysis/outside_maps.hpp"

namespace tau0::analysis {
namespace {

using GivenMap = std::optional<SubapertureMap>;

/// The option's file, or else the folder's one file of this stem, whatever its format.
std::shared_ptr<ArrayFile> named_array(const std::optional<std::string>& given, const TelemetryOptions& options,
                                       const std::string& stem) {
  if (given) return ArrayFile::open(*given);
  std::vector<std::string> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(options.folder.value_or(""), ignored)) {
    if (entry.path().filename().string().starts_with(stem + ".")) found.push_back(entry.path().string());
  }
  if (found.size() > 1)
    throw InputError(fmt::format("there is both {} and {}", found[0], found[1]), "pick one with --" + stem);
  return found.empty() ? nullptr : ArrayFile::open(found[0]);
}

/// Whether one end of a matrix has so many values.
bool has_side(const Shape& shape, std::size_t count) {
  const std::size_t size = size_of(shape);
  return shape.size() > 1 && (shape.front() == count || shape.back() == count || size == count * shape.front() ||
                              size == count * shape.back());
}

/// Without its last axis, or without its first.
Shape without_end(const Shape& shape, bool is_last) {
  return shape.empty() ? shape : Shape(shape.begin() + (is_last ? 0 : 1), shape.end() - (is_last ? 1 : 0));
}

bool has_like_length(const FrameStream& one, const FrameStream& other) {
  const auto [fewer, more] = std::minmax({one.frames(), other.frames()});
  return 10 * (more - fewer) <= more;
}

/// Either may have maps, and the other a list.
bool fits_matrix(const FrameStream& slopes, const ArrayFile& matrix, const GivenMap& map) {
  if (has_side(matrix.shape(), slopes.width())) return true;
  if (!map || (!map->is_in(slopes.frame_shape()) && slopes.width() != map->slope_count())) return false;
  return has_side(matrix.shape(), map->slope_count()) || map->is_in(without_end(matrix.shape(), true)) ||
         map->is_in(without_end(matrix.shape(), false));
}

/// Finds the axis of the frames, by the sizes that the arrays share. Where those leave a choice, it is the far longer.
void orient(FrameStream& slopes, FrameStream& commands, const ArrayFile* matrix, const ArrayFile* numbers,
            const GivenMap& map) {
  std::vector<std::pair<FrameStream, FrameStream>> fitting;
  for (int choice = 0; choice < (commands.values ? 4 : 2); ++choice) {
    slopes.has_frames_last = (choice & 1) != 0;
    commands.has_frames_last = (choice & 2) != 0;
    if (commands.values && !has_like_length(slopes, commands)) continue;
    if (matrix != nullptr && !fits_matrix(slopes, *matrix, map)) continue;
    if (numbers != nullptr && size_of(numbers->shape()) != slopes.frames()) continue;
    fitting.emplace_back(slopes, commands);
  }
  std::string shapes = fmt::format("{} is {}", slopes.values->name(), describe(slopes.values->shape()));
  for (const ArrayFile* file : {static_cast<const ArrayFile*>(commands.values.get()), matrix, numbers}) {
    if (file != nullptr) shapes += fmt::format(", {} is {}", file->name(), describe(file->shape()));
  }
  if (fitting.empty()) {
    throw InputError("the arrays do not fit each other: " + shapes,
                     "they need to be frames × slopes, frames × actuators and slopes × actuators, or transposed");
  }
  std::ranges::stable_sort(fitting, std::greater{}, [](const auto& both) { return both.first.frames(); });
  std::tie(slopes, commands) = fitting[0];
  if (fitting.back().first.has_frames_last != slopes.has_frames_last &&
      slopes.frames() < 4 * fitting.back().first.frames()) {
    throw InputError("either axis of the slopes could be the frames: " + shapes,
                     "--interaction, --commands or --frame-numbers would tell");
  }
}

/// The frames in the middle tell which cells are empty, since the first may be from before the camera ran.
void pick_from_maps(FrameStream& slopes, const SubapertureMap& map) {
  algebra::Dense rows(0, slopes.width());
  const std::size_t count = std::min<std::size_t>(slopes.frames(), 64);
  require_memory(3.0 * sizeof(double) * static_cast<double>(count * rows.columns), "reading " + slopes.values->name(),
                 "");
  rows.resize_rows(count);
  std::ranges::copy(slopes.read((slopes.frames() - count) / 2, count), rows.values.begin());
  slopes.in_use = map.places_in(*slopes.values, slopes.frame_shape(), rows);
}

OutsideTelemetry read_arrays(const TelemetryOptions& options, const ArrayFile* matrix, const GivenMap& map) {
  const OutsideOptions& given = options.outside;
  if (given.sensor) throw InputError("--sensor picks one of an AOT file's sensors, but these are plain arrays");
  FrameStream slopes{named_array(given.slopes, options, "slopes")};
  FrameStream commands{named_array(given.commands, options, "commands")};
  for (const auto& file : {slopes.values, commands.values}) {
    if (file && file->shape().size() < 2)
      throw InputError(fmt::format("{} is {}, but needs a row for each frame", file->name(), describe(file->shape())));
  }
  if (given.frame_numbers) slopes.numbers = ArrayFile::open(*given.frame_numbers);
  orient(slopes, commands, matrix, slopes.numbers.get(), map);
  if (map && map->is_in(slopes.frame_shape())) pick_from_maps(slopes, *map);
  OutsideTelemetry telemetry{.name = options.folder.value_or(slopes.values->name())};
  telemetry.sensors.push_back(OutsideSensor{"wfs", slopes});
  if (commands.values) telemetry.mirrors.push_back(OutsideMirror{"dm", commands});
  return telemetry;
}

/// The median step of a list's first values, or 0 if there is none.
double usual_step(ArrayFile* list) {
  if (list == nullptr) return 0;
  std::vector<double> steps(std::min<std::size_t>(size_of(list->shape()), 1001));
  list->read(0, std::span(steps));
  std::adjacent_difference(steps.begin(), steps.end(), steps.begin());
  steps.erase(steps.begin());
  std::erase_if(steps, [](double step) { return !std::isfinite(step); });
  return std::max(median(steps), 0.0);
}

void settle_rate(const OutsideOptions& given, OutsideTelemetry& telemetry) {
  const FrameStream& slopes = telemetry.sensors[0].slopes;
  telemetry.frame_step = std::max(usual_step(slopes.numbers.get()), 1.0);
  const double period_s = usual_step(slopes.times_s.get());
  const double stated = telemetry.rate_hz;
  const char* hint = "give --rate HZ, with the rows that there are in a second";
  if (given.rate_hz) {
    telemetry.rate_hz = *given.rate_hz;
  } else if (stated > 0 && period_s > 0 && std::abs(stated * period_s - 1) > 0.1) {
    throw InputError(fmt::format("{}: FRAMERATE is {:g} Hz, but by the timestamps the rows came at {:.4g} Hz",
                                 telemetry.name, stated, 1 / period_s),
                     hint);
  } else if (stated > 0 && period_s == 0 && telemetry.frame_step > 1) {
    throw InputError(fmt::format("{}: the frame numbers rise by {:g}, so the rows may come at {:g} Hz or at {:g}",
                                 telemetry.name, telemetry.frame_step, stated, stated / telemetry.frame_step),
                     hint);
  } else if (!(stated > 0) && period_s > 0) {
    telemetry.rate_hz = 1 / period_s;
  }
  if (!(telemetry.rate_hz >= 0.01 && telemetry.rate_hz <= 1e6))
    throw InputError(telemetry.name + " does not tell the frame rate", telemetry.cure("--rate HZ", "FRAMERATE"));
}

void add_sensor_options(const TelemetryOptions& options, const GivenMap& map, OutsideTelemetry& telemetry) {
  const OutsideOptions& given = options.outside;
  for (OutsideSensor& sensor : telemetry.sensors) {
    if (map) sensor.cells = map->points(sensor.slopes.width() / 2);
    if (given.window_px) sensor.window_px = given.window_px;
    if (options.pixel_arcsec) sensor.pixel_arcsec = options.pixel_arcsec;
    if (sensor.unit.empty() && (options.pixel_arcsec || options.optics)) sensor.unit = "pix";
    if (given.slope_unit) sensor.unit = *given.slope_unit;
  }
  if (options.diameter_m) telemetry.diameter_m = options.diameter_m;
  if (options.obstruction) telemetry.obstruction = *options.obstruction;
}

/// As `read_slope_matrix`, but a lone sensor's slopes may be maps.
algebra::Dense read_listed_or_mapped(ArrayFile& file, const OutsideTelemetry& telemetry, const GivenMap& map,
                                     bool is_interaction) {
  for (const bool has_slopes_first : {is_interaction, !is_interaction}) {
    const Shape axes = without_end(file.shape(), has_slopes_first);
    // A list of the slopes, with as many actuators as the maps have cells, is still a list.
    const bool is_list = axes.size() == 1 && has_side(file.shape(), telemetry.slope_count());
    if (!map || telemetry.sensors.size() > 1 || is_list || !map->is_in(axes)) continue;
    const std::size_t cells = size_of(axes);
    const std::size_t count = size_of(file.shape()) / cells;
    require_memory(3.0 * sizeof(double) * static_cast<double>(cells * count), "reading " + file.name(), "");
    algebra::Dense rows(has_slopes_first ? cells : count, has_slopes_first ? count : cells);
    file.read(0, std::span(rows.values));
    for (double& value : rows.values) value = std::isfinite(value) ? value : 0;
    if (has_slopes_first) rows = transpose(rows);
    return select_columns(rows, map->places_in(file, axes, rows));
  }
  return read_slope_matrix(file, telemetry.slope_count(), is_interaction);
}

/// In a modal loop, the matrix may be that of the modes.
algebra::Dense read_given_matrix(ArrayFile& file, OutsideTelemetry& telemetry, const GivenMap& map,
                                 bool is_interaction) {
  algebra::Dense rows = read_listed_or_mapped(file, telemetry, map, is_interaction);
  if (telemetry.mirrors.empty() || rows.rows == telemetry.actuator_count()) return rows;
  telemetry.are_responses_modal = is_interaction && rows.rows == telemetry.basis.rows;
  if (telemetry.are_responses_modal) return product(transposed(dual_rows(telemetry.basis, rounding_share)), rows);
  throw InputError(fmt::format("{} is {}, but the telemetry has {} slopes and {} actuators", file.name(),
                               describe(file.shape()), telemetry.slope_count(), telemetry.actuator_count()));
}

}  // namespace

std::size_t OutsideTelemetry::slope_count() const {
  std::size_t count = 0;
  for (const OutsideSensor& sensor : sensors) count += sensor.slopes.width();
  return count;
}

std::size_t OutsideTelemetry::actuator_count() const {
  std::size_t count = 0;
  for (const OutsideMirror& mirror : mirrors) count += mirror.commands.width();
  return count;
}

std::string OutsideTelemetry::cure(const std::string& option, const std::string& field) const {
  return fmt::format("give {}{}", option, is_aot ? ", or fill in the AOT field " + field : "");
}

algebra::Dense read_slope_matrix(ArrayFile& file, std::size_t slopes, bool has_slopes_first) {
  Shape shape = file.shape();
  if (shape.size() == 4) shape.erase(shape.begin());
  const std::size_t size = size_of(shape);
  const bool fits_first = shape.size() > 1 && size == slopes * shape.back();
  const bool fits_last = shape.size() > 1 && size == slopes * shape.front();
  if (slopes == 0 || (!fits_first && !fits_last))
    throw InputError(fmt::format("{} is {}, but the telemetry has {} slopes", file.name(), describe(shape), slopes));
  const bool is_first = fits_first && (has_slopes_first || !fits_last);
  require_memory(3.0 * sizeof(double) * static_cast<double>(size), "reading " + file.name(), "");
  algebra::Dense stored(is_first ? slopes : size / slopes, is_first ? size / slopes : slopes);
  file.read(size_of(file.shape()) - size, std::span(stored.values));
  for (double& value : stored.values) value = std::isfinite(value) ? value : 0;  // Unused subapertures and actuators.
  if (!is_first) return stored;
  const std::size_t axes = shape.size() == 3 && shape[1] == 2 ? 2 : 1;  // AOT has subapertures × 2 × actuators.
  algebra::Dense rows(stored.columns, slopes);
  for (std::size_t i = 0; i < slopes; ++i) {
    for (std::size_t a = 0; a < rows.rows; ++a) rows(a, i % axes * (slopes / axes) + i / axes) = stored(i, a);
  }
  return rows;
}

bool is_outside(const TelemetryOptions& options) {
  if (options.outside.slopes) return true;
  std::error_code ignored;
  const std::filesystem::path path = options.folder.value_or("");
  return is_regular_file(path, ignored) ||
         (!exists(path / recording::description_name, ignored) && named_array({}, options, "slopes"));
}

OutsideTelemetry open_outside_files(const TelemetryOptions& options) {
  const OutsideOptions& given = options.outside;
  const bool is_aot = std::filesystem::is_regular_file(options.folder.value_or(""));
  if (is_aot && (given.slopes || given.commands || given.frame_numbers))
    throw InputError("an AOT file has the frames, so --slopes, --commands and --frame-numbers cannot");
  const auto interaction = named_array(options.interaction, options, "interaction");
  const auto matrix = named_array(given.control_matrix, options, "control-matrix");
  const GivenMap map = given.grid ? GivenMap(*ArrayFile::open(*given.grid)) : std::nullopt;
  OutsideTelemetry telemetry =
      is_aot ? read_aot(options) : read_arrays(options, (interaction ? interaction : matrix).get(), map);
  if (std::max(telemetry.slope_count(), telemetry.actuator_count()) > most_outside_values) {
    throw InputError(fmt::format("{} has {} slopes and {} actuators, but may have {} of each", telemetry.name,
                                 telemetry.slope_count(), telemetry.actuator_count(), most_outside_values));
  }
  if (given.is_open_loop && given.commands) throw InputError("--open-loop is for slopes that come without --commands");
  if (given.is_open_loop) telemetry.mirrors.clear();
  settle_rate(given, telemetry);
  add_sensor_options(options, map, telemetry);
  if (interaction) telemetry.responses = read_given_matrix(*interaction, telemetry, map, true);
  if (matrix) telemetry.matrix = read_given_matrix(*matrix, telemetry, map, false);
  return telemetry;
}

}  // namespace tau0::analysis
