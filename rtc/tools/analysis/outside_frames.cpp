#include "rtc/tools/analysis/outside_frames.hpp"

#include <fmt/format.h>

#include <cmath>

#include "rtc/base/frame_number.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/base/stop_signal.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t loaded_rows = 256;
constexpr std::int64_t restart_gap = 16;  // In frames: longer than any delay or filter.
constexpr int least_moves = 16;           // In a row. Fewer are a poke, or a new flat.
constexpr std::size_t usual_sample_frames = 4096;
constexpr std::size_t most_sample_frames = 16'384;
constexpr std::size_t least_sample_frames = 256;

double first_value(ArrayFile& list) {
  double value = 0;
  list.read(0, std::span(&value, 1));
  return value;
}

/// Streams may begin at different frames, and count them each in their own way.
StreamCursor cursor_beside(FrameStream stream, const OutsideTelemetry& telemetry) {
  const FrameStream& main = telemetry.sensors[0].slopes;
  double offset = 0;
  if (stream.times_s && main.times_s) {
    offset = (first_value(*stream.times_s) - first_value(*main.times_s)) * telemetry.rate_hz;
  } else if (stream.numbers && main.numbers) {
    offset = (first_value(*stream.numbers) - first_value(*main.numbers)) / telemetry.frame_step;
  } else if (!stream.numbers && !stream.times_s && stream.frames() == main.frames()) {
    stream.numbers = main.numbers;
    stream.times_s = main.times_s;
  }
  const bool overlaps = std::abs(offset) < static_cast<double>(std::max(stream.frames(), main.frames()));
  return {std::move(stream), telemetry, overlaps ? std::llround(offset) : 0};
}

bool is_finite_row(std::span<const float> values) {
  return first_non_finite(values) == values.size();
}

/// Without a frame, it marks a gap.
void add_to_sample(Sample& sample, const OutsideFrames* frame, std::size_t most) {
  if (sample.slopes.rows == most || (frame == nullptr && sample.slopes.rows == 0)) return;
  for (algebra::Dense* rows : {&sample.slopes, &sample.commands}) rows->resize_rows(rows->rows + 1);
  sample.is_whole.push_back(frame != nullptr);
  if (frame == nullptr) return;
  std::ranges::copy(frame->slopes(), sample.slopes.row(sample.slopes.rows - 1).begin());
  std::ranges::copy(frame->command(), sample.commands.row(sample.commands.rows - 1).begin());
}

}  // namespace

std::vector<float> FrameStream::read(std::size_t first, std::size_t rows) const {
  const std::size_t stored_width = size_of(frame_shape());
  const bool is_stored_transposed = values->is_column_major() && values->shape().size() == 2;
  const bool has_whole_rows = has_frames_last == is_stored_transposed;
  std::vector<double> part(has_whole_rows ? rows * stored_width : rows);
  const auto load = [&](std::size_t start) {
    return is_stored_transposed ? values->read_as_stored(start, part) : values->read(start, std::span(part));
  };
  if (has_whole_rows) load(first * stored_width);
  const std::size_t columns = width();
  std::vector<float> result(rows * columns);
  for (std::size_t column = 0; column < columns; ++column) {
    const std::size_t stored = in_use.empty() ? column : in_use[column];
    if (!has_whole_rows) load(stored * frames() + first);
    for (std::size_t row = 0; row < rows; ++row)
      result[row * columns + column] = static_cast<float>(part[has_whole_rows ? row * stored_width + stored : row]);
  }
  return result;
}

StreamCursor::StreamCursor(FrameStream stream, const OutsideTelemetry& telemetry, std::int64_t first_serial)
    : stream_(std::move(stream)),
      per_frame_(stream_.numbers ? telemetry.frame_step : 1 / telemetry.rate_hz),
      serial_(first_serial - 1) {}

void StreamCursor::load() {
  const std::size_t width = stream_.width();
  const std::size_t rows = std::min(loaded_rows, stream_.frames() - next_row_);
  first_loaded_ = next_row_;
  values_ = stream_.read(next_row_, rows);
  stamps_.assign(rows, NAN);
  if (const auto& list = stream_.numbers ? stream_.numbers : stream_.times_s) list->read(next_row_, std::span(stamps_));
  if (!unused_) {
    std::vector<std::size_t> columns;
    for (std::size_t i = 0; i < width; ++i) {
      std::size_t row = 0;
      while (row < rows && std::isnan(values_[row * width + i])) ++row;
      if (row == rows) columns.push_back(i);
    }
    if (columns.size() == width) return;
    unused_ = std::move(columns);
  }
  for (std::size_t row = 0; row < rows; ++row) {
    for (const std::size_t i : *unused_) values_[row * width + i] = 0;
  }
}

bool StreamCursor::advance() {
  if (next_row_ == stream_.frames()) return false;
  if (next_row_ == first_loaded_ + stamps_.size()) load();
  const double stamp = stamps_[next_row_ - first_loaded_];
  const double frames = next_row_++ == 0 ? NAN : (stamp - stamp_) / per_frame_;
  stamp_ = stamp;
  // A timestamp may be late by a good part of a frame.
  if (std::isnan(frames) || (!stream_.numbers && frames < 1.75)) {
    ++serial_;
  } else {
    serial_ += frames >= 0.5 && frames < 1e6 ? std::llround(frames) : restart_gap;
  }
  return true;
}

std::uint32_t StreamCursor::number() const noexcept {
  const double own = stamp_ / per_frame_;
  return static_cast<std::uint32_t>(stream_.numbers && std::abs(own) < 0x1p62 ? std::llround(std::floor(own))
                                                                              : serial_);
}

void StreamCursor::append(std::int64_t serial, std::vector<float>& values) {
  while ((next_row_ == 0 || serial_ < serial) && advance()) {
  }
  const std::size_t width = stream_.width();
  if (serial_ != serial) {
    values.resize(values.size() + width, NAN);
    return;
  }
  const auto row = std::span(values_).subspan((next_row_ - 1 - first_loaded_) * width, width);
  values.insert(values.end(), row.begin(), row.end());
}

OutsideFrames::OutsideFrames(const OutsideTelemetry& telemetry, int shift) : shift_(shift) {
  for (const OutsideSensor& sensor : telemetry.sensors) sensors_.push_back(cursor_beside(sensor.slopes, telemetry));
  for (const OutsideMirror& mirror : telemetry.mirrors) mirrors_.push_back(cursor_beside(mirror.commands, telemetry));
}

bool OutsideFrames::advance() {
  if (!sensors_[0].advance()) return false;
  slopes_.clear();
  command_.clear();
  for (StreamCursor& sensor : sensors_) sensor.append(serial(), slopes_);
  for (StreamCursor& mirror : mirrors_) mirror.append(serial() + shift_, command_);
  return true;
}

std::vector<std::size_t> Sample::rows_within(std::size_t first, std::size_t end, std::size_t before,
                                             std::size_t after) const {
  std::vector<std::size_t> rows;
  for (std::size_t row = first, run = 0; row < end; ++row) {
    run = is_whole[row] ? run + 1 : 0;
    if (run > before + after) rows.push_back(row - after);
  }
  return rows;
}

Sample take_sample(const OutsideTelemetry& telemetry, const TelemetryOptions& options) {
  const std::size_t slopes = telemetry.slope_count();
  const std::size_t actuators = telemetry.actuator_count();
  // A control matrix can be fitted only to more frames than it has columns.
  const std::size_t most =
      std::min(std::clamp(3 * slopes, usual_sample_frames, most_sample_frames), telemetry.sensors[0].slopes.frames());
  require_memory(3.0 * sizeof(double) * static_cast<double>(most * (slopes + actuators)),
                 "a sample of " + telemetry.name, "");
  Sample sample{{0, slopes}, {0, actuators}};
  sample.slopes.values.reserve(most * slopes);
  sample.commands.values.reserve(most * actuators);
  OutsideFrames frames(telemetry, 0);
  std::optional<std::int64_t> first;
  std::int64_t last = 0;
  std::vector<float> last_command;
  int moves = 0;
  const bool may_move = actuators > 0;
  while ((sample.slopes.rows < most || (may_move && !sample.has_motion)) && frames.advance() && !is_stop_requested()) {
    if (!first && options.first_frame && frames_between(*options.first_frame, frames.number()) < 0) continue;
    first = first.value_or(frames.serial());
    if (static_cast<std::uint64_t>(frames.serial() - *first) >= options.frames.value_or(UINT64_MAX)) break;
    if (!is_finite_row(frames.slopes()) || !is_finite_row(frames.command())) continue;
    moves = std::ranges::equal(frames.command(), last_command) ? 0 : moves + 1;
    if (!sample.has_motion && moves == least_moves) {
      sample.slopes.resize_rows(0);
      sample.commands.resize_rows(0);
      sample.is_whole.clear();
      sample.has_motion = true;
    }
    last_command.assign(frames.command().begin(), frames.command().end());
    if (frames.serial() != last + 1) add_to_sample(sample, nullptr, most);
    add_to_sample(sample, &frames, most);
    last = frames.serial();
  }
  if (is_stop_requested()) throw Error("interrupted");
  if (const auto count = sample.rows_within(0, sample.slopes.rows, 0, 0).size(); count < least_sample_frames) {
    throw InputError(
        fmt::format("{} is too short: {} frames {}have all their values, but {} are needed", telemetry.name, count,
                    sample.has_motion ? "in which the commands move " : "", least_sample_frames),
        "take several seconds; a row with a NaN does not count");
  }
  return sample;
}

algebra::Dense centred_rows(const algebra::Dense& all, std::span<const std::size_t> rows, std::vector<double>* means) {
  algebra::Dense part(rows.size(), all.columns);
  std::vector<double> mean(all.columns);
  for (const std::size_t row : rows) std::ranges::transform(mean, all.row(row), mean.begin(), std::plus());
  for (double& sum : mean) sum /= static_cast<double>(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i)
    std::ranges::transform(all.row(rows[i]), mean, part.row(i).begin(), std::minus());
  if (means != nullptr) *means = std::move(mean);
  return part;
}

}  // namespace tau0::analysis
