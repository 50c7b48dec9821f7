#include "rtc/formats/config/snapshot.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/config/update.hpp"

namespace tau0 {
namespace {

using OrderedJson = nlohmann::ordered_json;

/// The shortest that is read as this f32 again. A bound is read toward zero, so its text must not lie below it.
OrderedJson f32_json(float value, bool is_bound = false) {
  if (std::abs(value) == FLT_MAX) return value;
  const auto parsed = [](const std::string& text) { return OrderedJson::parse(text).get<double>(); };
  if (!is_bound) return parsed(fmt::format("{}", value));
  const double typed = parsed(fmt::format("{:.6g}", value));
  return typed >= value && typed < std::nextafter(value, INFINITY) ? typed : value;
}

class SnapshotWriter {
 public:
  SnapshotWriter(const Config& config, const Parameters& set)
      : config_(config),
        system_(config.system),
        set_(set),
        json_(OrderedJson::parse(config.text, nullptr, true, true)) {}

  Snapshot write(bool has_matrix) {
    json_.erase("$schema");
    for (const LiveKey& key : live_keys(system_)) {
      const OrderedJson value = key.row->storage == Storage::matrix ? matrix_value(key, has_matrix) : live_value(key);
      const OrderedJson::json_pointer pointer(json_pointer_to(key.text()));
      const bool is_there = json_.contains(pointer);
      if (!value.is_null() || (is_there && key.row->is_required && key.row->is_nullable)) {
        json_[pointer] = value;
      } else if (is_there) {
        json_[pointer.parent_pointer()].erase(pointer.back());
      }
    }
    for (const KeyRow& row : parameter_table()) {
      for (std::size_t entry = 0; !row.is_live && entry < entry_names(system_, row.owner).size(); ++entry)
        rewrite_fixed({&row, entry});
    }
    snapshot_.text = json_.dump(2) + "\n";
    return std::move(snapshot_);
  }

 private:
  OrderedJson attach(const LiveKey& key, Shape shape, std::span<const float> values) {
    snapshot_.arrays.push_back({key.text(), file_for_key(system_, key), std::move(shape), values});
    return snapshot_.arrays.back().file;
  }

  OrderedJson matrix_value(const LiveKey& key, bool has_matrix) {
    return has_matrix ? attach(key, key.shape(system_, 0), {}) : OrderedJson();
  }

  /// Null for a key that is better left out.
  OrderedJson live_value(const LiveKey& key) {
    const KeyRow& row = *key.row;
    if (row.storage == Storage::none || row.parent() == "disturbance" || (row.needs_modes && system_.modes == 0))
      return nullptr;
    if (!row.needed.empty() && key.sibling(row.needed).stored(set_).empty()) return nullptr;
    if (row.is_number()) return number_value(key);
    const std::span<const float> values = key.values(system_, set_);
    if (values.empty() || (!row.is_required && std::ranges::equal(values, key.values(system_, defaults_))))
      return nullptr;
    if (row.type == ValueType::coefficients) return mapped(values, [](float value) { return f32_json(value); });
    if (row.type == ValueType::array_or_number && std::ranges::count(values, values[0]) == std::ssize(values))
      return f32_json(values[0]);
    return attach(key, key.shape(system_, values.size()), values);
  }

  [[nodiscard]] OrderedJson number_value(const LiveKey& key) const {
    const KeyRow& row = *key.row;
    const std::optional<double> value = key.number(system_, set_);
    if (!value || !row.range.contains(*value)) return nullptr;
    if (const KeyRow* other = row.alternative(); other != nullptr && !LiveKey{other, key.entry}.stored(set_).empty())
      return nullptr;
    if (row.type == ValueType::flag) return *value != 0;
    if (row.type == ValueType::whole) return static_cast<std::int64_t>(*value);
    const bool is_bound = row.storage == Storage::actuator_array;
    return row.is_f32 || is_bound ? f32_json(static_cast<float>(*value), is_bound) : OrderedJson(*value);
  }

  /// An array comes along. Any other file stays where it is, so its path must hold from anywhere.
  void rewrite_fixed(const LiveKey& key) {
    const OrderedJson::json_pointer pointer(json_pointer_to(key.text()));
    if (!json_.contains(pointer) || !json_[pointer].is_string()) return;
    OrderedJson& value = json_[pointer];
    if (const auto array = config_.fixed_arrays.find(key.text()); array != config_.fixed_arrays.end()) {
      value = attach(key, array->second.shape, array->second.values);
      return;
    }
    const std::string text = value;
    const std::string scheme = text.starts_with("doorbell://") ? "doorbell://" : "";
    const std::filesystem::path path = absolute(config_.path).parent_path() / text.substr(scheme.size());
    const std::string_view leaf = key.row->leaf();
    std::error_code ignored;
    if (key.row->type == ValueType::array || (leaf == "sink" && !scheme.empty()) || leaf == "settings_file" ||
        leaf == "buffer" || (leaf == "library" && text != "python") ||
        (leaf == "argument" && is_regular_file(path, ignored)))
      value = scheme + path.string();
  }

  const Config& config_;
  const System& system_;
  const Parameters& set_;
  Parameters defaults_ = default_parameters(system_);
  OrderedJson json_;
  Snapshot snapshot_;
};

}  // namespace

Snapshot snapshot_of(const Config& config, const Parameters& set, bool has_matrix) {
  return SnapshotWriter(config, set).write(has_matrix);
}

std::string file_for_key(const System& system, const LiveKey& key) {
  std::string stem(key.row->name);
  std::ranges::replace_if(
      stem, [](char letter) { return letter == '_' || letter == '.'; }, '-');
  if (key.row->owner == Owner::mirror) stem += fmt::format("-{}", key.entry);
  if (key.row->owner == Owner::plugin) stem = fmt::format("plugin-{}-{}", key.entry, key.row->leaf());
  if (key.row->owner == Owner::offset) stem = fmt::format("offset-channel-{}", key.entry);
  return key.row->owner == Owner::sensor ? file_for_sensor(stem + ".fits", system, key.entry).string() : stem + ".fits";
}

std::filesystem::path file_for_sensor(const std::filesystem::path& file, const System& system, std::size_t sensor) {
  if (system.sensors.size() == 1) return file;
  const std::string& name = system.sensors[sensor].name;
  const bool is_plain = std::ranges::all_of(
      name, [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '-' || letter == '_'; });
  return file.parent_path() / fmt::format("{}-{}{}", file.stem().string(), is_plain ? name : fmt::format(".{}", sensor),
                                          file.extension().string());
}

}  // namespace tau0
