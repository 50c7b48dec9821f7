#include "rtc/formats/recording/frame_log.hpp"

#include <xxhash.h>

#include "rtc/formats/recording/description.hpp"

namespace tau0::recording {
namespace {

constexpr std::size_t segment_bytes = std::size_t{1} << 30;
constexpr std::size_t batch_bytes = std::size_t{256} << 10;  // Small, so that it stays in this core's own cache.
constexpr std::size_t outcome_width = 12;

std::vector<Column> frame_columns(const System& system) {
  std::vector<Column> columns{{"SERIAL", 'K', {1}, "counts the rows; a gap is a loss"},
                              {"FRAME"},
                              {"COUNT", 'K', {1}, "above 1 for a run of dropped frames"},
                              {"VERSION", 'K', {1}, "of the parameters"},
                              {"UTC_NS"},
                              {"FIRST_PIXEL_NS", 'K', {1}, "monotonic clock; 0 unless sent"},
                              {"LAST_PIXEL_NS"},
                              {"SENT_NS"},
                              {"CLOSED_FRAMES"},
                              {"DARK_WINDOWS"},
                              {"SATURATED"},
                              {"SENSOR", 'K', {1}, "the one at fault, or -1"},
                              {"LATE"},
                              {"SEND_FAILED"},
                              {"GUARD", 'K', {1}, "what the guards did, as bits"},
                              {"OUTCOME", 'A', {outcome_width}},
                              {"MODE", 'A', {mode_width}},
                              {"SLOPES", 'E', {system.slope_count()}},
                              {"COMMAND", 'E', {system.actuator_count()}}};
  if (system.modes > 0)
    columns.insert(columns.end(), {{"MODAL_RESIDUAL", 'E', {system.modes}}, {"MODAL_COMMAND", 'E', {system.modes}}});
  if (system.has_slow_or_optional_sensor()) {
    columns.insert(columns.end(),
                   {{"NEW_FRAME", 'B', {system.sensors.size()}, "0 if a sensor repeats its frame, or has none"},
                    {"GAIN_CUT", 'B', {system.sensors.size()}, "fifteenths taken from a sensor's gain"}});
  }
  return columns;
}

void put_inputs(const System& system, const SensorInputs& inputs, Rows& row) {
  const auto put_each = [&](auto value_of) {
    for (std::size_t s = 0; s < system.sensors.size(); ++s)
      row.put_values('B', std::array{static_cast<std::byte>(value_of(s))});
  };
  put_each([&](std::size_t s) { return system.sensors[s].is_slow() ? inputs.is_renewed(s) : !inputs.is_absent(s); });
  put_each([&](std::size_t s) { return inputs.cuts[s]; });
}

std::vector<Column> pixel_columns(const System& system) {
  std::vector<Column> columns{{"SERIAL"}, {"FRAME"}};
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    const Sensor& sensor = system.sensors[s];
    columns.push_back({pixels_column(s), column_type(sensor.pixel_type), {sensor.height, sensor.width}});
  }
  columns.push_back({"CHECKSUM", 'K', {1}, "XXH3 of the pixels, little-endian"});
  return columns;
}

}  // namespace

char column_type(PixelType type) noexcept {
  return "BUIE"[static_cast<std::size_t>(type)];
}

std::string pixels_column(std::size_t sensor) {
  return "PIXELS_" + std::to_string(sensor);
}

std::uint64_t checksum(std::span<const std::byte> pixels, std::uint64_t before) noexcept {
  return XXH3_64bits_withSeed(pixels.data(), pixels.size(), before);
}

void FrameLog::Series::flush() {
  if (waiting_ == 0) return;
  if (file_ && file_->data_bytes() >= segment_bytes) file_.reset();
  if (!file_) {
    file_.emplace(folder_ / segment_name(stem_, files_), stem_, columns_, format);
    ++files_;
  }
  file_->append(rows_);
  rows_.clear();
  written_ += std::exchange(waiting_, 0);
}

FrameLog::FrameLog(const std::filesystem::path& folder, const System& system, const Telemetry& telemetry,
                   std::uint64_t first, std::uint32_t pixels_every, bool keeps_rows)
    : system_(system),
      telemetry_(telemetry),
      next_(first),
      pixels_every_(pixels_every),
      keeps_rows_(keeps_rows),
      frames_(folder, "frames", frame_columns(system)),
      pixels_(folder, "pixels", pixel_columns(system)),
      entry_(keeps_rows ? telemetry.entries().entry_bytes() : sizeof(EntryHead)),
      picture_(pixels_every > 0 ? telemetry.picture_bytes() : 0) {}

void FrameLog::write_until(std::uint64_t end) {
  for (;;) {
    pixels_.flush();  // First, so that a row which is there has its pixels.
    frames_.flush();
    if (next_ >= end) return;
    while (next_ < end && frames_.waiting_bytes() + pixels_.waiting_bytes() < batch_bytes) take_entry();
  }
}

void FrameLog::take_entry() {
  SensorInputs inputs;
  if (!telemetry_.read_inputs(next_, inputs) || !telemetry_.entries().read(next_, entry_)) {
    const std::uint64_t kept = std::max(telemetry_.first_kept(next_), next_ + 1);
    losses_.entries += kept - std::exchange(next_, kept);
    return;
  }
  ++next_;
  const EntryHead head = Telemetry::head_of(entry_);
  if (!extent_) extent_ = {head.version, head.frame};
  extent_->last_frame = head.frame + head.count - 1;
  if (pixels_every_ > 0 && head.frame % pixels_every_ == 0) take_picture(head);
  if (!keeps_rows_) return;
  Rows& row = frames_.next_row();
  const auto has = [&](std::uint8_t flag) -> std::int64_t { return (head.flags & flag) != 0 ? 1 : 0; };
  for (const std::int64_t value : std::initializer_list<std::int64_t>{
           static_cast<std::int64_t>(head.serial), head.frame, head.count, static_cast<std::int64_t>(head.version),
           head.utc_ns, head.first_pixel_ns, head.last_pixel_ns, head.sent_ns, head.closed_frames, head.dark_windows,
           head.saturated, head.sensor == no_sensor ? -1 : head.sensor, has(EntryHead::is_late),
           has(EntryHead::has_failed), head.guard().bits})
    row.put(value);
  row.put(outcome_names.at(static_cast<std::size_t>(head.outcome)), outcome_width);
  row.put(name_of(head.mode), mode_width);
  row.put_values('E', telemetry_.slopes_of(entry_));
  row.put_values('E', telemetry_.command_of(entry_));
  if (system_.modes > 0) row.put_values('E', telemetry_.coefficients_of(entry_));
  if (system_.has_slow_or_optional_sensor()) put_inputs(system_, inputs, row);
}

void FrameLog::take_picture(const EntryHead& head) {
  if (!telemetry_.read_picture(head, picture_)) {
    if (head.outcome == Outcome::sent) ++losses_.pictures;
    return;
  }
  Rows& row = pixels_.next_row();
  row.put(static_cast<std::int64_t>(head.serial));
  row.put(std::int64_t{head.frame});
  std::uint64_t sum = 0;
  for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
    const std::span<const std::byte> pixels = telemetry_.pixels_of(picture_, s);
    row.put_values(column_type(system_.sensors[s].pixel_type), pixels);
    sum = checksum(pixels, sum);
  }
  row.put(static_cast<std::int64_t>(sum));
}

}  // namespace tau0::recording
