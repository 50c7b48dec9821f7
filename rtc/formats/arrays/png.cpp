#include "rtc/formats/arrays/png.hpp"

#include <fmt/core.h>
#include <png.h>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/output.hpp"

namespace tau0 {
namespace {

void write_picture(const std::filesystem::path& path, std::size_t width, std::size_t count, png_uint_32 format,
                   const void* pixels) {
  if (width == 0 || count == 0 || count % width != 0)
    throw Error(fmt::format("cannot write {}: {} pixels do not make rows of {}", path.string(), count, width));
  PendingFile pending(path);
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(width),
                  .height = static_cast<png_uint_32>(count / width),
                  .format = format};
  if (png_image_write_to_file(&image, pending.path().c_str(), 0, pixels, 0, nullptr) == 0)
    throw Error(fmt::format("cannot write {}: {}", path.string(), static_cast<const char*>(image.message)));
  pending.commit();
}

}  // namespace

void write_png(const std::filesystem::path& path, std::size_t width, std::span<const std::uint8_t> grey) {
  write_picture(path, width, grey.size(), PNG_FORMAT_GRAY, grey.data());
}

void write_png(const std::filesystem::path& path, std::size_t width, std::span<const Rgb> colours) {
  static_assert(sizeof(Rgb) == 3);
  write_picture(path, width, colours.size(), PNG_FORMAT_RGB, colours.data());
}

}  // namespace tau0
