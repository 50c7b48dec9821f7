// A site's camera and DM, for tests/python/isio_streams.py. It uses ImageStreamIO alone, and nothing of tau0's.
#if __has_include(<ImageStreamIO/ImageStreamIO.h>)  // The linter reads this file in any case.

#include <ImageStreamIO/ImageStreamIO.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>

namespace {

void* begin_write(IMAGE* image) {
  image->md->write = 1;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return image->array.UI8 + ImageStreamIO_writeIndex(image) * image->md->imdatamemsize / ImageStreamIO_nbSlices(image);
}

void end_write(IMAGE* image) {
  image->md->cnt1 = ImageStreamIO_writeIndex(image);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  ImageStreamIO_UpdateIm(image);
}

}  // namespace

extern "C" {

IMAGE* peer_create(const char* name, int axes, std::uint32_t* size, std::uint8_t type, std::uint32_t history) {
  auto image = std::make_unique<IMAGE>();
  const std::uint64_t kind = axes == 3 ? CIRCULAR_BUFFER | ZAXIS_TEMPORAL : MATH_DATA;
  const errno_t status =
      ImageStreamIO_createIm_gpu(image.get(), name, axes, size, type, -1, 1, IMAGE_NB_SEMAPHORE, 4, kind, history);
  return status == IMAGESTREAMIO_SUCCESS ? image.release() : nullptr;
}

IMAGE* peer_open(const char* name) {
  auto image = std::make_unique<IMAGE>();
  return ImageStreamIO_openIm(image.get(), name) == IMAGESTREAMIO_SUCCESS ? image.release() : nullptr;
}

void peer_close(IMAGE* image) {
  ImageStreamIO_closeIm(std::unique_ptr<IMAGE>(image).get());
}

/// Its sizes, with 0 for an axis that it lacks; its type; cnt0; and the frame number in its trace.
void peer_describe(IMAGE* image, std::uint64_t* words) {
  std::copy_n(image->md->size, 3, words);
  words[3] = image->md->datatype;
  words[4] = image->md->cnt0;
  words[5] = image->streamproctrace->cnt0;
}

void peer_write(IMAGE* image, const void* values, std::size_t bytes, std::int64_t skipped) {
  std::memcpy(begin_write(image), values, bytes);
  image->md->cnt0 += static_cast<std::uint64_t>(skipped);
  end_write(image);
}

/// Counts a frame, but leaves `write` set.
void peer_write_unfinished(IMAGE* image) {
  begin_write(image);
  ++image->md->cnt0;
}

/// Frames of f32 that each hold their own cnt0, from the last cell to the first, at uneven intervals.
void peer_flood(IMAGE* image, int frames) {
  const std::uint64_t cells = image->md->nelement / ImageStreamIO_nbSlices(image);
  for (int frame = 0; frame < frames; ++frame) {
    volatile float* values = static_cast<float*>(begin_write(image));
    const auto value = static_cast<float>(image->md->cnt0 + 1);
    for (std::uint64_t cell = cells; cell-- > 0;) values[cell] = value;
    end_write(image);
    if (frame % 8 == 0) usleep(1);
  }
}

/// Copies the last slice, after a post to semaphore 0 if `limit_s` is above 0. False if none came.
bool peer_read(IMAGE* image, void* values, int limit_s) {
  const timespec until{time(nullptr) + limit_s, 0};
  if (limit_s > 0 && ImageStreamIO_semtimedwait(image, 0, &until) != 0) return false;
  const std::uint64_t bytes = image->md->imdatamemsize / ImageStreamIO_nbSlices(image);
  std::memcpy(values, image->array.UI8 + ImageStreamIO_readLastWroteIndex(image) * bytes, bytes);
  return true;
}

/// Copies one entry of the stream's own history, which `ImageStreamIO_UpdateIm` keeps.
void peer_recall(IMAGE* image, std::uint64_t count, void* values) {
  const std::uint64_t bytes = image->md->imdatamemsize;
  std::memcpy(values, static_cast<const char*>(image->CBimdata) + count % image->md->CBsize * bytes, bytes);
}
}

#endif
