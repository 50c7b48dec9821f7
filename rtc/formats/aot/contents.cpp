#include "rtc/formats/aot/contents.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

namespace tau0::aot {
namespace {

constexpr std::array<const char*, centroider_names.size()> centroider_words{
    "centre of gravity", "weighted centre of gravity", "centre of gravity of the brightest pixels",
    "cyclic correlation with a parabolic peak", "matched-filter estimate"};

constexpr const char* telescope = "unknown telescope";

/// The same key, the same values; empty if they are not known.
using EpochKey = std::function<std::string(std::size_t epoch)>;
using EpochReader = std::function<void(std::size_t epoch, const ValueSink&)>;

std::string numbered(const char* stem, std::size_t number) {
  return fmt::format("{}_{}", stem, number);
}

std::int64_t whole(std::size_t count) {
  return static_cast<std::int64_t>(count);
}

/// f32 pixels may have been through any calibration.
std::string pixel_unit(const Sensor& sensor) {
  return sensor.pixel_type == PixelType::f32 ? "" : "adu";
}

class ContentsBuilder {
 public:
  ContentsBuilder(const System& system, const std::vector<SensorGeometry>& geometries, const Scan& scan,
                  ParameterHistory& history)
      : system_(system), geometries_(geometries), scan_(scan), history_(history) {}

  Contents build() {
    add_time_axis(contents_.streams.frames, scan_.frames);
    add_row("AOT_TELESCOPES", {{"UID", telescope}, {"TYPE", "Main Telescope"}, {"SEGMENT_TYPE", "Monolithic"}});
    for (std::size_t s = 0; s < system_.sensors.size(); ++s) add_sensor(s);
    if (contents_.streams.has_pixels) add_time_axis(contents_.streams.pictures, scan_.pictures);
    if (system_.modes > 0) add_modes();
    for (std::size_t m = 0; m < system_.mirrors.size(); ++m) add_mirror(m, common_to_loops(m));
    return std::move(contents_);
  }

 private:
  void add_row(const char* table, Row row) { contents_.tables[table].push_back(std::move(row)); }

  void add_time_axis(const TimeAxis& axis, std::size_t size) {
    add_row("AOT_TIME", {{"UID", axis.uid},
                         {"TIMESTAMPS", DeferredList{axis.timestamps, size}},
                         {"FRAME_NUMBERS", DeferredList{axis.numbers, size}}});
  }

  // These return a reference to what they have added, or an empty text, which is null.
  std::string add_image(Image image) { return "INTREF<" + contents_.images.emplace_back(std::move(image)).name + ">"; }

  /// An image whose values may change from epoch to epoch.
  std::string add_parameter(Image image, const EpochKey& key, const EpochReader& read) {
    const std::vector<std::size_t> changes = history_.changes_of(key);
    if (changes.size() == 1 && !history_.is_known(0) && key(0).empty()) return "";
    contents_.writers.emplace_back([=, &history = history_](AotFile& file) {
      for (const std::size_t epoch : changes) {
        if (!history.is_known(epoch) && key(epoch).empty())
          file.append_nulls(image.name, size_of(image.shape));
        else
          read(epoch, [&](std::span<const float> values) { file.append(image.name, values); });
      }
    });
    if (changes.size() > 1) {
      image.time = "changes of " + image.name;
      image.shape.insert(image.shape.begin(), changes.size());
      add_times_of_changes(image.time, changes);
      contents_.changing.push_back(image.name);
    }
    return add_image(image);
  }

  /// The sum of the columns' arrays, from this value on. `size` is that of a whole one, if the image has only a part.
  std::string add_array(Image image, const std::vector<std::string>& columns, std::size_t first = 0,
                        std::size_t size = 0) {
    const std::size_t count = size_of(image.shape);
    const auto read = [=, &history = history_](std::size_t epoch, const ValueSink& sink) {
      const std::vector<float> all = history.sum(columns, epoch, std::max(size, count));
      sink(std::span(all).subspan(first, count));
    };
    return add_parameter(std::move(image), names_in(columns), read);
  }

  [[nodiscard]] EpochKey names_in(const std::vector<std::string>& columns) const {
    return [columns, &history = history_](std::size_t epoch) {
      std::string names;
      for (const std::string& column : columns) names += history.name(column, epoch);
      return names;
    };
  }

  void add_times_of_changes(const std::string& uid, const std::vector<std::size_t>& changes) {
    std::vector<double> timestamps;
    std::vector<double> numbers;
    for (const std::size_t epoch : changes) {
      timestamps.push_back(scan_.epochs[epoch].start.unix_s());
      numbers.push_back(scan_.epochs[epoch].start.frame);
    }
    add_row("AOT_TIME", {{"UID", uid}, {"TIMESTAMPS", timestamps}, {"FRAME_NUMBERS", numbers}});
  }

  std::string add_mask(std::size_t s) {
    const SensorGeometry& geometry = geometries_[s];
    if (geometry.mask_side == 0) return "";
    const std::string name = numbered("SUBAPERTURE_MASK", s);
    contents_.writers.emplace_back([name, &geometry](AotFile& file) { file.append(name, mask_of(geometry)); });
    return add_image(
        {name, {geometry.mask_side, geometry.mask_side}, "the index of each subaperture, or -1", "", "", true});
  }

  std::string add_detector(std::size_t s) {
    const Sensor& sensor = system_.sensors[s];
    std::string& pixels = contents_.streams.pixels.emplace_back();
    if (!has_pixels(sensor.type)) return "";
    const Shape frame{sensor.height, sensor.width};
    const std::string dark = numbered("DARK", s);
    const std::string flat = numbered("FLAT", s);
    Row row{{"UID", escaped(sensor.name)}, {"FRAME_RATE", system_.rate_of(s)}};
    row["DARK"] = add_array({dark, frame, "subtracted from the raw pixels", pixel_unit(sensor)}, {dark});
    const std::string bad = numbered("BAD_PIXELS", s);
    const auto read_flat = [flat, bad, size = sensor.pixel_count(), &history = history_](std::size_t epoch,
                                                                                         const ValueSink& sink) {
      std::vector<float> values = history.array(flat, epoch, size);
      if (!history.name(bad, epoch).empty())
        std::ranges::transform(values, history.array(bad, epoch, size), values.begin(),
                               [](float value, float mark) { return mark != 0 ? 0 : value; });
      sink(values);
    };
    row["FLAT_FIELD"] =
        add_parameter({flat, frame, "multiplies the pixels, after the dark"}, names_in({flat, bad}), read_flat);
    if (scan_.pictures > 0) {
      pixels = numbered("PIXELS", s);
      contents_.streams.has_pixels = true;
      const Shape shape{scan_.pictures, sensor.height, sensor.width};
      row["PIXEL_INTENSITIES"] =
          add_image({pixels, shape, "raw pixels", pixel_unit(sensor), contents_.streams.pictures.uid});
    }
    add_row("AOT_DETECTORS", row);
    return row_reference(escaped(sensor.name));
  }

  void add_optics(std::size_t s) {
    const Sensor& sensor = system_.sensors[s];
    Row row{{"UID", escaped(sensor.name)}};
    if (geometries_[s].is_pyramid) row["N_SIDES"] = whole(sensor.pupils.size());
    if (sensor.type == SensorType::shack_hartmann)
      row["CENTROIDING_ALGORITHM"] =
          fmt::format("thresholded {0} in {1} x {1} pixels",
                      centroider_words.at(static_cast<std::size_t>(sensor.centroider)), sensor.window);
    add_row(geometries_[s].is_pyramid ? "AOT_WAVEFRONT_SENSORS_PYRAMID" : "AOT_WAVEFRONT_SENSORS_SHACK_HARTMANN", row);
  }

  void add_sensor(std::size_t s) {
    const Sensor& sensor = system_.sensors[s];
    const SensorGeometry& geometry = geometries_[s];
    const std::string source = "unknown source of " + escaped(sensor.name);
    const std::string unit = sensor.type == SensorType::shack_hartmann ? "pix" : "";
    const std::string reference = numbered("REFERENCE", s);
    Row row{{"UID", escaped(sensor.name)},          {"TYPE", geometry.is_pyramid ? "Pyramid" : "Shack-Hartmann"},
            {"SOURCE_UID", row_reference(source)},  {"DIMENSIONS", whole(geometry.dimensions)},
            {"MASK_X_OFFSETS", geometry.x_offsets}, {"N_VALID_SUBAPERTURES", whole(geometry.subapertures)},
            {"MASK_Y_OFFSETS", geometry.y_offsets}};
    if (geometry.subaperture_size) row["SUBAPERTURE_SIZE"] = *geometry.subaperture_size;
    row["MEASUREMENTS"] = add_image({contents_.streams.measurements.emplace_back(numbered("MEASUREMENTS", s)),
                                     {scan_.frames, geometry.dimensions, geometry.subapertures},
                                     "less the reference; NaN for a held frame",
                                     unit,
                                     contents_.streams.frames.uid});
    row["REF_MEASUREMENTS"] = add_array(
        {reference, {geometry.dimensions, geometry.subapertures}, "already subtracted from the measurements", unit},
        {reference, numbered("NCPA_SLOPES", s), numbered("TRUTH_OFFSET", s)});
    row["SUBAPERTURE_MASK"] = add_mask(s);
    row["DETECTOR_UID"] = add_detector(s);
    add_row("AOT_WAVEFRONT_SENSORS", row);
    add_row("AOT_SOURCES", {{"UID", source}, {"TYPE", "Natural Guide Star"}});
    add_optics(s);
  }

  std::string add_filter_part(Image image, std::size_t m, std::size_t order, std::vector<float> Filter::*part) {
    const auto values = [=, &history = history_](std::size_t epoch) { return history.filter(epoch, m, order).*part; };
    const auto key = [=](std::size_t epoch) {
      const std::vector<float> all = values(epoch);
      return std::isnan(all[0]) ? "" : fmt::format("{}", fmt::join(all, " "));
    };
    return add_parameter(std::move(image), key, [=](std::size_t epoch, const ValueSink& sink) { sink(values(epoch)); });
  }

  /// Empty, which is null, if it was both.
  std::string status_of(std::size_t m) {
    std::size_t closed = 0;
    for (std::size_t epoch = 0; epoch < scan_.epochs.size(); ++epoch) {
      const bool is_left_open = history_.is_known(epoch) && !history_.control_law(epoch).law(m).is_closed;
      if (scan_.epochs[epoch].mode == LoopMode::closed && !is_left_open) ++closed;
    }
    if (closed == 0) return "Open";
    return closed == scan_.epochs.size() ? "Closed" : "";
  }

  /// `suffix` ends the images' names.
  Row add_filter(const std::string& suffix, std::size_t m, std::size_t order) {
    const std::size_t rows = std::max<std::size_t>(system_.modes, 1);
    Row row;
    row["TIME_FILTER_NUM"] =
        add_filter_part({"TIME_FILTER_NUM" + suffix, {rows, order}, "in rising powers of z; the feedback is negative"},
                        m, order, &Filter::numerator);
    row["TIME_FILTER_DEN"] = add_filter_part({"TIME_FILTER_DEN" + suffix, {rows, order + 1}, "in rising powers of z"},
                                             m, order, &Filter::denominator);
    return row;
  }

  /// The mirrors that have the plain integrator share its images, and all mirrors share those of the modes.
  Row common_to_loops(std::size_t m) {
    const std::size_t order = system_.modes > 0 ? 0 : history_.filter_order(m);
    if (order == 0 && shared_filter_.empty()) shared_filter_ = add_filter("", m, 1);
    Row row = order == 0 ? shared_filter_ : add_filter(numbered("", m), m, order);
    row.insert({{"TYPE", "Control Loop"},
                {"TIME_UID", row_reference(contents_.streams.frames.uid)},
                {"STATUS", status_of(m)},
                {"FRAMERATE", system_.rate_hz}});
    return row;
  }

  /// What the loops of all mirrors share.
  void add_modes() {
    const std::size_t modes = system_.modes;
    std::size_t order = 1;
    for (std::size_t m = 0; m < system_.mirrors.size(); ++m) order = std::max(order, history_.filter_order(m));
    shared_filter_ = add_filter("", 0, order);
    modal_commands_ = add_image({contents_.streams.modal_commands,
                                 {scan_.frames, modes},
                                 "as commanded, without the NCPA; NaN for a held frame",
                                 "",
                                 contents_.streams.frames.uid});
    for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
      measurements_to_modes_.push_back(
          add_parameter({numbered("MEASUREMENTS_TO_MODES", s),
                         {modes, geometries_[s].dimensions, geometries_[s].subapertures},
                         "R: the input of the time filters is -R * measurements"},
                        names_in({"MATRIX", numbered("SENSOR_GAIN", s)}),
                        [=, &history = history_](std::size_t epoch, const ValueSink& sink) {
                          history.read_matrix(epoch, 0, modes, s, sink);
                        }));
    }
  }

  /// The modal fields that a mirror's loops share.
  Row add_modes_of(std::size_t m) {
    const std::size_t modes = system_.modes;
    const std::size_t first = system_.first_actuator(m);
    const std::size_t count = system_.mirrors[m].actuators;
    const std::size_t all = system_.actuator_count();
    Row row{{"MODAL_COEFFICIENTS", modal_commands_}};
    row["MODES_TO_COMMANDS"] =
        add_parameter({numbered("MODES_TO_COMMANDS", m), {count, modes}, "B, less any piston that is removed"},
                      names_in({"MODES"}), [=, &history = history_](std::size_t epoch, const ValueSink& sink) {
                        sink(history.projection(epoch).subspan(first * modes, count * modes));
                      });
    row["COMMANDS_TO_MODES"] = add_parameter(
        {numbered("COMMANDS_TO_MODES", m), {modes, count}, "this mirror's columns of the pseudo-inverse of B"},
        names_in({"MODES_INVERSE"}), [=, &history = history_](std::size_t epoch, const ValueSink& sink) {
          const std::vector<float> inverse = history.array("MODES_INVERSE", epoch, modes * all);
          for (std::size_t k = 0; k < modes; ++k) sink(std::span(inverse).subspan(k * all + first, count));
        });
    row["RESIDUAL_COMMANDS"] =
        add_image({contents_.streams.residual_commands.emplace_back(numbered("RESIDUAL_COMMANDS", m)),
                   {scan_.frames, count},
                   "B * the modal residual; NaN for a held frame",
                   "",
                   contents_.streams.frames.uid});
    return row;
  }

  std::string add_matrix(std::size_t s, std::size_t m) {
    return add_parameter({fmt::format("CONTROL_MATRIX_{}_{}", s, m),
                          {system_.mirrors[m].actuators, geometries_[s].dimensions, geometries_[s].subapertures},
                          system_.modes > 0 ? "B * R, without the modes' gains"
                                            : "R: the input of the time filter is -R * measurements"},
                         names_in({"MATRIX", "MODES", numbered("SENSOR_GAIN", s)}),
                         [=, &history = history_](std::size_t epoch, const ValueSink& sink) {
                           history.read_control_matrix(epoch, m, s, sink);
                         });
  }

  void add_mirror(std::size_t m, Row loop) {
    const Mirror& mirror = system_.mirrors[m];
    const std::string uid = escaped(mirror.name);
    add_row("AOT_WAVEFRONT_CORRECTORS", {{"UID", uid},
                                         {"TYPE", "Deformable Mirror"},
                                         {"TELESCOPE_UID", row_reference(telescope)},
                                         {"N_VALID_ACTUATORS", whole(mirror.actuators)}});
    add_row("AOT_WAVEFRONT_CORRECTORS_DM", {{"UID", uid}});
    loop["COMMANDED_UID"] = row_reference(uid);
    loop["COMMANDS"] = add_image({contents_.streams.commands.emplace_back(numbered("COMMANDS", m)),
                                  {scan_.frames, mirror.actuators},
                                  "as sent, in an unknown unit; NaN for a held frame",
                                  "",
                                  contents_.streams.frames.uid});
    loop["REF_COMMANDS"] = add_array(
        {numbered("REF_COMMANDS", m), {mirror.actuators}, "the sum of all offsets, in the unit of the commands"},
        {"OFFSET", "USER_OFFSET", "ADDED_OFFSET"}, system_.first_actuator(m), system_.actuator_count());
    Row control = system_.modes > 0 ? add_modes_of(m) : Row();
    for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
      const std::string sensor = escaped(system_.sensors[s].name);
      loop["UID"] = fmt::format("{} -> {}", sensor, uid);
      add_row("AOT_LOOPS", loop);
      control["UID"] = loop["UID"];
      control["INPUT_SENSOR_UID"] = row_reference(sensor);
      control["CONTROL_MATRIX"] = add_matrix(s, m);
      if (system_.modes > 0) control["MEASUREMENTS_TO_MODES"] = measurements_to_modes_[s];
      add_row("AOT_LOOPS_CONTROL", control);
    }
  }

  const System& system_;
  const std::vector<SensorGeometry>& geometries_;
  const Scan& scan_;
  ParameterHistory& history_;
  Contents contents_;
  Row shared_filter_;
  std::string modal_commands_;
  std::vector<std::string> measurements_to_modes_;  ///< For each sensor.
};

}  // namespace

Contents contents_of(const System& system, const std::vector<SensorGeometry>& geometries, const Scan& scan,
                     ParameterHistory& history) {
  return ContentsBuilder(system, geometries, scan, history).build();
}

}  // namespace tau0::aot
