#include "rtc/formats/arrays/png.hpp"

#include <fmt/format.h>
#include <png.h>

#include "rtc/formats/arrays/output.hpp"

namespace tau0 {

void write_png(const std::filesystem::path& path, std::size_t width, std::span<const Rgb> colours) {
  static_assert(sizeof(Rgb) == 3);
  if (width == 0 || colours.empty() || colours.size() % width != 0)
    fail_to_write(path, fmt::format("{} pixels do not make rows of {}", colours.size(), width));
  PendingFile pending(path);
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(width),
                  .height = static_cast<png_uint_32>(colours.size() / width),
                  .format = PNG_FORMAT_RGB};
  if (png_image_write_to_file(&image, pending.path().c_str(), 0, colours.data(), 0, nullptr) == 0)
    fail_to_write(path, static_cast<const char*>(image.message));
  pending.commit();
}

}  // namespace tau0
