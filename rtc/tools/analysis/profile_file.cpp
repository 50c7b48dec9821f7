#include "rtc/tools/analysis/profile_file.hpp"

#include "rtc/formats/config/json_node.hpp"

namespace tau0::analysis {

void adopt_profile(const std::filesystem::path& path, Optics& optics) {
  const JsonNode root = JsonNode::parse_file(path);
  if (root.at("format").number() != 1) root.at("format").expected("1", "this release of tau0 knows no other format");
  const auto needed = [&](const char* key) {
    const std::optional<JsonNode> node = root.find(key);
    if (!node || node->is_null()) {
      root.fail(std::string("there is no ") + key,
                "give the analysis.json of a loop with several sensors; its limits say why one is missing");
    }
    return *node;
  };
  double top_m = 50'000;
  for (const SensorOptics& sensor : optics.sensors)
    top_m = std::min(top_m, 0.99 * sensor.star.altitude_m.value_or(1e9));
  AtmosphereOptics& air = optics.atmosphere;
  air.layers.clear();
  double sum = 0;
  for (const JsonNode& layer : needed("profile").at("layers").items(1, 64)) {
    air.layers.push_back(TurbulentLayer{layer.at("altitude_m").at("value").number_within(0, top_m),
                                        layer.at("share").at("value").positive()});
    sum += air.layers.back().share;
  }
  for (TurbulentLayer& layer : air.layers) layer.share /= sum;
  air.r0_m = needed("r0_m").at("value").number_within(1e-4, 1e6);
  if (const auto outer = root.find("outer_scale_m"); outer && !outer->is_null())
    air.outer_scale_m = outer->at("value").number_within(0.001, 10'000);
}

}  // namespace tau0::analysis
