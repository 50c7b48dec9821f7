#include "rtc/server/ranks/matcher.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "rtc/realtime/rings/frame_ring.hpp"

namespace tau0::cluster {
namespace {

constexpr auto most_frames_ahead = static_cast<std::int32_t>(2 * results_in_flight);

/// How many of a record's frames are left from this one on.
std::int32_t left_of(const FrameRecord& record, std::uint32_t frame) noexcept {
  return frames_between(frame, record.frame + record.count);
}

}  // namespace

void Matcher::drop_stale(unsigned rank) noexcept {
  for (ResultQueue& queue = queues_[rank]; queue.size() > 0; queue.pop()) {
    Result& front = queue[0].result();
    if (std::exchange(front.starts_anew, false)) {
      is_in_step_[rank] = false;
      last_whole_[rank] = {};
    }
    const bool is_led = std::ranges::count(is_in_step_, true) > 0;
    const bool is_over = frame_ && left_of(front.record, *frame_) <= 0;
    if (is_led && !is_over && frames_between(*frame_, front.record.frame) <= most_frames_ahead)
      is_in_step_[rank] = true;
    if (is_in_step_[rank] ? !is_over : !may_hide_others(queue, is_led && is_over)) return;
    if (front.is_sent()) last_whole_[rank] = front.record;
  }
}

// A rank that is out of step keeps its newest results, in case the others restart too.
bool Matcher::may_hide_others(const ResultQueue& queue, bool is_behind) const noexcept {
  for (std::size_t later = 1; later < queue.size(); ++later) {
    const Result& result = queue[later].result();
    if (result.starts_anew || (is_behind && left_of(result.record, *frame_) > 0)) return true;
  }
  return queue.size() > most_waiting;
}

/// Takes up the numbers of ranks that have started or restarted, unless those in step still send.
void Matcher::follow_new_numbers(std::int64_t now_ns) noexcept {
  std::optional<unsigned> leader;
  bool has_all = true;
  std::int64_t since_ns = now_ns;
  for (unsigned rank = 0; rank < queues_.size(); ++rank) {
    has_all = has_all && queues_[rank].size() > 0;
    if (queues_[rank].size() == 0) continue;
    if (is_in_step_[rank]) return;
    const auto first_of = [&](unsigned of) { return queues_[of][0].result().record.frame; };
    if (!leader || frames_between(first_of(*leader), first_of(rank)) > 0) leader = rank;
    since_ns = std::min(since_ns, queues_[rank][0].arrived_ns);
  }
  if (!leader) return;
  // A rank in step is silent between frames too, so it is given the time that a frame may take.
  const bool is_led = std::ranges::count(is_in_step_, true) > 0;
  const bool has_queue =
      std::ranges::any_of(queues_, [](const ResultQueue& queue) { return queue.size() >= most_waiting; });
  const bool has_waited = has_queue || now_ns - since_ns > timeout_ns_;
  if (!has_all && !(has_waited && (!is_led || now_ns - led_ns_ > timeout_ns_))) return;
  std::fill(is_in_step_.begin(), is_in_step_.end(), false);
  is_in_step_[*leader] = true;
  frame_ = queues_[*leader][0].result().record.frame;
  for (unsigned rank = 0; rank < queues_.size(); ++rank) drop_stale(rank);
}

void Matcher::survey(std::int64_t now_ns, bool may_follow) noexcept {
  for (unsigned rank = 0; rank < queues_.size(); ++rank) {
    drop_stale(rank);
    if (is_in_step_[rank] && queues_[rank].size() > 0) led_ns_ = now_ns;
  }
  if (may_follow) follow_new_numbers(now_ns);
}

// What a rank out of step has sent is of exposures that were just counted under the others' numbers. If it were kept
// until those numbers came round, a command would be made from it.
void Matcher::finish(std::uint32_t count) noexcept {
  bool is_whole = true;
  for (unsigned rank = 0; rank < queues_.size(); ++rank) is_whole = is_whole && has_part(rank);
  if (is_whole) lag_filter_.update(lagging_rank());
  *frame_ += count;
  for (unsigned rank = 0; rank < queues_.size(); ++rank) {
    while (!is_in_step_[rank] && queues_[rank].size() > 0) queues_[rank].pop();
  }
}

bool Matcher::has_waited_enough(std::int64_t since_ns, std::int64_t now_ns) const noexcept {
  for (unsigned rank = 0; rank < queues_.size(); ++rank) {
    if (is_in_step_[rank] && queues_[rank].size() >= most_waiting) return true;
  }
  return now_ns - since_ns > timeout_ns_;
}

const ResultSlots* Matcher::result_for_frame(unsigned rank) const noexcept {
  const ResultQueue& queue = queues_[rank];
  const bool has_result =
      is_in_step_[rank] && queue.size() > 0 && frames_between(queue[0].result().record.frame, *frame_) >= 0;
  return has_result ? &queue[0] : nullptr;
}

std::optional<Match> Matcher::next(std::uint64_t version, std::int64_t now_ns) const noexcept {
  std::int64_t since_ns = INT64_MAX;
  bool is_any_silent = false;
  bool is_dropped_by_all = true;
  for (unsigned rank = 0; rank < queues_.size(); ++rank) {
    is_any_silent = is_any_silent || queues_[rank].size() == 0 || !is_in_step_[rank];
    if (is_in_step_[rank] && queues_[rank].size() > 0) since_ns = std::min(since_ns, queues_[rank][0].arrived_ns);
    if (const ResultSlots* found = result_for_frame(rank))
      is_dropped_by_all = is_dropped_by_all && is_dropped(found->result().record.verdict.outcome);
  }
  if (since_ns == INT64_MAX || (is_any_silent && !has_waited_enough(since_ns, now_ns))) return std::nullopt;
  Match match = is_dropped_by_all ? dropped_by_all() : combine(version);
  match.record.frame = *frame_;
  match.waiting_ns = since_ns;
  return match;
}

Match Matcher::dropped_by_all() const noexcept {
  Match match{{.count = INT32_MAX, .verdict = {Outcome::dropped_absent}}};
  for (unsigned rank = 0; rank < queues_.size(); ++rank) {
    if (!is_in_step_[rank] || queues_[rank].size() == 0) continue;
    const FrameRecord& own = queues_[rank][0].result().record;
    const bool has_result = result_for_frame(rank) != nullptr;
    const std::int32_t count = has_result ? left_of(own, *frame_) : frames_between(*frame_, own.frame);
    match.record.count = std::min(match.record.count, static_cast<std::uint32_t>(count));
    if (!has_result) continue;
    match.record.verdict.outcome = std::max(match.record.verdict.outcome, own.verdict.outcome);
    match.record.verdict.late = match.record.verdict.late || own.verdict.late;
  }
  return match;
}

Match Matcher::combine(std::uint64_t version) const noexcept {
  Match whole{{.first_pixel_ns = INT64_MAX, .last_pixel_ns = INT64_MIN}};
  std::optional<Match> non_finite;
  for (unsigned rank = 0; rank < queues_.size(); ++rank) {
    const ResultSlots* found = result_for_frame(rank);
    if (found == nullptr) return {{.verdict = {Outcome::held_missing}}, rank, queues_[rank].size() == 0};
    const FrameRecord& own = found->result().record;
    if (is_dropped(own.verdict.outcome))
      return {{.verdict = {Outcome::held_missing, own.verdict.sensor, own.verdict.late}}, rank};
    if (own.verdict.outcome == Outcome::held_non_finite) {
      if (!non_finite) non_finite = Match{{.verdict = own.verdict}, rank};
    } else if (own.verdict.outcome != Outcome::sent) {
      return {{.verdict = own.verdict}, rank};
    } else if (own.version != version) {
      return {{.verdict = {Outcome::held_missing, no_sensor, true}}, rank};
    } else if (own.verdict.sensor != no_sensor && !whole.rank_at_fault) {
      whole.rank_at_fault = rank;  // It is dark.
      whole.record.verdict.sensor = own.verdict.sensor;
    }
    whole.record.verdict.dark_windows += own.verdict.dark_windows;
    whole.record.first_pixel_ns = std::min(whole.record.first_pixel_ns, own.first_pixel_ns);
    whole.record.last_pixel_ns = std::max(whole.record.last_pixel_ns, own.last_pixel_ns);
  }
  if (non_finite) return *non_finite;
  if (const std::uint8_t rank = LagFilter(lag_filter_).update(lagging_rank()); rank != no_sensor)
    return {{.verdict = {Outcome::held_missing}}, rank};
  return has_newer_whole_frame() ? Match{{.verdict = {.outcome = Outcome::dropped_skipped, .late = true}}} : whole;
}

bool Matcher::has_part(unsigned rank) const noexcept {
  const ResultSlots* found = result_for_frame(rank);
  return found != nullptr && found->result().is_sent();
}

// A rank that is behind skips frames, so the neighbours' starts are interpolated from the nearest parts that it has.
FrameStarts Matcher::starts_of(unsigned rank) const noexcept {
  const ResultQueue& queue = queues_[rank];
  const FrameRecord& own = queue[0].result().record;
  const auto one_frame_toward = [&](const FrameRecord& other) {
    const std::int64_t frames = std::abs(std::int64_t{frames_between(own.frame, other.frame)});
    if (other.first_pixel_ns == 0 || frames == 0) return std::int64_t{0};
    return own.first_pixel_ns + (other.first_pixel_ns - own.first_pixel_ns) / frames;
  };
  const bool has_next = queue.size() > 1 && queue[1].result().is_sent() && !queue[1].result().starts_anew;
  return {one_frame_toward(last_whole_[rank]), own.first_pixel_ns,
          has_next ? one_frame_toward(queue[1].result().record) : 0};
}

/// `no_sensor` for none.
std::uint8_t Matcher::lagging_rank() const noexcept {
  const auto record_of = [&](unsigned rank) -> const FrameRecord& { return queues_[rank][0].result().record; };
  unsigned early = 0;
  unsigned late = 0;
  for (unsigned rank = 1; rank < queues_.size(); ++rank) {
    if (record_of(rank).first_pixel_ns < record_of(early).first_pixel_ns) early = rank;
    if (record_of(rank).first_pixel_ns > record_of(late).first_pixel_ns) late = rank;
  }
  const bool lags = skew_limit_.is_exceeded(record_of(early).first_pixel_ns, record_of(late).first_pixel_ns) &&
                    skew_limit_.shows_lag(starts_of(early), starts_of(late), record_of(late).last_pixel_ns);
  return lags ? static_cast<std::uint8_t>(late) : no_sensor;
}

bool Matcher::has_newer_whole_frame() const noexcept {
  return std::ranges::all_of(queues_, [](const ResultQueue& queue) {
    return queue.size() > 1 && queue[1].result().is_sent() && !queue[1].result().starts_anew;
  });
}

}  // namespace tau0::cluster
