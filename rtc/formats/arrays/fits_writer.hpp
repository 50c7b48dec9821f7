// Writes an f32 image to a FITS file, a part at a time. The file appears only on `commit`.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/arrays/output.hpp"

namespace tau0 {

class FitsWriter {
 public:
  /// `content` says in a few words what the array is.
  FitsWriter(const std::filesystem::path& path, const Shape& shape, const std::string& content);
  ~FitsWriter();

  void append(std::span<const float> values);
  /// Only once all values have been appended.
  void commit();

 private:
  struct Handle;
  void check(int status) const;

  PendingFile pending_;
  std::unique_ptr<Handle> handle_;
  std::size_t written_ = 0;
};

void write_fits(const std::filesystem::path& path, const Shape& shape, const std::string& content,
                std::span<const float> values);

}  // namespace tau0
