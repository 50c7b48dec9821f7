// What the parameter table says of one key of a configuration: its type, range, unit, default and meaning.
#pragma once

#include <cfloat>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "rtc/model/kinds.hpp"

namespace tau0 {

struct Sensor;

constexpr int config_format = 1;

/// By default, any number that is finite in f32.
struct Range {
  double least = -FLT_MAX;
  double most = FLT_MAX;
  bool excludes_least = false;
  bool excludes_most = false;

  static constexpr Range from(double bound) noexcept { return {bound}; }
  static constexpr Range positive() noexcept { return {0, FLT_MAX, true}; }
  static constexpr Range share() noexcept { return {0, 1, false, true}; }
  static constexpr Range count() noexcept { return {0, INT32_MAX}; }

  [[nodiscard]] constexpr bool contains(double value) const noexcept {
    return (excludes_least ? value > least : value >= least) && (excludes_most ? value < most : value <= most);
  }
};

enum class ValueType : std::uint8_t {
  number,
  whole,
  flag,
  text,
  choice,           ///< One of `names`, in any letter case.
  address,          ///< SCHEME://…, with a scheme from `names`.
  register_number,  ///< A whole number, the same as text in hexadecimal, or one of `names`.
  array,            ///< The name of a file.
  array_or_number,  ///< Likewise, or one number for all of its values.
  per_mode,         ///< Likewise, or a list. The range is that of each value.
  coefficients,     ///< A filter's: a list, one number, or the name of a file.
  range,            ///< [low, high], each an array or a number; or the name of a file with both rows.
  actuator_mask,    ///< A list of actuator numbers, or the name of a file with a mask.
  object,           ///< The keys whose names go on from this one's.
  entries,          ///< The list of the sensors, the mirrors, the blocks, the offsets or the plug-ins.
};

/// How many numbers a key takes. A pair is [x, y].
enum class Multiplicity : std::uint8_t { one, pair, one_or_pair, four_pairs };

template <SensorType... Types>
constexpr bool is_type(SensorType type) noexcept {
  return ((type == Types) || ...);
}
template <Centroider Kind>
constexpr bool is_centroider(Centroider centroider) noexcept {
  return centroider == Kind;
}

/// A row starts with one of the static functions, and each of the others adds a fact to it.
struct Key {
  using Text = std::string_view;
  using Names = std::span<const Text>;

  Text name;  ///< From its owner on, as in "controller.gain", or a sensor's "grid.count".
  ValueType type = ValueType::number;
  Text meaning;  ///< In whole sentences.
  Range range;
  Names names;
  Text shape;  ///< Of an array, in words.
  Text unit;
  Multiplicity multiplicity = Multiplicity::one;
  std::uint32_t alignment = 1;  ///< Of a register number.
  std::optional<double> default_number;
  Text default_text;  ///< For a default that is no number: JSON, or else words.
  bool is_required = false;
  bool is_nullable = false;
  bool has_own_reader = false;  ///< What it may be depends on other keys, so the table alone cannot read it.
  bool is_internal = false;     ///< No user sets or sees it, but it is checked and sent to the ranks like a live key.
  bool is_derived = false;      ///< An internal one that follows from other keys. It is recorded, and can be read.
  bool is_recorded = true;
  bool needs_modes = false;
  bool shapes_loop = false;  ///< It is not live, but a running controller can rebuild its loop for another value.

  // Where it applies; by default, everywhere.
  bool (*sensor_types)(SensorType) = nullptr;
  bool (*centroiders)(Centroider) = nullptr;
  bool (*sensors)(const Sensor&) = nullptr;  ///< Its meaning says which, and its own reader refuses the others.
  Text transport;

  // Other keys of the same object.
  Text needed;     ///< The array without which this key is refused.
  Text enabler;    ///< The array without which this key has no effect, and is shown as null.
  Text replaced;   ///< The key that this one is an alternative to.
  Text described;  ///< The array whose stored order or sign this key declares.

  Text column;  ///< In a recording's changes.fits, if not the last part of its name in capitals.

  static constexpr Key number(Text key, Range bounds, Text sentence) {
    return {key, ValueType::number, sentence, bounds};
  }
  static constexpr Key whole(Text key, Range bounds, Text sentence) {
    return {key, ValueType::whole, sentence, bounds};
  }
  static constexpr Key flag(Text key, Text sentence) {
    return Key{key, ValueType::flag, sentence, {0, 1}}.by_default(0);
  }
  static constexpr Key text(Text key, Text sentence) { return {key, ValueType::text, sentence}; }
  static constexpr Key object(Text key, Text sentence) { return {key, ValueType::object, sentence}; }
  static constexpr Key choice(Text key, Names choices, Text sentence) {
    return {key, ValueType::choice, sentence, {}, choices};
  }
  static constexpr Key array(Text key, Text axes, Text sentence) {
    return {key, ValueType::array, sentence, {}, {}, axes};
  }

  [[nodiscard]] constexpr Key or_number() const { return with(&Key::type, ValueType::array_or_number); }
  [[nodiscard]] constexpr Key or_null() const { return with(&Key::is_nullable, true); }
  [[nodiscard]] constexpr Key as(Multiplicity count) const { return with(&Key::multiplicity, count); }
  [[nodiscard]] constexpr Key in(Text units) const { return with(&Key::unit, units); }
  [[nodiscard]] constexpr Key required() const { return with(&Key::is_required, true); }
  [[nodiscard]] constexpr Key by_default(double value) const { return with(&Key::default_number, value); }
  [[nodiscard]] constexpr Key by_default(Text words) const { return with(&Key::default_text, words); }
  [[nodiscard]] constexpr Key own_reader() const { return with(&Key::has_own_reader, true); }
  [[nodiscard]] constexpr Key internal() const { return with(&Key::is_internal, true); }
  [[nodiscard]] constexpr Key derived() const { return internal().or_null().with(&Key::is_derived, true); }
  [[nodiscard]] constexpr Key for_modes() const { return with(&Key::needs_modes, true); }
  [[nodiscard]] constexpr Key for_types(bool (*test)(SensorType)) const { return with(&Key::sensor_types, test); }
  [[nodiscard]] constexpr Key for_centroiders(bool (*test)(Centroider)) const {
    return for_types(is_type<SensorType::shack_hartmann>).with(&Key::centroiders, test);
  }
  [[nodiscard]] constexpr Key for_sensors(bool (*test)(const Sensor&)) const { return with(&Key::sensors, test); }
  [[nodiscard]] constexpr Key for_transport(Text scheme) const { return with(&Key::transport, scheme); }
  [[nodiscard]] constexpr Key needs(Text key) const { return with(&Key::needed, key); }
  [[nodiscard]] constexpr Key null_without(Text key) const { return with(&Key::enabler, key); }
  [[nodiscard]] constexpr Key in_place_of(Text key) const { return with(&Key::replaced, key); }
  [[nodiscard]] constexpr Key describes(Text key) const { return with(&Key::described, key); }
  [[nodiscard]] constexpr Key recorded_as(Text stem) const { return with(&Key::column, stem); }

  template <class Field, class Value>
  [[nodiscard]] constexpr Key with(Field Key::*field, Value value) const {
    Key key = *this;
    key.*field = Field(value);
    return key;
  }

  /// The name within its object, and the name of that object, which is empty for the owner's own keys.
  [[nodiscard]] constexpr Text leaf() const { return name.substr(name.rfind('.') + 1); }
  [[nodiscard]] constexpr Text parent() const { return name.substr(0, leaf() == name ? 0 : name.rfind('.')); }
  [[nodiscard]] constexpr bool applies_to(SensorType kind) const {
    return sensor_types == nullptr || sensor_types(kind);
  }
  [[nodiscard]] constexpr bool applies_to(Centroider kind) const { return centroiders == nullptr || centroiders(kind); }
};

}  // namespace tau0
