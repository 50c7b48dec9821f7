// The parameter table, as its users see it. Parsing, live changes, validation, the status, recordings, the JSON Schema
// and the manual's tables all go through these rows, and keep no list of keys of their own.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "rtc/model/key.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

enum class Owner : std::uint8_t { system, sensor, mirror, block, offset, plugin };
/// The keys under which a configuration lists them.
constexpr std::array<std::string_view, 6> owner_lists{"", "sensors", "mirrors", "blocks", "offsets", "plugins"};
/// Of the sensors, the mirrors and so on. The system is one entry, without a name.
std::vector<std::string_view> entry_names(const System& system, Owner owner);

/// How a parameter set holds a key's value.
enum class Storage : std::uint8_t {
  none,
  scalar,
  array,
  actuator_array,  ///< One array for all mirrors. A key that is one number fills its mirror's part, and 0 is null.
  shared_array,    ///< A large array, which sets share until it changes.
  matrix,
};

/// A member of a parameter set, or of its sensor, mirror or other entry with this index.
template <class Value>
struct SetMember {
  std::function<const Value&(const Parameters&, std::size_t)> read;
  std::function<Value&(Parameters&, std::size_t)> write;
};

struct KeyRow : Key {
  using Axes = std::vector<std::size_t>;

  Owner owner = Owner::system;
  bool is_live = false;
  Storage storage = Storage::none;

  // Only those of its storage are set.
  std::function<double(const Parameters&, std::size_t)> get;
  std::function<void(Parameters&, std::size_t, double)> set;
  bool is_f32 = false;
  SetMember<std::vector<float>> values;
  SetMember<SharedArray> shared;
  bool may_be_empty = false;
  /// The shape that the system needs. Where it allows several, the one that is nearest to so many values.
  std::function<Axes(const System&, std::size_t entry, std::size_t size)> axes;

  [[nodiscard]] std::string_view list() const { return owner_lists.at(static_cast<std::size_t>(owner)); }
  /// Whether a parameter set has one number for it.
  [[nodiscard]] bool is_number() const noexcept {
    return storage == Storage::scalar || (storage == Storage::actuator_array && type == ValueType::number);
  }
  /// The key that may be given in its place, or null.
  [[nodiscard]] const KeyRow* alternative() const;
  /// Its column in a recording, without the index of a sensor or mirror.
  [[nodiscard]] std::string column_stem() const;
};

/// The rows that a plug-in adds for itself.
struct PluginKeys {
  std::vector<std::string> texts;  ///< What they point to.
  std::vector<KeyRow> rows;
};

std::span<const KeyRow> parameter_table();
/// Those rows, and then the internal ones.
std::span<const KeyRow> all_rows();
/// The keys of one object, such as a mirror's "offload"; or with an empty name, the owner's own.
std::vector<const KeyRow*> keys_in(Owner owner, std::string_view object);
/// Throws std::out_of_range if the object has no such key.
const KeyRow& key_in(Owner owner, std::string_view object, std::string_view leaf);
/// For a key of the type `entries`: whose keys each entry has.
Owner owner_of_entries(const Key& list);

/// The names of the kinds that a key applies to.
template <class Kind>
std::vector<std::string_view> names_where(Key::Names names, bool (*applies)(Kind)) {
  std::vector<std::string_view> chosen;
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (applies(static_cast<Kind>(index))) chosen.push_back(names[index]);
  }
  return chosen;
}

/// What a number must be: "a whole number from 1 to 8".
std::string describe_range(const Key& key);
/// "sensors[1].dark".
std::string entry_key(Owner owner, std::size_t entry, std::string_view name);

/// A live key of the system, or of one of its entries.
struct LiveKey {
  const KeyRow* row = nullptr;
  std::size_t entry = 0;

  [[nodiscard]] std::string text() const { return entry_key(row->owner, entry, row->name); }
  [[nodiscard]] LiveKey sibling(std::string_view leaf) const {
    return {&key_in(row->owner, row->parent(), leaf), entry};
  }
  /// Whether this kind of sensor or mirror has it.
  [[nodiscard]] bool applies(const System& system) const;

  /// For a row that `is_number`. Nothing if it is null, or has no effect.
  [[nodiscard]] std::optional<double> number(const System& system, const Parameters& set) const;
  /// For a scalar. Throws InputError if the value is neither in the range nor the default.
  void check_number(double value) const;

  // For any array but the matrix: all that its member holds, and the part of that which is this entry's.
  [[nodiscard]] std::span<const float> stored(const Parameters& set) const;
  [[nodiscard]] std::span<const float> values(const System& system, const Parameters& set) const;
  // The shapes that those need, if they have so many values.
  [[nodiscard]] KeyRow::Axes stored_shape(const System& system, std::size_t size) const;
  [[nodiscard]] std::size_t stored_size(const System& system, std::size_t size) const;
  [[nodiscard]] KeyRow::Axes shape(const System& system, std::size_t size) const {
    return row->axes(system, entry, size);
  }
};

/// All that can be set while this system's loop runs.
std::vector<LiveKey> live_keys(const System& system);
/// A key for each member that a parameter set has, whether it applies or not. An actuator array comes once.
std::vector<LiveKey> stored_keys(const System& system);
/// With every default, and arrays of the right sizes; but with no matrix, and with limits of 0.
Parameters default_parameters(const System& system);
/// For a shell's completion, which knows no system: "controller.gain", "sensors.0.dark".
std::vector<std::string> live_key_names();

}  // namespace tau0
