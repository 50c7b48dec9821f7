// Reads a configuration's plug-ins, and loads their libraries. Nothing else in tau0 loads one.
#include "rtc/formats/config/plugins.hpp"

#include <fmt/format.h>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/shared_library.hpp"
#include "rtc/formats/config/readers.hpp"
#include "rtc/model/tau0_plugin.h"
#include "rtc/realtime/stages/python_law.hpp"

namespace tau0 {
namespace {

std::shared_ptr<const tau0_plugin> load_library(const JsonNode& node) {
  if (node.text() == "python") return {std::shared_ptr<void>(), &python_law()};
  // With a folder in front, so that the system's search path has no say.
  const std::filesystem::path path = absolute(node.folder() / node.text());
  const auto library = std::make_shared<SharedLibrary>(std::initializer_list<const char*>{path.c_str()});
  if (!*library) node.fail(dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread.
  auto* describe = library->find<decltype(tau0_describe_plugin)>("tau0_describe_plugin");
  const tau0_plugin* functions = describe == nullptr ? nullptr : describe();
  if (functions == nullptr)
    node.fail("it is no plug-in of tau0, since it has no tau0_describe_plugin", "include tau0_plugin.h, and define it");
  if (functions->version != TAU0_PLUGIN_VERSION) {
    node.fail(fmt::format("it was built for version {} of the interface, but this tau0 has version {}",
                          functions->version, TAU0_PLUGIN_VERSION),
              "build it with this release's tau0_plugin.h");
  }
  if ((functions->measure == nullptr) == (functions->filter == nullptr))
    node.fail("a plug-in needs either measure or filter, and not both");
  return {library, functions};
}

std::size_t axis_length(std::int32_t declared, const System& system, const Plugin& plugin) {
  const Sensor* sensor = plugin.sensor ? &system.sensors[*plugin.sensor] : nullptr;
  if (declared > 0) return static_cast<std::size_t>(declared);
  if (declared == TAU0_OUTPUTS) return system.output_count();
  if (declared == TAU0_SLOPES) return sensor != nullptr ? sensor->slope_count() : system.slope_count();
  if (declared == TAU0_SUBAPERTURES && sensor != nullptr) return sensor->subapertures.size();
  if (declared == TAU0_WINDOW && sensor != nullptr) return sensor->window;
  throw InputError(fmt::format("an array's axis is declared as {}, which is no length for this stage", declared));
}

void take_declarations(const System& system, Plugin& plugin) {
  const tau0_plugin& functions = *plugin.functions;
  if (functions.parameter_count > (functions.parameters == nullptr ? 0 : max_plugin_parameters))
    throw InputError(fmt::format("a plug-in may have up to {} parameters, in `parameters`", max_plugin_parameters));
  std::vector<PluginParameter> parameters;
  for (const tau0_parameter& declared : std::span(functions.parameters, functions.parameter_count)) {
    PluginParameter& parameter = parameters.emplace_back(PluginParameter{
        declared.name == nullptr ? "" : declared.name, declared.standard, declared.least, declared.most});
    if (declared.rows == 0) continue;
    parameter = {.name = parameter.name, .shape = {axis_length(declared.rows, system, plugin)}};
    if (declared.columns != 0) parameter.shape.push_back(axis_length(declared.columns, system, plugin));
  }
  declare_parameters(plugin, std::move(parameters));
}

/// A process that hangs uses up the whole deadline, and the supervisor must not take the engine for hung meanwhile.
void check_python_deadline(const JsonNode& node, const Plugin& plugin, const System& system) {
  const double longest_us = std::max(1e6, static_cast<double>(system.frame_timeout.count()));
  if (plugin.deadline_us <= longest_us) return;
  node.fail(fmt::format("the deadline is {:.0f} µs, but Python may be awaited for {:.0f} at most", plugin.deadline_us,
                        longest_us),
            "lower its deadline_us, or raise frame_timeout_us");
}

}  // namespace

void read_plugins(const JsonNode& root, double default_deadline_us, System& system) {
  const auto list = root.find("plugins");
  for (const JsonNode& node : list ? list->items() : std::vector<JsonNode>()) {
    Plugin plugin{.name = node.at("name").text(),
                  .functions = load_library(node.at("library")),
                  .folder = absolute(node.folder() / ".").remove_filename().string(),
                  .deadline_us = default_deadline_us};
    node.read("argument", plugin.argument);
    node.read("deadline_us", plugin.deadline_us);
    if (plugin.functions.get() == &python_law()) check_python_deadline(node, plugin, system);
    const bool measures = plugin.functions->measure != nullptr;
    const auto sensor = measures && system.sensors.size() > 1 ? node.at("sensor") : node.find("sensor");
    if (sensor && !measures) sensor->fail("this plug-in is a filter, which belongs to no sensor", "remove the key");
    if (measures) plugin.sensor = sensor ? sensor->choice<std::size_t>(entry_names(system, Owner::sensor)) : 0;
    if (const auto other = std::ranges::find(system.plugins, plugin.sensor, &Plugin::sensor);
        other != system.plugins.end())
      node.fail(fmt::format("the plug-in \"{}\" replaces that stage already", other->name));
    with_context(node.at("library").where(), [&] { take_declarations(system, plugin); });
    if (const auto values = node.find("parameters")) values->allow_keys(mapped(plugin.keys->rows, &Key::leaf));
    system.plugins.push_back(std::move(plugin));
  }
}

void lift_deadlines(System& system) {
  constexpr double day_us = 86400e6;
  for (Plugin& plugin : system.plugins) {
    if (is_python_law(plugin))
      throw InputError(fmt::format("the plug-in \"{}\" is a law in Python, which only tau0 run can call", plugin.name));
    plugin.deadline_us = day_us;
  }
}

}  // namespace tau0
