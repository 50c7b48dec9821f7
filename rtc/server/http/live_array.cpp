#include "rtc/server/http/live_array.hpp"

#include <fmt/format.h>

#include "rtc/base/device_code.hpp"
#include "rtc/base/error.hpp"

namespace tau0::control {
namespace {

std::string npy_header(const Shape& shape) {
  constexpr std::size_t preamble = 10;
  std::string text =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({},), }}", fmt::join(shape, ", "));
  text.resize(round_up<std::size_t>(preamble + text.size() + 1, 64) - preamble - 1, ' ');
  text += '\n';
  return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(text.size()) + '\0' + text;
}

}  // namespace

LiveArray::LiveArray(const System& system, std::shared_ptr<const Parameters> parameters, const LiveKey& key)
    : parameters_(std::move(parameters)) {
  if (key.row->storage == Storage::none || key.row->is_number())
    throw InputError(key.text() + " is not an array", "the status has its value");
  if (key.row->storage == Storage::matrix) {
    row_.resize(system.slope_count());
  } else {
    values_ = key.values(system, *parameters_);
    if (values_.empty()) throw InputError(key.text() + " is not set");
  }
  shape_ = key.shape(system, values_.size());
  header_ = npy_header(shape_);
}

std::span<const std::byte> LiveArray::part_at(std::size_t offset) {
  if (offset < header_.size()) return std::as_bytes(std::span(header_)).subspan(offset);
  offset -= header_.size();
  if (!values_.empty()) return std::as_bytes(values_).subspan(offset);
  const std::size_t row_bytes = row_.size() * sizeof(float);
  return std::as_bytes(parameters_->matrix->rows(offset / row_bytes, row_)).subspan(offset % row_bytes);
}

}  // namespace tau0::control
