#include "rtc/formats/config/update.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/config/tuning.hpp"
#include "rtc/model/packed/product.hpp"

namespace tau0 {
namespace {

using nlohmann::json;

std::vector<LiveKey> live_keys(const System& system) {
  std::vector<LiveKey> keys;
  const auto add = [&](const char* section, std::size_t entry, std::initializer_list<const char*> names) {
    for (const char* name : names) keys.push_back({section, entry, name});
  };
  add("controller", 0,
      {"gain", "leak", "numerator", "denominator", "pseudo_open_loop.interaction", "pseudo_open_loop.delay_frames"});
  add("reconstructor", 0, {"matrix", "transpose", "negate", "interleaved", "side_by_side", "valid_slopes"});
  add("safety", 0, {"ramp_frames", "saturated_share", "saturated_frames", "unsent_frames"});
  add("disturbance", 0, {"sequence", "first_frame", "repeat"});
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    add("sensors", s, {"reference", "reference_interleaved", "reference_side_by_side", "reference_valid_slopes"});
    if (system.sensors[s].type != SensorType::slopes) add("sensors", s, {"dark", "flat", "threshold", "min_flux"});
    if (uses_spot(system.sensors[s].centroider)) add("sensors", s, {"spot", "spot_fwhm"});
    if (system.sensors[s].centroider == Centroider::brightest) add("sensors", s, {"brightest"});
  }
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    add("mirrors", m, {"limit", "max_step", "offset", "user_offset", "safe_shape", "numerator", "denominator"});
    if (system.mirrors[m].relieves) add("mirrors", m, {"offload.gain", "offload.matrix"});
  }
  return keys;
}

[[noreturn]] void refuse_key(const std::string& text, const std::vector<LiveKey>& keys) {
  std::vector<std::string> texts;
  std::string hint;
  for (const LiveKey& key : keys) {
    texts.push_back(key.text());
    if (hint.empty() && (text == key.name || text.ends_with("." + key.name)))
      hint = "did you mean \"" + key.text() + "\"?";
  }
  if (hint.empty()) hint = suggest(text.substr(0, 200), std::vector<std::string_view>(texts.begin(), texts.end()));
  throw InputError(fmt::format("{:.200}: unknown key, or one that cannot change while the loop runs", text), hint);
}

/// What is not a number, true, false, null or a filter's list stays text, so that the complaint about it names its key.
json value_of(const Setting& setting) {
  const std::size_t first_plain = takes_list(setting.key) && setting.text.starts_with('[') ? 1 : 0;
  if (!setting.upload.empty() || setting.text.find_first_of("[{", first_plain) != std::string::npos)
    return setting.text.substr(0, 200);
  json value = json::parse(setting.text, nullptr, false);
  return value.is_discarded() ? json(setting.text.substr(0, 200)) : value;
}

}  // namespace

std::string LiveKey::text() const {
  return is_in_list() ? fmt::format("{}[{}].{}", section, entry, name) : section + "." + name;
}

LiveKey LiveKey::parse(const std::string& text, const System& system) {
  const std::vector<LiveKey> keys = live_keys(system);
  for (const bool is_by_name : {false, true}) {
    for (const LiveKey& key : keys) {
      if (!key.is_in_list()) {
        if (text == key.text()) return key;
        continue;
      }
      const std::string& name =
          key.section == "sensors" ? system.sensors[key.entry].name : system.mirrors[key.entry].name;
      const std::string entry = is_by_name ? name : std::to_string(key.entry);
      if (text == fmt::format("{}[{}].{}", key.section, entry, key.name) ||
          text == fmt::format("{}.{}.{}", key.section, entry, key.name)) {
        return key;
      }
    }
  }
  refuse_key(text, keys);
}

Update apply_settings(const Config& config, Parameters parameters, std::span<const Setting> settings) {
  const System& system = config.system;
  if (settings.empty()) throw InputError("there is nothing to set");
  json document{{"sensors", json(system.sensors.size(), json::object())},
                {"mirrors", json(system.mirrors.size(), json::object())}};
  std::map<std::string, std::filesystem::path> uploads;
  std::vector<std::string> words;
  for (const Setting& setting : settings) {
    const LiveKey key = LiveKey::parse(setting.key, system);
    if (!uploads.emplace(key.text(), setting.upload).second) throw InputError(key.text() + ": this key is given twice");
    std::string path = "/" + key.name;
    std::ranges::replace(path, '.', '/');
    (key.is_in_list() ? document[key.section][key.entry] : document[key.section])[json::json_pointer(path)] =
        value_of(setting);
    words.push_back(fmt::format("{}={:.60}", key.text(), setting.text));
  }
  const JsonNode root = JsonNode::of(std::move(document), [&](const std::string& key, const std::string& text) {
    if (uploads.at(key).empty()) {
      throw InputError(fmt::format("found \"{}\", which is neither a finite number nor an uploaded array", text),
                       "the controller opens no file by its name");
    }
    return ArrayFile::open_as(text, uploads.at(key));
  });

  const Conventions conventions = config.conventions.overridden(root);
  read_tuning(root, system, conventions, parameters);
  const auto& sequence = parameters.disturbance.sequence;
  if (sequence && sequence->size() > system.most_disturbance_rows * system.actuator_count()) {
    throw InputError(fmt::format("disturbance.sequence: found {} rows, but this controller has room for {}",
                                 sequence->size() / system.actuator_count(), system.most_disturbance_rows),
                     "use disturbance.repeat, or start it with a larger disturbance.max_rows");
  }
  if (const auto reconstructor = root.find("reconstructor")) {
    const JsonNode matrix = reconstructor->at("matrix");
    parameters.matrix = read_matrix(matrix.where(), matrix.array(), system, conventions, Keeping::in_memory);
  }
  if (root.find("reconstructor") || !parameters.pseudo_open_loop.product) multiply_out(parameters);
  const bool has_new_sequence = sequence && uploads.contains("disturbance.sequence");
  return {std::move(parameters), fmt::format("{}", fmt::join(words, " ")), has_new_sequence,
          uploads.contains("disturbance.first_frame")};
}

}  // namespace tau0
