#include "rtc/model/keys.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>
#include <stdexcept>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"

namespace tau0 {
namespace {

std::string plain_number(double value) {
  std::array<char, 64> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed).ptr};
}

template <class Test>
std::vector<LiveKey> keys_where(const System& system, Test test) {
  std::vector<LiveKey> keys;
  for (std::size_t list = 0; list < owner_lists.size(); ++list) {
    const auto owner = static_cast<Owner>(list);
    for (std::size_t entry = 0, entries = entry_names(system, owner).size(); entry < entries; ++entry) {
      for (const KeyRow& row : all_rows()) {
        if (const LiveKey key{&row, entry}; row.owner == owner && row.is_live && test(key)) keys.push_back(key);
      }
      if (owner != Owner::plugin) continue;
      for (const KeyRow& row : system.plugins[entry].keys->rows) keys.push_back({&row, entry});
    }
  }
  return keys;
}

}  // namespace

std::vector<std::string_view> entry_names(const System& system, Owner owner) {
  const auto name = [](const auto& entry) { return std::string_view(entry.name); };
  switch (owner) {
    case Owner::system: break;
    case Owner::sensor: return mapped(system.sensors, name);
    case Owner::mirror: return mapped(system.mirrors, name);
    case Owner::block: return mapped(system.blocks, name);
    case Owner::offset: return mapped(system.offsets, name);
    case Owner::plugin: return mapped(system.plugins, name);
  }
  return {""};
}

const KeyRow* KeyRow::alternative() const {
  const auto siblings = keys_in(owner, parent());
  const auto found = std::ranges::find(siblings, leaf(), &Key::replaced);
  return found == siblings.end() ? nullptr : *found;
}

std::string KeyRow::column_stem() const {
  std::string stem(column.empty() ? leaf() : column);
  for (char& letter : stem) letter = static_cast<char>(std::toupper(letter));
  return stem;
}

std::vector<const KeyRow*> keys_in(Owner owner, std::string_view object) {
  std::vector<const KeyRow*> rows;
  for (const KeyRow& row : parameter_table()) {
    if (row.owner == owner && row.parent() == object) rows.push_back(&row);
  }
  return rows;
}

const KeyRow& key_in(Owner owner, std::string_view object, std::string_view leaf) {
  for (const KeyRow* row : keys_in(owner, object)) {
    if (row->leaf() == leaf) return *row;
  }
  throw std::out_of_range("the parameter table has no " + std::string(leaf));
}

Owner owner_of_entries(const Key& list) {
  return kind_named<Owner>(owner_lists, list.name);
}

std::string describe_range(const Key& key) {
  const Range& range = key.range;
  const std::string noun =
      key.type == ValueType::number || key.type == ValueType::per_mode ? "a number" : "a whole number";
  std::string least = plain_number(range.least);
  if (range.least == range.most) return least;
  if (range.excludes_least && range.excludes_most)
    return noun + " above " + least + " and below " + plain_number(range.most);
  if (range.excludes_most)
    return "a share from " + least + " to below " + plain_number(range.most) + ", such as 0.1 for 10%";
  if (range.most < Range{}.most) return noun + " from " + least + " to " + plain_number(range.most);
  if (range.least > Range{}.least) return noun + (range.excludes_least ? " above " : " of at least ") + least;
  return "a number";
}

std::string entry_key(Owner owner, std::size_t entry, std::string_view name) {
  if (owner == Owner::system) return std::string(name);
  return std::string(owner_lists.at(static_cast<std::size_t>(owner))) + "[" + std::to_string(entry) + "]." +
         std::string(name);
}

bool LiveKey::applies(const System& system) const {
  if (row->owner == Owner::sensor) {
    const Sensor& sensor = system.sensors[entry];
    return row->applies_to(sensor.type) && row->applies_to(sensor.centroider) &&
           (row->sensors == nullptr || row->sensors(sensor));
  }
  return row->owner != Owner::mirror || row->parent() != "offload" || system.mirrors[entry].offloaded_mirror;
}

std::optional<double> LiveKey::number(const System& system, const Parameters& set) const {
  if (!row->enabler.empty() && sibling(row->enabler).stored(set).empty()) return std::nullopt;
  if (row->storage == Storage::scalar) {
    const double value = row->get(set, entry);
    return row->is_nullable && value == row->default_number ? std::nullopt : std::optional(value);
  }
  const std::span<const float> own = values(system, set);
  return own.empty() || own[0] == 0 ? std::nullopt : std::optional<double>(own[0]);
}

void LiveKey::check_number(double value) const {
  if (!row->range.contains(value) && value != row->default_number)
    throw InputError(text() + " must be " + describe_range(*row));
}

std::span<const float> LiveKey::stored(const Parameters& set) const {
  if (row->storage != Storage::shared_array) return row->values.read(set, entry);
  const SharedArray& array = row->shared.read(set, entry);
  return array ? *array : std::span<const float>();
}

std::span<const float> LiveKey::values(const System& system, const Parameters& set) const {
  const std::span<const float> all = stored(set);
  if (row->storage != Storage::actuator_array || all.empty()) return all;
  return all.subspan(system.first_actuator(entry), system.mirrors[entry].actuators);
}

KeyRow::Axes LiveKey::stored_shape(const System& system, std::size_t size) const {
  return row->storage == Storage::actuator_array ? KeyRow::Axes{system.actuator_count()} : shape(system, size);
}

std::size_t LiveKey::stored_size(const System& system, std::size_t size) const {
  const KeyRow::Axes axes = stored_shape(system, size);
  return std::accumulate(axes.begin(), axes.end(), std::size_t{1}, std::multiplies());
}

std::vector<LiveKey> live_keys(const System& system) {
  return keys_where(system, [&](const LiveKey& key) { return !key.row->is_internal && key.applies(system); });
}

std::vector<LiveKey> stored_keys(const System& system) {
  return keys_where(system, [](const LiveKey& key) {
    return key.row->storage != Storage::none && (key.row->storage != Storage::actuator_array || key.entry == 0);
  });
}

Parameters default_parameters(const System& system) {
  Parameters set;
  set.sensors.resize(system.sensors.size());
  for (std::size_t s = 0; s < set.sensors.size(); ++s)
    set.sensors[s].gain /= static_cast<float>(system.sensors[s].rate_divisor);
  set.laws.resize(system.mirrors.size());
  set.safety.shapes.resize(system.mirrors.size());
  set.modal.blocks.resize(system.blocks.size());
  set.offsets.resize(system.offsets.size());
  for (const Plugin& plugin : system.plugins)
    set.plugins.push_back(
        mapped(plugin.parameters, [](const PluginParameter& own) { return PluginValue{own.standard}; }));
  for (const LiveKey& key : stored_keys(system)) {
    const KeyRow& row = *key.row;
    if (row.storage == Storage::actuator_array || (row.storage == Storage::array && row.default_number))
      row.values.write(set, key.entry)
          .assign(key.stored_size(system, 0), static_cast<float>(row.default_number.value_or(0)));
  }
  return set;
}

std::vector<std::string> live_key_names() {
  std::vector<std::string> names;
  for (const KeyRow& row : parameter_table()) {
    // Without brackets, which a shell takes for a pattern.
    const std::string list(row.list());
    if (row.is_live) names.push_back((list.empty() ? "" : list + ".0.") + std::string(row.name));
  }
  return names;
}

}  // namespace tau0
