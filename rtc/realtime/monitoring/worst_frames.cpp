#include "rtc/realtime/monitoring/worst_frames.hpp"

#include <algorithm>

#include "rtc/base/clock.hpp"

namespace tau0 {

WorstFrames::WorstFrames(LatencyOrigin origin, double rate_hz) noexcept
    : origin_(origin), period_ns_(static_cast<std::int64_t>(std::clamp(ns_per_s / rate_hz, 1.0, 1e9))) {}

void WorstFrames::add(const FrameTiming& timing, const Delivery& delivery, const ThreadUsage& usage) noexcept {
  const Sample sample{usage, timing.version, delivery.longest_gap_ns};
  if (timing.is_late != 0) {
    // Nobody saw these arrive, so the camera's rate has to tell when they did.
    const std::int64_t since_ns = (frames_since_timed_ + 1) * period_ns_;
    const bool follows_at_once =
        current_ && (current_->late_frames > 0 || current_->timing.last_pixel_ns + since_ns <= current_->end_ns);
    if (!follows_at_once) {
      const std::int64_t due_ns =
          last_timed_ ? last_timed_->arrival_ns(origin_) + since_ns : timing.computed_ns - timing.count * period_ns_;
      const std::int64_t start_ns = std::min(due_ns, timing.computed_ns);
      open(timing, start_ns, std::max(start_ns, delivery.idle_until_ns));
    }
    current_->late_frames += timing.count;
    extend(timing.computed_ns, sample);
  } else if (timing.is_timed != 0 &&
             !(current_ && current_->late_frames > 0 && timing.last_pixel_ns <= current_->end_ns &&
               timing.latency_ns(origin_) <= current_->latency_ns())) {
    open(timing, timing.arrival_ns(origin_), timing.arrival_ns(origin_));
    extend(timing.handed_over_ns, sample);
  } else {
    close();  // The frame that was waiting at the end of a stall is no stall of its own.
  }

  frames_since_timed_ = timing.is_timed != 0 ? 0 : frames_since_timed_ + timing.count;
  if (timing.is_timed != 0) last_timed_ = timing;
  samples_[sample_count_++ % samples_.size()] = sample;
}

void WorstFrames::add_idle_gap(std::int64_t gap_ns, const ThreadUsage& usage) noexcept {
  const std::uint32_t version = samples_[(sample_count_ - 1) % samples_.size()].version;
  samples_[sample_count_++ % samples_.size()] = {usage, version, gap_ns};
}

void WorstFrames::open(const FrameTiming& timing, std::int64_t start_ns, std::int64_t earliest_ns) noexcept {
  close();
  earliest_ns_ = earliest_ns;
  current_ = Incident{.timing = timing, .start_ns = start_ns};
  for (std::size_t back = 1; back <= samples_.size(); ++back) {
    baseline_ = samples_[(sample_count_ - back) % samples_.size()];
    if (baseline_.usage.time_ns <= earliest_ns) break;
    current_->longest_gap_ns = std::max(current_->longest_gap_ns, baseline_.longest_gap_ns);
  }
}

void WorstFrames::extend(std::int64_t end_ns, const Sample& sample) noexcept {
  current_->end_ns = end_ns;
  current_->longest_gap_ns = std::max(current_->longest_gap_ns, sample.longest_gap_ns);
  current_->usage = sample.usage - baseline_.usage;
  current_->has_new_parameters = baseline_.version != 0 && sample.version != baseline_.version;
}

void WorstFrames::close() noexcept {
  // Where the engine's own absence explains the loss, a pause of the camera before it is no part of the stall.
  if (current_ && 2 * current_->longest_gap_ns / period_ns_ >= static_cast<std::int64_t>(current_->late_frames))
    current_->start_ns = earliest_ns_;
  if (current_ && current_->latency_ns() > worst_.back().latency_ns()) {
    std::size_t place = most - 1;
    for (; place > 0 && worst_[place - 1].latency_ns() < current_->latency_ns(); --place)
      worst_[place] = worst_[place - 1];
    worst_[place] = *current_;
  }
  current_.reset();
}

std::vector<Incident> WorstFrames::result() const {
  WorstFrames ended = *this;
  ended.close();
  std::vector<Incident> incidents(ended.worst_.begin(), ended.worst_.end());
  std::erase_if(incidents, [](const Incident& incident) { return incident.latency_ns() == 0; });
  return incidents;
}

}  // namespace tau0
