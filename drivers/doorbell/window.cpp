#include "drivers/doorbell/window.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <optional>

#include "rtc/base/device_code.hpp"
#include "rtc/base/error.hpp"

namespace tau0::doorbell {
namespace {

std::size_t page_bytes() noexcept {
  return static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

std::optional<std::size_t> hex_number_in(const std::filesystem::path& file, std::size_t line = 0) {
  std::ifstream text(file);
  for (std::string skipped; line > 0; --line) std::getline(text, skipped);
  std::size_t number = 0;
  return text >> std::hex >> number ? std::optional(number) : std::nullopt;
}

/// A mapping starts at a page, but a small window need not.
struct Extent {
  std::size_t page_offset = 0;
  std::optional<std::size_t> size;
};

/// Only a UIO device tells, in sysfs.
Extent extent_of_map(dev_t device, unsigned map) {
  const std::filesystem::path folder = fmt::format("/sys/dev/char/{}:{}/maps/map{}", major(device), minor(device), map);
  Extent extent{hex_number_in(folder / "offset").value_or(0), hex_number_in(folder / "size")};
  if (extent.size) *extent.size -= std::min(extent.page_offset, *extent.size);
  return extent;
}

/// Line N of the file "resource" starts with the address of resourceN.
std::size_t page_offset_of_resource(const std::filesystem::path& path) {
  constexpr std::string_view stem = "resource";
  const std::filesystem::path file = canonical(path);
  const std::string name = file.filename();
  if (!name.starts_with(stem) || name.size() == stem.size()) return 0;
  return hex_number_in(file.parent_path() / stem, static_cast<std::size_t>(name[stem.size()] - '0')).value_or(0) %
         page_bytes();
}

struct flock lock_on(unsigned map, std::size_t offset, std::size_t bytes) noexcept {
  constexpr int offset_bits = 40;  // The maps of one device share its file.
  return {.l_type = F_WRLCK,
          .l_whence = SEEK_SET,
          .l_start = static_cast<off_t>(std::size_t{map} << offset_bits | offset),
          .l_len = static_cast<off_t>(bytes)};
}

}  // namespace

Window::Window(const std::string& name, std::size_t offset, std::size_t bytes)
    : name_(name), offset_(offset), bytes_(bytes) {
  std::string path = name;
  if (const std::size_t size = name.size();
      size > 3 && name[size - 3] == '[' && std::isdigit(name[size - 2]) != 0 && name.back() == ']') {
    map_ = static_cast<unsigned>(name[size - 2] - '0');
    path.resize(size - 3);
  }
  file_ = FileDescriptor(open(path.c_str(), O_RDWR | O_SYNC | O_CLOEXEC | O_NOCTTY));
  if (!file_) {
    const int failure = errno;
    throw InputError(fmt::format("cannot open {}: {}", path, system_message(failure)),
                     failure == ENOENT
                         ? "check that the card is there and its driver loaded; to try without one, make a "
                           "file with truncate -s 1M"
                         : "give this user access to it, with a udev rule or chmod");
  }
  struct stat status {};
  struct statfs system {};
  fstat(file_.get(), &status);
  fstatfs(file_.get(), &system);
  const bool is_device = S_ISCHR(status.st_mode);
  if (!is_device && (map_ != 0 || !S_ISREG(status.st_mode))) {
    throw InputError(fmt::format("{} is no {}", path, map_ != 0 ? "UIO device, so it has no maps" : "device or file"));
  }
  is_plain_file_ = !is_device && system.f_type != SYSFS_MAGIC;
  const auto [page_offset, size] =
      is_device ? extent_of_map(status.st_rdev, map_)
                : Extent{is_plain_file_ ? 0 : page_offset_of_resource(path), static_cast<std::size_t>(status.st_size)};
  page_offset_ = page_offset;
  if (size && offset + bytes > *size) {
    throw InputError(fmt::format("{} has {} bytes, but {} are needed at {:#x}", name, *size, bytes, offset),
                     R"(check "doorbell.offset" and "doorbell.buffer_offset")");
  }
  // From the window's start, since UIO takes mmap's offset as the number of the map.
  const std::size_t length = round_up(page_offset + offset + bytes, page_bytes());
  void* start =
      mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), static_cast<off_t>(map_ * page_bytes()));
  if (start == MAP_FAILED) {
    throw InputError(fmt::format("cannot map {}: {}", describe(), system_message(errno)),
                     is_device ? "check the offsets against its size; /sys/class/uio lists a UIO device's maps"
                               : "a kernel in lockdown maps no PCI resource; use UIO");
  }
  mapping_ = Pages::adopt({static_cast<std::byte*>(start), length});
}

std::span<std::byte> Window::pages() const noexcept {
  return mapping_.bytes().subspan((page_offset_ + offset_) / page_bytes() * page_bytes());
}

bool Window::looks_like_data_file() const noexcept {
  std::array<char, 64> start{};
  const ssize_t size = is_plain_file_ ? pread(file_.get(), start.data(), start.size(), 0) : 0;
  return size > static_cast<ssize_t>(bytes_) && std::count(start.begin(), start.begin() + size, '\0') <= size / 16;
}

std::string Window::describe() const {
  return fmt::format("the {} bytes at {:#x} of {}", bytes_, offset_, name_);
}

void Window::claim() const {
  struct flock lock = lock_on(map_, offset_, bytes_);
  if (fcntl(file_.get(), F_OFD_SETLK, &lock) == 0) return;
  throw InputError(describe() + " are in use",
                   "no register or buffer may overlap another; or stop the other controller");
}

bool Window::is_claimed() const noexcept {
  struct flock lock = lock_on(map_, offset_, bytes_);
  return fcntl(file_.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

}  // namespace tau0::doorbell
