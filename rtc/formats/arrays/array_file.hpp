// An array in a file of any format, read a part at a time and always in row-major order. Whatever is wrong with the
// file is an InputError that names it.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rtc/model/kinds.hpp"

namespace tau0 {

/// Slowest axis first, as in numpy.
using Shape = std::vector<std::size_t>;

std::size_t size_of(const Shape& shape);
/// Without its axes of length 1.
Shape squeezed(Shape shape);
/// "240 × 240".
std::string describe(const Shape& shape);
/// "[17, 3]": where a row-major index lies.
std::string describe_position(const Shape& shape, std::size_t index);

/// "a.fits[1]" gives "a.fits" and "1".
std::pair<std::string, std::string> split_extension(const std::string& name);

class ArrayFile {
 public:
  /// `name` may end in [NUMBER] or [NAME] to pick one of several arrays, and is relative to `folder`. The format is
  /// told by the content. A file too short for its header's shape is refused here.
  static std::unique_ptr<ArrayFile> open(const std::string& name, const std::filesystem::path& folder = {});
  /// Likewise, for a file whose name is not where it lies, such as an upload.
  static std::unique_ptr<ArrayFile> open_as(const std::string& name, const std::filesystem::path& path);

  virtual ~ArrayFile() = default;
  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  [[nodiscard]] const Shape& shape() const noexcept { return shape_; }
  /// Whether reading a part takes as much memory as reading all.
  [[nodiscard]] bool is_column_major() const noexcept { return is_column_major_; }
  /// The file's own type, if that is an integer type that cameras send.
  [[nodiscard]] virtual std::optional<PixelType> camera_type() const { return std::nullopt; }
  /// For a message about the wrong shape: how else the file might have been meant.
  [[nodiscard]] virtual std::string shape_hint() const { return {}; }

  /// Says that it will be read as frames of this shape, or of any height × width if that is empty. Call it before
  /// shape(): a MATLAB stack along the last axis now has that axis first, and one that is ambiguous is refused.
  virtual void expect_frames(const Shape& /*frame*/) {}

  /// Fills `values` from element `first` on. What is too large for a float becomes infinite.
  void read(std::size_t first, std::span<float> values);
  void read(std::size_t first, std::span<double> values);
  /// Likewise, but a column-major matrix reads as its transpose, which takes no memory.
  void read_as_stored(std::size_t first, std::span<double> values) { read_stored(first, values); }
  template <class T>
  std::vector<T> read_all() {
    std::vector<T> values(size_of(shape_));
    read(0, std::span(values));
    return values;
  }

 protected:
  ArrayFile(std::string name, std::filesystem::path path) : name_(std::move(name)), path_(std::move(path)) {}
  /// Refuses an empty array, one of too many axes, or one whose size overflows.
  void set_shape(Shape shape, bool is_column_major);

 private:
  /// In the file's own order.
  virtual void read_stored(std::size_t first, std::span<double> values) = 0;
  /// Likewise, if they need no conversion. Else false.
  virtual bool read_stored_floats(std::size_t /*first*/, std::span<float> /*values*/) { return false; }
  template <class T>
  void read_as(std::size_t first, std::span<T> values);
  template <class T>
  void read_reordered(std::span<T> all);

  std::string name_;
  std::filesystem::path path_;
  Shape shape_;
  bool is_column_major_ = false;
  std::vector<double> reordered_;  ///< The whole of a column-major array, once a part of it has been asked for.
};

}  // namespace tau0
