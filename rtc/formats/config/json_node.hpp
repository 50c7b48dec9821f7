// A value of a JSON document with its location, so that every error names the file and the key.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tau0 {

class ArrayFile;

class JsonNode {
 public:
  /// Comments are allowed; a key given twice is not.
  static JsonNode parse_file(const std::filesystem::path& path);
  /// Opens the array for a key, such as "sensors[0].dark", that has this text.
  using ArrayOpener = std::function<std::unique_ptr<ArrayFile>(const std::string& key, const std::string& text)>;
  /// A document that is in no file, and so can name no array's. Its other paths are relative to the folder.
  static JsonNode of(nlohmann::json root, ArrayOpener open_array, std::filesystem::path folder = {});

  /// "config.json: sensors[0].width".
  [[nodiscard]] std::string where() const;
  /// The folder that the document's paths are relative to.
  [[nodiscard]] std::filesystem::path folder() const;
  [[noreturn]] void fail(const std::string& message, const std::string& hint = {}) const;
  /// Fails with "found …, but needs `need`".
  [[noreturn]] void expected(const std::string& need, const std::string& hint = {}) const;

  /// Of a document's root: refuses any other version of its format.
  void require_format(int version) const;
  /// Refuses any other key, and suggests the nearest of these.
  void allow_keys(const std::vector<std::string_view>& keys) const;
  [[nodiscard]] JsonNode at(std::string_view key) const;
  [[nodiscard]] std::optional<JsonNode> find(std::string_view key) const;
  /// For a key within other keys, such as "offload.gain".
  [[nodiscard]] std::optional<JsonNode> find_path(std::string_view path) const;
  [[nodiscard]] std::vector<JsonNode> items(std::size_t least = 0, std::size_t most = SIZE_MAX) const;

  /// The files that any text in or below this value names.
  [[nodiscard]] std::vector<std::filesystem::path> named_files() const;

  [[nodiscard]] std::string array_name() const;
  [[nodiscard]] std::unique_ptr<ArrayFile> array() const;

  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_number() const;
  [[nodiscard]] bool is_text() const;
  [[nodiscard]] bool flag() const;
  [[nodiscard]] std::string text() const;
  /// It may be empty, or have control characters.
  [[nodiscard]] std::string any_text() const;
  /// Any number that an f32 can hold.
  [[nodiscard]] double number() const;
  [[nodiscard]] double number_within(double least, double most) const;
  [[nodiscard]] double positive() const;
  [[nodiscard]] std::int64_t whole(std::int64_t least, std::int64_t most) const;

  /// The enumerator whose name this is.
  template <class Enum>
  [[nodiscard]] Enum choice(std::span<const std::string_view> names) const {
    return static_cast<Enum>(index_among(names));
  }

  /// For a value whose range has been checked: a flag, text, a number, a duration, an optional, or a pair as an array.
  template <class Value>
  [[nodiscard]] Value as() const {
    if constexpr (std::is_same_v<Value, bool>) {
      return flag();
    } else if constexpr (std::is_same_v<Value, std::string>) {
      return text();
    } else if constexpr (std::is_integral_v<Value>) {
      return static_cast<Value>(static_cast<std::int64_t>(number()));
    } else if constexpr (std::is_floating_point_v<Value>) {
      return number();
    } else if constexpr (requires { typename Value::rep; }) {
      return Value(as<typename Value::rep>());
    } else if constexpr (requires(Value value) { value.has_value(); }) {
      return as<typename Value::value_type>();
    } else {
      const std::vector<JsonNode> pair = items(2, 2);
      return {pair[0].as<typename Value::value_type>(), pair[1].as<typename Value::value_type>()};
    }
  }

  // These leave the target as it is if the key, or the path to it, is not there.
  template <class Value>
  void read(std::string_view path, Value& target) const {
    if (const auto node = find_path(path)) target = node->as<Value>();
  }
  template <class Enum>
  void read(std::string_view path, Enum& target, std::span<const std::string_view> names) const {
    if (const auto node = find_path(path)) target = node->choice<Enum>(names);
  }

 private:
  struct Document;
  JsonNode(std::shared_ptr<const Document> document, const nlohmann::json& value, std::string key);
  [[nodiscard]] std::size_t index_among(std::span<const std::string_view> names) const;
  [[nodiscard]] std::string key_of(std::string_view child) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string key_;
};

/// What `parse_file` parses: the file, with true, false and null in lower case.
std::string read_json_text(const std::filesystem::path& path);

/// `did you mean "gain"?`
std::string suggest(std::string_view word, std::span<const std::string_view> known);

}  // namespace tau0
