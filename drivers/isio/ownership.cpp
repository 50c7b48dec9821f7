#include "drivers/isio/ownership.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include "rtc/base/error.hpp"

namespace tau0::isio {
namespace {

constexpr off_t controller_byte = 0;
constexpr off_t owner_byte = 1;

flock lock_on(off_t byte, short type) noexcept {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

std::unique_ptr<Stream> open_as_owner(const std::string& name, std::string_view origin) {
  std::unique_ptr<Stream> stream = open_stream(name);
  if (!stream) return nullptr;
  if (stream->origin() != origin) {
    throw InputError(
        fmt::format("{} is another program's stream, so {} leaves it alone", path_of(name).string(), origin),
        "pick another name or another MILK_SHM_DIR");
  }
  if (flock lock = lock_on(owner_byte, F_WRLCK); fcntl(stream->descriptor(), F_OFD_SETLK, &lock) != 0)
    throw InputError(path_of(name).string() + " is written by another tau0", "stop that one, or pick another name");
  return stream;
}

}  // namespace

void show_controller(const Stream& stream) noexcept {
  flock lock = lock_on(controller_byte, F_RDLCK);
  fcntl(stream.descriptor(), F_OFD_SETLK, &lock);
}

bool has_controller(const Stream& stream) noexcept {
  flock lock = lock_on(controller_byte, F_WRLCK);
  return fcntl(stream.descriptor(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

std::unique_ptr<Stream> own_stream(const std::string& name, const Layout& layout, std::string_view origin,
                                   Existing existing) {
  std::unique_ptr<Stream> earlier = open_as_owner(name, origin);
  if (earlier && earlier->layout() == layout && existing == Existing::keep) return earlier;
  create_stream(name, layout, origin, earlier ? Existing::replace : Existing::keep);
  std::unique_ptr<Stream> stream = open_as_owner(name, origin);
  if (!stream || stream->layout() != layout)
    throw Error(path_of(name).string() + " is a broken link, or was replaced at once", "remove it");
  return stream;
}

}  // namespace tau0::isio
