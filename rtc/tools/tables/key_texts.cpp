#include "rtc/tools/tables/key_texts.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <cctype>
#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/model/keys.hpp"

namespace tau0::tables {
namespace {

using Json = nlohmann::ordered_json;
using Names = std::vector<std::string_view>;

/// As a user would write it: 3 and not 3.0, and 0.1 even if it is an f32.
Json plain(double value) {
  if (value == std::floor(value) && std::abs(value) < 0x1p53) return static_cast<std::int64_t>(value);
  const auto narrow = static_cast<float>(value);
  return narrow == value ? Json::parse(fmt::format("{}", narrow)) : Json(value);
}

/// Null if there is none, or if it can only be said in words.
Json default_of(const Key& key) {
  if (!key.default_number || !key.default_text.empty())
    return key.default_text.starts_with('[') ? Json::parse(key.default_text) : Json();
  if (key.type == ValueType::choice) return key.names[static_cast<std::size_t>(*key.default_number)];
  return key.type == ValueType::flag ? Json(*key.default_number != 0) : plain(*key.default_number);
}

/// Its meaning, and where it applies.
std::string sentences_of(const Key& key) {
  std::string text(key.meaning);
  if (key.centroiders != nullptr) {
    text += fmt::format(" For the {} centroider.", fmt::join(names_where(centroider_names, key.centroiders), " or "));
  } else if (key.sensor_types != nullptr && key.transport.empty()) {
    text += fmt::format(" For {}.", fmt::join(names_where(sensor_type_names, key.sensor_types), ", "));
  }
  if (!key.transport.empty()) text += fmt::format(" For {}.", key.transport);
  if (key.type == ValueType::per_mode) text += " It needs reconstructor.modes.";
  if (!key.replaced.empty()) text += fmt::format(" In place of {}.", key.replaced);
  return text;
}

std::string numbers_in_words(const Key& key) {
  std::string one = describe_range(key) + (key.unit.empty() ? "" : fmt::format(", in {}", key.unit));
  switch (key.multiplicity) {
    case Multiplicity::one: break;
    case Multiplicity::pair: return "[x, y], each " + one;
    case Multiplicity::one_or_pair: return one + ", or [x, y]";
    case Multiplicity::four_pairs: return "four [x, y], each " + one;
  }
  return one;
}

std::string value_in_words(const Key& key) {
  std::string array = key.shape.empty() ? "an array" : fmt::format("an array of {}", key.shape);
  switch (key.type) {
    case ValueType::number:
    case ValueType::whole: return numbers_in_words(key);
    case ValueType::flag: return "true or false";
    case ValueType::text: return "text";
    case ValueType::choice: return fmt::format("`{}`", fmt::join(key.names, "`, `"));
    case ValueType::address: return "an address";
    case ValueType::register_number:
      return describe_range(key) + (key.alignment > 1 ? fmt::format(", a multiple of {}", key.alignment) : "");
    case ValueType::array: return array;
    case ValueType::array_or_number: return array + ", or one number";
    case ValueType::per_mode:
      return fmt::format("an array or a list of modes, or one value for all; each {}", describe_range(key));
    case ValueType::coefficients:
      return fmt::format("a list or an array of {} to {} numbers", key.range.least, key.range.most);
    case ValueType::range: return "[low, high], each a number or an array of actuators; or an array of 2 × actuators";
    case ValueType::actuator_mask: return "a list of actuator numbers, from 0; or a mask";
    case ValueType::entries: return fmt::format("a list of {} to {}", key.range.least, key.range.most);
    case ValueType::object: break;
  }
  return "an object";
}

std::string_view type_name(ValueType type) {
  switch (type) {
    case ValueType::number: return "number";
    case ValueType::whole: return "whole";
    case ValueType::flag: return "flag";
    case ValueType::text: return "text";
    case ValueType::choice: return "choice";
    case ValueType::address: return "address";
    case ValueType::register_number: return "register_number";
    case ValueType::array: return "array";
    case ValueType::array_or_number: return "array_or_number";
    case ValueType::per_mode: return "per_mode";
    case ValueType::coefficients: return "coefficients";
    case ValueType::range: return "range";
    case ValueType::actuator_mask: return "actuator_mask";
    case ValueType::entries: return "entries";
    case ValueType::object: break;
  }
  return "object";
}

/// A regular expression for any of these names, in any letter case.
std::string any_case(std::span<const std::string_view> names) {
  std::vector<std::string> words;
  for (const std::string_view name : names) {
    std::string& word = words.emplace_back();
    for (const char letter : name)
      word += std::isalpha(letter) != 0 ? fmt::format("[{:c}{:c}]", std::tolower(letter), std::toupper(letter))
                                        : std::string(1, letter);
  }
  return fmt::format("({})", fmt::join(words, "|"));
}

Json requiring(std::string_view key) {
  return {{"required", Json::array({key})}};
}

/// That the key is there, and has one of these names.
Json having(std::string_view key, const Names& names) {
  Json rule = requiring(key);
  rule["properties"][std::string(key)]["pattern"] = "^" + any_case(names) + "$";
  return rule;
}

Json list_schema(Json items, double least, double most) {
  return {{"type", "array"}, {"minItems", plain(least)}, {"maxItems", plain(most)}, {"items", std::move(items)}};
}

Json with_types(Json schema, const Names& types) {
  schema["type"] = types;
  return schema;
}

Json number_schema(const Key& key) {
  Json one{{"type", key.type == ValueType::number ? "number" : "integer"}};
  if (key.range.least > Range{}.least)
    one[key.range.excludes_least ? "exclusiveMinimum" : "minimum"] = plain(key.range.least);
  if (key.range.most < Range{}.most)
    one[key.range.excludes_most ? "exclusiveMaximum" : "maximum"] = plain(key.range.most);
  if (key.alignment > 1) one["multipleOf"] = key.alignment;
  switch (key.multiplicity) {
    case Multiplicity::one: break;
    case Multiplicity::pair: return list_schema(one, 2, 2);
    case Multiplicity::one_or_pair: one.update(with_types(list_schema(one, 2, 2), {"number", "array"})); break;
    case Multiplicity::four_pairs: return list_schema(list_schema(one, 2, 2), 4, 4);
  }
  return one;
}

/// Adds to an object's schema, or to a rule for some of its kinds, that this key must be there.
void require(Json& schema, const KeyRow& row) {
  if (const KeyRow* other = row.alternative()) {
    schema["oneOf"] = {requiring(row.leaf()), requiring(other->leaf())};
  } else {
    schema["required"].push_back(row.leaf());
  }
}

/// What the presence or the value of one key says of the others.
void add_conditions(Json& schema, const KeyRow& row) {
  const std::string name(row.leaf());
  const char* address = row.owner == Owner::sensor ? "source" : "sink";
  Json condition;
  if (row.centroiders != nullptr) {
    schema["dependencies"][name] = condition = having("centroider", names_where(centroider_names, row.centroiders));
  } else if (!row.transport.empty()) {
    condition["properties"][address]["pattern"] = "^" + any_case({&row.transport, 1});
    schema["dependencies"][name] = condition;
    condition.update(requiring(address));
  } else if (row.sensors != nullptr && row.sensors({.rate_divisor = 2})) {
    schema["dependencies"][name] = requiring("rate_hz");
  } else if (!row.needed.empty()) {
    schema["dependencies"][name] = requiring(row.needed);
  }
  if (!row.is_required) return;
  if (row.name == "spot")  // A matched filter is a centre of gravity until it has one.
    condition = having("centroider", {name_of(Centroider::weighted), name_of(Centroider::correlation)});
  if (!condition.is_null()) {
    schema["allOf"].push_back({{"if", condition}});
    require(schema["allOf"].back()["then"], row);
  } else if (row.sensor_types == nullptr) {
    require(schema, row);
  }
}

void add_sensor_types(Json& schema) {
  for (std::size_t type = 0; type < sensor_type_names.size(); ++type) {
    Json rule;
    for (const KeyRow* row : keys_in(Owner::sensor, "")) {
      if (!row->applies_to(static_cast<SensorType>(type))) continue;
      rule["propertyNames"]["enum"].push_back(row->leaf());
      if (row->is_required && row->centroiders == nullptr) require(rule, *row);
    }
    if (!has_pixels(static_cast<SensorType>(type))) rule["properties"]["pixel_type"]["pattern"] = "^[fF]32$";
    schema["allOf"].push_back({{"if", having("type", {sensor_type_names.at(type)})}, {"then", rule}});
  }
}

// NOLINTBEGIN(misc-no-recursion): it goes no deeper than the table.
Json object_schema(Owner owner, std::string_view object);

Json value_schema(const KeyRow& row) {
  Json text{{"type", "string"}, {"minLength", 1}};
  switch (row.type) {
    case ValueType::number:
    case ValueType::whole: return number_schema(row);
    case ValueType::flag: return {{"type", "boolean"}};
    case ValueType::text:
    case ValueType::array: break;
    case ValueType::array_or_number: return with_types(text, {"string", "number"});
    case ValueType::choice:
    case ValueType::address:
      text["examples"] = row.names;
      text["pattern"] = "^" + any_case(row.names) + (row.type == ValueType::choice ? "$" : ".");
      break;
    case ValueType::register_number:
      text.update(with_types(number_schema(row), {"integer", "string"}));
      text["pattern"] = "^(0[xX][0-9a-fA-F]+" + (row.names.empty() ? "" : "|" + any_case(row.names)) + ")$";
      break;
    case ValueType::per_mode: {
      const Json one = number_schema(Key::number(row.name, row.range, {}));
      text.update(one);
      text["items"] = one;
      return with_types(text, {"array", "number", "string"});
    }
    case ValueType::coefficients:
      text.update(with_types(list_schema({{"type", "number"}}, row.range.least, row.range.most),
                             {"array", "number", "string"}));
      break;
    case ValueType::range:
      text.update(with_types(list_schema(with_types(text, {"string", "number"}), 2, 2), {"array", "string"}));
      break;
    case ValueType::actuator_mask:
      text["items"] = {{"type", "integer"}, {"minimum", 0}};
      return with_types(text, {"array", "string"});
    case ValueType::object: return row.has_own_reader ? Json{{"type", "object"}} : object_schema(row.owner, row.name);
    case ValueType::entries:
      return list_schema(object_schema(owner_of_entries(row), ""), row.range.least, row.range.most);
  }
  return text;
}

Json object_schema(Owner owner, std::string_view object) {
  Json schema{{"type", "object"}, {"additionalProperties", false}};
  for (const KeyRow* row : keys_in(owner, object)) {
    Json own{{"description", sentences_of(*row)}};
    if (!row->shape.empty() || !row->unit.empty())
      own["description"] = fmt::format("{} It is {}.", sentences_of(*row), value_in_words(*row));
    own.update(value_schema(*row));
    if (row->is_nullable && !own["type"].is_array()) own["type"] = Json::array({own["type"]});
    if (row->is_nullable) own["type"].push_back("null");
    if (const Json standard = default_of(*row); standard.is_null() && !row->default_text.empty()) {
      own["description"] = fmt::format("{} By default, {}.", own["description"].get<std::string>(), row->default_text);
    } else if (!standard.is_null() && !row->is_required && row->type != ValueType::array) {
      own["default"] = standard;
    }
    schema["properties"][std::string(row->leaf())] = own;
    add_conditions(schema, *row);
  }
  if (owner == Owner::sensor && object.empty()) add_sensor_types(schema);
  return schema;
}
// NOLINTEND(misc-no-recursion)

const char* change_in_words(const KeyRow& row) {
  if (row.is_live) return "live";
  return row.shapes_loop ? "structural" : "";
}

std::string markdown_table(Owner owner, std::string_view object) {
  std::string table = "| key | value | default | live | meaning |\n|---|---|---|---|---|\n";
  for (const KeyRow* row : keys_in(owner, object)) {
    const Json value = default_of(*row);
    std::string standard = row->default_text.empty() ? "none" : std::string(row->default_text);
    if (!value.is_null()) standard = fmt::format("`{}`", value.is_string() ? value.get<std::string>() : value.dump());
    if (row->is_required) standard = "required";
    if (const KeyRow* other = row->alternative()) standard += fmt::format(", or `{}`", other->leaf());
    table += fmt::format("| `{}` | {}{} | {} | {} | {} |\n", row->name, value_in_words(*row),
                         row->is_nullable ? ", or null" : "", standard, change_in_words(*row), sentences_of(*row));
  }
  return table;
}

void fill_table(std::string& page, Owner owner, std::string_view object) {
  std::string name = owner == Owner::system && object.empty() ? "top" : entry_key(owner, 0, object);
  if (name.ends_with('.')) name.pop_back();
  const std::string marker = "<!-- keys: " + name + " -->\n";
  const std::size_t start = page.find(marker);
  const std::size_t end = page.find("<!-- end -->", start);
  if (end == std::string::npos)
    throw Error("the page has no table for " + name, "add these lines:\n" + marker + "<!-- end -->");
  page.replace(start, end - start, marker + "\n" + markdown_table(owner, object) + "\n");
}

}  // namespace

std::string config_schema() {
  Json schema{
      {"$schema", "http://json-schema.org/draft-07/schema#"},
      {"title", "tau0 configuration"},
      {"$comment", "A choice may be in any letter case, so its names are in examples, and a pattern checks it."},
      {"description",
       "One loop of the tau0 adaptive-optics controller. An array is named by the path of its file, relative to this "
       "one."}};
  schema.update(object_schema(Owner::system, ""));
  // The rules that no single row can state.
  Json modal;
  modal["if"]["anyOf"].push_back(requiring("blocks"));
  modal["if"]["anyOf"][0]["properties"]["blocks"]["minItems"] = 1;
  for (const KeyRow* row : keys_in(Owner::system, "controller")) {
    if (row->needs_modes) modal["if"]["anyOf"].push_back({{"properties", {{"controller", requiring(row->leaf())}}}});
  }
  modal["then"]["properties"]["reconstructor"] = requiring("modes");
  Json channels;
  channels["if"]["properties"]["mirrors"]["minItems"] = 2;
  channels["then"]["properties"]["offsets"]["items"] = requiring("mirror");
  schema["allOf"] = {modal, channels};
  Json& sensors = schema["properties"]["sensors"];
  sensors["if"]["contains"] = requiring("rank");
  sensors["then"]["items"] = requiring("rank");
  schema["properties"]["mirrors"]["items"]["properties"]["doorbell"]["anyOf"] = {requiring("buffer"),
                                                                                 requiring("buffer_offset")};
  return schema.dump(2) + "\n";
}

namespace {

/// Null for a key that applies to all.
Json kinds_of_sensor(const KeyRow& row) {
  Json only;
  if (row.sensor_types != nullptr) only["type"] = names_where(sensor_type_names, row.sensor_types);
  if (row.centroiders != nullptr) only["centroider"] = names_where(centroider_names, row.centroiders);
  if (row.sensors != nullptr && row.sensors({.rate_divisor = 2})) only["slow"] = {true};
  if (row.sensors != nullptr && row.sensors({.is_optional = true})) only["optional"] = {true};
  if (row.sensors != nullptr && row.sensors({.is_truth = true})) only["truth"] = {true};
  return only;
}

Json live_key(const KeyRow& row) {
  const Parameters standard{.sensors = {SensorCalibration{}}};
  Json key{{"name", row.name},
           {"list", row.list()},
           {"column", row.column_stem()},
           {"is_number", row.is_number()},
           {"default", default_of(row)},
           {"type", type_name(row.type)}};
  if (!row.shape.empty()) key["shape"] = row.shape;
  if (!row.unit.empty()) key["unit"] = row.unit;
  if (row.range.least > Range{}.least) key["least"] = plain(row.range.least);
  if (row.range.most < Range{}.most) key["most"] = plain(row.range.most);
  if (row.is_nullable) key["nullable"] = true;
  if (row.storage == Storage::actuator_array) key["per_actuator"] = true;
  if (row.type == ValueType::coefficients) key["standard"] = row.values.read(standard, 0);
  if (row.storage == Storage::scalar && !row.default_number) key["default"] = row.get(standard, 0);
  if (!row.is_recorded) key["unrecorded"] = true;
  if (!row.enabler.empty()) key["null_without"] = key_in(row.owner, row.parent(), row.enabler).column_stem();
  if (const Json only = kinds_of_sensor(row); !only.is_null()) key["only"] = only;
  key["meaning"] = row.meaning;
  return key;
}

}  // namespace

std::string live_keys_json() {
  std::vector<std::string> lines;
  for (const KeyRow& row : parameter_table()) {
    if (row.storage != Storage::none) lines.push_back(live_key(row).dump());
  }
  return fmt::format("[\n{}\n]\n", fmt::join(lines, ",\n"));
}

std::string with_key_tables(std::string page) {
  for (std::size_t owner = 0; owner < owner_lists.size(); ++owner) fill_table(page, static_cast<Owner>(owner), "");
  for (const KeyRow& row : parameter_table()) {
    if (row.type == ValueType::object && !row.has_own_reader) fill_table(page, row.owner, row.name);
  }
  return page;
}

}  // namespace tau0::tables
