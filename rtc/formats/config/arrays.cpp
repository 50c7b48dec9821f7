#include "rtc/formats/config/arrays.hpp"

#include <fmt/format.h>

#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {
namespace {

[[noreturn]] void refuse_non_finite(const ArrayFile& file, float value, std::size_t index) {
  throw InputError(fmt::format("{} has {} at {}, but every value must be finite in f32", file.name(),
                               std::isnan(value) ? "NaN" : "infinity", describe_position(file.shape(), index)));
}

}  // namespace

bool has_shape(const ArrayFile& file, const Shape& shape) {
  return squeezed(file.shape()) == squeezed(shape);
}

void refuse_shape(const ArrayFile& file, const WantedShape& wanted, const std::string& hint) {
  const bool is_transposed = has_shape(file, {wanted.shape.rbegin(), wanted.shape.rend()});
  std::string cure = hint.empty() && is_transposed ? "it looks transposed" : hint;
  if (const std::string own = file.shape_hint(); !own.empty()) cure = cure.empty() ? own : own + "; or else " + cure;
  throw InputError(fmt::format("{} is {}, but this system needs {} ({})", file.name(), describe(file.shape()),
                               describe(wanted.shape), wanted.meaning),
                   cure);
}

void read_finite(ArrayFile& file, std::span<float> values, std::size_t first) {
  file.read(first, values);
  const std::size_t index = first_non_finite(values);
  if (index < values.size()) refuse_non_finite(file, values[index], first + index);
}

void pick_finite(const ArrayFile& file, std::span<const float> stored, std::size_t first,
                 std::span<const std::size_t> cells, std::span<float> values) {
  std::ranges::transform(cells, values.begin(), [&](std::size_t cell) { return stored[cell]; });
  const std::size_t index = first_non_finite(values);
  if (index < values.size()) refuse_non_finite(file, values[index], first + cells[index]);
}

std::unique_ptr<ArrayFile> open_array(const JsonNode& node, const WantedShape& wanted) {
  auto file = node.array();
  if (has_shape(*file, wanted.shape)) return file;
  with_context(node.where(), [&] {
    const bool is_flattened_frame = wanted.meaning == "height × width" && has_shape(*file, {size_of(wanted.shape)});
    if (!is_flattened_frame) refuse_shape(*file, wanted);
    file->expect_frames(wanted.shape);
  });
  return file;
}

std::vector<float> read_finite(const JsonNode& node, ArrayFile& file) {
  std::vector<float> values(size_of(file.shape()));
  with_context(node.where(), [&] { read_finite(file, values); });
  return values;
}

std::vector<float> read_array(const JsonNode& node, const WantedShape& wanted) {
  const auto file = open_array(node, wanted);
  with_context(node.where(),
               [&] { require_memory(sizeof(float) * static_cast<double>(size_of(wanted.shape)), file->name(), ""); });
  return read_finite(node, *file);
}

std::vector<float> read_array_or_number(const JsonNode& node, const WantedShape& wanted) {
  if (node.is_text()) return read_finite(node, *open_array(node, wanted));
  if (!node.is_number()) node.expected("one number, or the name of a file with an array");
  std::vector<float> values(size_of(wanted.shape), static_cast<float>(node.number()));
  return values;
}

}  // namespace tau0
