#include "rtc/formats/arrays/array_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/decoded_file.hpp"
#include "rtc/formats/arrays/fits_header.hpp"

namespace tau0 {
namespace {

constexpr std::size_t chunk_size = 1 << 15;
constexpr std::size_t most_arrays_listed = 12;

std::unique_ptr<ArrayFile> open_by_content(const std::string& name, const std::filesystem::path& path,
                                           const std::string& extension) {
  InputFile file(name, path);
  const std::string need = "a FITS, .npy, TIFF, PNG, BMP, MATLAB, HDF5 or text file";
  const std::string start = file.bytes_at(0, fits_card_bytes);
  if (starts_fits_unit(start)) return open_fits(std::move(file), extension);
  if (start.empty()) throw InputError(name + " is empty, but needs to be " + need);
  const bool is_npy = start.starts_with("\x93NUMPY");
  if (!is_npy && decoded_format_of(file)) return open_decoded(file, extension);
  refuse_foreign_format(name, start, need);
  if (!extension.empty())
    throw InputError(name + " names an extension or an array, but only FITS, TIFF, MATLAB and HDF5 files have several");
  return is_npy ? open_npy(std::move(file)) : open_text(file);
}

}  // namespace

std::size_t size_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
}

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

std::string describe(const Shape& shape) {
  if (shape.size() > 1) return fmt::format("{}", fmt::join(shape, " × "));
  return size_of(shape) == 1 ? "1 value" : fmt::format("{} values", size_of(shape));
}

std::string describe_position(const Shape& shape, std::size_t index) {
  Shape position(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) position[axis] = index % shape[axis];
  return fmt::format("[{}]", fmt::join(position, ", "));
}

std::pair<std::string, std::string> split_extension(const std::string& name) {
  const std::size_t bracket = name.rfind('[');
  if (!name.ends_with(']') || bracket == std::string::npos) return {name, ""};
  return {name.substr(0, bracket), name.substr(bracket + 1, name.size() - bracket - 2)};
}

void refuse_choice(const std::string& name, const char* fault, const char* things, std::span<const NamedArray> arrays) {
  std::vector<std::string> lines;
  for (const NamedArray& array : arrays.first(std::min(arrays.size(), most_arrays_listed)))
    lines.push_back(fmt::format("[{}] {}", excerpt(array.name, 200), array.description));
  if (arrays.size() > lines.size()) lines.push_back(fmt::format("and {} more", arrays.size() - lines.size()));
  throw InputError(fmt::format("{} {}; its {} are {}", name, fault, things, fmt::join(lines, "; ")),
                   fmt::format("pick one, as in {}[{}]", split_extension(name).first, excerpt(arrays[0].name, 200)));
}

std::unique_ptr<ArrayFile> ArrayFile::open(const std::string& name, const std::filesystem::path& folder) {
  std::error_code ignored;
  if (exists(folder / name, ignored)) return open_by_content(name, folder / name, "");
  const auto [file, extension] = split_extension(name);
  return open_by_content(name, folder / file, extension);
}

std::unique_ptr<ArrayFile> ArrayFile::open_as(const std::string& name, const std::filesystem::path& path) {
  return open_by_content(name, path, split_extension(name).second);
}

void ArrayFile::set_shape(Shape shape, bool is_column_major) {
  if (shape.size() > max_array_axes)
    throw InputError(fmt::format("{} has {} axes, but may have {}", name_, shape.size(), max_array_axes));
  double size = 1;
  for (const std::size_t length : shape) size *= static_cast<double>(length);
  if (std::ranges::count(shape, 0) > 0)
    throw InputError(fmt::format("{} is {}, so it holds no data", name_, describe(shape)));
  if (size > 0x1p56)
    throw InputError(fmt::format("{} claims to be {}, which no file can hold", name_, describe(shape)));
  is_column_major_ = is_column_major && squeezed(shape).size() > 1;
  shape_ = std::move(shape);
}

template <class T>
void ArrayFile::read_reordered(std::span<T> all) {
  Shape strides(shape_.size(), 1);
  for (std::size_t axis = shape_.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape_[axis];
  Shape position(shape_.size());
  std::size_t index = 0;
  std::vector<double> chunk;
  for (std::size_t done = 0; done < all.size(); done += chunk.size()) {
    chunk.resize(std::min(chunk_size, all.size() - done));
    read_stored(done, chunk);
    for (const double value : chunk) {
      all[index] = static_cast<T>(value);
      for (std::size_t axis = 0; axis < shape_.size(); ++axis) {  // Counts with the first axis fastest.
        index += strides[axis];
        if (++position[axis] < shape_[axis]) break;
        index -= strides[axis] * std::exchange(position[axis], 0);
      }
    }
  }
}

template <class T>
void ArrayFile::read_as(std::size_t first, std::span<T> values) {
  const auto convert = [](double value) { return static_cast<T>(value); };
  if (is_column_major_) {
    if (values.size() == size_of(shape_)) return read_reordered(values);
    if (reordered_.empty()) {
      reordered_.resize(size_of(shape_));
      read_reordered(std::span(reordered_));
    }
    std::ranges::transform(std::span(reordered_).subspan(first, values.size()), values.begin(), convert);
    return;
  }
  std::vector<double> chunk;
  for (std::size_t done = 0; done < values.size(); done += chunk.size()) {
    chunk.resize(std::min(chunk_size, values.size() - done));
    read_stored(first + done, chunk);
    std::transform(chunk.begin(), chunk.end(), &values[done], convert);
  }
}

void ArrayFile::read(std::size_t first, std::span<float> values) {
  if (is_column_major_ || !read_stored_floats(first, values)) read_as(first, values);
}

void ArrayFile::read(std::size_t first, std::span<double> values) {
  read_as(first, values);
}

}  // namespace tau0
