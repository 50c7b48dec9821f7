// A temporary folder for a test's files, written without the product's own writers where that matters.
#pragma once

#include <string>
#include <vector>

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/arrays/output.hpp"

namespace tau0::testing {

std::string read_text(const std::filesystem::path& path);

/// A .npy file's bytes. `shape` is as Python prints it.
std::string npy_bytes(const std::string& type, const std::string& shape, const std::string& data,
                      bool fortran_order = false);

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

class Scratch {
 public:
  [[nodiscard]] std::string operator/(const std::string& name) const { return folder_.path() / name; }
  // NOLINTBEGIN(*-nodiscard): these return the file's path, which not every caller needs.
  std::string write(const std::string& name, const std::string& bytes) const;
  /// As .npy. The values repeat to fill the shape.
  std::string write_array(const std::string& name, const Shape& shape, const std::vector<double>& values) const;
  // NOLINTEND(*-nodiscard)

 private:
  TemporaryFolder folder_;
};

/// The text with the first `from` replaced, which must be there.
std::string replaced(std::string text, const std::string& from, const std::string& to);

}  // namespace tau0::testing
