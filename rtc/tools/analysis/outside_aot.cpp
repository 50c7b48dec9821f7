// Takes one loop's telemetry from an AOT file. AOT has a "loop" for each pair of a sensor and a mirror; here, a loop is
// a sensor, the others that add to the same commands, and the mirrors that they drive.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/aot/reader.hpp"
#include "rtc/formats/arrays/input_file.hpp"
#include "rtc/tools/analysis/outside_maps.hpp"

namespace tau0::analysis {
namespace {

using aot::StoredRow;

constexpr double sodium_altitude_m = 90e3;

std::string printable(const std::string& uid) {
  return excerpt(uid, 80);
}

/// Of a sequence of images with so many values, the last. Empty if it has another size.
std::vector<double> last_values(ArrayFile* file, std::size_t count) {
  if (file == nullptr || count == 0 || size_of(file->shape()) % count != 0) return {};
  require_memory(3.0 * sizeof(double) * static_cast<double>(count), "reading " + file->name(), "");
  std::vector<double> values(count);
  file->read(size_of(file->shape()) - count, std::span(values));
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); }) ? values
                                                                                        : std::vector<double>();
}

/// Modes × actuators; empty unless the image fits.
algebra::Dense basis_in(const StoredRow& control, std::size_t actuators) {
  const auto file = control.image("MODES_TO_COMMANDS").values;
  if (!file || file->shape().size() < 2 || file->shape().rbegin()[1] != actuators) return {};
  algebra::Dense columns;
  columns.values = last_values(file.get(), actuators * file->shape().back());
  columns.rows = actuators;
  columns.columns = columns.values.size() / actuators;
  return transpose(columns);
}

void paste(algebra::Dense& whole, const algebra::Dense& part, std::size_t first_row, std::size_t first_column) {
  for (std::size_t row = 0; row < part.rows; ++row)
    std::ranges::copy(part.row(row), whole.row(first_row + row).subspan(first_column).begin());
}

class AotLoop {
 public:
  explicit AotLoop(const TelemetryOptions& options) : options_(options), file_(options.folder.value_or("")) {
    telemetry_.name = options.folder.value_or("");
    telemetry_.is_aot = true;
    for (const StoredRow& control : file_.rows("AOT_LOOPS_CONTROL")) {
      const StoredRow loop = file_.row("AOT_LOOPS", control.text("UID"));
      const StoredRow sensor = file_.row("AOT_WAVEFRONT_SENSORS", control.text("INPUT_SENSOR_UID"));
      pairs_.push_back(Pair{loop, control, sensor.text("UID"), loop.text("COMMANDS")});
    }
  }

  OutsideTelemetry read() {
    choose_sensors();
    choose_mirrors();
    read_matrices();
    read_telescope();
    return std::move(telemetry_);
  }

 private:
  struct Pair {
    StoredRow loop, control;
    std::string sensor;    ///< Its UID.
    std::string commands;  ///< The reference to their image.
    std::size_t first_slope = 0, slopes = 0, first_actuator = 0, actuators = 0;
  };

  /// `time` is for an image that names none.
  [[nodiscard]] FrameStream stream_of(const aot::StoredImage& image, const std::string& time) const {
    if (image.values->shape().size() < 2) {
      throw InputError(fmt::format("{} is {}, but needs a row for each frame", image.values->name(),
                                   describe(image.values->shape())));
    }
    const StoredRow row = file_.row("AOT_TIME", image.time.empty() ? time : image.time);
    FrameStream stream{image.values, false, row.list("FRAME_NUMBERS"), row.list("TIMESTAMPS")};
    for (auto* list : {&stream.numbers, &stream.times_s}) {
      if (*list && size_of((*list)->shape()) != stream.frames()) list->reset();
    }
    // tau0's own are those of the wall clock, which a loop in lock-step does not follow.
    if (file_.is_export()) stream.times_s.reset();
    return stream;
  }

  /// Of its loops, the one with the most actuators; or one that has only null fields.
  [[nodiscard]] Pair main_pair(const std::string& sensor) const {
    Pair best;
    double most = -1;
    for (const Pair& pair : pairs_) {
      const StoredRow mirror = file_.row("AOT_WAVEFRONT_CORRECTORS", pair.loop.text("COMMANDED_UID"));
      const double actuators = pair.commands.empty() ? 0 : mirror.number("N_VALID_ACTUATORS").value_or(1);
      if (pair.sensor != sensor || actuators <= most) continue;
      most = actuators;
      best = pair;
    }
    return best;
  }

  void choose_sensors() {
    std::vector<StoredRow> rows = file_.rows("AOT_WAVEFRONT_SENSORS");
    std::erase_if(rows, [](const StoredRow& row) { return row.text("MEASUREMENTS").empty(); });
    if (rows.empty()) throw InputError(telemetry_.name + " has no slopes: no sensor has the field MEASUREMENTS");
    if (rows.size() > max_sensors)
      throw InputError(fmt::format("{} has {} sensors, but may have {}", telemetry_.name, rows.size(), max_sensors));
    const auto uids = mapped(rows, [](const StoredRow& row) { return row.text("UID"); });
    const auto sizes = mapped(rows, [](const StoredRow& row) { return row.number("N_VALID_SUBAPERTURES"); });
    const std::string wanted = options_.outside.sensor.value_or(
        uids[static_cast<std::size_t>(std::ranges::max_element(sizes) - sizes.begin())]);
    if (std::ranges::count(uids, wanted) == 0) {
      throw InputError(fmt::format(R"(--sensor: {} has no slopes of "{}", but of "{}")", telemetry_.name, wanted,
                                   fmt::join(mapped(uids, printable), R"(", ")")));
    }
    main_ = main_pair(wanted);
    std::vector<std::string> others;
    for (std::size_t s = 0; s < rows.size(); ++s) {
      const bool shares_commands = !main_.commands.empty() && std::ranges::any_of(pairs_, [&](const Pair& pair) {
        return pair.sensor == uids[s] && pair.commands == main_.commands;
      });
      if (uids[s] == wanted || shares_commands) {
        add_sensor(rows[s]);
      } else {
        others.push_back(printable(uids[s]));
      }
    }
    std::erase_if(pairs_, [](const Pair& pair) { return pair.slopes == 0; });
    if (others.empty()) return;
    telemetry_.remarks.push_back(fmt::format(R"(this is the loop of the sensor "{}"; --sensor NAME takes that of "{}")",
                                             printable(wanted), fmt::join(others, R"(" or ")")));
  }

  void add_sensor(const StoredRow& row) {
    const std::string uid = row.text("UID");
    const aot::StoredImage image = row.image("MEASUREMENTS");
    OutsideSensor sensor{printable(uid), stream_of(image, main_.loop.text("TIME_UID")), row.text("TYPE") == "Pyramid"};
    sensor.unit = lower_case(image.unit);
    sensor.window_px = row.number("SUBAPERTURE_SIZE");
    if (const auto scale = file_.row("AOT_DETECTORS", row.text("DETECTOR_UID")).number("PIXEL_SCALE"); scale > 0)
      sensor.pixel_arcsec = scale.value_or(0) / radians_per_arcsec;
    if (const auto metres = row.number("WAVELENGTH"); metres > 0)
      sensor.optics.wavelength_nm = 1e9 * metres.value_or(0);
    if (file_.row("AOT_SOURCES", row.text("SOURCE_UID")).text("TYPE").ends_with("Laser Guide Star"))
      sensor.optics.star.altitude_m = sodium_altitude_m;
    if (file_.is_export()) read_own_centroider(uid, sensor);
    if (!sensor.is_pyramid && !options_.outside.grid) {
      optional_part([&] {
        if (const auto mask = row.image("SUBAPERTURE_MASK").values)
          sensor.cells = SubapertureMap(*mask).points(sensor.slopes.width() / 2);
      });
    }
    for (Pair& pair : pairs_) {
      if (pair.sensor != uid) continue;
      pair.first_slope = telemetry_.slope_count();
      pair.slopes = sensor.slopes.width();
    }
    telemetry_.sensors.push_back(std::move(sensor));
  }

  /// AOT has this as free text, so only tau0's own words are known.
  void read_own_centroider(const std::string& uid, OutsideSensor& sensor) const {
    const std::string words = file_.row("AOT_WAVEFRONT_SENSORS_SHACK_HARTMANN", uid).text("CENTROIDING_ALGORITHM");
    for (const Centroider kind :
         {Centroider::weighted, Centroider::brightest, Centroider::correlation, Centroider::matched_filter}) {
      if (words.find(name_of(kind)) != std::string::npos) sensor.centroider = kind;
    }
    if (const std::size_t at = words.rfind(" x "); at != std::string::npos)
      sensor.window_px = std::strtod(&words[at + 3], nullptr);
  }

  void choose_mirrors() {
    telemetry_.rate_hz = main_.loop.number("FRAMERATE").value_or(0);
    telemetry_.delay_frames = main_.loop.number("DELAY");
    if (const std::string status = main_.loop.text("STATUS"); !status.empty())
      telemetry_.is_closed = status == "Closed";
    for (const Pair& pair : pairs_) {
      if (pair.commands.empty() || pair.actuators > 0) continue;
      const aot::StoredImage image = pair.loop.image("COMMANDS");
      const FrameStream commands = stream_of(image, pair.loop.text("TIME_UID"));
      const std::string name =
          printable(file_.row("AOT_WAVEFRONT_CORRECTORS", pair.loop.text("COMMANDED_UID")).text("UID"));
      if (telemetry_.mirrors.size() == max_mirrors || commands.width() > most_outside_values) {
        throw InputError(fmt::format("{} may have {} mirrors in a loop, with {} actuators", telemetry_.name,
                                     max_mirrors, most_outside_values));
      }
      for (Pair& same : pairs_) {
        if (same.commands != pair.commands) continue;
        same.first_actuator = telemetry_.actuator_count();
        same.actuators = commands.width();
      }
      optional_part([&] { read_influence(pair, image.unit); });
      telemetry_.mirrors.push_back(OutsideMirror{name, commands});
      optional_part([&] {
        const std::vector<double> flat = last_values(pair.loop.image("REF_COMMANDS").values.get(), commands.width());
        telemetry_.flat.insert(telemetry_.flat.end(), flat.begin(), flat.end());
      });
    }
    if (telemetry_.flat.size() != telemetry_.actuator_count()) telemetry_.flat.clear();
    std::erase_if(pairs_, [&](const Pair& pair) { return pair.commands.empty() && !telemetry_.mirrors.empty(); });
  }

  /// Those of the first DM that has any.
  void read_influence(const Pair& pair, const std::string& command_unit) {
    if (telemetry_.influence.images) return;
    const auto images =
        file_.row("AOT_WAVEFRONT_CORRECTORS_DM", pair.loop.text("COMMANDED_UID")).image("INFLUENCE_FUNCTION").values;
    if (!images) return;
    const Shape& shape = images->shape();
    if (shape.size() != 3 || shape[0] != pair.actuators || shape[1] != shape[2] || shape[1] > most_map_side) {
      throw InputError(fmt::format("INFLUENCE_FUNCTION is {}, but needs {} squares of up to {}", describe(shape),
                                   pair.actuators, most_map_side));
    }
    telemetry_.influence = {images, pair.first_actuator, command_unit == "m"};
  }

  /// The analysis goes on without a part that cannot be read, and says so.
  void optional_part(const std::function<void()>& action) {
    try {
      action();
    } catch (const MemoryShortage&) {
      throw;
    } catch (const InputError& error) {
      telemetry_.remarks.push_back(fmt::format("an image is left out: {}", error.what()));
    }
  }

  /// Rows × the pair's slopes; empty if it is null, or has another number of rows than this one, if that is given.
  algebra::Dense slope_matrix(const Pair& pair, const std::string& field, std::size_t rows) {
    algebra::Dense matrix;
    optional_part([&] {
      const auto file = pair.control.image(field).values;
      if (!file) return;
      const bool has_slopes_first = field == "INTERACTION_MATRIX" || field == "MODES_TO_MEASUREMENTS";
      algebra::Dense found = read_slope_matrix(*file, pair.slopes, has_slopes_first);
      if (rows > 0 && found.rows != rows)
        throw InputError(fmt::format("{} is {}, but needs an axis of {}", field, describe(file->shape()), rows));
      matrix = std::move(found);
    });
    return matrix;
  }

  struct Matrices {
    algebra::Dense responses, matrix, to_modes, basis;
  };

  /// The modal ones stand in for the zonal.
  Matrices matrices_of(const Pair& pair) {
    Matrices own{.matrix = slope_matrix(pair, "CONTROL_MATRIX", pair.actuators)};
    if (!options_.interaction) own.responses = slope_matrix(pair, "INTERACTION_MATRIX", pair.actuators);
    if (pair.actuators > 0) optional_part([&] { own.basis = basis_in(pair.control, pair.actuators); });
    if (own.basis.empty()) return own;
    own.to_modes = slope_matrix(pair, "MEASUREMENTS_TO_MODES", own.basis.rows);
    if (own.matrix.empty() && !own.to_modes.empty()) own.matrix = product(transposed(own.basis), own.to_modes);
    if (!own.responses.empty() || options_.interaction) return own;
    const algebra::Dense modal = slope_matrix(pair, "MODES_TO_MEASUREMENTS", own.basis.rows);
    if (modal.empty()) return own;
    own.responses = product(transposed(dual_rows(own.basis, rounding_share)), modal);
    telemetry_.are_responses_modal = true;
    return own;
  }

  void read_matrices() {
    const std::size_t slopes = telemetry_.slope_count();
    const std::size_t actuators = telemetry_.actuator_count();
    if (actuators == 0) {
      // Without commands, the matrices only give modes for the spectra.
      main_.slopes = slopes;
      Matrices own = matrices_of(main_);
      telemetry_.responses = std::move(own.responses);
      telemetry_.matrix = std::move(own.matrix);
      return;
    }
    require_memory(6.0 * sizeof(double) * static_cast<double>(slopes * actuators), "reading " + telemetry_.name, "");
    std::vector<Matrices> parts = mapped(pairs_, [&](const Pair& pair) { return matrices_of(pair); });
    const auto join = [&](algebra::Dense Matrices::*member) {
      if (std::ranges::all_of(parts, &algebra::Dense::empty, member)) return algebra::Dense();
      algebra::Dense whole(actuators, slopes);
      for (std::size_t p = 0; p < parts.size(); ++p) {
        // Files often lack one of the two, as for a tip-tilt mirror.
        const algebra::Dense& other = member == &Matrices::matrix ? parts[p].responses : parts[p].matrix;
        const algebra::Dense& own = parts[p].*member;
        paste(whole, own.empty() ? dual_rows(other, 0.01) : own, pairs_[p].first_actuator, pairs_[p].first_slope);
      }
      return whole;
    };
    telemetry_.responses = join(&Matrices::responses);
    for (std::size_t p = 0; p < parts.size() && !telemetry_.responses.empty(); ++p) {
      if (!parts[p].responses.empty()) continue;
      telemetry_.remarks.push_back(fmt::format(R"(the loop "{}" has no INTERACTION_MATRIX, so {})",
                                               printable(pairs_[p].loop.text("UID")),
                                               parts[p].matrix.empty() ? "what its mirror does counts as turbulence"
                                                                       : "its control matrix's inverse stands in"));
    }
    telemetry_.matrix = join(&Matrices::matrix);
    const std::size_t modes = parts[0].to_modes.rows;
    if (modes == 0 || std::ranges::any_of(parts, [&](const Matrices& own) { return own.to_modes.rows != modes; }))
      return;
    telemetry_.to_modes = algebra::Dense(modes, slopes);
    telemetry_.basis = algebra::Dense(modes, actuators);
    for (std::size_t p = 0; p < parts.size(); ++p) {
      paste(telemetry_.to_modes, parts[p].to_modes, 0, pairs_[p].first_slope);
      paste(telemetry_.basis, parts[p].basis, 0, pairs_[p].first_actuator);
    }
  }

  void read_telescope() {
    for (const StoredRow& row : file_.rows("AOT_TELESCOPES")) {
      const double diameter_m = row.number("ENCLOSING_D").value_or(row.number("INSCRIBED_D").value_or(0));
      if (row.text("TYPE") != "Main Telescope" || diameter_m < 0.001 || diameter_m > 200) continue;
      telemetry_.diameter_m = diameter_m;
      telemetry_.obstruction = std::clamp(row.number("OBSTRUCTION_D").value_or(0) / diameter_m, 0.0, 0.9);
    }
  }

  const TelemetryOptions& options_;
  aot::AotReader file_;
  std::vector<Pair> pairs_;
  Pair main_;
  OutsideTelemetry telemetry_;
};

}  // namespace

OutsideTelemetry read_aot(const TelemetryOptions& options) {
  return AotLoop(options).read();
}

}  // namespace tau0::analysis
