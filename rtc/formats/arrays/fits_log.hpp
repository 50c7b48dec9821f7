// A FITS binary table that grows, and is a valid file at every moment, so that a process that is killed loses only
// the rows that it had not yet appended. CFITSIO cannot promise that, so this writes the bytes itself.
//
// Room is reserved ahead, and declared as the table's heap. Rows go into that room first, and then one small write
// moves them from the heap to the table.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rtc/base/file_descriptor.hpp"
#include "rtc/formats/arrays/array_file.hpp"

namespace tau0 {

struct Column {
  std::string name;
  char type = 'K';  ///< FITS's: A for text, B, I, J, K, E, D; and U for 16 bits without a sign.
  Shape shape{1};
  std::string meaning;
};

/// Rows as they lie in the file. The caller puts each column's values in turn.
class Rows {
 public:
  void put(std::int64_t value) { put_values('K', std::as_bytes(std::span(&value, 1))); }
  void put(double value) { put_values('D', std::as_bytes(std::span(&value, 1))); }
  /// It is cut to the width, and what is not ASCII becomes a question mark.
  void put(std::string_view text, std::size_t width);
  /// From this machine's byte order.
  void put_values(char type, std::span<const std::byte> values);

  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return bytes_; }
  void clear() noexcept { bytes_.clear(); }

 private:
  std::vector<std::byte> bytes_;
};

/// All failures are Errors. After one, the file is as it was before the call.
class FitsLog {
 public:
  /// It never replaces a file. `name` is the table's.
  FitsLog(std::filesystem::path path, const std::string& name, const std::vector<Column>& columns, int format);
  /// Gives back the room that was not used.
  ~FitsLog();

  void append(const Rows& rows);
  [[nodiscard]] std::size_t data_bytes() const noexcept { return used_; }

 private:
  void check(int cause) const;
  [[nodiscard]] int write_sizes(std::size_t used, std::size_t room) const noexcept;
  void reserve(std::size_t bytes);

  std::filesystem::path path_;
  FileDescriptor file_;
  std::size_t row_bytes_ = 0;
  std::size_t header_bytes_ = 0;
  std::size_t used_ = 0;
  std::size_t room_ = 0;
};

}  // namespace tau0
