// Opens another controller's plain arrays, and adds the options to those or to an AOT file.
#include <fmt/format.h>

#include <cmath>

#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/formats/recording/description.hpp"
#include "rtc/tools/analysis/outside_telemetry.hpp"

namespace tau0::analysis {
namespace {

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

bool has_like_length(const FrameStream& one, const FrameStream& other) {
  const auto [fewer, more] = std::minmax({one.frames(), other.frames()});
  return 10 * (more - fewer) <= more;
}

/// Finds the axis of the frames, by the sizes that the arrays share. Where those leave a choice, it is the far longer.
void orient(FrameStream& slopes, FrameStream& commands, const ArrayFile* matrix, const ArrayFile* numbers) {
  std::vector<std::pair<FrameStream, FrameStream>> fitting;
  for (int choice = 0; choice < (commands.values ? 4 : 2); ++choice) {
    slopes.has_frames_last = (choice & 1) != 0;
    commands.has_frames_last = (choice & 2) != 0;
    if (commands.values && !has_like_length(slopes, commands)) continue;
    if (matrix != nullptr && !has_side(matrix->shape(), slopes.width())) continue;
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

OutsideTelemetry read_arrays(const TelemetryOptions& options, const ArrayFile* matrix) {
  const OutsideOptions& given = options.outside;
  if (given.sensor) throw InputError("--sensor picks one of an AOT file's sensors, but these are plain arrays");
  FrameStream slopes{named_array(given.slopes, options, "slopes")};
  FrameStream commands{named_array(given.commands, options, "commands")};
  for (const auto& file : {slopes.values, commands.values}) {
    if (file && file->shape().size() < 2)
      throw InputError(fmt::format("{} is {}, but needs a row for each frame", file->name(), describe(file->shape())));
  }
  if (given.frame_numbers) slopes.numbers = ArrayFile::open(*given.frame_numbers);
  orient(slopes, commands, matrix, slopes.numbers.get());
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

void add_sensor_options(const TelemetryOptions& options, OutsideTelemetry& telemetry) {
  const OutsideOptions& given = options.outside;
  for (OutsideSensor& sensor : telemetry.sensors) {
    if (given.grid) sensor.cells = read_cells(*ArrayFile::open(*given.grid), sensor.slopes.width() / 2);
    if (given.window_px) sensor.window_px = given.window_px;
    if (options.pixel_arcsec) sensor.pixel_arcsec = options.pixel_arcsec;
    if (sensor.unit.empty() && (options.pixel_arcsec || options.optics)) sensor.unit = "pix";
    if (given.slope_unit) sensor.unit = *given.slope_unit;
  }
  if (options.diameter_m) telemetry.diameter_m = options.diameter_m;
  if (options.obstruction) telemetry.obstruction = *options.obstruction;
}

/// In a modal loop, the matrix may be that of the modes.
algebra::Dense read_given_matrix(ArrayFile& file, OutsideTelemetry& telemetry, bool is_interaction) {
  algebra::Dense rows = read_slope_matrix(file, telemetry.slope_count(), is_interaction);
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

std::vector<Point> read_cells(ArrayFile& file, std::size_t subapertures) {
  const Shape shape = squeezed(file.shape());
  if (shape.size() != 2 || std::ranges::max(shape) > most_map_side)
    throw InputError(
        fmt::format("{} is {}, but needs to be a map of up to {} a side", file.name(), describe(shape), most_map_side));
  const std::vector<float> map = file.read_all<float>();
  const bool is_mask = std::ranges::none_of(map, [](float value) { return value > 1; });
  const float least = is_mask || std::ranges::count(map, 0.0F) != 1 ? 1 : 0;
  std::vector<std::size_t> cells = indices_below(map.size());
  std::erase_if(cells, [&](std::size_t cell) { return !(map[cell] >= least); });
  std::ranges::stable_sort(cells, {}, [&](std::size_t cell) { return map[cell]; });
  if (cells.size() != subapertures) {
    throw InputError(
        fmt::format("{} has {} subapertures, but the slopes are of {}", file.name(), cells.size(), subapertures));
  }
  return mapped(cells, [&](std::size_t cell) {
    return Point{static_cast<std::int32_t>(cell % shape[1]), static_cast<std::int32_t>(cell / shape[1])};
  });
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
  OutsideTelemetry telemetry =
      is_aot ? read_aot(options) : read_arrays(options, (interaction ? interaction : matrix).get());
  if (std::max(telemetry.slope_count(), telemetry.actuator_count()) > most_outside_values) {
    throw InputError(fmt::format("{} has {} slopes and {} actuators, but may have {} of each", telemetry.name,
                                 telemetry.slope_count(), telemetry.actuator_count(), most_outside_values));
  }
  if (given.is_open_loop && given.commands) throw InputError("--open-loop is for slopes that come without --commands");
  if (given.is_open_loop) telemetry.mirrors.clear();
  settle_rate(given, telemetry);
  add_sensor_options(options, telemetry);
  if (interaction) telemetry.responses = read_given_matrix(*interaction, telemetry, true);
  if (matrix) telemetry.matrix = read_given_matrix(*matrix, telemetry, false);
  return telemetry;
}

}  // namespace tau0::analysis
