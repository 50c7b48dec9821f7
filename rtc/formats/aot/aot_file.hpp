// Writes the FITS file of an export. All its parts are laid out first, so that one pass over a recording can then fill
// them side by side. The file appears only on `commit`. All failures are Errors.
#pragma once

#include <map>
#include <variant>

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/arrays/fits_handle.hpp"
#include "rtc/formats/arrays/output.hpp"

namespace tau0::aot {

// The tables of AOT 2.0.0, and how texts and references are spelt in them.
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

/// A list whose values come later, through `AotFile::append`.
struct DeferredList {
  std::string name;
  std::size_t size = 0;
};

using Cell = std::variant<std::string, std::int64_t, double, std::vector<double>, DeferredList>;
/// By the field's name. A field that is left out is null.
using Row = std::map<std::string, Cell>;

struct Image {
  std::string name;
  Shape shape;
  std::string meaning;
  std::string unit;  ///< Empty if it has none, or if that is not known.
  std::string time;  ///< The row of AOT_TIME for its first axis; empty if it has no such axis.
  bool is_whole = false;
};

class AotFile {
 public:
  /// The primary header gets these keywords, and no others but those that FITS needs.
  AotFile(const std::filesystem::path& path, const std::vector<std::pair<std::string, std::string>>& keywords);
  ~AotFile();

  void add(const TableSchema& schema, const std::vector<Row>& rows);
  void add(const Image& image);

  // Only once all parts have been added.
  void append(const std::string& image, std::span<const float> values);
  void append_nulls(const std::string& image, std::size_t count);
  void append(const std::string& list, double value);
  void commit();

 private:
  /// Room in the file, and the values that wait to go there.
  template <class Value>
  struct Stream {
    int part = 0;
    std::size_t size = 0;
    int column = 0;  ///< Of a list.
    LONGLONG row = 0;
    std::size_t written = 0;
    std::vector<Value> waiting;
  };

  template <class Function, class... Arguments>
  void call(Function function, Arguments... arguments) const;
  void begin_part();
  void write_cell(int column, LONGLONG row, const Cell& cell);
  /// Buffers the values. Once there are enough, or all, it moves to the stream's part and calls `write`.
  template <class Value, class Write>
  void append(Stream<Value>& stream, std::span<const Value> values, Write write);

  PendingFile pending_;
  FitsHandle file_;
  int parts_ = 1;
  bool is_making_room_ = false;
  std::map<std::string, Stream<float>> images_;
  std::map<std::string, Stream<double>> lists_;
};

}  // namespace tau0::aot
