#include "rtc/tools/calibration/result_folder.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/model/keys.hpp"

namespace tau0::calibration {
namespace {

namespace fs = std::filesystem;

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
void choose_limit_or_range(const RemoteLoop& loop, const Config& config, ConfigChanges& changes) {
  for (std::size_t m = 0; m < config.system.mirrors.size(); ++m) {
    if (!loop.optional_array(mirror_key(m, "range")).empty()) changes[mirror_key(m, "limit")] = "";
  }
}

}  // namespace

ProvisionalSettings::~ProvisionalSettings() {
  if (undoing_.empty()) return;
  try {
    loop_.set(undoing_);
  } catch (const std::exception& error) {
    loop_.listener().warn(fmt::format("the controller's former {} could not be put back: {}",
                                      fmt::join(mapped(undoing_, &Setting::key), ", "), error.what()));
  }
}

void ProvisionalSettings::save_array(const std::string& key, const Shape& shape) {
  const std::vector<float> values = loop_.optional_array(key);
  if (values.empty()) return undoing_.push_back({key, "null"});
  const fs::path former = former_.path() / (key + ".fits");
  write_fits(former, shape, "from before the calibration", values);
  undoing_.push_back({key, "former.fits", former});
}

void ProvisionalSettings::set_array(const std::string& key, const Shape& shape, std::span<const float> values) {
  save_array(key, shape);
  loop_.set(std::array{loop_.upload(key, shape, values)});
}

void ProvisionalSettings::set_number(const std::string& key, const std::string& value) {
  undoing_.push_back({key, fmt::format("{}", loop_.number(key).value_or(0))});
  loop_.set(std::array{Setting{key, value}});
}

WithoutNcpa::WithoutNcpa(RemoteLoop& loop) : settings_(loop) {
  const std::string key = "controller.ncpa";
  if (std::ranges::all_of(loop.optional_array(key), [](float value) { return value == 0; })) return;
  loop.listener().result("ncpa", key + " is off during the measurement");
  settings_.save_array(key, {loop.system().modes});
  loop.move_base({key, "0"});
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

void ResultFolder::carry_over(const RemoteLoop& loop, const Config& config, ConfigChanges& changes) const {
  const System& system = config.system;
  choose_limit_or_range(loop, config, changes);
  for (const LiveKey& key : live_keys(system)) {
    const KeyRow& row = *key.row;
    const std::string name = key.text();
    if (row.storage == Storage::none || row.storage == Storage::matrix || row.parent() == "disturbance" ||
        row.parent() == reconstruction::predictor_key || changes.contains(name))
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
      changes[name] = fmt::format("\"{}\"", file_for_key(system, key));
    }
  }
}

void ResultFolder::derive_config(const fs::path& config, const ConfigChanges& changes) const {
  write_text(pending("config.json"), reconstruction::derived_config(config, folder_, changes));
}

void ResultFolder::adopt_config(const fs::path& config, const ConfigChanges& changes) const {
  const std::string text = reconstruction::derived_config(config, config.parent_path(), changes);
  write_text(pending("config.json"), text);
  for (const auto& entry : fs::directory_iterator(config.parent_path())) {
    const std::string name = entry.path().filename();
    if (text.find('"' + name + '"') != std::string::npos)
      copy_file(entry, pending(name), fs::copy_options::skip_existing);
  }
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
    files.add_leftover(modes_file, config->inputs);
  }
  files.replace([&] {
    for (const std::string& name : names) rename(aside_ / name, folder_ / name);
  });
}

}  // namespace tau0::calibration
