// Pictures of one size as an array of grey values, unpacked one at a time and only when they are read.
#pragma once

#include "rtc/formats/arrays/decoder/decoders.hpp"

namespace tau0 {

struct PictureLayout {
  std::size_t height = 0;
  std::size_t width = 0;
  std::size_t channels = 1;  ///< Grey, grey and alpha, RGB, or RGB and alpha.
  Encoding encoding;

  [[nodiscard]] std::size_t row_bytes() const { return width * channels * encoding.item_bytes(); }
};

class PictureStack : public ArrayFile {
 public:
  [[nodiscard]] std::optional<PixelType> camera_type() const override { return layout_.encoding.camera_type(); }

 protected:
  using ArrayFile::ArrayFile;
  /// `shape` is that of all pictures together.
  void set_layout(const PictureLayout& layout, Shape shape);
  [[nodiscard]] const PictureLayout& layout() const noexcept { return layout_; }
  [[noreturn]] void refuse_colour(std::size_t pixel) const;

 private:
  /// The top row first, and each pixel's channels together.
  virtual void unpack(std::size_t picture, std::span<std::byte> samples) = 0;
  void read_stored(std::size_t first, std::span<double> values) override;
  void keep_grey();

  PictureLayout layout_;
  std::optional<std::size_t> picture_;  ///< The one in `samples_`.
  std::vector<std::byte> samples_;
};

}  // namespace tau0
