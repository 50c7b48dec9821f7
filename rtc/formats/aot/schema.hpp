// The tables of AOT 2.0.0, and how texts and references are spelt in them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tau0::aot {

constexpr const char* standard_version = "2.0.0";

enum class FieldType : std::uint8_t { text, whole, number, list };

struct Field {
  std::string name;
  FieldType type = FieldType::text;
  std::string unit;
};

struct TableSchema {
  std::string name;
  bool is_mandatory = false;  ///< It is in the file even if it has no rows.
  std::vector<Field> fields;
};

/// In the file's order. Those for lasers and offloading are left out, since tau0 knows of neither.
std::span<const TableSchema> table_schemas();

/// FITS holds only printable ASCII. Other bytes, and those that mean something in a header or a reference, become %XX
/// as in a URL. An empty text would be a null, so it becomes "%". Different texts stay different.
std::string escaped(std::string_view text);

inline std::string row_reference(const std::string& uid) {
  return "ROWREF<" + uid + ">";
}
inline std::string image_reference(const std::string& name) {
  return "INTREF<" + name + ">";
}

}  // namespace tau0::aot
