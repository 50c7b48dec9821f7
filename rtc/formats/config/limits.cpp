// Reads a mirror's range, safe shape and actuator masks, and holds its shapes against its limits.
#include "rtc/model/limits.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/readers.hpp"

namespace tau0 {
namespace {

/// A number is rounded toward the other end, so that f32 does not widen the range.
std::vector<float> read_range_end(const JsonNode& node, const ActuatorAxes& axes, float inward) {
  if (!node.is_number()) return read_mirror_shape(node, axes);
  const auto nearest = static_cast<float>(node.number());
  const bool is_outside = inward > 0 ? nearest < node.number() : nearest > node.number();
  return std::vector<float>(axes.count(), is_outside ? std::nextafter(nearest, inward) : nearest);
}

std::vector<float> read_range(const JsonNode& node, const ActuatorAxes& axes) {
  const std::size_t count = axes.count();
  std::vector<float> range;
  if (node.is_text() && size_of(node.array()->shape()) == 2) {
    for (const float end : read_finite(node, *node.array())) range.insert(range.end(), count, end);
  } else if (node.is_text()) {
    range = read_mirror_shapes(node, axes);
    if (range.size() != 2 * count) node.expected("two rows: the lows, and the highs");
  } else {
    const std::vector<JsonNode> ends = node.items(2, 2);
    range = read_range_end(ends[0], axes, INFINITY);
    std::ranges::copy(read_range_end(ends[1], axes, -INFINITY), std::back_inserter(range));
  }
  for (std::size_t a = 0; a < count; ++a) {
    if (range[a] < range[count + a]) continue;
    node.fail(fmt::format("actuator {} has a low of {:g}, which is not below its high of {:g}", a, range[a],
                          range[count + a]),
              R"(write [low, high]; to keep an actuator still, mark it in "disabled")");
  }
  return range;
}

/// A list of actuator numbers, or a mask.
std::vector<float> read_actuator_mask(const JsonNode& node, const ActuatorAxes& axes) {
  if (node.is_null()) return {};
  if (node.is_text()) {
    std::vector<float> mask = read_mirror_shape(node, axes);
    if (std::ranges::any_of(mask, [](float mark) { return mark != 0 && mark != 1; }))
      node.fail(node.text() + " has values other than 0 and 1", "give a mask, or a list of actuators as in [3, 17]");
    return mask;
  }
  std::vector<float> mask(axes.count());
  for (const JsonNode& item : node.items())
    mask[static_cast<std::size_t>(item.whole(0, static_cast<std::int64_t>(mask.size()) - 1))] = 1;
  return mask;
}

class LimitCheck {
 public:
  LimitCheck(JsonNode node, const System& system, std::size_t mirror, Parameters& set)
      : node_(std::move(node)),
        set_(set),
        law_(set.laws[mirror]),
        first_(system.first_actuator(mirror)),
        count_(system.mirrors[mirror].actuators),
        limit_(set.limit[first_]) {}

  void apply(std::span<float> safe_shape, const std::optional<JsonNode>& added_offset) const {
    fit(node_.find("offset"), "offset", std::span(set_.offset).subspan(first_, count_));
    std::vector<float> base(count_);
    for (std::size_t a = 0; a < count_; ++a) base[a] = set_.base(first_ + a);
    const Keys own_keys{"user_offset", "offset"};
    const char* what = set_.added_offset.empty() ? "offset + user_offset" : "the sum of all offsets";
    fit(has_any(own_keys) ? first_of(own_keys) : added_offset, what, base, true);
    if (const float step = set_.max_step[first_]; step != 0 && step < 0.998 * least_step_share * limit_) {
      first_of({"max_step", "limit", "range"})
          .fail(
              fmt::format("max_step is {:g}, but needs to be at least a millionth of the limit of {:g}", step, limit_),
              "f32 cannot take smaller steps");
    }
    fit(node_.find("safe_shape"), "safe_shape", safe_shape);
    for (const char* key : {"max_difference", "slaved"}) {
      const bool is_used =
          key == std::string_view("slaved") ? std::ranges::count(law_.slaved, 1.0F) > 0 : law_.max_difference > 0;
      if (is_used && law_.neighbours.empty())
        node_.at(key).fail("the actuators' neighbours are not known", R"(give the mirror a "grid")");
    }
  }

 private:
  using Keys = std::initializer_list<const char*>;

  [[nodiscard]] JsonNode first_of(Keys keys) const {
    const auto* key = std::ranges::find_if(keys, [&](const char* name) { return node_.find(name).has_value(); });
    return key == keys.end() ? node_ : node_.at(*key);
  }
  [[nodiscard]] bool has_any(Keys keys) const {
    return std::ranges::any_of(keys, [&](const char* name) { return node_.find(name).has_value(); });
  }

  /// A shape is blamed on its key, if the document has that, or else on the limit.
  void fit(const std::optional<JsonNode>& key, const std::string& what, std::span<float> values,
           bool is_sum = false) const {
    for (std::size_t a = 0; a < values.size(); ++a) {
      const float low = law_.range.empty() ? -limit_ : law_.range[a];
      const float high = law_.range.empty() ? limit_ : law_.range[count_ + a];
      // One step of f32 beyond, so that a value which is written like the limit passes.
      if (values[a] < std::nextafter(low, -INFINITY) || values[a] > std::nextafter(high, INFINITY))
        refuse(key, what, fmt::format("{} for actuator {}", values[a], a), a, is_sum);
      values[a] = std::clamp(values[a], low, high);
    }
    if (const auto excess = values.empty() ? std::nullopt : coupled_excess(law_, values))
      key.value_or(node_).fail(fmt::format("in {}, {}", what, *excess));
  }

  [[noreturn]] void refuse(const std::optional<JsonNode>& key, const std::string& what, const std::string& value,
                           std::size_t a, bool is_sum) const {
    const std::string range =
        law_.range.empty() ? "" : fmt::format("{:g} to {:g}", law_.range[a], law_.range[count_ + a]);
    if (!key) {
      first_of({"limit", "range"})
          .fail(
              fmt::format("found {}, but {} is {}", range.empty() ? fmt::format("{:g}", limit_) : range, what, value));
    }
    const JsonNode& node = *key;
    const std::string found = node.is_text() ? node.text() + " has" : "found";
    node.fail(fmt::format("{} {}, but needs to stay within the {}", is_sum ? what + " comes to" : found, value,
                          range.empty() ? fmt::format("limit of ±{:g}", limit_) : "range of " + range));
  }

  JsonNode node_;
  Parameters& set_;
  const MirrorLaw& law_;
  std::size_t first_;
  std::size_t count_;
  float limit_;
};

}  // namespace

void read_limits(const JsonNode& node, const System& system, std::size_t mirror, const ActuatorAxes& axes,
                 const std::optional<JsonNode>& added_offset, Parameters& set) {
  MirrorLaw& law = set.laws.at(mirror);
  law.neighbours = axes.neighbours();
  if (const auto limit = node.find("limit"); limit && !law.range.empty())
    limit->fail("this mirror has a range, which ±limit could widen", R"(set "range" instead)");
  if (const auto range = node.find("range")) {
    if (node.find("limit")) range->fail(R"(it takes the place of "limit", which is given too)", "remove one of them");
    law.range = read_range(*range, axes);
    const auto [least, most] = std::ranges::minmax(law.range);
    std::fill_n(&set.limit[system.first_actuator(mirror)], axes.count(), std::max(-least, most));
  }
  if (set.limit[system.first_actuator(mirror)] == 0) static_cast<void>(node.at("limit"));  // It names what is missing.
  if (const auto mask = node.find("disabled")) law.disabled = read_actuator_mask(*mask, axes);
  if (const auto mask = node.find("slaved")) law.slaved = read_actuator_mask(*mask, axes);
  std::vector<float>& safe_shape = set.safety.shapes.at(mirror);
  if (const auto shape = node.find("safe_shape"))
    safe_shape = shape->is_null() ? std::vector<float>() : read_mirror_shape(*shape, axes);
  LimitCheck(node, system, mirror, set).apply(safe_shape, added_offset);
}

}  // namespace tau0
