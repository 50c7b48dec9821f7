#include "rtc/tools/calibration/steps.hpp"

#include <fmt/format.h>

#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/formats/report/picture_files.hpp"
#include "rtc/tools/calibration/flux_limit.hpp"
#include "rtc/tools/calibration/modal_measurement.hpp"
#include "rtc/tools/calibration/result_folder.hpp"
#include "rtc/tools/calibration/sensor_drawing.hpp"
#include "rtc/tools/calibration/solution.hpp"
#include "rtc/tools/reconstruction/modal_inversion.hpp"

namespace tau0::calibration {
namespace {

constexpr FileKind measurement_kind{"a measurement of tau0 calibrate", R"("delay_error_frames":)"};

/// What a step writes and sets. The files appear last, when nothing else can fail.
class StepOutput {
 public:
  StepOutput(const StepOptions& options, bool is_array)
      : options_(options), kind_(is_array ? array_kind : measurement_kind) {
    if (!options.out) {
      if (is_array && !options.applies)
        throw InputError("the result would go nowhere", "give --out FILE, --apply, or both");
      return;
    }
    path_ = *options.out;
    if (!path_.has_filename() || (is_array && path_.extension() == ".npy"))
      throw InputError(fmt::format("--out: \"{}\" is no name for a {} file", *options.out, is_array ? "FITS" : "JSON"));
    std::vector<std::filesystem::path> inputs;
    for (const auto& name : {options.pokes.modes, options.matrix, options.connection.token_file}) {
      if (name) inputs.emplace_back(split_extension(*name).first);
    }
    with_context("--out", [&] {
      refuse_foreign(path_, kind_, inputs);
      refuse_foreign(html::picture_of(path_), html::picture_kind, inputs);
      folder_.emplace(path_.has_parent_path() ? path_.parent_path() : ".");
    });
  }

  void add_array(const Shape& shape, const std::string& content, std::span<const float> values) {
    if (folder_) write_fits(pending(path_), shape, content, values);
  }
  void add_array(const System& system, std::size_t sensor, const Shape& shape, const std::string& content,
                 std::span<const float> values) {
    if (!folder_) return;
    write_fits(pending(options_.sensor ? path_ : file_for_sensor(path_, system, sensor)), shape, content, values);
  }
  /// Where to write a further file for a sensor, if anywhere. Its name is that of the array, with another ending.
  std::optional<std::filesystem::path> companion(const System& system, std::size_t sensor, const std::string& ending) {
    if (!folder_) return std::nullopt;
    std::filesystem::path file =
        options_.sensor ? path_ : std::filesystem::path(file_for_sensor(path_, system, sensor));
    if (file.extension() != ending) file.replace_extension();
    companions_.push_back(file += ending);
    return folder_->pending(file.filename());
  }
  void add_text(const std::string& text) {
    if (folder_) write_text(pending(path_), text);
  }

  void commit(RemoteLoop& loop, std::span<const Setting> settings) {
    for (const std::string& name : written_) with_context("--out", [&] { refuse_foreign(name, kind_); });
    html::Picture& picture = loop.listener().picture;
    const bool is_drawn = folder_ && !picture.is_empty();
    if (is_drawn) picture.write(folder_->pending(html::picture_of(path_.filename())));
    if (options_.applies) {
      loop.set(settings);
      for (const Setting& setting : settings)
        loop.listener().result("set", setting.upload.empty() ? setting.key + "=" + setting.text : setting.key);
    }
    if (folder_) folder_->commit();
    written_.insert(written_.end(), companions_.begin(), companions_.end());
    for (const std::string& name : written_) loop.listener().result("wrote", name);
    if (is_drawn) loop.listener().result("drew", html::picture_of(path_));
  }

 private:
  std::filesystem::path pending(const std::filesystem::path& file) {
    written_.push_back(file);
    return folder_->pending(file.filename());
  }

  const StepOptions& options_;
  FileKind kind_;
  std::filesystem::path path_;
  std::optional<ResultFolder> folder_;
  std::vector<std::string> written_;
  std::vector<std::string> companions_;
};

std::vector<float> matrix_to_check(const RemoteLoop& loop, const StepOptions& options) {
  if (!options.matrix) return loop.array("reconstructor.matrix");
  const System& system = loop.system();
  const std::shared_ptr<ArrayFile> file = with_context("--matrix", [&] { return ArrayFile::open(*options.matrix); });
  const auto matrix = read_matrix("--matrix", file, system, options.is_transposed, MatrixStorage::in_memory);
  std::vector<float> buffer(system.output_count() * system.slope_count());
  const std::span<const float> rows = matrix->rows(0, buffer);
  return {rows.begin(), rows.end()};
}

/// Whether POLC's matrix has had the tilt taken out of a sensor's response to a DM, which no measurement does.
bool has_split_interaction(const RemoteLoop& loop) {
  const System& system = loop.system();
  const std::vector<float> interaction = loop.optional_array(polc_interaction_key);
  const std::size_t actuators = system.actuator_count();
  for (std::size_t s = 0; !interaction.empty() && s < system.sensors.size(); ++s) {
    double tilts = 0;
    double squares = 0;
    for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
      for (std::size_t a = system.first_actuator(m);
           system.mirrors[m].actuators > 2 && a < system.first_actuator(m + 1); ++a) {
        double sum = 0;
        for (std::size_t i = 0; i < system.sensors[s].subapertures.size(); ++i) {
          const double value = interaction[(system.first_slope(s) + i) * actuators + a];
          sum += value;
          squares += value * value;
        }
        tilts += sum * sum;
      }
    }
    if (system.sensors[s].type == SensorType::shack_hartmann && tilts < 1e-6 * squares) return true;
  }
  return false;
}

}  // namespace

std::vector<std::size_t> chosen_sensors(const System& system, const std::optional<std::string>& name,
                                        bool needs_pixels) {
  std::vector<std::size_t> chosen;
  std::vector<std::string_view> names;
  for (const Sensor& sensor : system.sensors) {
    if (sensor.name == name.value_or(sensor.name)) chosen.push_back(names.size());
    names.emplace_back(sensor.name);
  }
  if (chosen.empty()) throw InputError(fmt::format("--sensor: there is no \"{}\"", *name), suggest(*name, names));
  std::erase_if(chosen, [&](std::size_t s) { return needs_pixels && !has_pixels(system.sensors[s].type); });
  if (chosen.empty()) throw InputError("a sensor of type slopes has no pixels");
  return chosen;
}

void run_frame_step(const StepOptions& options, ProgressListener& listener) {
  StepOutput output(options, true);
  RemoteLoop loop(options.connection, listener);
  const std::vector<std::size_t> sensors = chosen_sensors(loop.system(), options.sensor, true);
  const std::vector<Exposure> exposures = expose(loop, sensors, options.frames, "frame", options.frames);
  for (const std::size_t s : sensors) {
    const Sensor& sensor = loop.system().sensors[s];
    const Exposure& exposure = exposures[s];
    const auto [least, most] = std::ranges::minmax(exposure.mean);
    listener.result("frame", fmt::format("{}: {} frames of {}, whose mean is from {:.5g} to {:.5g}", sensor.name,
                                         exposure.frames, name_of(sensor.pixel_type), least, most));
    if (const auto problem = frame_problem(exposure))
      listener.warn(fmt::format("sensor \"{}\" {}", sensor.name, *problem));
    draw_frame(listener.picture, "Mean frame of " + sensor.name, exposure.mean, sensor.width);
    // Not their mean, from which calibrate geometry could tell neither the pixel type nor the noise of one frame.
    output.add_array(loop.system(), s, {exposure.frames, sensor.height, sensor.width}, "raw frames", exposure.stack);
  }
  output.commit(loop, {});
}

void run_dark_step(const StepOptions& options, ProgressListener& listener) {
  if (options.threshold_sigmas && !options.applies) throw InputError("--threshold-sigmas needs --apply");
  StepOutput output(options, true);
  RemoteLoop loop(options.connection, listener);
  std::vector<Setting> settings;
  for (const Dark& dark :
       measure_darks(loop, chosen_sensors(loop.system(), options.sensor, true), options.frames, options.allows_light)) {
    output.add_array(loop.system(), dark.sensor, dark.shape, "dark", dark.image);
    settings.push_back(loop.upload(sensor_key(dark.sensor, "dark"), dark.shape, dark.image));
    if (const auto file = output.companion(loop.system(), dark.sensor, ".png")) dark.draw(*file);
    if (!dark.bad_pixels.empty()) {
      if (const auto file = output.companion(loop.system(), dark.sensor, "-bad-pixels.fits"))
        write_fits(*file, dark.shape, "bad pixels", dark.bad_pixels);
      settings.push_back(loop.upload(sensor_key(dark.sensor, "bad_pixels"), dark.shape, dark.bad_pixels));
    }
    const std::string key = sensor_key(dark.sensor, "threshold");
    const double former = loop.number(key).value_or(0);
    double threshold = former;
    if (options.threshold_sigmas)
      threshold = std::stod(settings.emplace_back(Setting{key, dark.threshold(*options.threshold_sigmas)}).text);
    if (loop.system().sensors[dark.sensor].centroider == Centroider::matched_filter)
      settings.push_back({sensor_key(dark.sensor, "read_noise"), dark.threshold(1)});
    if (const auto limit = choose_flux_limit(loop, dark, threshold, former)) settings.push_back(*limit);
  }
  output.commit(loop, settings);
}

void run_spot_step(const StepOptions& options, ProgressListener& listener) {
  StepOutput output(options, true);
  RemoteLoop loop(options.connection, listener);
  std::vector<std::size_t> sensors = chosen_sensors(loop.system(), options.sensor, true);
  std::erase_if(sensors, [&](std::size_t s) { return !uses_spot(loop.system().sensors[s].centroider); });
  if (sensors.empty()) {
    throw InputError(options.sensor ? "--sensor: its centroider has no spot" : "no sensor's centroider has a spot",
                     R"(give it "centroider": "matched-filter", "weighted" or "correlation")");
  }
  const WithoutNcpa flat(loop);
  std::vector<Setting> settings;
  for (const auto& [s, shape, images] : measure_spots(loop, sensors, options.frames)) {
    output.add_array(loop.system(), s, shape, "spots", images);
    settings.push_back(loop.upload(sensor_key(s, "spot"), shape, images));
    if (const Sensor& sensor = loop.system().sensors[s]; sensor.centroider != Centroider::matched_filter) {
      listener.warn(fmt::format(
          "a new spot changes the slopes of sensor \"{}\", so it needs a new reference and matrix", sensor.name));
    }
  }
  output.commit(loop, settings);
}

void run_reference_step(const StepOptions& options, ProgressListener& listener) {
  StepOutput output(options, true);
  RemoteLoop loop(options.connection, listener);
  const std::vector<std::size_t> sensors = chosen_sensors(loop.system(), options.sensor, false);
  const WithoutNcpa flat(loop);
  std::vector<Setting> settings;
  for (const auto& [sensor, slopes] : measure_references(loop, sensors, options.frames)) {
    output.add_array(loop.system(), sensor, {slopes.size()}, "reference slopes", slopes);
    settings.push_back(loop.upload(sensor_key(sensor, "reference"), {slopes.size()}, slopes));
  }
  output.commit(loop, settings);
}

void run_delay_step(const StepOptions& options, ProgressListener& listener) {
  StepOutput output(options, false);
  RemoteLoop loop(options.connection, listener);
  if (options.applies && !loop.is_pseudo_open())
    throw InputError("--apply: only pseudo open-loop control takes a delay, and this controller does not use it");
  PokeSequencer sequencer(loop);
  const std::vector<Delay> delays = measure_delays(sequencer, options.pokes.amplitude);
  output.add_text(results_json(delays, nullptr, {}));
  output.commit(loop, std::array{delay_setting(loop.system(), delays)});
}

void run_interaction_step(const StepOptions& options, ProgressListener& listener) {
  StepOutput output(options, true);
  RemoteLoop loop(options.connection, listener);
  const InteractionPlan plan(options.pokes, loop.system());
  const bool is_for_polc = options.applies && loop.is_pseudo_open();
  if (is_for_polc && options.pokes.modes)
    throw InputError("--apply: pseudo open-loop control needs a zonal matrix, not --modes");
  if (is_for_polc && has_split_interaction(loop)) {
    throw InputError("--apply: this loop has split tomography, whose POLC cannot take a measured matrix as it is",
                     "run tau0 calibrate all --optics FILE; or give --out, and tau0 calibrate reconstructor that file");
  }
  InversionPlan inversion;
  if (options.applies && !is_for_polc && loop.system().modes > 0) {
    if (options.pokes.modes)
      throw InputError("--apply: a modal controller needs a matrix for its own modes",
                       "leave --modes out to measure those");
    inversion.settings.control_basis = basis_in_force(loop);
  }
  const WithoutNcpa flat(loop);
  PokeSequencer sequencer(loop);
  const std::vector<Delay> delays = measure_delays(sequencer, {});
  MeasuredInteraction measured = measure_interaction(sequencer, delays, plan);
  std::vector<Setting> settings;
  if (is_for_polc) {
    settings.push_back(loop.upload(polc_interaction_key, measured.shape(), measured.values));
  } else if (options.applies) {
    settings =
        matrix_settings(loop, solve_and_check(sequencer, delays, plan, measured, inversion).reconstructor.matrix);
  }
  output.add_array(measured.shape(), measured.content(), measured.values);
  output.commit(loop, settings);
}

void run_check_step(const StepOptions& options, ProgressListener& listener) {
  StepOutput output(options, false);
  RemoteLoop loop(options.connection, listener);
  const std::vector<float> matrix = matrix_to_check(loop, options);
  if (std::ranges::all_of(matrix, [](float value) { return value == 0; }))
    throw Error(options.matrix ? *options.matrix + " is all zeros" : "the controller has no matrix to check",
                "run tau0 calibrate all");
  const bool is_modal = loop.system().modes > 0;
  const std::vector<float> projected =
      is_modal ? reconstruction::zonal_matrix(basis_in_force(loop).modes({}), matrix) : std::vector<float>();
  const WithoutNcpa flat(loop);
  PokeSequencer sequencer(loop);
  const std::vector<Delay> delays = measure_delays(sequencer, {});
  const CheckResult check =
      check_reconstructor(sequencer, is_modal ? projected : matrix, delays,
                          probe_mirrors(sequencer, delays, options.pokes.amplitude), loop.is_pseudo_open());
  if (const auto error = unsafe_gain_error(loop, delays, check)) throw Error(*error);
  output.add_text(results_json(delays, nullptr, check));
  output.commit(loop, options.applies ? matrix_settings(loop, matrix) : std::vector<Setting>());
}

}  // namespace tau0::calibration
