// Reads the keys that can be set while the loop runs.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/readers.hpp"

namespace tau0 {
namespace {

std::optional<JsonNode> find_live_key(const JsonNode& root, const LiveKey& key) {
  const std::string_view list = key.row->list();
  return (list.empty() ? root : root.at(list).items().at(key.entry)).find_path(key.row->name);
}

float toward_zero(double value) {
  const auto nearest = static_cast<float>(value);
  return nearest > value ? std::nextafter(nearest, 0.0F) : nearest;
}

/// A key whose row says all that there is to know of it.
void read_by_row(const JsonNode& node, const LiveKey& key, const System& system, const ActuatorAxes& axes,
                 Parameters& set) {
  const KeyRow& row = *key.row;
  const auto array = [&] {
    if (row.is_nullable && node.is_null()) return std::vector<float>();
    const WantedShape wanted{key.shape(system, 0), std::string(row.shape)};
    return row.type == ValueType::array_or_number ? read_array_or_number(node, wanted) : read_array(node, wanted);
  };
  switch (row.storage) {
    case Storage::scalar:
      row.set(set, key.entry, row.type == ValueType::flag ? static_cast<double>(node.flag()) : node.number());
      break;
    case Storage::array: row.values.write(set, key.entry) = array(); break;
    case Storage::shared_array:
      row.shared.write(set, key.entry) =
          row.is_nullable && node.is_null() ? nullptr : std::make_shared<const std::vector<float>>(array());
      break;
    case Storage::actuator_array: {
      float* own = &row.values.write(set, key.entry)[system.first_actuator(key.entry)];
      if (row.is_number()) {  // A bound, which rounding must not widen.
        std::fill_n(own, system.mirrors[key.entry].actuators, node.is_null() ? 0 : toward_zero(node.number()));
      } else {
        std::ranges::copy(read_mirror_shape(node, axes.of_mirror(key.entry)), own);
      }
      break;
    }
    case Storage::matrix:
    case Storage::none: break;
  }
}

/// A new sequence starts from the defaults of its other keys.
void read_sequence(const JsonNode& root, const ActuatorAxes& axes, Disturbance& disturbance) {
  if (const auto node = root.find_path("disturbance.sequence"))
    disturbance = {node->is_null() ? nullptr
                                   : std::make_shared<const std::vector<float>>(read_mirror_shapes(*node, axes))};
  if (const auto repeat = root.find_path("disturbance.repeat"); repeat && disturbance.sequence)
    static_cast<void>(
        repeat->whole(1, INT32_MAX / static_cast<std::int64_t>(disturbance.sequence->size() / axes.count())));
}

}  // namespace

void read_live_values(const JsonNode& root, const System& system, const Conventions& conventions, Parameters& set) {
  set.laws.resize(system.mirrors.size());
  read_sequence(root, conventions.actuators, set.disturbance);
  for (const LiveKey& key : live_keys(system)) {
    const std::optional<JsonNode> node = find_live_key(root, key);
    if (!node || key.row->has_own_reader) continue;
    if (!key.row->needed.empty() && key.sibling(key.row->needed).stored(set).empty())
      node->fail(fmt::format("there is no {} that it could apply to", key.sibling(key.row->needed).text()));
    check_value(*node, *key.row);
    read_by_row(*node, key, system, conventions.actuators, set);
  }
  if (root.find_path("controller.pseudo_open_loop.interaction")) set.pseudo_open_loop.product = nullptr;

  const auto sensors = root.at("sensors").items();
  for (std::size_t s = 0; s < sensors.size(); ++s) {
    if (const auto reference = sensors[s].find("reference"))
      set.sensors[s].reference = read_reference(*reference, system.sensors[s], conventions.references[s]);
    read_centroider_values(sensors[s], system.sensors[s], set.sensors[s]);
  }
  const auto mirrors = root.at("mirrors").items();
  for (std::size_t m = 0; m < mirrors.size(); ++m)
    read_limits(mirrors[m], system, m, conventions.actuators.of_mirror(m), set);
  read_filters(root, set.laws);
}

}  // namespace tau0
