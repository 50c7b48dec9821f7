#include "rtc/formats/config/laws.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/formats/config/arrays.hpp"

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
  std::vector<float> values;
  for (const JsonNode& item : node.items(1, history_depth + 1)) values.push_back(static_cast<float>(item.number()));
  return values;
}

/// The Schur-Cohn test, on a circle that is wider by the margin.
bool is_stable(std::span<const float> denominator) {
  std::vector<double> a;
  for (const float value : denominator) a.push_back(value / std::pow(1 + pole_margin, a.size()));
  while (a.size() > 1) {
    const double reflection = a.back() / a.front();
    if (!(std::abs(reflection) < 1)) return false;
    std::vector<double> lower(a.size() - 1);
    for (std::size_t k = 0; k < lower.size(); ++k) lower[k] = a[k] - reflection * a[lower.size() - k];
    a = std::move(lower);
  }
  return true;
}

void read_filter(const JsonNode& node, MirrorLaw& law) {
  if (const auto numerator = node.find("numerator")) law.numerator = read_coefficients(*numerator);
  const auto denominator = node.find("denominator");
  if (!denominator) return;
  law.denominator = read_coefficients(*denominator);
  const char* form = "the coefficients are in rising powers of 1/z, so an integrator's are [1, -1]";
  if (law.denominator[0] != 1)
    denominator->fail(fmt::format("it starts with {}, but needs to start with 1", law.denominator[0]), form);
  if (!is_stable(law.denominator))
    denominator->fail("it has a pole outside the unit circle, so the command would grow by itself", form);
}

std::vector<float> read_oriented(const JsonNode& node, const WantedShape& wanted) {
  const auto file = node.array();
  with_context(node.where(), [&] {
    if (!has_shape(*file, wanted.shape))
      refuse_shape(*file, wanted, has_shape(*file, {wanted.shape[1], wanted.shape[0]}) ? "it looks transposed" : "");
    require_memory(sizeof(float) * static_cast<double>(size_of(wanted.shape)), file->name(), "");
  });
  return read_finite(node, *file);
}

void read_offload(const JsonNode& node, const Mirror& mirror, const Mirror& relieved, MirrorLaw& law) {
  if (const auto gain = node.find("gain")) law.offload_gain = gain->number_within(0, 1);
  if (const auto matrix = node.find("matrix")) {
    law.offload =
        read_oriented(*matrix, {{mirror.actuators, relieved.actuators},
                                fmt::format("the actuators of {} × those of {}", mirror.name, relieved.name)});
  }
}

void read_pseudo_open_loop(const JsonNode& node, const System& system, PseudoOpenLoop& pseudo) {
  if (const auto delay = node.find("delay_frames")) pseudo.delay_frames = delay->number_within(1, history_depth);
  const auto interaction = node.find("interaction");
  if (!interaction) return;
  pseudo = {.delay_frames = pseudo.delay_frames};
  if (interaction->is_null()) return;
  pseudo.interaction = std::make_shared<const std::vector<float>>(
      read_oriented(*interaction, {{system.slope_count(), system.actuator_count()}, "slopes × actuators"}));
}

std::size_t read_relieved(const JsonNode& node, const System& system, std::size_t own) {
  std::vector<std::string_view> names;
  names.reserve(system.mirrors.size());
  for (const Mirror& mirror : system.mirrors) names.emplace_back(mirror.name);
  const auto relieved = node.choice<std::size_t>(names);
  if (relieved == own) node.expected("the name of another mirror");
  return relieved;
}

}  // namespace

void read_law_structure(const JsonNode& root, System& system) {
  if (const auto pseudo = root.at("controller").find("pseudo_open_loop")) {
    pseudo->allow_keys({"interaction", "delay_frames"});
    static_cast<void>(pseudo->at("interaction"));
    system.may_be_pseudo_open = true;
  }
  const auto mirrors = root.at("mirrors").items(system.mirrors.size(), system.mirrors.size());
  for (std::size_t m = 0; m < mirrors.size(); ++m) {
    Mirror& mirror = system.mirrors[m];
    if (const auto piston = mirrors[m].find("remove_piston")) {
      mirror.removes_piston = piston->flag();
      if (mirror.removes_piston && mirror.actuators == 1)
        piston->fail("one actuator is all piston, and would never move");
    }
    const auto offload = mirrors[m].find("offload");
    if (!offload) continue;
    offload->allow_keys({"from", "matrix", "gain"});
    for (const char* key : {"matrix", "gain"}) static_cast<void>(offload->at(key));
    mirror.relieves = read_relieved(offload->at("from"), system, m);
    std::optional<std::size_t> next = mirror.relieves;
    while (next && *next != m) next = system.mirrors[*next].relieves;
    if (next) offload->at("from").fail("the offloads go round in a circle, so these mirrors would drive each other");
  }
}

void read_laws(const JsonNode& root, const System& system, Parameters& parameters) {
  parameters.laws.resize(system.mirrors.size());
  if (const auto controller = root.find("controller")) {
    for (MirrorLaw& law : parameters.laws) read_filter(*controller, law);
    if (const auto pseudo = controller->find("pseudo_open_loop"))
      read_pseudo_open_loop(*pseudo, system, parameters.pseudo_open_loop);
  }
  const auto mirrors = root.at("mirrors").items(system.mirrors.size(), system.mirrors.size());
  for (std::size_t m = 0; m < mirrors.size(); ++m) {
    const Mirror& mirror = system.mirrors[m];
    read_filter(mirrors[m], parameters.laws[m]);
    if (const auto offload = mirrors[m].find("offload"))
      read_offload(*offload, mirror, system.mirrors.at(mirror.relieves.value()), parameters.laws[m]);
  }
}

}  // namespace tau0
