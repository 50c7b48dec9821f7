#include "rtc/formats/recording/change_log.hpp"

#include <fmt/format.h>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/input_file.hpp"
#include "rtc/formats/config/matrix.hpp"
#include "rtc/formats/recording/description.hpp"
#include "rtc/model/compressed_matrix.hpp"
#include "rtc/model/keys.hpp"

namespace tau0::recording {
namespace {

constexpr std::size_t most_fits_columns = 999;
constexpr std::size_t reason_width = 240;
constexpr std::size_t longest_kind = 19;  // That leaves an array's name room for its hash.

/// Every recording has these. One that lacks any other column is older than its key, and ran with the default.
constexpr std::array<std::string_view, 20> oldest_columns{"GAIN",
                                                          "LEAK",
                                                          "RAMP_FRAMES",
                                                          "SATURATED_SHARE",
                                                          "SATURATED_FRAMES",
                                                          "UNSENT_FRAMES",
                                                          "DISTURBANCE",
                                                          "DISTURBANCE_FIRST_FRAME",
                                                          "DISTURBANCE_REPEAT",
                                                          "MATRIX",
                                                          "LIMIT",
                                                          "MAX_STEP",
                                                          "OFFSET",
                                                          "USER_OFFSET",
                                                          "SAFE_SHAPE",
                                                          "DARK",
                                                          "FLAT",
                                                          "REFERENCE",
                                                          "THRESHOLD",
                                                          "MIN_FLUX"};

/// Not the light limits, which can change within a version. A replay takes what they did from the frames.
std::vector<LiveKey> recorded_keys(const System& system) {
  std::vector<LiveKey> keys = stored_keys(system);
  std::erase_if(keys, [&](const LiveKey& key) {
    const KeyRow& row = *key.row;
    return !row.is_recorded || (row.is_internal && !row.is_derived) || (row.sensors != nullptr && !key.applies(system));
  });
  return keys;
}

std::string column_of(const LiveKey& key) {
  const bool is_numbered = key.row->owner != Owner::system && key.row->storage != Storage::actuator_array;
  return is_numbered ? fmt::format("{}_{}", key.row->column_stem(), key.entry) : key.row->column_stem();
}

Column array_column(std::string name) {
  return {std::move(name), 'A', {array_name_width}, "the name of a file, or empty"};
}

/// Returns its name, or "" for none.
std::string store_array(const System& system, const Parameters& set, const LiveKey& key, ArrayStore& store) {
  if (key.row->storage == Storage::matrix) return store.keep(set.matrix);
  if (key.row->owner == Owner::mirror && key.row->type == ValueType::coefficients && set.law(key.entry).is_integrator())
    return {};
  const std::string kind = lower_case(key.row->column_stem()).substr(0, longest_kind);
  const std::span<const float> values = key.stored(set);
  const Shape shape = key.stored_shape(system, values.size());
  return key.row->storage == Storage::shared_array
             ? store.keep_shared(kind, shape, key.row->shared.read(set, key.entry))
             : store.keep(kind, shape, values);
}

}  // namespace

std::vector<Column> change_columns(const System& system) {
  std::vector<Column> columns{{"VERSION"},
                              {"FIRST_FRAME", 'K', {1}, "-1 if no frame had come"},
                              {"UTC_NS"},
                              {"REASON", 'A', {reason_width}},
                              {"MODE", 'A', {mode_width}}};
  for (const LiveKey& key : recorded_keys(system)) {
    const Column number{column_of(key), key.row->type == ValueType::number ? 'D' : 'K'};
    columns.push_back(key.row->storage == Storage::scalar ? number : array_column(number.name));
  }
  for (const char* name : {"RESUMED_COMMAND", "PRODUCT", "COMPRESSED"}) columns.push_back(array_column(name));
  if (columns.size() > most_fits_columns) {
    throw InputError(fmt::format("this system's parameters need {} columns, but a FITS table may have {}",
                                 columns.size(), most_fits_columns),
                     "to record it, use fewer sensors, mirrors, blocks or plug-ins");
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
  row.put(static_cast<std::int64_t>(change.version));
  row.put(change.first_frame ? std::int64_t{*change.first_frame} : -1);
  row.put(change.utc_ns);
  row.put(change.reason, reason_width);
  row.put(name_of(set.mode), mode_width);
  for (const LiveKey& key : recorded_keys(system)) {
    if (key.row->storage != Storage::scalar) {
      put_name(store_array(system, set, key, store));
    } else if (key.row->type == ValueType::number) {
      row.put(key.row->get(set, key.entry));
    } else {
      row.put(static_cast<std::int64_t>(key.row->get(set, key.entry)));
    }
  }
  const std::size_t actuators = system.actuator_count();
  put_name(set.resumption ? store.keep("command", {actuators}, set.resumption->command) : "");
  put_name(store.keep_shared("product", {system.output_count(), actuators}, set.pseudo_open_loop.product));
  put_name(store.keep(change.compressed));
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

std::vector<float> ChangeReader::read_array(const std::string& column, std::size_t index) {
  const std::string name = table_.text(column, index);
  if (name.empty()) return {};
  return with_context(column, [&] { return load_array(folder_, name, size_of(open_stored(folder_, name)->shape())); });
}

SharedArray ChangeReader::read_shared(const std::string& column, std::size_t index) {
  auto& [name, array] = shared_[column];
  if (std::string next = table_.text(column, index); next != name) {
    array = next.empty() ? nullptr : std::make_shared<const std::vector<float>>(read_array(column, index));
    name = std::move(next);
  }
  return array;
}

bool ChangeReader::has_array(const std::string& column) {
  for (std::size_t index = 0; index < count() && table_.has(column); ++index) {
    if (!table_.text(column, index).empty()) return true;
  }
  return false;
}

std::size_t ChangeReader::max_disturbance_rows() {
  std::size_t most = 0;
  for (std::size_t index = 0; index < count(); ++index) {
    if (const std::string name = table_.text("DISTURBANCE", index); !name.empty())
      most = std::max(most, size_of(open_stored(folder_, name)->shape()) / system_.actuator_count());
  }
  return most;
}

// The compressed form is stored too, because another release or another BLAS would not give the same bits.
void ChangeReader::read_matrices(std::size_t index, Parameters& set) {
  const std::string name = table_.text("MATRIX", index);
  const std::string form = table_.has("COMPRESSED") ? table_.text("COMPRESSED", index) : "";
  if (!matrix_.second || name + form != matrix_.first) {
    const std::vector<float> array = form.empty() ? std::vector<float>() : read_array("COMPRESSED", index);
    const auto read_form = [&] {
      return std::make_shared<const CompressedMatrix>(CompressedMatrix::from_array(array, system_));
    };
    compressed_ = form.empty() ? nullptr : with_context(form, read_form);
    matrix_ = {name + form, read_matrix("MATRIX", open_stored(folder_, name), system_, false, MatrixStorage::in_file)};
  }
  set.matrix = matrix_.second;
  set.compressed = compressed_;
}

void ChangeReader::read_key(const LiveKey& key, std::size_t index, Parameters& set) {
  const KeyRow& row = *key.row;
  const std::string column = column_of(key);
  if (!table_.has(column) && std::ranges::count(oldest_columns, row.column_stem()) == 0) return;
  switch (row.storage) {
    case Storage::scalar: {
      const double value = table_.number(column, index);
      key.check_number(value);
      return row.set(set, key.entry, value);
    }
    case Storage::array:
    case Storage::actuator_array:
      // An integrator's coefficients are not stored.
      if (auto values = read_array(column, index); !values.empty() || row.type != ValueType::coefficients)
        row.values.write(set, key.entry) = std::move(values);
      break;
    case Storage::shared_array: row.shared.write(set, key.entry) = read_shared(column, index); break;
    case Storage::matrix: return read_matrices(index, set);
    case Storage::none: break;
  }
}

Parameters ChangeReader::read_parameters(std::size_t index) {
  Parameters set = default_parameters(system_);
  set.mode = static_cast<LoopMode>(read_choice(table_, "MODE", index, loop_mode_names));
  for (const LiveKey& key : recorded_keys(system_)) read_key(key, index, set);
  if (auto command = read_array("RESUMED_COMMAND", index); !command.empty()) set.resumption = {std::move(command)};
  if (table_.has("PRODUCT")) set.pseudo_open_loop.product = read_shared("PRODUCT", index);
  return set;
}

Change ChangeReader::read(std::size_t index) {
  Change change{
      .version = version(index), .utc_ns = table_.whole("UTC_NS", index), .reason = table_.text("REASON", index)};
  if (const std::int64_t frame = table_.whole("FIRST_FRAME", index); frame >= 0)
    change.first_frame = static_cast<std::uint32_t>(frame);
  with_context(fmt::format("{}: version {}", table_.path().string(), change.version), [&] {
    change.parameters = std::make_shared<const Parameters>(read_parameters(index));
    System unbounded = system_;
    unbounded.max_disturbance_rows = SIZE_MAX;
    validate(unbounded, *change.parameters);
  });
  return change;
}

}  // namespace tau0::recording
