#include "rtc/formats/config/update.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <map>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/config/readers.hpp"
#include "rtc/model/derived/derive.hpp"

namespace tau0 {
namespace {

using nlohmann::json;

/// For a key that is good but for the name of its entry.
void refuse_unknown_entry(const std::string& text, const System& system) {
  for (const KeyRow& row : parameter_table()) {
    const std::string_view list = row.list();
    if (list.empty() || !row.is_live || !text.starts_with(list) || !text.ends_with(fmt::format(".{}", row.name)))
      continue;
    if (row.owner != Owner::block && row.owner != Owner::offset) continue;
    const auto names = entry_names(system, row.owner);
    throw InputError(fmt::format("{:.200}: there is no such entry in \"{}\"", text, list),
                     names.empty() ? "the configuration has none" : fmt::format("it has {}", fmt::join(names, ", ")));
  }
}

[[noreturn]] void refuse_key(const std::string& text, const std::vector<LiveKey>& keys) {
  std::vector<std::string> texts;
  std::string hint;
  for (const LiveKey& key : keys) {
    texts.push_back(key.text());
    if (hint.empty() && ("." + text).ends_with(fmt::format(".{}", key.row->leaf())))
      hint = "did you mean \"" + key.text() + "\"?";
  }
  const auto is_meant = [&](const KeyRow& row) {
    return !row.is_live && !row.list().empty() && text.starts_with(row.list()) &&
           text.ends_with(fmt::format(".{}", row.name));
  };
  if (hint.empty() && std::ranges::any_of(parameter_table(), is_meant)) hint = "change it in the configuration";
  if (hint.empty()) hint = suggest(text.substr(0, 200), std::vector<std::string_view>(texts.begin(), texts.end()));
  throw InputError(fmt::format("{:.200}: unknown key, or one that cannot change while the loop runs", text), hint);
}

/// What is not a number, true, false, null or a list that its key takes stays text, so that the error names its key.
json value_of(const Setting& setting) {
  const std::size_t first_plain = takes_list(setting.key) && setting.text.starts_with('[') ? 1 : 0;
  if (!setting.upload.empty() || setting.text.find_first_of("[{", first_plain) != std::string::npos)
    return setting.text.substr(0, 200);
  json value = json::parse(setting.text, nullptr, false);
  return value.is_discarded() ? json(setting.text.substr(0, 200)) : value;
}

}  // namespace

bool takes_list(std::string_view key) {
  return std::ranges::any_of(parameter_table(), [&](const KeyRow& row) {
    const bool is_list = row.type == ValueType::coefficients || row.type == ValueType::per_mode ||
                         row.type == ValueType::range || row.type == ValueType::actuator_mask;
    return is_list && key.ends_with(fmt::format(".{}", row.leaf()));
  });
}

LiveKey parse_live_key(const std::string& text, const System& system) {
  const std::vector<LiveKey> keys = live_keys(system);
  const auto is_spelt = [&](const LiveKey& key, const std::string& entry) {
    return text == fmt::format("{}[{}].{}", key.row->list(), entry, key.row->name) ||
           text == fmt::format("{}.{}.{}", key.row->list(), entry, key.row->name);
  };
  for (const LiveKey& key : keys) {
    if (key.row->owner == Owner::system ? text == key.row->name : is_spelt(key, std::to_string(key.entry))) return key;
  }
  for (const LiveKey& key : keys) {
    if (key.row->owner != Owner::system && is_spelt(key, std::string(entry_names(system, key.row->owner)[key.entry])))
      return key;
  }
  refuse_unknown_entry(text, system);
  refuse_key(text, keys);
}

LiveKey parse_readable_key(const std::string& text, const System& system) {
  for (const LiveKey& key : stored_keys(system)) {
    if (key.row->is_derived && key.text() == text) return key;
  }
  return parse_live_key(text, system);
}

std::string json_pointer_to(std::string key) {
  std::erase(key, ']');
  std::ranges::replace_if(
      key, [](char letter) { return letter == '.' || letter == '['; }, '/');
  return "/" + key;
}

Update apply_settings(const Config& config, Parameters parameters, std::span<const Setting> settings) {
  const System& system = config.system;
  if (settings.empty()) throw InputError("there is nothing to set");
  json document;
  for (std::size_t list = 1; list < owner_lists.size(); ++list)
    document[std::string(owner_lists[list])] =
        json(entry_names(system, static_cast<Owner>(list)).size(), json::object());
  std::map<std::string, std::filesystem::path> uploads;
  std::vector<std::string> words;
  for (const Setting& setting : settings) {
    const LiveKey key = parse_live_key(setting.key, system);
    if (!uploads.emplace(key.text(), setting.upload).second) throw InputError(key.text() + ": this key is given twice");
    document[json::json_pointer(json_pointer_to(key.text()))] = value_of(setting);
    words.push_back(fmt::format("{}={:.60}", key.text(), setting.text));
  }
  const JsonNode root = JsonNode::of(std::move(document), [&](const std::string& key, const std::string& text) {
    if (!uploads.contains(key) || uploads.at(key).empty()) {
      throw InputError(fmt::format("found \"{}\", which is neither a finite number nor an uploaded array", text),
                       "the controller opens no file by its name");
    }
    return ArrayFile::open_as(text, uploads.at(key));
  });

  const Conventions conventions = config.conventions.overridden(root);
  const bool was_predicting = parameters.predictor.is_on();
  const auto had_prepared = mapped(parameters.sensors, [](const auto& own) { return own.without.values != nullptr; });
  read_live_values(root, system, conventions, parameters);
  for (std::size_t s = 0; s < had_prepared.size(); ++s) {
    const std::string key = entry_key(Owner::sensor, s, "matrix_without");
    if (had_prepared[s] && !parameters.sensors[s].without.values && !uploads.contains(key))
      words.push_back(key + "=null");
  }
  const auto& sequence = parameters.disturbance.sequence;
  if (sequence && sequence->size() > system.max_disturbance_rows * system.actuator_count()) {
    throw InputError(fmt::format("disturbance.sequence: found {} rows, but this controller has room for {}",
                                 sequence->size() / system.actuator_count(), system.max_disturbance_rows),
                     "use disturbance.repeat, or start it with a larger disturbance.max_rows");
  }
  if (const auto matrix = root.find_path("reconstructor.matrix"))
    parameters.matrix = read_matrix(matrix->where(), matrix->array(), system, conventions, MatrixStorage::in_memory);
  const bool has_predictor = root.find_path("controller.predictor").has_value();
  // It was learnt for the old one.
  if (root.find_path("reconstructor.matrix") && !has_predictor && parameters.predictor.is_on())
    parameters.predictor.is_enabled = false;
  if (was_predicting && !has_predictor && !parameters.predictor.is_on())
    words.emplace_back("controller.predictor.enabled=false");
  derive_arrays(system, parameters);
  const bool has_new_sequence = sequence && uploads.contains("disturbance.sequence");
  return {std::move(parameters),
          fmt::format("{}", fmt::join(words, " ")),
          has_new_sequence,
          uploads.contains("disturbance.first_frame"),
          uploads.contains("controller.leak"),
          has_predictor};
}

}  // namespace tau0
