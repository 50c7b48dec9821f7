#include "rtc/server/http/upload.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <sys/mman.h>

#include <set>

#include "rtc/base/error.hpp"
#include "rtc/model/keys.hpp"

namespace tau0::control {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t most_settings = 512;
constexpr std::size_t most_value_bytes = 256;
constexpr std::size_t most_list_bytes = std::size_t{128} << 10;  // For the numbers of 16,000 actuators.
// The parser's time grows with a list's objects times its values.
constexpr std::size_t most_objects = 2 * most_settings;
constexpr std::size_t most_values = std::size_t{64} << 10;  // For all five arrays of 13,000 modes.
constexpr int deepest = 3;

/// It will be shown in messages and stored in the journal.
std::string printable(std::string text, std::size_t most_bytes = most_value_bytes) {
  text.resize(std::min(text.size(), most_bytes));
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, '?');
  return text;
}

// NOLINTNEXTLINE(misc-no-recursion): the parser has refused what is deeper than a configuration.
void flatten(const Json& value, const std::string& key, std::vector<Setting>& settings) {
  const bool is_list = value.is_array() && !key.empty() && std::ranges::count(owner_lists, key) > 0;
  if (value.is_array() && !is_list && !takes_list(key)) {
    throw InputError(printable(key) + ": found a list, but an array must be uploaded as a file",
                     "send it as FITS, .npy or text in a multipart form, as tau0 ctl set does");
  }
  const bool is_flat = value.is_array() && !is_list && std::ranges::none_of(value, &Json::is_structured);
  if (!value.is_structured() || is_flat)
    return settings.push_back({printable(key), value.dump(-1, ' ', false, Json::error_handler_t::replace)});
  for (const auto& item : value.items())
    flatten(item.value(), key.empty() ? item.key() : key + "." + item.key(), settings);
}

}  // namespace

std::size_t most_body_bytes(const System& system) {
  // Of the shapes that a key allows, this gives the largest.
  const std::size_t longest_sequence = system.max_disturbance_rows * system.actuator_count();
  std::size_t values = 0;
  for (const LiveKey& key : live_keys(system)) {
    if (key.row->storage != Storage::none && !key.row->is_number())
      values += size_of(key.shape(system, key.row->parent() == "disturbance" ? longest_sequence : SIZE_MAX));
  }
  return values * sizeof(double) + 2 * most_json_bytes;
}

Upload Upload::from_json(const std::string& text) {
  std::vector<std::set<std::string>> keys;
  std::string key;
  std::size_t values = 0;
  std::size_t objects = 0;
  const auto follow = [&](int depth, Json::parse_event_t event, Json& parsed) {
    if (depth > deepest + 1) throw InputError(key + ": the JSON is nested more deeply than any key");
    if (event == Json::parse_event_t::object_start) ++objects;
    if (event != Json::parse_event_t::key && (++values > most_values || objects > most_objects))
      throw InputError(key + ": there are more values than can be set", "an array must be uploaded as a file");
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event != Json::parse_event_t::key) return true;
    key = printable(parsed.get<std::string>());
    if (!keys.back().insert(key).second) throw InputError(key + ": this key is given twice");
    if (keys.back().size() > most_settings) throw InputError("there are more keys than can be set");
    return true;
  };
  Json root;
  try {
    root = Json::parse(text, follow);
  } catch (const Json::exception& error) {
    const std::string message = error.what();
    throw InputError(fmt::format("{}{}not valid JSON: {}", key, key.empty() ? "" : ": ",
                                 printable(message.substr(message.find("] ") + 2))),
                     "every number must be finite");
  }
  if (!root.is_object()) throw InputError(R"(the body needs to be an object, such as {"controller.gain": 0.3})");
  Upload upload;
  flatten(root, "", upload.settings_);
  return upload;
}

void Upload::begin_part(const std::string& key, const std::string& file_name) {
  if (settings_.size() == most_settings) throw InputError("there are more keys than can be set");
  Setting& setting = settings_.emplace_back(Setting{printable(key), printable(file_name)});
  if (file_name.empty()) return;
  const FileDescriptor& file = files_.emplace_back(memfd_create("tau0-upload", MFD_CLOEXEC));
  if (!file) throw Error(setting.key + ": cannot keep the upload: " + system_message(errno));
  setting.upload = fmt::format("/proc/self/fd/{}", file.get());
}

void Upload::append(std::string_view bytes) {
  if (settings_.empty()) return;
  Setting& setting = settings_.back();
  if (setting.upload.empty()) {
    const std::size_t most_bytes = takes_list(setting.key) ? most_list_bytes : most_value_bytes;
    if (setting.text.size() + bytes.size() > most_bytes)
      throw InputError(
          fmt::format("{}: this is too long for a value, which may have {} bytes", setting.key, most_bytes),
          "an array needs a file name in its part");
    setting.text += printable(std::string(bytes), most_bytes);
    return;
  }
  while (!bytes.empty()) {
    const ssize_t size = write(files_.back().get(), bytes.data(), bytes.size());
    if (size < 0) throw Error(setting.key + ": cannot keep the upload: " + system_message(errno));
    bytes.remove_prefix(static_cast<std::size_t>(size));
  }
}

}  // namespace tau0::control
