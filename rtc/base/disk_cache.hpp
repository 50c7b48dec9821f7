// Keeps matrices that took long to compute, in $XDG_CACHE_HOME/tau0/matrices (by default ~/.cache/tau0/matrices).
// Any number of processes and threads may use it at once. Not for a real-time thread.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct XXH3_state_s;

namespace tau0 {

/// Past this, the entries that were used longest ago are removed.
constexpr std::size_t disk_cache_bytes = 2'000'000'000;

/// A hash of all that an entry depends on, which includes the version of the code that computes it.
class CacheKey {
 public:
  /// `kind` begins the file's name.
  explicit CacheKey(std::string_view kind);
  CacheKey(const CacheKey& other);
  CacheKey& operator=(const CacheKey&) = delete;
  ~CacheKey();

  /// The parts are hashed as one stream, so add the size of a part whose size varies.
  CacheKey& add(std::span<const std::byte> bytes);
  [[nodiscard]] std::string name() const;

 private:
  std::string kind_;
  XXH3_state_s* state_;
};

/// Nothing if the entry is missing or damaged.
std::optional<std::vector<std::byte>> read_cached(const CacheKey& key);
/// Whole or not at all. The first failure is a warning, and none is an error.
void write_cached(const CacheKey& key, std::span<const std::byte> bytes);

}  // namespace tau0
