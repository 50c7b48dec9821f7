#include "rtc/formats/arrays/decoder/picture_stack.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "rtc/base/error.hpp"

namespace tau0 {

void PictureStack::set_layout(const PictureLayout& layout, Shape shape) {
  set_shape(std::move(shape), false);
  require_small_piece(name(), "a picture",
                      static_cast<double>(layout.height) * static_cast<double>(layout.row_bytes()));
  layout_ = layout;
  allow_more_memory(3 * layout.height * layout.row_bytes());  // A library holds it too, packed and unpacked.
}

void PictureStack::refuse_colour(std::size_t pixel) const {
  throw InputError(fmt::format("{} is in colour: its red, green and blue differ at {}, but a pixel needs one value",
                               name(), describe_position({layout_.height, layout_.width}, pixel)),
                   "save the camera's own values as grey, without a colour map");
}

void PictureStack::keep_grey() {
  const std::size_t item = layout_.encoding.item_bytes();
  const std::size_t pixel_bytes = layout_.channels * item;
  const std::vector<std::byte> first_alpha(&samples_[pixel_bytes - item], samples_.data() + pixel_bytes);
  for (std::size_t pixel = 0; pixel < layout_.height * layout_.width; ++pixel) {
    const std::byte* own = &samples_[pixel * pixel_bytes];
    if (layout_.channels >= 3 && std::memcmp(own, own + item, 2 * item) != 0) refuse_colour(pixel);
    if (layout_.channels % 2 == 0 && std::memcmp(own + pixel_bytes - item, first_alpha.data(), item) != 0) {
      throw InputError(
          fmt::format("{} is ambiguous: its transparency changes at {}, so that may be a part of the values", name(),
                      describe_position({layout_.height, layout_.width}, pixel)),
          "save it without transparency");
    }
    std::memmove(&samples_[pixel * item], own, item);
  }
}

void PictureStack::read_stored(std::size_t first, std::span<double> values) {
  const std::size_t pixels = layout_.height * layout_.width;
  while (!values.empty()) {
    if (picture_ != first / pixels) {
      picture_.reset();
      samples_.resize(layout_.height * layout_.row_bytes());
      unpack(first / pixels, samples_);
      if (layout_.channels > 1) keep_grey();
      picture_ = first / pixels;
    }
    const std::size_t count = std::min(values.size(), pixels - first % pixels);
    layout_.encoding.convert(&samples_[first % pixels * layout_.encoding.item_bytes()], values.first(count));
    values = values.subspan(count);
    first += count;
  }
}

}  // namespace tau0
