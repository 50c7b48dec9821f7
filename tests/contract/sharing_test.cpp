// What an engine does when it has one rank's share of a loop.
#include "rtc/base/host_memory.hpp"
#include "tests/contract/engine_under_test.hpp"

namespace tau0::testing {
namespace {

struct SharedLoop : SmallLoop {
  SharedLoop() {
    parameters.mode = LoopMode::reconstruct;
    version = rig->stage(parameters);
  }

  /// Stages the same set anew, and returns the frame that the loop offers.
  std::uint64_t ask() {
    version = rig->engine().stage_scheduled(parameters);
    HostMemory::store_release(rig->words().staged_version, version);
    REQUIRE(eventually([&] { return HostMemory::load_acquire(rig->words().offered.version) == version; }));
    return HostMemory::load_acquire(rig->words().offered.frame);
  }
  void agree(std::uint64_t frame) {
    HostMemory::store_release(rig->words().agreed.frame, frame);
    HostMemory::store_release(rig->words().agreed.version, version);
  }

  std::uint64_t version;
};

TEST_CASE("a shared loop takes a set up at the frame that was agreed on") {
  if (!has_engine()) return;
  SharedLoop loop;
  Rig& rig = *loop.rig;
  const Frames frames = loop.frames();
  rig.step(frames);
  CHECK(loop.ask() == 1);
  rig.write(1, frames);
  nap_ns(20 * ns_per_ms);
  CHECK(rig.recorder.count() == 1);
  loop.agree(3);
  CHECK(rig.recorder.next().record.version == loop.version - 1);
  rig.next_number = 2;
  CHECK(rig.step(frames).record.version == loop.version - 1);
  CHECK(rig.step(frames).record.version == loop.version);
  CHECK(rig.engine().first_frame() == 3);

  CHECK(loop.ask() == 4);
  loop.agree(no_frame_yet);
  CHECK(eventually([&] { return rig.engine().has_adopted(); }));
}

TEST_CASE("a shared loop keeps to a stride, and only names a dark sensor") {
  if (!has_engine()) return;
  SharedLoop loop;
  Rig& rig = *loop.rig;
  Frames frames = loop.frames();
  std::ranges::fill(frames[1], std::byte{0});
  rig.write(0, frames);
  const Result& dark = rig.recorder.next();
  CHECK(dark.outcome() == "sent");
  CHECK(int{dark.record.verdict.sensor} == 1);

  HostMemory::store_release(rig.words().stride_mask, 1);
  for (std::uint32_t number = 1; number < 5; ++number) {
    rig.write(number, frames);
    const Result& result = rig.recorder.next();
    CHECK(result.record.frame == number);
    CHECK(result.outcome() == (number % 2 == 0 ? "sent" : "skipped"));
  }
}

}  // namespace
}  // namespace tau0::testing
