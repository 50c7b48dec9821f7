#include "rtc/tools/calibration/first_config.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/config/config.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/model/key.hpp"

namespace tau0::calibration {
namespace {

using OrderedJson = nlohmann::ordered_json;

template <class Value>
Value needed(const std::optional<Value>& value, const char* option) {
  if (!value) throw InputError(fmt::format("init custom needs {}", option), "see tau0 init --help");
  return *value;
}

OrderedJson first_mirror(const Hardware& hardware) {
  OrderedJson mirror{{"name", "dm"},
                     {"actuators", needed(hardware.actuators, "--actuators")},
                     {"sink", needed(hardware.sink, "--sink")}};
  if (hardware.low) {
    mirror["range"] = {*hardware.low, needed(hardware.high, "--high")};
  } else {
    mirror["limit"] = needed(hardware.limit, "--limit, or --low and --high");
  }
  if (hardware.max_step) mirror["max_step"] = *hardware.max_step;
  if (hardware.offset) {
    const OrderedJson number = OrderedJson::parse(*hardware.offset, nullptr, false);
    mirror["offset"] = number.is_number() ? number : OrderedJson(std::filesystem::absolute(*hardware.offset).string());
  }
  if (hardware.grid) mirror["grid"] = std::filesystem::absolute(*hardware.grid).string();
  return mirror;
}

}  // namespace

std::filesystem::path write_first_config(const Hardware& hardware, const std::filesystem::path& folder) {
  // One window of one pixel stands in until the geometry is known.
  const OrderedJson sensor{{"name", "wfs"},
                           {"type", "shack-hartmann"},
                           {"source", needed(hardware.source, "--source")},
                           {"width", needed(hardware.width, "--width")},
                           {"height", needed(hardware.height, "--height")},
                           {"pixel_type", hardware.pixel_type.value_or("u16")},
                           {"window", 1},
                           {"grid", {{"count", {1, 1}}}}};
  OrderedJson json{{"format", config_format},
                   {"rate_hz", needed(hardware.rate_hz, "--rate")},
                   {"sensors", OrderedJson::array({sensor})},
                   {"reconstructor", {{"matrix", nullptr}}},
                   {"controller", {{"gain", 0.4}, {"leak", 0.01}}},
                   {"mirrors", OrderedJson::array({first_mirror(hardware)})},
                   {"safety", {{"ramp_frames", 20}}}};
  if (hardware.is_lock_step) json["lock_step"] = true;
  const std::string text = json.dump(2) + "\n";
  std::filesystem::path config = folder / "config.json";
  read_config(config, text, JsonNode::of(nlohmann::json::parse(text), {}, folder), Role::simulator);
  if (std::error_code ignored; exists(symlink_status(config, ignored)))
    throw InputError(config.string() + " exists already", "init overwrites nothing: pick another folder");
  prepare_folder(folder);
  PendingFile file(config);
  write_text(file.path(), text);
  file.commit_as_new();
  return config;
}

}  // namespace tau0::calibration
