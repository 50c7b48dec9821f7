// A BMP picture, through stb_image.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/decoder/picture_stack.hpp"

#ifdef TAU0_HAS_STB
#include <stb_image.h>
#endif

namespace tau0 {

#ifdef TAU0_HAS_STB
namespace {

/// A file as stb_image reads it. That takes zeros for what lies past the end, so the end is noted here.
struct BmpStream {
  const InputFile* file = nullptr;
  std::size_t offset = 0;
  bool has_run_out = false;
};

constexpr stbi_io_callbacks bmp_callbacks{
    .read =
        [](void* context, char* bytes, int most) {
          auto& stream = *static_cast<BmpStream*>(context);
          const std::string found = stream.file->bytes_at(stream.offset, static_cast<std::size_t>(most));
          stream.offset += found.copy(bytes, found.size());
          stream.has_run_out |= found.empty();
          return static_cast<int>(found.size());
        },
    .skip = [](void* context,
               int count) { static_cast<BmpStream*>(context)->offset += static_cast<std::size_t>(count); },
    .eof = [](void* context) { return static_cast<BmpStream*>(context)->has_run_out ? 1 : 0; }};

class BmpReader final : public PictureStack {
 public:
  explicit BmpReader(InputFile file) : PictureStack(file.name(), file.path()), file_(std::move(file)) {
    const std::string start = file_.bytes_at(0, 1 << 12);
    int width = 0;
    int height = 0;
    int channels = 0;
    const int is_read = stbi_info_from_memory(reinterpret_cast<const stbi_uc*>(start.data()),
                                              static_cast<int>(start.size()), &width, &height, &channels);
    if (is_read == 0) refuse_header();
    // The height is negative if the top row is stored first.
    const Shape size{static_cast<std::size_t>(std::abs(std::int64_t{height})), static_cast<std::uint32_t>(width)};
    set_layout({size[0], size[1], channels == 4 ? 4U : 3U, {"u1"}}, size);
    if (size_of(size) / 8 > file_.size()) refuse_truncated(name());
  }

 private:
  [[noreturn]] void refuse_header() const {
    throw InputError(name() + " is a BMP picture that is compressed or damaged",
                     "save it without compression, or as PNG");
  }

  void unpack(std::size_t /*picture*/, std::span<std::byte> samples) override {
    BmpStream stream{&file_};
    int width = 0;
    int height = 0;
    const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
        stbi_load_from_callbacks(&bmp_callbacks, &stream, &width, &height, nullptr,
                                 static_cast<int>(layout().channels)),
        stbi_image_free);
    if (stream.has_run_out) refuse_truncated(name());
    if (!pixels || Shape{static_cast<std::size_t>(height), static_cast<std::size_t>(width)} != shape()) refuse_header();
    std::memcpy(samples.data(), pixels.get(), samples.size());
  }

  InputFile file_;
};

}  // namespace

std::unique_ptr<ArrayFile> open_bmp(InputFile file) {
  return std::make_unique<BmpReader>(std::move(file));
}

#else

std::unique_ptr<ArrayFile> open_bmp(InputFile file) {
  throw InputError(file.name() + " is a BMP picture, but this tau0 was built without stb_image, which reads those",
                   "save it as PNG or TIFF");
}

#endif

}  // namespace tau0
