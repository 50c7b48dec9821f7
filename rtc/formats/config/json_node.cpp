#include "rtc/formats/config/json_node.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <limits>
#include <numeric>
#include <set>
#include <utility>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/arrays/input_file.hpp"

namespace tau0 {
namespace {

using nlohmann::json;

constexpr std::size_t max_file_bytes = 1 << 20;
constexpr std::size_t max_depth = 16;
// The parser's time grows with the square of a list's objects, and a suggestion's with the length of a word.
constexpr std::size_t max_values = 20'000;
constexpr std::size_t max_string_bytes = 4096;

/// Where the string, comment or word that starts here ends.
std::size_t end_of_token(std::string_view text, std::size_t at) {
  const auto after = [&](std::string_view mark) {
    return std::min(text.find(mark, at + 2), text.size()) + mark.size();
  };
  if (text.substr(at, 2) == "/*") return after("*/");
  if (text.substr(at, 2) == "//") return std::min(text.find_first_of("\r\n", at), text.size());
  if (text[at] == '"') {
    for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
    return at + 1;
  }
  const std::size_t start = at;
  while (at < text.size() && std::isalpha(static_cast<unsigned char>(text[at])) != 0) ++at;
  return std::max(at, start + 1);
}

std::string with_small_literals(std::string text) {
  for (std::size_t at = 0, end = 0; at < text.size(); at = end) {
    end = end_of_token(text, at);
    const std::string word = lower_case(std::string_view(text).substr(at, std::min<std::size_t>(end - at, 6)));
    if (word == "true" || word == "false" || word == "null") text.replace(at, word.size(), word);
  }
  return text;
}

std::string read_text(const std::filesystem::path& path) {
  std::error_code ignored;
  if (is_directory(path, ignored)) {
    throw InputError(path.string() + " is a folder, but needs to be a JSON file",
                     fmt::format("did you mean {}?", (path / "config.json").string()));
  }
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError(fmt::format("cannot open {}: {}", path.string(), system_message(errno)));
  std::string text(max_file_bytes + 1, '\0');
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  text.resize(static_cast<std::size_t>(file.gcount()));
  if (text.starts_with("SIMPLE") || text.starts_with("\x93NUMPY")) {
    throw InputError(path.string() + " is an array, but needs to be a JSON configuration");
  }
  refuse_foreign_format(path.string(), text, "a JSON configuration");
  if (trimmed(text).empty())
    throw InputError(path.string() + " is empty", "tau0 init writes a configuration to start from");
  if (text.size() > max_file_bytes) throw InputError(path.string() + " is over 1 MiB, the most for a configuration");
  if (text.find('\0') != std::string::npos) {
    throw InputError(path.string() + " is not UTF-8 text: it has zero bytes", "if it is UTF-16, save it as UTF-8");
  }
  return text;
}

/// Follows the parser, to name the key at which it fails and to catch a key that is given twice.
class KeyTracker {
 public:
  void follow(json::parse_event_t event, const json& parsed) {
    using Event = json::parse_event_t;
    if (parsed.is_string() && parsed.get_ref<const std::string&>().size() > max_string_bytes)
      throw InputError(fmt::format("found a text of over {} bytes, the most for one", max_string_bytes));
    if (event == Event::object_start || event == Event::array_start) {
      if (levels_.size() == max_depth) throw InputError(fmt::format("nested over {} levels deep", max_depth));
      levels_.push_back({.is_list = event == Event::array_start});
    } else if (event == Event::key) {
      levels_.back().key = parsed.get<std::string>();
      if (!levels_.back().seen.insert(levels_.back().key).second) throw InputError("this key is given twice");
    } else {
      if (++values_ > max_values)
        throw InputError(fmt::format("over {} values, the most for a configuration", max_values),
                         "an array belongs in a file of its own");
      if (event != Event::value) levels_.pop_back();
      if (!levels_.empty()) ++levels_.back().index;
    }
  }

  [[nodiscard]] std::string key() const {
    std::string text;
    for (const Level& level : levels_) {
      if (level.is_list) text += fmt::format("[{}]", level.index);
      if (!level.key.empty()) text += (text.empty() ? "" : ".") + level.key;
    }
    return text;
  }

 private:
  struct Level {
    bool is_list = false;
    std::size_t index = 0;
    std::string key;
    std::set<std::string> seen;
  };
  std::vector<Level> levels_;
  std::size_t values_ = 0;
};

/// `at` is the last byte that the parser read.
std::string syntax_hint(std::string_view text, std::size_t at, std::string_view message) {
  if (message.find("UTF-8") != std::string_view::npos) return "save the file as UTF-8";
  if (message.find("after backslash") != std::string_view::npos || message.find("'\\u'") != std::string_view::npos)
    return "write / between folders, since \\ starts an escape";
  const std::string rest = lower_case(text.substr(std::min(at, text.size()), 5));
  if (rest.starts_with("true") || rest.starts_with("false") || rest.starts_with("null") || rest.starts_with("none"))
    return "write null for none, and a comma between values";
  if (rest.find_first_of("]}") == 0 && trimmed(text.substr(0, at)).ends_with(','))
    return "remove the comma before this bracket";
  if (rest.starts_with('#')) return "a comment starts with //";
  if (!rest.empty() && static_cast<unsigned char>(rest[0]) > '~')
    return "there is a typographic quote, dash or space here: retype it in a plain text editor";
  return "look for a missing or spare comma or bracket, text not in double quotes, or a number that is not finite";
}

std::string locate(const std::filesystem::path& path, const std::string& key) {
  return key.empty() || path.empty() ? path.string() + key : path.string() + ": " + key;
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t change = std::tolower(static_cast<unsigned char>(letter)) == std::tolower(b[j - 1]) ? 0 : 1;
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + change}));
    }
  }
  return row.back();
}

}  // namespace

std::string suggest(std::string_view word, std::span<const std::string_view> known) {
  // A word that only lacks its ending, such as its unit, is nearer than any misspelling.
  const auto distance = [&](std::string_view other) {
    return other.starts_with(word) ? 0 : edit_distance(word, other);
  };
  return fmt::format("did you mean \"{}\"?", *std::ranges::min_element(known, {}, distance));
}

struct JsonNode::Document {
  std::filesystem::path path;
  json root;
  ArrayOpener open_array;
  std::filesystem::path folder = path.parent_path();
};

JsonNode::JsonNode(std::shared_ptr<const Document> document, const json& value, std::string key)
    : document_(std::move(document)), value_(&value), key_(std::move(key)) {}

std::string read_json_text(const std::filesystem::path& path) {
  return with_small_literals(read_text(path));
}

JsonNode JsonNode::parse_file(const std::filesystem::path& path) {
  const std::string text = read_json_text(path);
  KeyTracker tracker;
  const auto follow = [&](int /*depth*/, json::parse_event_t event, json& parsed) {
    tracker.follow(event, parsed);
    return true;
  };
  try {
    auto document = std::make_shared<const Document>(Document{path, json::parse(text, follow, true, true)});
    return {document, document->root, ""};
  } catch (const InputError& error) {
    throw InputError(locate(path, tracker.key()) + ": " + error.what(), error.hint());
  } catch (const json::exception& error) {
    const std::string_view message = error.what();
    const auto* syntax = dynamic_cast<const json::parse_error*>(&error);
    // The message ends with all that was read since the last string, which may be most of the file.
    throw InputError(fmt::format("{}: not valid JSON: {}", locate(path, tracker.key()),
                                 excerpt(message.substr(message.find("] ") + 2), 240)),
                     syntax_hint(text, syntax != nullptr ? syntax->byte - 1 : text.size(), message));
  }
}

JsonNode JsonNode::of(json root, ArrayOpener open_array, std::filesystem::path folder) {
  auto document =
      std::make_shared<const Document>(Document{{}, std::move(root), std::move(open_array), std::move(folder)});
  return {document, document->root, ""};
}

std::string JsonNode::where() const {
  return locate(document_->path, key_);
}

std::filesystem::path JsonNode::folder() const {
  return document_->folder;
}

std::string JsonNode::key_of(std::string_view child) const {
  return fmt::format("{}{}{}", key_, key_.empty() ? "" : ".", child);
}

void JsonNode::fail(const std::string& message, const std::string& hint) const {
  throw InputError(where() + ": " + message, hint);
}

void JsonNode::expected(const std::string& need, const std::string& hint) const {
  std::string found = value_->dump(-1, ' ', false, json::error_handler_t::replace);
  if (found.size() > 60 && value_->is_array()) found = fmt::format("a list of {}", value_->size());
  if (found.size() > 60 && value_->is_object()) found = "an object";
  fail(fmt::format("found {}, but needs {}", found, need), hint);
}

void JsonNode::require_format(int version) const {
  if (at("format").number() != version)
    at("format").expected(std::to_string(version), "this release of tau0 knows no other format");
}

void JsonNode::allow_keys(const std::vector<std::string_view>& keys) const {
  if (!value_->is_object()) expected("an object, in { }");
  for (const auto& item : value_->items()) {
    if (std::find(keys.begin(), keys.end(), item.key()) != keys.end()) continue;
    JsonNode(document_, item.value(), key_of(item.key()))
        .fail("unknown key", fmt::format("{} The keys here are {}", suggest(item.key(), keys), fmt::join(keys, ", ")));
  }
}

std::optional<JsonNode> JsonNode::find(std::string_view key) const {
  if (!value_->is_object()) expected("an object, in { }");
  const auto found = value_->find(std::string(key));
  if (found == value_->end()) return std::nullopt;
  return JsonNode(document_, *found, key_of(key));
}

std::optional<JsonNode> JsonNode::find_path(std::string_view path) const {
  std::optional<JsonNode> node = *this;
  for (std::size_t start = 0, end = 0; node && start < path.size(); start = end + 1) {
    end = std::min(path.find('.', start), path.size());
    node = node->find(path.substr(start, end - start));
  }
  return node;
}

JsonNode JsonNode::at(std::string_view key) const {
  if (auto found = find(key)) return *found;
  throw InputError(locate(document_->path, key_of(key)) + ": this key is needed, but is missing");
}

std::vector<JsonNode> JsonNode::items(std::size_t least, std::size_t most) const {
  if (!value_->is_array() || value_->size() < least || value_->size() > most) {
    expected(least == most ? fmt::format("a list of {}", least) : fmt::format("a list of {} to {}", least, most));
  }
  std::vector<JsonNode> nodes;
  for (const json& item : *value_) nodes.push_back({document_, item, fmt::format("{}[{}]", key_, nodes.size())});
  return nodes;
}

std::vector<std::filesystem::path> JsonNode::named_files() const {
  std::vector<std::filesystem::path> files;
  for (std::vector<const json*> pending{value_}; !pending.empty();) {
    const json& value = *pending.back();
    pending.pop_back();
    if (value.is_structured()) {
      for (const json& child : value) pending.push_back(&child);
    }
    if (!value.is_string()) continue;
    const auto& name = value.get_ref<const std::string&>();
    files.push_back(folder() / name);
    files.push_back(folder() / split_extension(name).first);
  }
  return files;
}

std::string JsonNode::array_name() const {
  if (!is_text()) expected("the name of a file with an array");
  return text();
}

std::unique_ptr<ArrayFile> JsonNode::array() const {
  const std::string name = array_name();
  return with_context(where(), [&] {
    return document_->open_array ? document_->open_array(key_, name) : ArrayFile::open(name, folder());
  });
}

bool JsonNode::is_null() const {
  return value_->is_null();
}

bool JsonNode::is_number() const {
  return value_->is_number();
}

bool JsonNode::is_text() const {
  return value_->is_string();
}

bool JsonNode::flag() const {
  if (!value_->is_boolean()) expected("true or false");
  return value_->get<bool>();
}

std::string JsonNode::text() const {
  if (!is_text() || value_->get_ref<const std::string&>().empty()) expected("some text, in double quotes");
  const auto& content = value_->get_ref<const std::string&>();
  if (std::any_of(content.begin(), content.end(), [](unsigned char c) { return c < ' '; })) {
    expected("text without control characters", "write / between folders, since \\ starts an escape");
  }
  return content;
}

std::string JsonNode::any_text() const {
  if (!is_text()) expected("text, in double quotes");
  return value_->get<std::string>();
}

double JsonNode::number() const {
  if (!is_number()) expected("a number");
  const auto value = value_->get<double>();
  if (std::abs(value) > std::numeric_limits<float>::max()) expected("a number that is finite in f32 (up to 3.4e38)");
  return value;
}

double JsonNode::number_within(double least, double most) const {
  if (number() < least || number() > most) expected(fmt::format("a number from {} to {}", least, most));
  return number();
}

double JsonNode::positive() const {
  if (number() <= 0) expected("a number above 0");
  if (number() < std::numeric_limits<float>::min()) expected("a number that is above 0 in f32 (from 1.2e-38)");
  return number();
}

std::int64_t JsonNode::whole(std::int64_t least, std::int64_t most) const {
  const double value = is_number() ? value_->get<double>() : std::nan("");
  if (!(value >= static_cast<double>(least) && value <= static_cast<double>(most) && value == std::floor(value))) {
    expected(fmt::format("a whole number from {} to {}", least, most));
  }
  return static_cast<std::int64_t>(value);
}

std::size_t JsonNode::index_among(std::span<const std::string_view> names) const {
  const std::string word = is_text() ? text() : "";
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (edit_distance(word, names[i]) == 0) return i;  // In any letter case.
  }
  expected(fmt::format("one of \"{}\"", fmt::join(names, "\", \"")), is_text() ? suggest(word, names) : "");
}

}  // namespace tau0
