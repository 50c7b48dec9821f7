#include "rtc/model/plugin.hpp"

#include <algorithm>

#include "rtc/base/error.hpp"
#include "rtc/model/keys.hpp"

namespace tau0 {
namespace {

constexpr std::size_t longest_parameter_name = 24;

void check_declaration(const PluginParameter& parameter, std::span<const PluginParameter> all) {
  const std::string& name = parameter.name;
  if (name.empty() || name.size() > longest_parameter_name ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos)
    throw InputError("a parameter's name needs 1 to 24 lower-case letters, digits and underscores");
  if (std::ranges::count(all, name, &PluginParameter::name) > 1)
    throw InputError("the parameter \"" + name + "\" is declared twice");
  if (parameter.shape.empty() &&
      !(Range{parameter.least, parameter.most}.contains(parameter.standard) && Range{}.contains(parameter.standard)))
    throw InputError("the default of the parameter \"" + name + "\" is not within its range");
}

KeyRow row_of(const PluginParameter& parameter, std::size_t index, Key::Text name, Key::Text column) {
  const auto array = [index](auto& set, std::size_t plugin) -> auto& {
    return set.plugins.at(plugin).at(index).array;
  };
  if (!parameter.shape.empty()) {
    KeyRow row{Key::array(name, "as the plug-in declares it", {}).or_null().recorded_as(column), Owner::plugin, true,
               Storage::shared_array};
    row.shared = {array, array};
    row.may_be_empty = true;
    row.axes = [shape = parameter.shape](const System&, std::size_t, std::size_t) { return shape; };
    return row;
  }
  KeyRow row{
      Key::number(name, {parameter.least, parameter.most}, {}).by_default(parameter.standard).recorded_as(column),
      Owner::plugin, true, Storage::scalar};
  row.get = [index](const Parameters& set, std::size_t plugin) { return set.plugins.at(plugin).at(index).number; };
  row.set = [index](Parameters& set, std::size_t plugin, double value) {
    set.plugins.at(plugin).at(index).number = value;
  };
  return row;
}

}  // namespace

void declare_parameters(Plugin& plugin, std::vector<PluginParameter> parameters) {
  auto keys = std::make_shared<PluginKeys>();
  keys->texts.reserve(2 * parameters.size());
  for (PluginParameter& parameter : parameters) {
    parameter.least = std::max(parameter.least, Range{}.least);
    parameter.most = std::min(parameter.most, Range{}.most);
    check_declaration(parameter, parameters);
    const std::string& name = keys->texts.emplace_back("parameters." + parameter.name);
    const std::string& column = keys->texts.emplace_back("plugin_" + parameter.name);
    keys->rows.push_back(row_of(parameter, keys->rows.size(), name, column));
  }
  plugin.parameters = std::move(parameters);
  plugin.keys = std::move(keys);
}

}  // namespace tau0
