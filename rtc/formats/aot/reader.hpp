// Reads the tables of an AOT file, and opens the images and lists that they refer to. Only what is asked for is read.
// All failures are InputErrors that name the file.
#pragma once

#include "rtc/formats/arrays/array_file.hpp"

namespace tau0::aot {

constexpr std::size_t most_table_rows = 1000;
constexpr std::size_t most_extensions = 9999;

struct OpenFile;

struct StoredImage {
  std::shared_ptr<ArrayFile> values;  ///< Null if the field is.
  std::string unit;
  std::string time;  ///< A reference to a row of AOT_TIME, or empty.
};

/// A row of a table. One that does not exist has only null fields, and so has a column that the file lacks.
class StoredRow {
 public:
  StoredRow() = default;
  StoredRow(std::shared_ptr<OpenFile> file, int extension, std::size_t row)
      : file_(std::move(file)), extension_(extension), row_(row) {}

  [[nodiscard]] std::string text(const std::string& field) const;
  [[nodiscard]] std::optional<double> number(const std::string& field) const;
  /// Null if it is empty.
  [[nodiscard]] std::shared_ptr<ArrayFile> list(const std::string& field) const;
  /// It refuses a URL, and a file that is not in the AOT file's folder.
  [[nodiscard]] StoredImage image(const std::string& field) const;

 private:
  /// Moves to the table. 0 if it has no such column.
  [[nodiscard]] int column(std::string field) const;

  std::shared_ptr<OpenFile> file_;
  int extension_ = 0;
  std::size_t row_ = 0;
};

class AotReader {
 public:
  /// Refuses a file that is no AOT file, is truncated, or is past the limits above.
  explicit AotReader(const std::filesystem::path& path);

  /// Whether `tau0 export` wrote it.
  [[nodiscard]] bool is_export() const;
  [[nodiscard]] std::vector<StoredRow> rows(const std::string& table) const;
  /// By its UID, or by a reference to it.
  [[nodiscard]] StoredRow row(const std::string& table, const std::string& uid) const;

 private:
  std::shared_ptr<OpenFile> file_;
};

}  // namespace tau0::aot
