// The cache of matrices, in the temporary folder that each test program has for it.
#include "rtc/base/disk_cache.hpp"

#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/support/testing.hpp"

namespace tau0 {
namespace {

struct EmptyCache {
  EmptyCache() { remove_all(folder); }
  ~EmptyCache() { remove_all(folder); }

  static CacheKey key_of(std::string_view text) { return CacheKey("test").add(std::as_bytes(std::span(text))); }
  [[nodiscard]] std::filesystem::path file_of(std::string_view text) const { return folder / key_of(text).name(); }

  std::filesystem::path folder = testing::variable("XDG_CACHE_HOME") + "/tau0/matrices";
  std::vector<std::byte> bytes = std::vector(100'000, std::byte{7});
};

}  // namespace

TEST_SUITE("disk_cache") {
  TEST_CASE_FIXTURE(EmptyCache, "an entry is found by its kind and its bytes, however they were divided") {
    CHECK_FALSE(read_cached(key_of("ab")));
    write_cached(key_of("ab"), bytes);
    const auto b = std::as_bytes(std::span("b", 1));
    CHECK(read_cached(key_of("a").add(b)) == bytes);
    CHECK_FALSE(read_cached(key_of("b")));
    CHECK(CacheKey("other").add(b).name() != key_of("b").name());
    CHECK(status(folder).permissions() == std::filesystem::perms::owner_all);
  }

  TEST_CASE_FIXTURE(EmptyCache, "a damaged entry is missing, until it is written again") {
    write_cached(key_of("a"), bytes);
    SUBCASE("empty") {
      resize_file(file_of("a"), 0);
    }
    SUBCASE("short") {
      resize_file(file_of("a"), bytes.size());
    }
    SUBCASE("changed") {
      std::fstream(file_of("a")).seekp(500).put(8);
    }
    SUBCASE("another key's") {
      write_cached(key_of("b"), bytes);
      rename(file_of("b"), file_of("a"));
    }
    CHECK_FALSE(read_cached(key_of("a")));
    write_cached(key_of("a"), bytes);
    CHECK(read_cached(key_of("a")) == bytes);
  }

  TEST_CASE_FIXTURE(EmptyCache, "the entry that was used longest ago makes room") {
    int hours = 3;
    for (const char* name : {"read", "unread", "large"}) {
      write_cached(key_of(name), bytes);
      if (hours == 1) resize_file(file_of(name), disk_cache_bytes - 5 * bytes.size() / 2);  // A sparse file.
      last_write_time(file_of(name), last_write_time(file_of(name)) - std::chrono::hours(hours--));
    }
    CHECK(read_cached(key_of("read")));
    write_cached(key_of("new"), bytes);
    CHECK_FALSE(exists(file_of("unread")));
    for (const char* name : {"read", "large", "new"}) CHECK(exists(file_of(name)));
  }

  TEST_CASE_FIXTURE(EmptyCache, "a folder that others can write in is not used") {
    write_cached(key_of("a"), bytes);
    permissions(folder, std::filesystem::perms::all);
    CHECK_FALSE(read_cached(key_of("a")));
    write_cached(key_of("b"), bytes);
    CHECK_FALSE(exists(file_of("b")));
  }

  TEST_CASE_FIXTURE(EmptyCache, "a write that fails throws nothing and leaves nothing") {
    write_cached(key_of("a"), bytes);
    create_directory(file_of("b"));
    CHECK_NOTHROW(write_cached(key_of("b"), bytes));
    CHECK_FALSE(read_cached(key_of("b")));
    CHECK(std::distance(std::filesystem::directory_iterator(folder), {}) == 2);
  }

  TEST_CASE_FIXTURE(EmptyCache, "threads that write one entry never see a part of it") {
    std::atomic<int> whole = 0;
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 20; ++i) {
          write_cached(key_of("a"), bytes);
          whole += read_cached(key_of("a")) == bytes ? 1 : 0;
        }
      });
    }
    threads.clear();
    CHECK(whole == 80);
  }
}

}  // namespace tau0
