// Writes the FITS file of an export. All its parts are laid out first, so that one pass over a recording can then fill
// them side by side. The file appears only on `commit`. All failures are Errors.
#pragma once

#include <map>
#include <memory>
#include <variant>

#include "rtc/formats/aot/schema.hpp"
#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/arrays/output.hpp"

namespace tau0::aot {

/// A list whose values come later, through `AotFile::append`.
struct LongList {
  std::string name;
  std::size_t size = 0;
};

using Cell = std::variant<std::string, std::int64_t, double, std::vector<double>, LongList>;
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
  AotFile(const AotFile&) = delete;
  AotFile& operator=(const AotFile&) = delete;
  ~AotFile();

  void add(const TableSchema& schema, const std::vector<Row>& rows);
  void add(const Image& image);

  // Only once all parts have been added.
  void append(const std::string& image, std::span<const float> values);
  void append_nulls(const std::string& image, std::size_t count);
  void append(const std::string& list, double value);
  void commit();

 private:
  class Writer;

  PendingFile pending_;
  std::unique_ptr<Writer> writer_;
};

}  // namespace tau0::aot
