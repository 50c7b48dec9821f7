#include "rtc/base/disk_cache.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <fstream>

#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/file_descriptor.hpp"

namespace tau0 {
namespace {

namespace fs = std::filesystem;

/// Empty if neither variable has an absolute path.
fs::path cache_folder() {
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", "tau0"}, {"HOME", ".cache/tau0"}}) {
    const char* base = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): nothing changes these.
    if (base != nullptr && *base == '/') return fs::path(base) / below / "matrices";
  }
  return {};
}

/// What is read from it moves a mirror, so nobody else may write there.
bool is_private(const fs::path& folder) {
  struct stat status {};
  return stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

fs::path make_cache_folder() {
  fs::path folder = cache_folder();
  if (folder.empty()) throw Error("neither XDG_CACHE_HOME nor HOME names a folder");
  std::error_code failure;
  create_directories(folder.parent_path(), failure);
  if (failure || (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST))
    throw Error(fmt::format("cannot make {}: {}", folder.string(), system_message(failure ? failure.value() : errno)));
  if (!is_private(folder)) throw Error(folder.string() + " is not a folder that only this user can write in");
  return folder;
}

/// An entry is this, and then its bytes. The name is part of it, so that an entry is good for its own key alone.
XXH64_hash_t checksum_of(const std::string& name, std::span<const std::byte> bytes) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), XXH3_64bits(name.data(), name.size()));
}

/// Reading an entry renews its time. What a crash left half written ages like any entry.
void make_room(const fs::path& folder, std::uintmax_t needed) {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  std::error_code failure;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::uintmax_t size = entry.file_size(failure);
    if (!failure) entries.emplace_back(entry.last_write_time(failure), size, entry.path());
  }
  std::ranges::sort(entries, std::greater());
  for (const auto& [time, size, path] : entries) {
    needed += size;
    if (needed > disk_cache_bytes) remove(path, failure);
  }
}

void write_entry(const fs::path& path, std::span<const std::byte> bytes) {
  std::string partial = path.string() + ".partial-XXXXXX";
  const FileDescriptor file(mkostemp(partial.data(), O_CLOEXEC));
  const auto put = [&](std::span<const std::byte> rest) {
    while (!rest.empty()) {
      const ssize_t size = write(file.get(), rest.data(), rest.size());
      if (size < 0 && errno != EINTR) return false;
      rest = rest.subspan(size > 0 ? static_cast<std::size_t>(size) : 0);
    }
    return true;
  };
  const XXH64_hash_t checksum = checksum_of(path.filename(), bytes);
  if (file && put(std::as_bytes(std::span(&checksum, 1))) && put(bytes) && rename(partial.c_str(), path.c_str()) == 0)
    return;
  const int cause = errno;
  if (file) unlink(partial.c_str());
  throw Error(fmt::format("cannot write in {}: {}", path.parent_path().string(), system_message(cause)));
}

}  // namespace

CacheKey::CacheKey(std::string_view kind) : kind_(kind), state_(XXH3_createState()) {
  if (state_ == nullptr) throw std::bad_alloc();
  XXH3_128bits_reset(state_);
}

CacheKey::CacheKey(const CacheKey& other) : CacheKey(other.kind_) {
  XXH3_copyState(state_, other.state_);
}

CacheKey::~CacheKey() {
  XXH3_freeState(state_);
}

CacheKey& CacheKey::add(std::span<const std::byte> bytes) {
  XXH3_128bits_update(state_, bytes.data(), bytes.size());
  return *this;
}

std::string CacheKey::name() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_);
  return fmt::format("{}-{:016x}{:016x}", kind_, hash.high64, hash.low64);
}

std::optional<std::vector<std::byte>> read_cached(const CacheKey& key) {
  const fs::path path = cache_folder() / key.name();
  std::error_code failure;
  const std::uintmax_t size = file_size(path, failure);
  XXH64_hash_t checksum = 0;
  if (failure || size < sizeof checksum || size > disk_cache_bytes || !is_private(path.parent_path())) return {};
  std::vector<std::byte> bytes(size - sizeof checksum);
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(&checksum), sizeof checksum);
  file.read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(bytes.size()));
  if (!file || checksum != checksum_of(key.name(), bytes)) return {};
  last_write_time(path, fs::file_time_type::clock::now(), failure);
  return bytes;
}

void write_cached(const CacheKey& key, std::span<const std::byte> bytes) {
  try {
    const std::size_t size = sizeof(XXH64_hash_t) + bytes.size();
    if (size > disk_cache_bytes)
      throw Error(
          fmt::format("it has {} MB, and the cache holds {} MB", size / 1'000'000, disk_cache_bytes / 1'000'000));
    const fs::path folder = make_cache_folder();
    make_room(folder, size);
    write_entry(folder / key.name(), bytes);
  } catch (const std::runtime_error& error) {
    static std::atomic_flag has_warned;
    if (!has_warned.test_and_set())
      tell(fmt::format("warning: a matrix is not cached, so the next start computes it again: {}", error.what()));
  }
}

}  // namespace tau0
