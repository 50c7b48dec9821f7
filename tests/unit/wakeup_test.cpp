// One thread's sleep until another has something for it.
#include <doctest/doctest.h>

#include <thread>

#include "rtc/base/clock.hpp"

namespace tau0 {
namespace {

TEST_SUITE("wakeup") {
  constexpr std::int64_t day_ns = 86'400 * ns_per_s;

  TEST_CASE("earlier posts end one wait, and the next lasts its time") {
    Wakeup wakeup;
    wakeup.post();
    wakeup.post();
    wakeup.wait(day_ns);
    const std::int64_t start_ns = now_ns();
    wakeup.wait(5 * ns_per_ms);
    CHECK(now_ns() - start_ns >= 5 * ns_per_ms);
  }

  TEST_CASE("no post is lost between two threads that take turns") {
    constexpr int turns = 2000;
    Wakeup there;
    Wakeup back;
    std::atomic<int> answers = 0;
    const std::jthread other([&] {
      for (int turn = 0; turn < turns; ++turn) {
        there.wait(day_ns);
        ++answers;
        back.post();
      }
    });
    for (int turn = 1; turn <= turns; ++turn) {
      there.post();
      back.wait(day_ns);
      CHECK(answers == turn);
    }
  }
}

}  // namespace
}  // namespace tau0
