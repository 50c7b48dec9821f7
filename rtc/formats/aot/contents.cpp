#include "rtc/formats/aot/contents.hpp"

#include <fmt/format.h>

#include <cmath>

namespace tau0::aot {
namespace {

constexpr std::array<const char*, centroider_names.size()> centroider_words{
    "centre of gravity", "weighted centre of gravity", "centre of gravity of the brightest pixels",
    "cyclic correlation with a parabolic peak"};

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

/// Empty, which is null, if it was both.
std::string status_of(const std::vector<Epoch>& epochs) {
  const auto closed = std::ranges::count(epochs, LoopMode::closed, &Epoch::mode);
  if (closed == 0) return "Open";
  return closed == std::ssize(epochs) ? "Closed" : "";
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

  std::string add_array(Image image, const std::string& column) {
    const std::size_t size = size_of(image.shape);
    const auto read = [=, &history = history_](std::size_t epoch, const ValueSink& sink) {
      sink(history.array(column, epoch, size));
    };
    return add_parameter(std::move(image), name_in(column), read);
  }

  [[nodiscard]] EpochKey name_in(const std::string& column) const {
    return [column, &history = history_](std::size_t epoch) { return history.name(column, epoch); };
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
    Row row{{"UID", escaped(sensor.name)}, {"FRAME_RATE", system_.rate_hz}};
    row["DARK"] = add_array({dark, frame, "subtracted from the raw pixels", pixel_unit(sensor)}, dark);
    row["FLAT_FIELD"] = add_array({flat, frame, "multiplies the pixels, after the dark"}, flat);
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
        reference);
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

  /// The mirrors that have the plain integrator share its images.
  Row common_to_loops(std::size_t m) {
    const std::size_t own_order = history_.filter_order(m);
    if (own_order == 0 && integrator_loop_) return *integrator_loop_;
    const std::size_t order = std::max<std::size_t>(own_order, 1);
    const auto named = [&](const char* stem) { return own_order == 0 ? stem : numbered(stem, m); };
    Row row{{"TYPE", "Control Loop"},
            {"TIME_UID", row_reference(contents_.streams.frames.uid)},
            {"STATUS", status_of(scan_.epochs)},
            {"FRAMERATE", system_.rate_hz}};
    row["TIME_FILTER_NUM"] =
        add_filter_part({named("TIME_FILTER_NUM"), {1, order}, "in rising powers of z; the feedback is negative"}, m,
                        order, &Filter::numerator);
    row["TIME_FILTER_DEN"] = add_filter_part({named("TIME_FILTER_DEN"), {1, order + 1}, "in rising powers of z"}, m,
                                             order, &Filter::denominator);
    if (own_order == 0) integrator_loop_ = row;
    return row;
  }

  std::string add_offset(std::size_t m) {
    const std::size_t actuators = system_.mirrors[m].actuators;
    return add_parameter(
        {numbered("REF_COMMANDS", m), {actuators}, "offset + user_offset, in the unit of the commands"},
        [&history = history_](auto epoch) {
          return history.name("OFFSET", epoch) + history.name("USER_OFFSET", epoch);
        },
        [=, &history = history_, &system = system_](std::size_t epoch, const ValueSink& sink) {
          const std::vector<float> all = history.offset(epoch, system.actuator_count());
          sink(std::span(all).subspan(system.first_actuator(m), actuators));
        });
  }

  std::string add_matrix(std::size_t s, std::size_t m) {
    return add_parameter({fmt::format("CONTROL_MATRIX_{}_{}", s, m),
                          {system_.mirrors[m].actuators, geometries_[s].dimensions, geometries_[s].subapertures},
                          "R: the input of the time filter is -R * measurements"},
                         name_in("MATRIX"),
                         [=, &history = history_, &system = system_](std::size_t epoch, const ValueSink& sink) {
                           history.read_matrix(epoch, system, m, s, sink);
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
    loop["REF_COMMANDS"] = add_offset(m);
    for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
      const std::string sensor = escaped(system_.sensors[s].name);
      loop["UID"] = fmt::format("{} -> {}", sensor, uid);
      add_row("AOT_LOOPS", loop);
      add_row(
          "AOT_LOOPS_CONTROL",
          {{"UID", loop["UID"]}, {"INPUT_SENSOR_UID", row_reference(sensor)}, {"CONTROL_MATRIX", add_matrix(s, m)}});
    }
  }

  const System& system_;
  const std::vector<SensorGeometry>& geometries_;
  const Scan& scan_;
  ParameterHistory& history_;
  Contents contents_;
  std::optional<Row> integrator_loop_;
};

}  // namespace

Contents contents_of(const System& system, const std::vector<SensorGeometry>& geometries, const Scan& scan,
                     ParameterHistory& history) {
  return ContentsBuilder(system, geometries, scan, history).build();
}

}  // namespace tau0::aot
