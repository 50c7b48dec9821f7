// What the files of this folder write the parameter table's rows with.
#pragma once

#include <algorithm>
#include <type_traits>

#include "rtc/model/keys.hpp"

namespace tau0::table {

using Text = Key::Text;
using Axes = KeyRow::Axes;
using AxesRule = decltype(KeyRow::axes);

inline Axes actuator_axes(const System& system, std::size_t mirror, std::size_t /*size*/) {
  return {system.mirrors[mirror].actuators};
}
inline Axes interaction_axes(const System& system, std::size_t /*entry*/, std::size_t /*size*/) {
  return {system.slope_count(), system.actuator_count()};
}
inline Axes filter_axes(const System& /*system*/, std::size_t /*entry*/, std::size_t size) {
  return {std::clamp<std::size_t>(size, 1, history_depth + 1)};
}

/// A set may leave out a list that has an entry for each mirror, and then each has the default.
template <class Value>
const Value& of_mirror(const std::vector<Value>& list, std::size_t mirror) {
  static const Value standard;
  return list.empty() ? standard : list.at(mirror);
}
template <class Value>
Value& of_mirror(std::vector<Value>& list, std::size_t mirror) {
  return list.at(mirror);
}

// Each of these gives a function that finds a member in a set, whether that is const or not.
template <class Value, class Base>
auto in_set(Value Base::*member) {
  return [member](auto& set, std::size_t /*entry*/) -> auto& {
    return set.*member;
  };
}
template <class Part, class Value>
auto in_set(Part Parameters::*part, Value Part::*member) {
  return [=](auto& set, std::size_t /*entry*/) -> auto& {
    return set.*part.*member;
  };
}
template <class Value, class Base>
auto in_sensor(Value Base::*member) {
  return [member](auto& set, std::size_t sensor) -> auto& {
    return set.sensors.at(sensor).*member;
  };
}
template <class Value, class Base>
auto in_law(Value Base::*member) {
  return [member](auto& set, std::size_t mirror) -> auto& {
    return of_mirror(set.laws, mirror).*member;
  };
}

template <class Value>
auto in_block(Value BlockScalars::*member) {
  return [member](auto& set, std::size_t block) -> auto& {
    return set.modal.blocks.at(block).*member;
  };
}

template <class Enum>
Key choice_key(Text name, Key::Names names, Enum standard, Text meaning) {
  return Key::choice(name, names, meaning).by_default(static_cast<int>(standard));
}

inline Key filter_key(Text name, Text meaning) {
  return Key{name, ValueType::coefficients, meaning, {1, history_depth + 1}}.own_reader();
}

class TableBuilder {
 public:
  Owner owner = Owner::system;
  std::vector<KeyRow> rows;

  /// Fixed during a run, but a controller that loads another value rebuilds its loop.
  void structural(const Key& key) { fixed(key.with(&Key::shapes_loop, true)); }
  KeyRow& fixed(const Key& key) { return rows.emplace_back(KeyRow{key, owner}); }

  /// One that only goes into the value of another key.
  KeyRow& live(const Key& key, Storage storage = Storage::none, AxesRule axes = nullptr) {
    KeyRow& row = rows.emplace_back(KeyRow{key, owner, true, storage});
    row.axes = std::move(axes);
    row.may_be_empty = key.is_nullable;
    return row;
  }

  template <class Find>
  KeyRow& scalar(Find find, const Key& key) {
    Parameters standard;
    standard.sensors.resize(1);
    standard.laws.resize(1);
    standard.modal.blocks.resize(1);
    using Value = std::remove_reference_t<decltype(find(standard, 0))>;
    KeyRow& row = live(key.by_default(find(standard, 0)), Storage::scalar);
    row.get = find;
    row.set = [find](Parameters& set, std::size_t entry, double value) {
      find(set, entry) = static_cast<Value>(value);
    };
    row.is_f32 = std::is_same_v<Value, float>;
    return row;
  }

  template <class Find>
  KeyRow& array(Find find, AxesRule axes, const Key& key, Storage storage = Storage::array) {
    KeyRow& row = live(key, storage, std::move(axes));
    row.values = {find, find};
    row.is_f32 = true;
    return row;
  }

  KeyRow& per_actuator(std::vector<float> Parameters::*member, const Key& key) {
    return array(in_set(member), actuator_axes, key, Storage::actuator_array);
  }

  template <class Find>
  KeyRow& shared(Find find, AxesRule axes, const Key& key) {
    KeyRow& row = live(key, Storage::shared_array, std::move(axes));
    row.shared = {find, find};
    return row;
  }

  /// The header's rows of this owner.
  void live_scalars() {
    for_each_live_scalar([this]<class Value, class Scalars>(Value Scalars::*member, const Key& key) {
      if constexpr (std::is_same_v<Scalars, LoopScalars>) {
        if (owner == Owner::system) scalar(in_set(member), key);
      } else if constexpr (std::is_same_v<Scalars, SensorScalars>) {
        if (owner == Owner::sensor) scalar(in_sensor(member), key);
      } else if constexpr (std::is_same_v<Scalars, BlockScalars>) {
        if (owner == Owner::block) scalar(in_block(member), key);
      } else if (owner == Owner::mirror) {
        scalar(in_law(member), key);
      }
    });
  }
};

void add_sensor_rows(TableBuilder& table);
void add_mirror_rows(TableBuilder& table);
void add_predictor_rows(TableBuilder& table);

}  // namespace tau0::table
