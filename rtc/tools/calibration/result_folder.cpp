#include "rtc/tools/calibration/result_folder.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/model/keys.hpp"

namespace tau0::calibration {
namespace {

namespace fs = std::filesystem;
using OrderedJson = nlohmann::ordered_json;

void move_paths(OrderedJson& config, const fs::path& from, const fs::path& to) {
  const OrderedJson leaves = config.flatten();
  for (const auto& leaf : leaves.items()) {
    if (!leaf.value().is_string() || leaf.key().ends_with("/name") || leaf.key() == "/label") continue;
    const auto& text = leaf.value().get_ref<const std::string&>();
    const std::string file = split_extension(text).first;
    if (std::error_code ignored; fs::path(file).is_absolute() || !is_regular_file(from / file, ignored)) continue;
    config[OrderedJson::json_pointer(leaf.key())] =
        relative(absolute(from / file), absolute(to)).string() + text.substr(file.size());
  }
}

/// A new value takes the place of its alternative. A new array is in tau0's own order and sign, whatever was declared
/// for the one that it replaces.
void drop_companions(OrderedJson& object, const std::string& leaf) {
  for (const KeyRow& row : parameter_table()) {
    if (row.described == leaf || row.replaced == leaf) object.erase(std::string(row.leaf()));
  }
}

/// In JSON; nothing if it is as configured.
std::optional<std::string> changed_number(const RemoteLoop& loop, const Config& config, const LiveKey& key) {
  const std::optional<double> live = loop.number(key.text());
  const std::optional<double> configured = key.number(config.system, config.parameters);
  if (!live) return configured && key.row->is_nullable ? std::optional<std::string>("null") : std::nullopt;
  const double tolerance = key.row->is_f32 ? 1e-5 : 0;  // The status has six digits of those.
  if (configured && std::abs(*live - *configured) <= tolerance * std::abs(*configured)) return std::nullopt;
  return key.row->type == ValueType::flag ? fmt::format("{}", *live != 0) : fmt::format("{}", *live);
}

/// In JSON, if the key's type is written as a list.
std::optional<std::string> as_list(const KeyRow& row, std::span<const float> values) {
  if (row.type == ValueType::coefficients) return fmt::format("[{}]", fmt::join(values, ","));
  if (row.type != ValueType::actuator_mask) return std::nullopt;
  std::vector<std::size_t> marked = indices_below(values.size());
  std::erase_if(marked, [&](std::size_t a) { return values[a] == 0; });
  return fmt::format("[{}]", fmt::join(marked, ","));
}

/// A mirror has a `limit` or a `range`, but the status shows a limit for either.
void choose_limit_or_range(const RemoteLoop& loop, const Config& config, std::map<std::string, std::string>& changes) {
  for (std::size_t m = 0; m < config.system.mirrors.size(); ++m) {
    if (!loop.optional_array(mirror_key(m, "range")).empty()) changes[mirror_key(m, "limit")] = "";
  }
}

std::string file_for_key(const System& system, const LiveKey& key) {
  std::string stem(key.row->name);
  std::ranges::replace_if(
      stem, [](char letter) { return letter == '_' || letter == '.'; }, '-');
  if (key.row->owner == Owner::mirror) stem += fmt::format("-{}", key.entry);
  return key.row->owner == Owner::sensor ? file_for_sensor(stem + ".fits", system, key.entry).string() : stem + ".fits";
}

}  // namespace

ProvisionalSettings::~ProvisionalSettings() {
  if (undoing_.empty()) return;
  try {
    loop_.set(undoing_);
  } catch (const std::exception& error) {
    loop_.listener().warn(fmt::format(
        "the controller's former darks, thresholds and flux limits could not be put back: {}", error.what()));
  }
}

void ProvisionalSettings::set_array(const std::string& key, const Shape& shape, std::span<const float> values) {
  const fs::path former = former_.path() / (key + ".fits");
  write_fits(former, shape, "from before the calibration", loop_.array(key));
  undoing_.push_back({key, "former.fits", former});
  loop_.set(std::array{loop_.upload(key, shape, values)});
}

void ProvisionalSettings::set_number(const std::string& key, const std::string& value) {
  undoing_.push_back({key, fmt::format("{}", loop_.number(key).value_or(0))});
  loop_.set(std::array{Setting{key, value}});
}

ResultFolder::ResultFolder(fs::path folder)
    : folder_(std::move(folder)), aside_(folder_ / fmt::format("calibration.{}.partial", getpid())) {
  std::error_code ignored;
  is_new_ = !exists(folder_, ignored);
  prepare_folder(folder_);
  remove_all(aside_, ignored);
}

fs::path ResultFolder::pending(const std::string& name) const {
  prepare_folder(aside_);  // Only now, so that a step that is killed while it measures leaves nothing.
  return aside_ / name;
}

ResultFolder::~ResultFolder() {
  std::error_code ignored;
  remove_all(aside_, ignored);
  if (is_new_) remove(folder_, ignored);  // Only if it is empty.
}

void ResultFolder::carry_over(const RemoteLoop& loop, const Config& config,
                              std::map<std::string, std::string>& changes) const {
  const System& system = config.system;
  choose_limit_or_range(loop, config, changes);
  for (const LiveKey& key : live_keys(system)) {
    const KeyRow& row = *key.row;
    const std::string name = key.text();
    if (row.storage == Storage::none || row.storage == Storage::matrix || row.parent() == "disturbance" ||
        changes.contains(name))
      continue;
    if (row.is_number()) {
      if (const auto value = changed_number(loop, config, key)) changes[name] = *value;
      continue;
    }
    const std::vector<float> live = row.may_be_empty || row.is_required ? loop.optional_array(name) : loop.array(name);
    if (std::ranges::equal(live, key.values(system, config.parameters))) continue;
    if (live.empty()) {
      if (row.is_nullable) changes[name] = "null";
    } else if (const auto list = as_list(row, live)) {
      changes[name] = *list;
    } else {
      write_fits(pending(file_for_key(system, key)), key.shape(system, live.size()), name, live);
      changes[name] = OrderedJson(file_for_key(system, key)).dump();
    }
  }
}

void ResultFolder::derive_config(const fs::path& config, const std::map<std::string, std::string>& changes) const {
  OrderedJson json = OrderedJson::parse(read_json_text(config), nullptr, true, true);
  move_paths(json, config.parent_path(), folder_);
  for (const auto& [key, value] : changes) {
    const OrderedJson::json_pointer pointer(json_pointer_to(key));
    if (!value.empty()) {
      json[pointer] = OrderedJson::parse(value);
      drop_companions(json[pointer.parent_pointer()], pointer.back());
    } else if (json.contains(pointer)) {
      json[pointer.parent_pointer()].erase(pointer.back());
    }
  }
  write_text(pending("config.json"), json.dump(2) + "\n");
}

void ResultFolder::refuse_to_replace(std::span<const fs::path> inputs) const {
  for (const auto& entry : fs::directory_iterator(aside_))
    tau0::refuse_to_replace(folder_ / entry.path().filename(), inputs);
}

void ResultFolder::commit(const Config* config) const {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(aside_)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  ResultFiles files(folder_, names);
  if (std::error_code ignored; config != nullptr && exists(folder_ / "calibration.json", ignored)) {
    for (const LiveKey& key : live_keys(config->system))
      files.add_leftover(file_for_key(config->system, key), config->inputs);
  }
  files.replace([&] {
    for (const std::string& name : names) rename(aside_ / name, folder_ / name);
  });
}

fs::path file_for_sensor(const fs::path& file, const System& system, std::size_t sensor) {
  if (system.sensors.size() == 1) return file;
  const std::string& name = system.sensors[sensor].name;
  const bool is_plain = std::ranges::all_of(
      name, [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '-' || letter == '_'; });
  return file.parent_path() / fmt::format("{}-{}{}", file.stem().string(), is_plain ? name : fmt::format(".{}", sensor),
                                          file.extension().string());
}

}  // namespace tau0::calibration
