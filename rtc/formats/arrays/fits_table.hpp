// Reads the first table of a FITS file, a cell at a time. All failures are InputErrors that name the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace tau0 {

class FitsTable {
 public:
  explicit FitsTable(std::filesystem::path path);
  ~FitsTable();

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  [[nodiscard]] std::size_t rows() const noexcept { return rows_; }

  bool has(const std::string& column);
  std::int64_t whole(const std::string& column, std::size_t row);
  double number(const std::string& column, std::size_t row);
  std::string text(const std::string& column, std::size_t row);
  /// The cell must have just so many values. `type` is as a Column's: B, I, U or E.
  void read(const std::string& column, std::size_t row, char type, std::span<std::byte> values);

 private:
  struct Handle;
  void check(int status, const std::string& column = {}) const;
  void read_cell(const std::string& column, std::size_t row, int type, std::size_t count, void* to);

  std::filesystem::path path_;
  std::unique_ptr<Handle> handle_;
  std::size_t rows_ = 0;
};

}  // namespace tau0
