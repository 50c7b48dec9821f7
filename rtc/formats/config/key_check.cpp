// Checks a configuration against the parameter table.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/input_file.hpp"
#include "rtc/formats/config/readers.hpp"

namespace tau0 {
namespace {

/// What decides which keys a sensor or a mirror has.
struct EntryKind {
  std::optional<SensorType> type;  ///< Without one, the keys of all types are known: "type" may be misspelt.
  Centroider centroider = Centroider::centre_of_gravity;
  std::string address;
};

EntryKind kind_of(const JsonNode& entry, Owner owner) {
  EntryKind kind;
  entry.read(owner == Owner::sensor ? "source" : "sink", kind.address);
  if (const auto type = entry.find("type"); type && owner == Owner::sensor)
    kind.type = type->choice<SensorType>(sensor_type_names);
  if (kind.type == SensorType::shack_hartmann) entry.read("centroider", kind.centroider, centroider_names);
  return kind;
}

bool has_transport(const EntryKind& kind, const Key& key) {
  return lower_case(kind.address).starts_with(key.transport);
}

/// Such a key would be ignored without a word.
void refuse_inapplicable(const JsonNode& node, const Key& key, const EntryKind& kind) {
  if (!key.applies_to(kind.centroider))
    node.fail(fmt::format(R"(this key needs "centroider": "{}")",
                          fmt::join(names_where(centroider_names, key.centroiders), R"(" or ")")));
  if (!kind.address.empty() && !has_transport(kind, key))
    node.fail(fmt::format(R"(this key is for {}, but the address is "{}")", key.transport, kind.address), "remove it");
}

// NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than the table.
void check_object(const JsonNode& node, Owner owner, std::string_view object, const EntryKind& kind) {
  std::vector<const KeyRow*> rows = keys_in(owner, object);
  std::erase_if(rows, [&](const KeyRow* row) { return kind.type && !row->applies_to(*kind.type); });
  node.allow_keys(mapped(rows, &Key::leaf));
  for (const KeyRow* row : rows) {
    const bool is_needed = row->is_required && row->applies_to(kind.centroider) && has_transport(kind, *row) &&
                           row->alternative() == nullptr;
    const std::optional<JsonNode> value = is_needed ? node.at(row->leaf()) : node.find(row->leaf());
    if (!value) continue;
    refuse_inapplicable(*value, *row, kind);
    check_value(*value, *row);
    if (row->type == ValueType::object && !row->has_own_reader) check_object(*value, owner, row->name, kind);
    if (row->type != ValueType::entries) continue;
    for (const JsonNode& entry : value->items())
      check_object(entry, owner_of_entries(*row), "", kind_of(entry, owner_of_entries(*row)));
  }
}

void check_one_number(const JsonNode& node, const Key& key) {
  if (key.type == ValueType::whole) {
    static_cast<void>(
        node.whole(static_cast<std::int64_t>(key.range.least), static_cast<std::int64_t>(key.range.most)));
  } else if (!key.range.contains(key.range.excludes_least ? node.positive() : node.number())) {
    node.expected(describe_range(key));
  }
}

void check_pair(const JsonNode& node, const Key& key) {
  for (const JsonNode& item : node.items(2, 2)) check_one_number(item, key);
}

void check_numbers(const JsonNode& node, const Key& key) {
  switch (key.multiplicity) {
    case Multiplicity::one: return check_one_number(node, key);
    case Multiplicity::pair: return check_pair(node, key);
    case Multiplicity::one_or_pair:
      return node.is_number() || node.is_text() ? check_one_number(node, key) : check_pair(node, key);
    case Multiplicity::four_pairs:
      for (const JsonNode& pair : node.items(4, 4)) check_pair(pair, key);
  }
}

void check_register_number(const JsonNode& node, const Key& key) {
  if (node.is_text() && std::ranges::count(key.names, lower_case(node.text())) > 0) return;
  if (!node.is_text()) static_cast<void>(node.whole(0, static_cast<std::int64_t>(key.range.most)));
  const std::optional<std::uint64_t> value = register_number_of(node);
  if (!value || !key.range.contains(static_cast<double>(*value)))
    node.expected(describe_range(key), R"(hexadecimal is written as "0x40", and a "value" may be "count" or "slot")");
  if (*value % key.alignment != 0) node.expected(fmt::format("a multiple of {}", key.alignment));
}

}  // namespace

void check_keys(const JsonNode& root) {
  check_object(root, Owner::system, "", {});
}

void check_value(const JsonNode& node, const Key& key) {
  if (key.has_own_reader || (key.is_nullable && node.is_null())) return;
  switch (key.type) {
    case ValueType::number:
    case ValueType::whole: return check_numbers(node, key);
    case ValueType::flag: static_cast<void>(node.flag()); break;
    case ValueType::text:
    case ValueType::address: static_cast<void>(node.text()); break;
    case ValueType::choice: static_cast<void>(node.choice<std::size_t>(key.names)); break;
    case ValueType::register_number: return check_register_number(node, key);
    case ValueType::entries:
      static_cast<void>(
          node.items(static_cast<std::size_t>(key.range.least), static_cast<std::size_t>(key.range.most)));
      break;
    case ValueType::array: static_cast<void>(node.array_name()); break;
    case ValueType::array_or_number:
    case ValueType::per_mode:
    case ValueType::coefficients:
    case ValueType::range:
    case ValueType::actuator_mask:
    case ValueType::object: break;  // Each is refused as it is read.
  }
}

// Data sheets give registers in hexadecimal, which JSON has only as text.
std::optional<std::uint64_t> register_number_of(const JsonNode& node) {
  if (!node.is_text()) return node.as<std::uint64_t>();
  const std::string text = lower_case(node.text());
  if (!text.starts_with("0x")) return std::nullopt;
  std::uint64_t value = 0;
  const auto [end, failure] = std::from_chars(text.data() + 2, text.data() + text.size(), value, 16);
  return failure == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

}  // namespace tau0
