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

/// Holds one mirror's shapes and step against its limit.
class LimitCheck {
 public:
  LimitCheck(JsonNode node, const System& system, std::size_t mirror, const Parameters& set)
      : node_(std::move(node)),
        first_(system.first_actuator(mirror)),
        count_(system.mirrors[mirror].actuators),
        limit_(set.limit[first_]) {}

  void apply(Parameters& set, std::span<float> safe_shape) const {
    fit("offset", std::span(set.offset).subspan(first_, count_));
    for (std::size_t a = 0; a < count_; ++a) {
      const float base = set.base(first_ + a);
      if (!is_within(base)) refuse({"user_offset", "offset"}, "offset + user_offset", base, a);
    }
    if (const float step = set.max_step[first_]; step != 0 && step < toward_zero(0.999 * least_step_share * limit_)) {
      node_.at(node_.find("max_step") ? "max_step" : "limit")
          .fail(
              fmt::format("max_step is {:g}, but needs to be at least a millionth of the limit of {:g}", step, limit_),
              "f32 cannot take smaller steps");
    }
    fit("safe_shape", safe_shape);
  }

 private:
  /// One step of f32 beyond, so that a value which is written like the limit passes.
  [[nodiscard]] bool is_within(float value) const { return std::abs(value) <= std::nextafter(limit_, INFINITY); }

  void fit(const char* key, std::span<float> values) const {
    for (std::size_t a = 0; a < values.size(); ++a) {
      if (!is_within(values[a])) refuse({key}, key, values[a], a);
      values[a] = std::clamp(values[a], -limit_, limit_);
    }
  }

  /// Blames the first of these keys that the document has, or else the limit.
  [[noreturn]] void refuse(std::initializer_list<const char*> keys, const std::string& what, float value,
                           std::size_t actuator) const {
    for (const char* key : keys) {
      const auto node = node_.find(key);
      if (!node) continue;
      const std::string found = node->is_text() ? node->text() + " has" : "found";
      node->fail(fmt::format("{} {} for actuator {}, but needs to stay within the limit of ±{:g}",
                             keys.size() > 1 ? what + " comes to" : found, value, actuator, limit_));
    }
    node_.at("limit").fail(fmt::format("found {:g}, but {} is {} for actuator {}", limit_, what, value, actuator));
  }

  JsonNode node_;
  std::size_t first_;
  std::size_t count_;
  float limit_;
};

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
  for (std::size_t m = 0; m < mirrors.size(); ++m) {
    std::vector<float>& safe_shape = set.safety.shapes.at(m);
    if (const auto node = mirrors[m].find("safe_shape"))
      safe_shape =
          node->is_null() ? std::vector<float>() : read_mirror_shape(*node, conventions.actuators.of_mirror(m));
    LimitCheck(mirrors[m], system, m, set).apply(set, safe_shape);
  }
  read_filters(root, set.laws);
}

}  // namespace tau0
