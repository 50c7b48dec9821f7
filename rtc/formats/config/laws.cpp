// Reads the IIR filters, a mirror's piston removal, offload and offset channels, and whether the loop has POLC.
#include <fmt/format.h>

#include <cmath>

#include "rtc/base/algebra/stability.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/readers.hpp"

namespace tau0 {
namespace {

/// Rounding to f32 moves a triple pole at 1 by half of this.
constexpr double pole_margin = 0.01;

/// A list, one number, or an array.
std::vector<float> read_coefficients(const JsonNode& node) {
  if (node.is_number()) return {static_cast<float>(node.number())};
  if (node.is_text()) {
    const auto file = node.array();
    if (squeezed(file->shape()).size() <= 1 && size_of(file->shape()) <= history_depth + 1)
      return read_finite(node, *file);
    node.fail(
        fmt::format("{} is {}, but needs 1 to {} values", file->name(), describe(file->shape()), history_depth + 1));
  }
  return mapped(node.items(1, history_depth + 1),
                [](const JsonNode& item) { return static_cast<float>(item.number()); });
}

/// On a circle that is wider by the margin.
bool is_stable_within_margin(std::span<const float> denominator) {
  std::vector<double> scaled;
  for (const float value : denominator) scaled.push_back(value / std::pow(1 + pole_margin, scaled.size()));
  return algebra::is_stable(std::move(scaled));
}

/// For a mirror's law or a sensor's calibration.
void read_filter(const JsonNode& node, auto& law) {
  if (const auto numerator = node.find("numerator")) law.numerator = read_coefficients(*numerator);
  const auto denominator = node.find("denominator");
  if (!denominator) return;
  law.denominator = read_coefficients(*denominator);
  const char* form = "the coefficients are in rising powers of 1/z, so an integrator's are [1, -1]";
  if (law.denominator[0] != 1)
    denominator->fail(fmt::format("it starts with {}, but needs to start with 1", law.denominator[0]), form);
  if (!is_stable_within_margin(law.denominator))
    denominator->fail("it has a pole outside the unit circle, so the command would grow by itself", form);
}

std::size_t read_offloaded(const JsonNode& node, const System& system, std::size_t own) {
  const auto offloaded = node.choice<std::size_t>(entry_names(system, Owner::mirror));
  if (offloaded == own) node.expected("the name of another mirror");
  return offloaded;
}

}  // namespace

void read_law_structure(const JsonNode& root, System& system) {
  system.allows_polc = root.find_path("controller.pseudo_open_loop").has_value();
  system.allows_predictor = root.find_path("controller.predictor").has_value();
  const auto mirrors = root.at("mirrors").items();
  for (std::size_t m = 0; m < mirrors.size(); ++m) {
    Mirror& mirror = system.mirrors[m];
    mirrors[m].read("remove_piston", mirror.removes_piston);
    if (mirror.removes_piston && mirror.actuators == 1)
      mirrors[m].at("remove_piston").fail("one actuator is all piston, and would never move");
    const auto offload = mirrors[m].find("offload");
    if (!offload) continue;
    mirror.offloaded_mirror = read_offloaded(offload->at("from"), system, m);
    std::optional<std::size_t> next = mirror.offloaded_mirror;
    while (next && *next != m) next = system.mirrors[*next].offloaded_mirror;
    if (next) offload->at("from").fail("the offloads go round in a circle, so these mirrors would drive each other");
  }
}

void read_offset_channels(const JsonNode& root, System& system) {
  const auto list = root.find("offsets");
  for (const JsonNode& node : list ? list->items() : std::vector<JsonNode>()) {
    const auto mirror = system.mirrors.size() > 1 ? node.at("mirror") : node.find("mirror");
    system.offsets.push_back(
        {node.at("name").text(), mirror ? mirror->choice<std::size_t>(entry_names(system, Owner::mirror)) : 0});
  }
}

void read_filters(const JsonNode& root, const System& system, Parameters& set) {
  const auto sensors = root.at("sensors").items();
  for (std::size_t s = 0; s < sensors.size(); ++s) {
    for (const char* key : {"numerator", "denominator"}) {
      if (const auto node = sensors[s].find(key); node && !system.sensors[s].has_filter())
        node->fail("only a sensor with a lower rate_hz has a filter of its own",
                   "the controller and each mirror have one");
    }
    read_filter(sensors[s], set.sensors[s]);
  }
  std::vector<MirrorLaw>& laws = set.laws;
  const auto mirrors = root.at("mirrors").items();
  for (std::size_t m = 0; m < laws.size(); ++m) {
    if (const auto controller = root.find("controller")) read_filter(*controller, laws[m]);
    read_filter(mirrors.at(m), laws[m]);
  }
}

}  // namespace tau0
