#include "rtc/tools/analysis/telemetry_reader.hpp"

#include <fmt/format.h>

#include <cmath>

#include "rtc/base/stop_signal.hpp"
#include "rtc/tools/analysis/outside_telemetry.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t longest_bridge = 2;
constexpr std::size_t least_run_to_bridge = 20;
constexpr double saturated_share = 0.02;
/// With less of its gain, the loop is not the one that the parameters describe; and the camera may be frozen.
constexpr float least_gain_share = 0.5F;

float gain_share_of(const EntryHead& head) {
  return head.mode == LoopMode::closed ? head.guard().gain_share() : 1;
}

/// Only an optional sensor can be, in a frame that is sent. All its slopes are then −0.
bool is_lost(const System& system, std::size_t sensor, const SourceEntry& entry) {
  return system.sensors[sensor].is_optional &&
         std::ranges::all_of(entry.slopes.subspan(system.first_slope(sensor), system.sensors[sensor].slope_count()),
                             [](float slope) { return slope == 0 && std::signbit(slope); });
}

std::unique_ptr<TelemetrySource> open_source(const TelemetryOptions& options) {
  if ((options.folder || options.outside.slopes) == options.at.has_value()) {
    throw InputError("name either a recording's folder, or a running controller with --at ADDRESS:PORT",
                     "tau0 run --record DIR makes a recording, and --control ADDRESS:PORT serves the telemetry; for "
                     "another controller's, name an AOT file, or give --slopes FILE");
  }
  if (is_outside(options)) return open_outside(options);
  if (options.outside != OutsideOptions()) {
    throw InputError("some options are only for another controller's telemetry, but there are no slopes of one",
                     "name an AOT file, or give --slopes FILE; tau0's own telemetry describes itself");
  }
  if (options.folder) return open_recording(*options.folder);
  return open_controller({*options.at, options.token_file}, options.takes_history);
}

}  // namespace

TelemetryReader::TelemetryReader(const TelemetryOptions& options)
    : source_(open_source(options)),
      first_frame_(options.first_frame),
      most_frames_(options.frames.value_or(UINT64_MAX)),
      loop_(describe_loop(options, *source_)),
      depth_(static_cast<std::size_t>(std::ceil(std::ranges::max(loop_.delay_frames)))) {
  if (std::ranges::any_of(loop_.system.sensors, [](const Sensor& own) { return own.is_optional && !own.is_slow(); }))
    find_absent_sensors(options);
}

// Frames without a star are left out. So a star that is mostly lost must be left out itself, before the estimates
// begin.
void TelemetryReader::find_absent_sensors(const TelemetryOptions& options) {
  constexpr std::uint64_t live_sample = 100;
  const System& system = loop_.system;
  const std::unique_ptr<TelemetrySource> source = open_source(options);
  std::vector<std::uint64_t> lost(system.sensors.size());
  std::uint64_t sent = 0;
  for (std::uint64_t read = 0;
       read < std::min(most_frames_, options.at ? live_sample : UINT64_MAX) && !is_stop_requested();) {
    const std::optional<SourceEntry> entry = source->next();
    if (!entry) break;
    if (read == 0 && first_frame_ && frames_between(*first_frame_, entry->head.frame) < 0) continue;
    read += entry->head.count;
    if (entry->head.outcome != Outcome::sent) continue;
    ++sent;
    for (std::size_t s = 0; s < lost.size(); ++s) lost[s] += is_lost(system, s, *entry) ? 1 : 0;
  }
  for (std::size_t s = 0; s < lost.size(); ++s) {
    if (system.sensors[s].is_slow() || 2 * lost[s] <= sent) continue;
    const std::string cause = fmt::format("sensor \"{}\" was lost in most frames", system.sensors[s].name);
    loop_.absent_sensors.push_back(s);
    loop_.assumptions.push_back(cause + ", and is left out");
    loop_.obstacles.law = loop_.obstacles.tuning = InputError(cause, "take frames with all stars");
  }
}

bool TelemetryReader::lacks_a_star(const SourceEntry& entry) const {
  for (std::size_t s = 0; s < loop_.system.sensors.size(); ++s) {
    if (loop_.is_analysed(s) && is_lost(loop_.system, s, entry)) return true;
  }
  return false;
}

// False if the frames that were asked for end before this entry.
bool TelemetryReader::count(const EntryHead& head) {
  // Entries were lost, or the camera restarted: the mirrors' past commands are unknown.
  if (expected_frame_.value_or(head.frame) != head.frame) past_commands_.clear();
  const std::uint64_t lost = head.serial - std::min(head.serial, expected_serial_.value_or(head.serial));
  expected_serial_ = head.serial + 1;
  expected_frame_ = head.frame + head.count;
  if (lost >= most_frames_ - counts_.total) {
    counts_.total = most_frames_;
    return false;
  }
  counts_.total += std::min(lost + head.count, most_frames_ - counts_.total);
  return true;
}

// Goes on to the next entry that can be used, and counts those that cannot.
bool TelemetryReader::fetch() {
  while (counts_.total < most_frames_ && !is_stop_requested()) {
    const std::optional<SourceEntry> entry = source_->next();
    if (!entry) return false;
    const EntryHead& head = entry->head;
    if (first_frame_ && frames_between(*first_frame_, head.frame) < 0) continue;
    first_frame_.reset();
    if (!count(head)) return false;

    const bool is_sent = head.outcome == Outcome::sent;
    if (is_sent && std::exchange(version_, head.version) != head.version)
      parameters_ = source_->parameters(head.version);
    const bool is_known = head.mode != LoopMode::parked && (head.flags & EntryHead::has_failed) == 0 &&
                          first_non_finite(entry->command) == entry->command.size();
    if (!is_known) past_commands_.clear();
    if (past_commands_.size() < depth_) good_run_ = 0;
    const bool is_starless = is_sent && lacks_a_star(*entry);
    counts_.starless += static_cast<std::uint64_t>(is_starless);
    if (is_sent && !is_starless && gain_share_of(head) >= least_gain_share && parameters_ &&
        past_commands_.size() >= depth_ && first_non_finite(entry->slopes) == entry->slopes.size()) {
      waiting_ = entry;
      return true;
    }
    missing_ += head.count;
    for (std::size_t n = 0; is_known && n < std::min<std::size_t>(head.count, depth_); ++n) remember(entry->command);
  }
  return false;
}

void TelemetryReader::remember(std::span<const float> command) {
  if (past_commands_.size() >= depth_) past_commands_.pop_back();
  past_commands_.emplace_front(command.begin(), command.end());
}

// A bridged frame repeats the one before it, whose slopes belong with the commands that it saw.
void TelemetryReader::append(const SourceEntry& entry, bool is_bridge) {
  if (!is_bridge) {
    last_slopes_.assign(entry.slopes.begin(), entry.slopes.end());
    last_applied_.resize(entry.command.size());
    for (std::size_t m = 0; m < loop_.delay_frames.size(); ++m) {
      const double delay = loop_.delay_frames[m];
      const auto older_share = static_cast<float>(delay - std::floor(delay));
      const std::vector<float>& newer = past_commands_[static_cast<std::size_t>(delay) - 1];
      const std::vector<float>& older = past_commands_[static_cast<std::size_t>(std::ceil(delay)) - 1];
      for (std::size_t a = loop_.system.first_actuator(m), end = loop_.system.first_actuator(m + 1); a < end; ++a)
        last_applied_[a] = newer[a] + older_share * (older[a] - newer[a]) - loop_.parameters->base(a);
    }
    if (entry.head.saturated > saturated_share * static_cast<double>(entry.command.size())) ++block_.saturated_frames;
    if (gain_share_of(entry.head) < 1) ++counts_.gain_cut;
  }
  slopes_.insert(slopes_.end(), last_slopes_.begin(), last_slopes_.end());
  applied_commands_.insert(applied_commands_.end(), last_applied_.begin(), last_applied_.end());
  modal_commands_.insert(modal_commands_.end(), entry.modal_command.begin(), entry.modal_command.end());
  ++block_.frames;
}

// False if the entry belongs in the next block.
bool TelemetryReader::take(const SourceEntry& entry) {
  const bool bridges = missing_ <= longest_bridge && good_run_ >= least_run_to_bridge;
  const bool follows = missing_ == 0 ? good_run_ > 0 : bridges;
  const std::size_t bridged = follows ? missing_ : 0;
  if (block_.frames == 0) {
    if (!follows && counts_.used > 0) ++counts_.gaps;
    if (counts_.used == 0 || block_.version != entry.head.version) ++counts_.versions;
    block_ = {.first_frame = entry.head.frame - static_cast<std::uint32_t>(bridged),
              .follows = follows,
              .version = entry.head.version,
              .parameters = parameters_};
  } else if (!follows || block_.version != entry.head.version || block_.frames + bridged >= Block::most_frames) {
    return false;
  }
  for (std::size_t n = 0; n < bridged; ++n) append(entry, true);
  append(entry, false);
  remember(entry.command);
  counts_.bridged += bridged;
  good_run_ = missing_ == 0 ? good_run_ + 1 : 1;
  missing_ = 0;
  return true;
}

void TelemetryReader::compute_pseudo_open_loop() {
  open_slopes_ = slopes_;
  const std::size_t count = loop_.system.slope_count();
  for (std::size_t s = 0; s < loop_.system.sensors.size(); ++s) {
    const std::size_t first = loop_.system.first_slope(s);
    const std::vector<float> now = block_.parameters->sensors[s].moved_reference();
    const std::vector<float> main = loop_.parameters->sensors[s].moved_reference();
    for (std::size_t frame = 0; now != main && frame < block_.frames; ++frame) {
      for (std::size_t i = 0; i < std::min(now.size(), main.size()); ++i)
        open_slopes_[frame * count + first + i] += now[i] - main[i];
    }
  }
  if (std::ranges::all_of(applied_commands_, [](float value) { return value == 0; })) return;
  if (loop_.interaction.empty()) {
    throw InputError(fmt::format("the mirrors move from frame {} on, but there is no interaction matrix to take that "
                                 "out of the slopes",
                                 block_.first_frame),
                     "give --interaction FILE, from tau0 calibrate interaction");
  }
  const std::size_t actuators = loop_.system.actuator_count();
  algebra::add_product(open_slopes_, {applied_commands_, actuators},
                       algebra::View<float>(loop_.interaction, actuators).transposed(), -1);
}

const Block* TelemetryReader::next() {
  block_.frames = 0;
  for (std::vector<float>* rows : {&slopes_, &applied_commands_, &modal_commands_}) rows->clear();
  while (block_.frames < Block::most_frames && (waiting_ || fetch())) {
    if (!take(*waiting_)) break;
    waiting_.reset();
  }
  if (block_.frames == 0) {
    for (const std::string& remark : source_->remarks()) loop_.assumptions.push_back(remark);
    return nullptr;
  }
  compute_pseudo_open_loop();
  counts_.used += block_.frames;
  counts_.saturated += block_.saturated_frames;
  if (block_.parameters->mode == LoopMode::closed) counts_.closed += block_.frames;
  block_.slopes = slopes_;
  block_.open_slopes = open_slopes_;
  block_.modal_commands = modal_commands_;
  return &block_;
}

}  // namespace tau0::analysis
