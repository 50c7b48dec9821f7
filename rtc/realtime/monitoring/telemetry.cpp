#include "rtc/realtime/monitoring/telemetry.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "rtc/base/error.hpp"
#include "rtc/base/host_memory.hpp"
#include "rtc/base/memory_check.hpp"

namespace tau0 {
namespace {

constexpr std::int64_t request_lifetime_ns = 10 * ns_per_s;
// What a reader may make the real-time thread copy: within one period, and on average.
constexpr double most_burst_bytes_per_s = 1.5e9;
constexpr double most_asked_bytes_per_s = 250e6;
constexpr std::uint32_t usual_decimation = 4;  // The room for pictures that readers may ask for goes by this.

constexpr std::size_t padded(std::size_t bytes) noexcept {
  return round_up(bytes, ring_word_bytes);
}

std::size_t entry_bytes_for(const System& system) {
  return sizeof(EntryHead) + padded(system.slope_count() * sizeof(float)) +
         padded(system.actuator_count() * sizeof(float)) + 2 * sizeof(float) * system.modes;
}

/// Half as many again as the plan's seconds have, so that a dump of those gets away before the writer comes round.
std::size_t capacity_for(const TelemetryPlan& plan, double rate_hz, std::size_t entry_bytes, double least) {
  const auto bytes = static_cast<double>(entry_bytes);
  const double capacity =
      std::max(least, std::min(std::max(1.5 * plan.seconds * rate_hz, 64.0), plan.max_mb * 1e6 / bytes));
  require_memory(capacity * bytes, "the telemetry", "lower telemetry.seconds or telemetry.max_mb");
  return static_cast<std::size_t>(capacity);
}

void require_pixels(std::span<const SensorPort> ports) {
  for (const SensorPort& port : ports) {
    if (port.ring.location() == RingLocation::other_rank) {
      throw InputError("some pixels stay with other ranks, so telemetry cannot have them",
                       "do without pixels, or start tau0 without mpirun for this");
    }
    if (port.ring.location() != RingLocation::host) {
      throw InputError("the pixels go straight into the GPU, so telemetry cannot have them",
                       R"(set the sensor's "gpudirect" to "off" or its "assembled_by" to "cpu", or do without pixels)");
    }
  }
}

}  // namespace

Telemetry::Telemetry(const System& system, const TelemetryPlan& plan, std::uint32_t recorded_every, bool takes_requests,
                     bool takes_recordings)
    : entries_(entry_bytes_for(system), capacity_for(plan, system.rate_hz, entry_bytes_for(system), 16)),
      no_slopes_(system.slope_count()),
      last_command_(system.actuator_count()),
      last_coefficients_(std::size_t{2} * system.modes),
      picture_bytes_(sizeof(PictureHead)),
      rate_hz_(system.rate_hz) {
  for (const Sensor& sensor : system.sensors) picture_bytes_ += padded(frame_bytes_.emplace_back(sensor.frame_bytes()));
  if (system.has_slow_or_optional_sensor()) {
    inputs_.emplace(sizeof(SensorInputs), entries_.capacity());
    no_pixels_ = Pages(std::ranges::max(frame_bytes_));
  }
  const auto bytes_per_s = static_cast<double>(picture_bytes_) * rate_hz_;
  double share = takes_requests && bytes_per_s <= most_burst_bytes_per_s
                     ? std::min(1.0 / usual_decimation, most_asked_bytes_per_s / bytes_per_s)
                     : 0;
  if (takes_recordings && share > 0) share = 1;
  std::size_t permanent = 0;
  for (const std::uint32_t every : {plan.pixels_every, recorded_every}) {
    if (every == 0) continue;
    requests_.at(permanent).every = every;
    requests_.at(permanent++).until_ns = INT64_MAX;
    share += 1.0 / every;
    if (permanent_decimation_ == 0 || every < permanent_decimation_) permanent_decimation_ = every;
  }
  if (share > 0)
    pictures_.emplace(picture_bytes_, capacity_for(plan, system.rate_hz * std::min(share, 1.0), picture_bytes_, 4));
}

void Telemetry::attach(std::span<const SensorPort> ports) {
  ports_.assign(ports.begin(), ports.end());
  if (permanent_decimation_ != 0) require_pixels(ports_);
}

bool Telemetry::needs_request(std::uint32_t every) const {
  require_pixels(ports_);
  if (permanent_decimation_ != 0 && every % permanent_decimation_ == 0) return false;
  if (static_cast<double>(picture_bytes_) * rate_hz_ > most_burst_bytes_per_s) {
    throw InputError("copying a frame's pixels would take the loop too much of a period",
                     "if it has the time, set telemetry.pixels_every, and ask for a multiple of that");
  }
  return true;
}

void Telemetry::record_pixels(std::uint32_t every) {
  recording_every_ = every != 0 && needs_request(every) ? every : 0;
}

void Telemetry::ask_for_pixels(std::uint32_t every) {
  if (!needs_request(every)) return;
  const auto bytes_per_s = static_cast<double>(picture_bytes_) * rate_hz_;
  if (const auto least = static_cast<std::uint32_t>(std::ceil(bytes_per_s / most_asked_bytes_per_s)); every < least) {
    throw InputError("pixels: found " + std::to_string(every) + ", but this loop has time only for " +
                         std::to_string(least) + " or more",
                     "for more pixels, set telemetry.pixels_every");
  }
  const std::scoped_lock lock(requests_mutex_);
  const std::int64_t now = now_ns();
  auto* request = std::ranges::find(requests_, every, [](const Request& other) { return other.every.load(); });
  if (request == requests_.end())
    request = std::ranges::find_if(requests_, [&](const Request& other) { return other.until_ns < now; });
  if (request == requests_.end())
    throw Error("readers have asked for 16 different decimations of the pixels", "use one that another reader has");
  request->every = every;
  request->until_ns = std::max(request->until_ns.load(), now + request_lifetime_ns);
}

bool Telemetry::is_wanted(std::uint32_t frame) const noexcept {
  if (const std::uint32_t every = recording_every_; every != 0 && frame % every == 0) return true;
  return std::ranges::any_of(requests_, [frame](const Request& request) {
    const std::uint32_t every = request.every;
    return every != 0 && frame % every == 0 && now_ns() < request.until_ns;
  });
}

// The camera does not wait for this copy, so it has a lap check like the engine's.
bool Telemetry::take_picture(std::uint32_t frame, const SensorInputs& inputs) noexcept {
  const PictureHead head{entries_.end(), frame};
  pictures_->begin();
  pictures_->put(std::as_bytes(std::span(&head, 1)));
  for (std::size_t s = 0; s < ports_.size(); ++s) {
    const SensorPort& port = ports_[s];
    if (inputs.is_absent(s)) {
      pictures_->put(no_pixels_.bytes().first(port.ring.frame_bytes()));
      continue;
    }
    const std::uint32_t number = port.number_for(frame, inputs, s);
    const std::uint64_t before = HostMemory::load_acquire(port.ring.slot(number).progress);
    if ((!port.is_slow() && Progress::unpack(before).number != number) ||
        Progress::unpack(before).rows != port.ring.rows())
      return false;
    pictures_->put({port.ring.pixels(number), port.ring.frame_bytes()});
    HostMemory::fence_reads();
    if (HostMemory::load_acquire(port.ring.slot(number).progress) != before) return false;
  }
  pictures_->publish();
  return true;
}

void Telemetry::publish(const FrameRecord& record, const Delivery& delivery, const FrameMetrics& metrics,
                        std::span<const float> slopes, std::span<const float> command) noexcept {
  const Outcome outcome = record.verdict.outcome;
  const bool is_whole = outcome == Outcome::sent || (outcome >= Outcome::held_dark && outcome <= Outcome::held_parked);
  EntryHead head{.serial = entries_.end(),
                 .version = record.version,
                 .utc_ns = utc_ns(),
                 .frame = record.frame,
                 .count = record.count,
                 .dark_windows = record.verdict.dark_windows,
                 .saturated = metrics.saturated,
                 .residual = metrics.residual,
                 .closed_frames = record.closed_frames,
                 .outcome = outcome,
                 .mode = record.mode,
                 .sensor = record.verdict.sensor,
                 .flags = record.guard.bits};
  if (outcome == Outcome::sent) {
    head.first_pixel_ns = record.first_pixel_ns;
    head.last_pixel_ns = record.last_pixel_ns;
    head.sent_ns = delivery.handed_over_ns;
    std::ranges::copy(command, last_command_.begin());
    std::ranges::copy(delivery.coefficients, last_coefficients_.begin());
  } else {
    std::fill_n(last_coefficients_.begin(), last_coefficients_.size() / 2, 0.0F);
  }
  if (record.verdict.late) head.flags |= EntryHead::is_late;
  if (delivery.failed || delivery.is_catching_up) head.flags |= EntryHead::has_failed;
  if (is_whole && is_wanted(record.frame) && take_picture(record.frame, delivery.inputs)) {
    head.flags |= EntryHead::has_picture;
    head.picture = static_cast<std::uint32_t>(pictures_->end() - 1);
  }
  if (inputs_) {
    inputs_->begin();
    inputs_->put(std::as_bytes(std::span(&delivery.inputs, 1)));
    inputs_->publish();
  }
  entries_.begin();
  entries_.put(std::as_bytes(std::span(&head, 1)));
  entries_.put(std::as_bytes(slopes.empty() ? no_slopes_ : slopes));
  entries_.put(std::as_bytes(std::span(last_command_)));
  if (!last_coefficients_.empty()) entries_.put(std::as_bytes(std::span(last_coefficients_)));
  entries_.publish();
}

std::uint64_t Telemetry::first_kept(std::uint64_t serial) const noexcept {
  const std::uint64_t end = entries_.end();
  return serial >= end || end - serial < entries_.capacity() ? serial : end - history();
}

std::optional<EntryHead> Telemetry::newest(bool (*has_outcome)(Outcome)) const noexcept {
  std::array<std::byte, sizeof(EntryHead)> bytes{};
  for (std::uint64_t end = entries_.end(); end > 0 && entries_.read(end - 1, bytes); --end) {
    if (const EntryHead head = head_of(bytes); has_outcome(head.outcome)) return head;
  }
  return std::nullopt;
}

std::int64_t Telemetry::safe_pause_ns() const noexcept {
  return std::max(ns_per_ms, static_cast<std::int64_t>(static_cast<double>(history()) * ns_per_s / (4 * rate_hz_)));
}

bool Telemetry::read_picture(const EntryHead& head, std::span<std::byte> to) const noexcept {
  if ((head.flags & EntryHead::has_picture) == 0) return false;
  const std::uint64_t end = pictures_->end();
  return pictures_->read(end - (static_cast<std::uint32_t>(end) - head.picture), to);
}

EntryHead Telemetry::head_of(std::span<const std::byte> entry) noexcept {
  EntryHead head;
  std::memcpy(&head, entry.data(), sizeof head);
  return head;
}

std::span<const std::byte> Telemetry::slopes_of(std::span<const std::byte> entry) const noexcept {
  return entry.subspan(sizeof(EntryHead), no_slopes_.size() * sizeof(float));
}

std::span<const std::byte> Telemetry::command_of(std::span<const std::byte> entry) const noexcept {
  return entry.subspan(sizeof(EntryHead) + padded(no_slopes_.size() * sizeof(float)),
                       last_command_.size() * sizeof(float));
}

std::span<const std::byte> Telemetry::pixels_of(std::span<const std::byte> picture, std::size_t sensor) const noexcept {
  std::size_t at = sizeof(PictureHead);
  for (std::size_t s = 0; s < sensor; ++s) at += padded(frame_bytes_[s]);
  return picture.subspan(at, frame_bytes_[sensor]);
}

}  // namespace tau0
