#include "rtc/server/guardian/state_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "rtc/base/clock.hpp"
#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/stop_signal.hpp"

namespace tau0::guardian {
namespace {

constexpr off_t sender_byte = 0;
constexpr off_t controller_byte = 1;
// A controller that was killed just now keeps its locks until its memory is freed.
constexpr std::int64_t dying_time_ns = ns_per_s;
// By then somebody may well have reset the mirror, or driven it with another program.
constexpr std::int64_t stale_after_ns = 3600 * ns_per_s;

struct flock lock_on(off_t byte) noexcept {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

bool try_lock(const FileDescriptor& file, int operation, off_t byte) noexcept {
  struct flock lock = lock_on(byte);
  return fcntl(file.get(), operation, &lock) == 0;
}

bool is_locked(const FileDescriptor& file, off_t byte) noexcept {
  struct flock lock = lock_on(byte);
  return fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

struct stat status_of(const FileDescriptor& file) noexcept {
  struct stat status {};
  fstat(file.get(), &status);
  return status;
}

/// Nothing if it is not there. Anybody can put a file into /dev/shm, so only one that is this user's alone will do.
FileDescriptor open_private(const std::string& path, int flags) {
  FileDescriptor file(open(path.c_str(), flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR));
  if (!file && errno == ENOENT && (flags & O_CREAT) == 0) return file;
  if (!file) throw Error(fmt::format("cannot open {}: {}", path, system_message(errno)));
  const struct stat status = status_of(file);
  if (!S_ISREG(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0 ||
      status.st_nlink > 1)
    throw Error(path + " is not private to this user; remove it");
  return file;
}

/// 0, or the errno. Room is reserved now, because a full /dev/shm would otherwise show as SIGBUS in the loop.
int fill_with_zeros(const FileDescriptor& file, std::size_t actuators) noexcept {
  if (ftruncate(file.get(), 0) != 0) return errno;
  return posix_fallocate(file.get(), 0, static_cast<off_t>(MirrorState::bytes_for(actuators)));
}

/// False if the file is that of a controller that runs.
bool wait_for_guardian(const std::string& path, const FileDescriptor& file) {
  WakingTime waited;
  for (bool has_told = false; is_locked(file, sender_byte); nap_ns(2 * ns_per_ms)) {
    if (is_locked(file, controller_byte)) {
      if (waited.add_ns() > dying_time_ns) return false;
      continue;
    }
    if (is_stop_requested()) throw InputError("stopped while an earlier controller's guardian parks the mirrors");
    if (!std::exchange(has_told, true))
      tell(fmt::format("waiting for an earlier controller's guardian to park the mirror of {}", path));
  }
  return true;
}

}  // namespace

std::string state_path(const std::string& identity) {
  return fmt::format("/dev/shm/tau0.{}@{}", identity, geteuid());  // No shm:// name has an @.
}

std::optional<std::vector<float>> read_left_command(const std::string& path, std::size_t actuators) {
  const FileDescriptor file = open_private(path, 0);
  if (!file || !wait_for_guardian(path, file)) return std::nullopt;
  const struct stat status = status_of(file);
  if (status.st_size == 0) return std::nullopt;
  if (static_cast<std::size_t>(status.st_size) != MirrorState::bytes_for(actuators))
    throw Error(fmt::format("{} is not for a mirror of {} actuators", path, actuators));
  const MirrorState state(file, actuators);
  if (state.command().is_blank()) return std::nullopt;
  if (std::abs(utc_ns() - to_ns(status.st_mtim)) > stale_after_ns) throw Error(path + " is more than an hour old");
  std::optional<SavedVector::Entry> last = state.command().load();
  if (!last || first_non_finite(last->values) < actuators) throw Error(path + " is damaged");
  return std::move(last->values);
}

FileDescriptor claim_state_file(const std::string& path, std::size_t actuators) {
  for (;;) {
    FileDescriptor file = open_private(path, O_CREAT);
    // A process's own lock, unlike an open file's, is not passed on to its child.
    if (!try_lock(file, F_SETLK, controller_byte) || !try_lock(file, F_OFD_SETLK, sender_byte)) {
      if (errno != EAGAIN && errno != EACCES)
        throw Error(fmt::format("cannot lock {}: {}", path, system_message(errno)));
      throw InputError("another controller sends to this mirror", "stop that one, or give each a sink of its own");
    }
    if (status_of(file).st_nlink == 0) continue;  // Its owner removed it just now.
    const int failure = fill_with_zeros(file, actuators);
    if (failure == 0) return file;
    remove_state_file(path, file);
    throw Error(fmt::format("cannot write {}: {}", path, system_message(failure)));
  }
}

FileDescriptor unnamed_state_file(std::size_t actuators) {
  FileDescriptor file(memfd_create("tau0-mirror", MFD_CLOEXEC));
  if (const int failure = file ? fill_with_zeros(file, actuators) : errno; failure != 0)
    throw Error("cannot share memory with the guardian: " + system_message(failure),
                R"(raise the limit that stands in the way, or set "safety.guardian" to false)");
  return file;
}

void refresh_state_file(const FileDescriptor& file) noexcept {
  futimens(file.get(), nullptr);
}

void remove_state_file(const std::string& path, const FileDescriptor& file) noexcept {
  if (status_of(file).st_nlink > 0) unlink(path.c_str());
}

}  // namespace tau0::guardian
