#include <nlohmann/json.hpp>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/config/plugins.hpp"

namespace tau0 {

nlohmann::ordered_json describe_plugins(const System& system) {
  using Json = nlohmann::ordered_json;
  Json list = Json::array();
  for (const Plugin& plugin : system.plugins) {
    Json parameters = Json::array();
    for (const auto& [name, standard, least, most, shape] : plugin.parameters)
      parameters.push_back({{"name", name}, {"default", standard}, {"least", least}, {"most", most}, {"shape", shape}});
    list.push_back(
        {{"name", plugin.name}, {"sensor", plugin.sensor ? Json(*plugin.sensor) : Json()}, {"parameters", parameters}});
  }
  return list;
}

void read_plugin_descriptions(const JsonNode& root, System& system) {
  const auto list = root.find("plugins");
  for (const JsonNode& node : list ? list->items(0, max_plugins) : std::vector<JsonNode>()) {
    Plugin& plugin = system.plugins.emplace_back(Plugin{node.at("name").text()});
    if (const JsonNode sensor = node.at("sensor"); !sensor.is_null())
      plugin.sensor = static_cast<std::size_t>(sensor.whole(0, std::ssize(system.sensors) - 1));
    const auto read_parameter = [](const JsonNode& own) {
      const auto length = [](const JsonNode& axis) { return static_cast<std::size_t>(axis.whole(1, INT32_MAX)); };
      return PluginParameter{own.at("name").text(), own.at("default").number(), own.at("least").number(),
                             own.at("most").number(), mapped(own.at("shape").items(0, 2), length)};
    };
    std::vector<PluginParameter> parameters =
        mapped(node.at("parameters").items(0, max_plugin_parameters), read_parameter);
    with_context(node.where(), [&] { declare_parameters(plugin, std::move(parameters)); });
  }
}

bool have_same_plugins(const System& one, const System& other) {
  return describe_plugins(one) == describe_plugins(other);
}

}  // namespace tau0
