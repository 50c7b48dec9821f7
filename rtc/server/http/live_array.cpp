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

std::span<const float> values_of(const System& system, const Parameters& set, const LiveKey& key) {
  if (key.name == "dark") return set.sensors[key.entry].dark;
  if (key.name == "flat") return set.sensors[key.entry].flat;
  if (key.name == "reference") return set.sensors[key.entry].reference;
  if (key.name == "spot") return set.sensors[key.entry].spot;
  if (key.name == "offload.matrix") return set.laws[key.entry].offload;
  if (const auto& values = set.pseudo_open_loop.interaction; key.name == "pseudo_open_loop.interaction")
    return values ? *values : std::span<const float>();
  if (key.name == "safe_shape") return set.safety.shapes[key.entry];
  if (key.name == "sequence") return set.disturbance.sequence ? *set.disturbance.sequence : std::span<const float>();
  if (key.name != "offset" && key.name != "user_offset")
    throw InputError(key.text() + " is not an array", "the status has its value");
  return std::span(key.name == "offset" ? set.offset : set.user_offset)
      .subspan(system.first_actuator(key.entry), system.mirrors[key.entry].actuators);
}

Shape shape_of(const System& system, const LiveKey& key, std::size_t size) {
  const auto in_rows_of = [size](std::size_t columns) { return Shape{size / columns, columns}; };
  if (key.name == "sequence" || key.name == "pseudo_open_loop.interaction") return in_rows_of(system.actuator_count());
  if (key.name == "dark" || key.name == "flat") return in_rows_of(system.sensors[key.entry].width);
  if (key.name == "offload.matrix") return in_rows_of(size / system.mirrors[key.entry].actuators);
  return key.name == "spot" ? system.sensors[key.entry].spot_shape(size) : Shape{size};
}

}  // namespace

LiveArray::LiveArray(const System& system, std::shared_ptr<const Parameters> parameters, const LiveKey& key)
    : parameters_(std::move(parameters)) {
  const std::size_t actuators = parameters_->matrix->actuators();
  if (key.name == "matrix") {
    shape_ = {actuators, system.slope_count()};
    row_.resize(system.slope_count());
  } else {
    values_ = values_of(system, *parameters_, key);
    if (values_.empty()) throw InputError(key.text() + " is not set");
    shape_ = shape_of(system, key, values_.size());
  }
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
