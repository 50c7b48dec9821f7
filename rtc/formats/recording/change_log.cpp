#include "rtc/formats/recording/change_log.hpp"

#include <fmt/core.h>

#include "rtc/base/error.hpp"
#include "rtc/formats/config/matrix.hpp"
#include "rtc/formats/recording/description.hpp"

namespace tau0::recording {
namespace {

constexpr std::size_t reason_width = 240;

std::string numbered(const char* stem, std::size_t number) {
  return fmt::format("{}_{}", stem, number);
}

Column array_column(std::string name) {
  return {std::move(name), 'A', {array_name_width}, "the name of a file, or empty"};
}

}  // namespace

std::vector<Column> change_columns(const System& system) {
  std::vector<Column> columns{{"VERSION"},
                              {"FIRST_FRAME", 'K', {1}, "-1 if no frame had come"},
                              {"UTC_NS"},
                              {"REASON", 'A', {reason_width}},
                              {"MODE", 'A', {mode_width}},
                              {"GAIN", 'D'},
                              {"LEAK", 'D'},
                              {"SATURATED_SHARE", 'D'}};
  for (const char* name :
       {"RAMP_FRAMES", "SATURATED_FRAMES", "UNSENT_FRAMES", "DISTURBANCE_FIRST_FRAME", "DISTURBANCE_REPEAT"})
    columns.push_back({name});
  for (const char* name : {"MATRIX", "DISTURBANCE", "LIMIT", "MAX_STEP", "OFFSET", "USER_OFFSET", "RESUMED_COMMAND"})
    columns.push_back(array_column(name));
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    for (const char* name : {"DARK", "FLAT", "REFERENCE"}) columns.push_back(array_column(numbered(name, s)));
    for (const char* name : {"THRESHOLD", "MIN_FLUX"}) columns.push_back({numbered(name, s), 'D'});
  }
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) columns.push_back(array_column(numbered("SAFE_SHAPE", m)));
  columns.push_back({"DELAY_FRAMES", 'D'});
  for (const char* name : {"INTERACTION", "PRODUCT"}) columns.push_back(array_column(name));
  for (std::size_t s = 0; s < system.sensors.size(); ++s)
    columns.insert(columns.end(), {array_column(numbered("SPOT", s)), {numbered("BRIGHTEST", s)}});
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    for (const char* name : {"NUMERATOR", "DENOMINATOR", "OFFLOAD"}) columns.push_back(array_column(numbered(name, m)));
    columns.push_back({numbered("OFFLOAD_GAIN", m), 'D'});
  }
  return columns;
}

ChangeRow make_row(const System& system, const Change& change, ArrayStore& store) {
  const Parameters& set = *change.parameters;
  ChangeRow result{change.version};
  Rows& row = result.row;
  const auto put_name = [&](std::string name) {
    row.put(name, array_name_width);
    if (!name.empty()) result.arrays.push_back(std::move(name));
  };
  const auto put_vector = [&](const char* kind, std::span<const float> values) {
    put_name(store.keep(kind, {values.size()}, values));
  };
  row.put(static_cast<std::int64_t>(change.version));
  row.put(change.first_frame ? std::int64_t{*change.first_frame} : -1);
  row.put(change.utc_ns);
  row.put(change.reason, reason_width);
  row.put(name_of(set.mode), mode_width);
  for (const double value : {set.gain, set.leak, set.safety.saturated_share}) row.put(value);
  for (const std::int64_t value : {set.ramp_frames, set.safety.saturated_frames, set.safety.unsent_frames,
                                   set.disturbance.first_frame, set.disturbance.repeat})
    row.put(value);
  put_name(store.keep(set.matrix));
  put_name(store.keep("disturbance", set.disturbance.sequence, system.actuator_count()));
  put_vector("limit", set.limit);
  put_vector("max_step", set.max_step);
  put_vector("offset", set.offset);
  put_vector("user_offset", set.user_offset);
  put_vector("command", set.resumption ? set.resumption->command : std::span<const float>());
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    const SensorCalibration& calibration = set.sensors[s];
    const Shape frame{system.sensors[s].height, system.sensors[s].width};
    put_name(store.keep("dark", frame, calibration.dark));
    put_name(store.keep("flat", frame, calibration.flat));
    put_vector("reference", calibration.reference);
    for (const double value : {calibration.threshold, calibration.min_flux}) row.put(value);
  }
  for (std::size_t m = 0; m < system.mirrors.size(); ++m)
    put_vector("safe_shape", set.safety.shapes.empty() ? std::span<const float>() : set.safety.shapes[m]);
  row.put(set.pseudo_open_loop.delay_frames);
  put_name(store.keep("interaction", set.pseudo_open_loop.interaction, system.actuator_count()));
  put_name(store.keep("product", set.pseudo_open_loop.product, system.actuator_count()));
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    const std::vector<float>& spot = set.sensors[s].spot;
    put_name(store.keep("spot", system.sensors[s].spot_shape(spot.size()), spot));
    row.put(std::int64_t{set.sensors[s].brightest});
  }
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const MirrorLaw law = set.law(m);
    const std::size_t actuators = system.mirrors[m].actuators;
    put_vector("numerator", law.is_integrator() ? std::span<const float>() : law.numerator);
    put_vector("denominator", law.is_integrator() ? std::span<const float>() : law.denominator);
    put_name(store.keep("offload", {actuators, law.offload.size() / actuators}, law.offload));
    row.put(law.offload_gain);
  }
  return result;
}

std::size_t read_choice(FitsTable& table, const std::string& column, std::size_t row,
                        std::span<const std::string_view> names) {
  const std::string text = table.text(column, row);
  const auto name = std::ranges::find(names, text);
  if (name != names.end()) return static_cast<std::size_t>(name - names.begin());
  throw InputError(fmt::format("{}: row {} has an unknown {}, \"{}\"", table.path().string(), row, column, text));
}

ChangeReader::ChangeReader(std::filesystem::path folder, const System& system)
    : folder_(std::move(folder)), system_(system), table_(folder_ / changes_name) {}

std::vector<float> ChangeReader::read_array(const std::string& column, std::size_t index, std::size_t size) {
  const std::string name = table_.text(column, index);
  return name.empty() ? std::vector<float>() : with_context(column, [&] { return load_array(folder_, name, size); });
}

std::vector<float> ChangeReader::read_array(const std::string& column, std::size_t index) {
  const std::string name = table_.text(column, index);
  const auto size = [&] { return size_of(open_stored(folder_, name)->shape()); };
  return read_array(column, index, name.empty() ? 0 : with_context(column, size));
}

ChangeReader::SharedArray ChangeReader::read_shared(const std::string& column, std::size_t index) {
  auto& [name, array] = shared_[column];
  if (std::string next = table_.text(column, index); next != name) {
    array = next.empty() ? nullptr : std::make_shared<const std::vector<float>>(read_array(column, index));
    name = std::move(next);
  }
  return array;
}

void ChangeReader::read_extensions(std::size_t index, Parameters& set) {
  set.pseudo_open_loop = {read_shared("INTERACTION", index), read_shared("PRODUCT", index),
                          table_.number("DELAY_FRAMES", index)};
  for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
    set.sensors[s].spot = read_array(numbered("SPOT", s), index);
    set.sensors[s].brightest = static_cast<std::uint32_t>(table_.whole(numbered("BRIGHTEST", s), index));
  }
  for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
    MirrorLaw& law = set.laws.emplace_back();
    if (auto numerator = read_array(numbered("NUMERATOR", m), index); !numerator.empty())
      law = {{}, std::move(numerator), read_array(numbered("DENOMINATOR", m), index)};
    law.offload = read_array(numbered("OFFLOAD", m), index);
    law.offload_gain = table_.number(numbered("OFFLOAD_GAIN", m), index);
  }
}

bool ChangeReader::has_pseudo_open_loop() {
  for (std::size_t index = 0; index < count() && table_.has("PRODUCT"); ++index) {
    if (!table_.text("PRODUCT", index).empty()) return true;
  }
  return false;
}

std::size_t ChangeReader::rows_of(const std::string& sequence) const {
  return sequence.empty() ? 0 : size_of(open_stored(folder_, sequence)->shape()) / system_.actuator_count();
}

std::size_t ChangeReader::most_disturbance_rows() {
  std::size_t most = 0;
  for (std::size_t index = 0; index < count(); ++index)
    most = std::max(most, rows_of(table_.text("DISTURBANCE", index)));
  return most;
}

Parameters ChangeReader::read_parameters(std::size_t index) {
  const std::size_t actuators = system_.actuator_count();
  if (std::string name = table_.text("MATRIX", index); !matrix_.second || name != matrix_.first) {
    matrix_.second = read_matrix("MATRIX", open_stored(folder_, name), system_, false, Keeping::in_file);
    matrix_.first = std::move(name);
  }
  const auto count = [&](const char* column) { return static_cast<std::uint32_t>(table_.whole(column, index)); };
  Parameters set{
      .matrix = matrix_.second,
      .limit = read_array("LIMIT", index, actuators),
      .offset = read_array("OFFSET", index, actuators),
      .mode = static_cast<LoopMode>(read_choice(table_, "MODE", index, loop_mode_names)),
      .user_offset = read_array("USER_OFFSET", index, actuators),
      .max_step = read_array("MAX_STEP", index, actuators),
      .disturbance =
          Disturbance{read_shared("DISTURBANCE", index), count("DISTURBANCE_FIRST_FRAME"), count("DISTURBANCE_REPEAT")},
      .safety = {table_.number("SATURATED_SHARE", index), count("SATURATED_FRAMES"), count("UNSENT_FRAMES")}};
  set.gain = table_.number("GAIN", index);
  set.leak = table_.number("LEAK", index);
  set.ramp_frames = count("RAMP_FRAMES");
  if (auto command = read_array("RESUMED_COMMAND", index, actuators); !command.empty())
    set.resumption = {std::move(command)};
  for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
    const Sensor& sensor = system_.sensors[s];
    set.sensors.push_back({{static_cast<float>(table_.number(numbered("THRESHOLD", s), index)),
                            static_cast<float>(table_.number(numbered("MIN_FLUX", s), index))},
                           read_array(numbered("DARK", s), index, sensor.pixel_count()),
                           read_array(numbered("FLAT", s), index, sensor.pixel_count()),
                           read_array(numbered("REFERENCE", s), index, sensor.slope_count())});
  }
  for (std::size_t m = 0; m < system_.mirrors.size(); ++m)
    set.safety.shapes.push_back(read_array(numbered("SAFE_SHAPE", m), index, system_.mirrors[m].actuators));
  if (table_.has("DELAY_FRAMES")) read_extensions(index, set);
  return set;
}

Change ChangeReader::read(std::size_t index) {
  Change change{
      .version = version(index), .utc_ns = table_.whole("UTC_NS", index), .reason = table_.text("REASON", index)};
  if (const std::int64_t frame = table_.whole("FIRST_FRAME", index); frame >= 0)
    change.first_frame = static_cast<std::uint32_t>(frame);
  with_context(fmt::format("{}: version {}", table_.path().string(), change.version), [&] {
    change.parameters = std::make_shared<const Parameters>(read_parameters(index));
    System roomy = system_;
    roomy.most_disturbance_rows = SIZE_MAX;
    validate(roomy, *change.parameters);
  });
  return change;
}

}  // namespace tau0::recording
