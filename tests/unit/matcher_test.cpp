// The root's matching of the ranks' results, with a scripted clock and messages that never leave the process.
#include "rtc/server/ranks/matcher.hpp"

#include <fmt/format.h>

#include "rtc/base/clock.hpp"
#include "rtc/model/system.hpp"
#include "rtc/server/ranks/loopback.hpp"
#include "rtc/server/ranks/swap_coordinator.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

using cluster::Tag;
using Endings = std::vector<std::string>;

constexpr std::int64_t matching_timeout_ns = 1000;

/// Each end of a line to the root makes its slots with `speaker` set to that line's other rank.
class OneRoom final : public cluster::World {
 public:
  [[nodiscard]] unsigned rank() const noexcept override { return 0; }
  [[nodiscard]] unsigned size() const noexcept override { return 2; }
  cluster::Slot& make_slot(unsigned peer, Tag tag, std::size_t bytes) override {
    return loopback_.make_slot(static_cast<int>(peer + speaker) * static_cast<int>(Tag::count) + static_cast<int>(tag),
                               bytes);
  }
  void keep(std::shared_ptr<void> /*owner*/) override {}
  void open_channel() noexcept override {}
  void progress() noexcept override {}
  void finalize() noexcept override {}
  void barrier() override {}
  void reduce(std::span<const float> /*part*/, std::span<float> /*sum*/) override {}

  unsigned speaker = 0;

 private:
  cluster::Loopback loopback_;
};

class TwoRanks {
 public:
  TwoRanks() {
    for (unsigned rank = 0; rank < 2; ++rank) {
      world_.speaker = 0;
      queues_.emplace_back(world_, rank, 1, 1).gather(0, 0);
      world_.speaker = rank;
      const CommandRing shape(nullptr, 1, 1);
      senders_.emplace_back(world_, shape.at(memory_.emplace_back(shape.bytes()).bytes().data()), 0);
    }
    matcher_.emplace(queues_, matching_timeout_ns, SkewLimit::of(1000, System{}.max_skew));
  }

  /// Without a look by the root in between.
  void post(unsigned rank, const FrameRecord& record) {
    senders_[rank].send(record, 0);
    senders_[rank].send_slopes(record.verdict.outcome == Outcome::sent);
    queues_[rank].gather(0, now_ns_);
  }
  Endings tell(unsigned rank, const FrameRecord& record) {
    post(rank, record);
    return wait(1);
  }
  Endings both(std::uint32_t frame) {
    post(0, {frame});
    return tell(1, {frame});
  }

  /// What ends by then: "7 sent", "8 missing 1" with the rank at fault, or "9+3 absent".
  Endings wait(std::int64_t duration_ns) {
    now_ns_ += duration_ns;
    Endings endings;
    for (;;) {
      matcher_->survey(now_ns_);
      for (cluster::ResultQueue& queue : queues_) queue.gather(0, now_ns_);
      const std::optional<cluster::Match> match = matcher_->next(0, now_ns_);
      if (!match) return endings;
      const FrameRecord& record = match->record;
      endings.push_back(fmt::format(
          "{}{} {}{}{}", record.frame, record.count > 1 ? fmt::format("+{}", record.count) : "",
          outcome_names.at(static_cast<std::size_t>(record.verdict.outcome)),
          match->rank_at_fault ? fmt::format(" {}", *match->rank_at_fault) : "", record.verdict.late ? " late" : ""));
      matcher_->finish(record.count);
    }
  }

 private:
  OneRoom world_;
  std::vector<Pages> memory_;
  std::vector<cluster::ResultQueue> queues_;
  std::vector<cluster::ResultSender> senders_;
  std::optional<cluster::Matcher> matcher_;
  std::int64_t now_ns_ = 0;
};

FrameRecord begun_at(std::uint32_t frame, std::int64_t time_us) {
  const std::int64_t time_ns = ns_per_s + time_us * ns_per_us;
  return {.frame = frame, .first_pixel_ns = time_ns, .last_pixel_ns = time_ns + 100 * ns_per_us};
}

TEST_SUITE_BEGIN("matcher");

TEST_CASE("a frame is sent only with every rank's part, from the latest first number on and across the wrap") {
  TwoRanks ranks;
  CHECK(ranks.tell(0, {UINT32_MAX - 1}).empty());
  CHECK(ranks.tell(1, {UINT32_MAX}).empty());
  CHECK(ranks.tell(0, {UINT32_MAX}) == Endings{"4294967295 sent"});
  CHECK(ranks.tell(1, {0}).empty());
  CHECK(ranks.tell(0, {0}) == Endings{"0 sent"});
}

TEST_CASE("a silent rank is given up after the timeout or twelve frames, and its late parts are never used") {
  TwoRanks ranks;
  ranks.both(0);
  CHECK(ranks.tell(0, {1}).empty());
  CHECK(ranks.wait(matching_timeout_ns) == Endings{"1 missing 1"});
  for (std::uint32_t frame = 2; frame < 13; ++frame) CHECK(ranks.tell(0, {frame}).empty());
  CHECK(ranks.tell(0, {13}) == Endings{"2 missing 1"});
  CHECK(ranks.tell(1, {1}).empty());
  CHECK(ranks.tell(1, {2}).empty());
  CHECK(ranks.tell(1, {3, 10, {.outcome = Outcome::dropped_skipped, .late = true}}).back() == "12 missing 1 late");
  CHECK(ranks.tell(1, {13}) == Endings{"13 sent"});
}

TEST_CASE("each rank's own faults end a frame as they would in one process") {
  TwoRanks ranks;
  ranks.both(0);
  ranks.post(0, {1, 1, {Outcome::held_non_finite, 0}});
  CHECK(ranks.tell(1, {1, 1, {Outcome::held_incomplete, 0}}) == Endings{"1 incomplete 1"});
  ranks.post(0, {2, 5, {Outcome::dropped_absent}});
  CHECK(ranks.tell(1, {2, 4, {Outcome::dropped_absent}}) == Endings{"2+4 absent"});
  CHECK(ranks.tell(1, {6}) == Endings{"6 missing 0"});
  ranks.post(0, {7});
  CHECK(ranks.tell(1, {.frame = 7, .version = 1}) == Endings{"7 missing 1 late"});
}

TEST_CASE("a root that is behind takes the newest whole frame") {
  TwoRanks ranks;
  ranks.both(0);
  for (const unsigned rank : {0U, 1U}) ranks.post(rank, {1});
  CHECK(ranks.both(2) == Endings{"1 skipped late", "2 sent"});
}

TEST_CASE("the numbers follow a restart of all cameras, but not one of a single camera") {
  TwoRanks ranks;
  ranks.both(5000);
  CHECK(ranks.tell(1, {0}).empty());
  CHECK(ranks.tell(0, {0}) == Endings{"0 sent"});

  Endings endings;
  for (std::uint32_t frame = 1; frame < 40; ++frame) {
    ranks.post(1, {9000 + frame});
    for (const std::string& ending : ranks.tell(0, {frame})) endings.push_back(ending);
  }
  REQUIRE(endings.size() == 28);
  for (std::size_t i = 0; i < endings.size(); ++i) CHECK(endings[i] == fmt::format("{} missing 1", i + 1));
  CHECK(ranks.both(40).back() == "40 sent");
}

TEST_CASE("the last parts of a camera with other numbers are not used when those numbers come round") {
  TwoRanks ranks;
  ranks.both(0);
  for (std::uint32_t frame = 100; frame < 110; ++frame) ranks.tell(1, {frame});
  std::size_t count = 0;
  for (std::uint32_t frame = 1; frame < 130; ++frame) {
    for (const std::string& ending : ranks.tell(0, {frame})) CHECK(ending == fmt::format("{} missing 1", ++count));
  }
  CHECK(count == 118);
}

TEST_CASE("equal numbers of different exposures are held until the ranks' cameras agree again") {
  for (const std::uint32_t offset : {1U, 3U}) {
    TwoRanks ranks;
    Endings endings;
    for (std::uint32_t exposure = 0; exposure < 30; ++exposure) {
      const std::uint32_t number = exposure + (exposure < 20 ? 0 : offset);
      for (const std::string& ending : ranks.tell(1, begun_at(number, exposure * 1000L))) endings.push_back(ending);
      for (const std::string& ending : ranks.tell(0, begun_at(exposure + offset, exposure * 1000L)))
        endings.push_back(ending);
    }
    REQUIRE(endings.size() == 30);
    for (std::uint32_t i = 0; i < 30; ++i)
      CHECK(endings[i] == fmt::format("{} {}", i + offset, i < 23 ? "missing 1" : "sent"));
  }
}

TEST_CASE("a sender that is delayed between two ranks' cameras loses no frame") {
  TwoRanks ranks;
  std::int64_t time_us = 0;
  for (std::uint32_t frame = 0; frame < 20; ++frame) {
    ranks.post(0, begun_at(frame, time_us = std::max(time_us + 200, frame * 1000L)));
    time_us += frame % 4 == 0 ? 800 + frame * 100L : 0;
    CHECK(ranks.tell(1, begun_at(frame, time_us)) == Endings{fmt::format("{} sent", frame)});
  }
}

TEST_CASE("ranks that stay behind are given one stride, and lose it when they keep up") {
  OneRoom world;
  cluster::SwapCoordinator coordinator(world, {.rate_hz = 1000});
  world.speaker = 1;
  cluster::SharedStatusReader<cluster::RootStatus> reader(world, 0, Tag::root_status);
  coordinator.begin_run(0);
  cluster::RootStatus root_status;
  FrameRecord record{.last_pixel_ns = 1};
  const auto mask_after = [&](std::int64_t tail_us, bool has_skipped, std::int64_t period_us = 1000) {
    if (has_skipped) coordinator.note_pace(1, {{.verdict = {Outcome::dropped_skipped}}});
    record.frame += 8;
    record.last_pixel_ns += 8 * period_us * ns_per_us;
    coordinator.note_pace(1, {.record = record, .ready_ns = record.last_pixel_ns + tail_us * ns_per_us});
    coordinator.send_statuses(0, false);
    reader.try_read(root_status);
    return root_status.stride_mask;
  };
  for (int i = 0; i < 6; ++i) CHECK(mask_after(5000, false) == 0);  // As in lock-step.
  for (int i = 0; i < 3; ++i) CHECK(mask_after(5000, true) == 0);
  CHECK(mask_after(5000, true) == 7);
  CHECK(mask_after(500, true) == 0);
  for (int i = 0; i < 6; ++i) CHECK(mask_after(5000, true, 6000) == 0);  // The camera is slower than its rate.
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
