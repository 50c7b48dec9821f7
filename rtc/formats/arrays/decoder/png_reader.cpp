// A PNG picture's stored values, through libpng: neither scaled nor corrected for gamma.
#include <png.h>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/decoder/picture_stack.hpp"

namespace tau0 {
namespace {

class PngReader final : public PictureStack {
 public:
  explicit PngReader(InputFile file) : PictureStack(file.name(), file.path()), file_(std::move(file)) {
    // libpng would give the first picture, and say nothing of the others.
    const std::string start = file_.bytes_at(0, 1 << 16);
    if (start.find(std::string("\0\0\0\10acTL", 8)) < start.find("IDAT"))
      throw InputError(name() + " is an animated PNG, but needs to be one picture", "save a stack as TIFF");
    if (png_.info == nullptr) throw std::bad_alloc();
    png_structp png = png_.reader;
    // libpng allows these two to throw.
    png_set_error_fn(
        png, this,
        [](png_structp own, const char* cause) {
          refuse_damaged(static_cast<PngReader*>(png_get_error_ptr(own))->name(), cause);
        },
        nullptr);
    png_set_read_fn(png, this, [](png_structp own, png_bytep bytes, std::size_t count) {
      static_cast<PngReader*>(png_get_io_ptr(own))->read_next(std::as_writable_bytes(std::span(bytes, count)));
    });
    png_set_user_limits(png, max_piece_bytes / 8, PNG_UINT_31_MAX);
    png_read_info(png, png_.info);
    if (png_get_color_type(png, png_.info) == PNG_COLOR_TYPE_PALETTE) png_set_palette_to_rgb(png);
    png_set_packing(png);
    passes_ = png_set_interlace_handling(png);
    png_read_update_info(png, png_.info);
    const Shape size{png_get_image_height(png, png_.info), png_get_image_width(png, png_.info)};
    const Encoding encoding{.type = png_get_bit_depth(png, png_.info) == 16 ? "u2" : "u1", .is_big_endian = true};
    set_layout({size[0], size[1], png_get_channels(png, png_.info), encoding}, size);
  }

 private:
  struct Handles {
    png_structp reader = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
    png_infop info = png_create_info_struct(reader);
    ~Handles() { png_destroy_read_struct(&reader, &info, nullptr); }
  };

  void read_next(std::span<std::byte> bytes) {
    if (bytes.size() > file_.size() - offset_) refuse_truncated(name());
    file_.read(offset_, bytes);
    offset_ += bytes.size();
  }

  void unpack(std::size_t /*picture*/, std::span<std::byte> samples) override {
    for (int pass = 0; pass < passes_; ++pass) {
      for (std::size_t at = 0; at < samples.size(); at += layout().row_bytes())
        png_read_row(png_.reader, reinterpret_cast<png_bytep>(&samples[at]), nullptr);
    }
    png_read_end(png_.reader, nullptr);
  }

  InputFile file_;
  std::size_t offset_ = 0;
  Handles png_;
  int passes_ = 1;
};

}  // namespace

std::unique_ptr<ArrayFile> open_png(InputFile file) {
  return std::make_unique<PngReader>(std::move(file));
}

}  // namespace tau0
