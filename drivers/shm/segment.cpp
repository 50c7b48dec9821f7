#include "drivers/shm/segment.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "rtc/base/error.hpp"
#include "rtc/base/host_memory.hpp"

namespace tau0::shm {
namespace {

constexpr std::array<char, 8> magic{'t', 'a', 'u', '0', '-', 's', 'h', 'm'};
constexpr std::uint64_t layout_version = 1;
constexpr std::size_t header_bytes = 4096;
constexpr off_t owner_lock = 0;  // The byte of the file that each role locks.
constexpr off_t writer_lock = 1;

struct Header {
  std::array<char, 8> magic;
  std::uint64_t version;
  std::uint64_t is_open;
  StreamShape shape;
};

std::string path_of(const std::string& name) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  const std::string bare = name.starts_with('/') ? name.substr(1) : name;
  if (bare.empty() || bare.size() > 200 || !std::all_of(bare.begin(), bare.end(), is_plain)) {
    throw InputError(fmt::format("\"shm://{}\" needs a name of 1 to 200 letters, digits, '-', '_' and '.'", name));
  }
  return "/tau0." + bare;
}

struct flock lock_on(off_t byte) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

bool try_lock(const FileDescriptor& file, off_t byte) {
  struct flock lock = lock_on(byte);
  return fcntl(file.get(), F_OFD_SETLK, &lock) == 0;
}

bool has_owner(const FileDescriptor& file) {
  struct flock lock = lock_on(owner_lock);
  return fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

struct stat status_of(const FileDescriptor& file) {
  struct stat status {};
  fstat(file.get(), &status);
  return status;
}

FileDescriptor claim(const std::string& name, const std::string& path) {
  for (;;) {
    FileDescriptor file(shm_open(path.c_str(), O_RDWR | O_CREAT, 0660));
    if (!file) throw InputError(fmt::format("cannot create /dev/shm{}: {}", path, system_message(errno)));
    if (!try_lock(file, owner_lock)) {
      throw InputError(fmt::format("shm://{} is in use", name),
                       "stop the other controller, or give each source and sink a name of its own");
    }
    const struct stat status = status_of(file);
    if (status.st_nlink == 0) continue;  // Its owner removed it just now.
    if (status.st_size == 0) return file;
    // Left by a crash. A camera may still be writing to it, so it is replaced and not reused.
    if (shm_unlink(path.c_str()) != 0) {
      throw InputError(fmt::format("cannot replace the stale /dev/shm{}: {}", path, system_message(errno)));
    }
  }
}

}  // namespace

OwnedSegment::OwnedSegment(const std::string& name, const StreamShape& shape, std::size_t body_bytes)
    : path_(path_of(name)), file_(claim(name, path_)) {
  try {
    // Reserved now, because a full /dev/shm would otherwise show as SIGBUS in the loop.
    const std::size_t bytes = header_bytes + body_bytes;
    if (const int failure = posix_fallocate(file_.get(), 0, static_cast<off_t>(bytes)); failure != 0) {
      throw InputError(fmt::format("cannot reserve {} bytes for shm://{}: {}", bytes, name, system_message(failure)),
                       "make /dev/shm larger (in Docker, --shm-size)");
    }
    pages_ = Pages(file_.get(), bytes);
  } catch (...) {
    shm_unlink(path_.c_str());
    throw;
  }
  Header& header = *pages_.as<Header>();
  header.magic = magic;
  header.version = layout_version;
  header.shape = shape;
}

OwnedSegment::OwnedSegment(const std::string& name, FileDescriptor file, std::size_t body_bytes)
    : path_(path_of(name)), file_(std::move(file)), pages_(file_.get(), header_bytes + body_bytes) {}

OwnedSegment::~OwnedSegment() {
  if (has_name()) shm_unlink(path_.c_str());  // Else the name may be another controller's by now.
}

bool OwnedSegment::has_name() const {
  return status_of(file_).st_nlink > 0;
}

std::string OwnedSegment::alarm() const {
  if (has_name()) return {};
  return fmt::format(
      "/dev/shm{} has been removed, so a camera or mirror that starts now cannot find it; restart the controller. "
      "systemd-logind removes such files when their user logs out, unless logind.conf has RemoveIPC=no",
      path_);
}

std::byte* OwnedSegment::body() const noexcept {
  return pages_.as<std::byte>() + header_bytes;
}

void OwnedSegment::open() noexcept {
  HostMemory::store_release(pages_.as<Header>()->is_open, 1);
}

AttachedSegment::AttachedSegment(const std::string& name, const StreamShape& shape, std::size_t body_bytes)
    : name_(name), path_(path_of(name)), shape_(shape), bytes_(header_bytes + body_bytes) {}

std::byte* AttachedSegment::body() const noexcept {
  return file_ ? pages_.as<std::byte>() + header_bytes : nullptr;
}

bool AttachedSegment::has_controller() const {
  return file_ && has_owner(file_);
}

AttachedSegment::State AttachedSegment::refresh() {
  if (has_controller()) return State::unchanged;
  file_ = {};
  pages_ = {};
  return attach() ? State::fresh : State::absent;
}

bool AttachedSegment::attach() {
  FileDescriptor file(shm_open(path_.c_str(), O_RDWR, 0));
  if (!file && errno == ENOENT) return false;
  if (!file) {
    throw InputError(fmt::format("cannot open /dev/shm{}: {}", path_, system_message(errno)),
                     "run as the controller's user");
  }
  const auto size = static_cast<std::size_t>(status_of(file).st_size);
  if (size < header_bytes || !has_owner(file)) return false;

  const Pages first_page(file.get(), header_bytes);
  Header& header = *first_page.as<Header>();
  if (HostMemory::load_acquire(header.is_open) == 0) return false;
  if (header.magic != magic || header.version != layout_version) {
    throw InputError(fmt::format("shm://{} does not have tau0's layout version {}", name_, layout_version),
                     "use the same release of tau0 on both sides");
  }
  if (header.shape != shape_ || size < bytes_) {
    throw InputError(fmt::format("the controller's shm://{} is for {}, but this side has {}", name_,
                                 header.shape.describe(), shape_.describe()),
                     "give both sides the same configuration");
  }
  if (shape_.content == StreamShape::Content::frames && !try_lock(file, writer_lock)) {
    throw InputError(fmt::format("shm://{} has a camera already", name_), "stop the other one first");
  }
  pages_ = Pages(file.get(), bytes_);
  file_ = std::move(file);
  return true;
}

}  // namespace tau0::shm
