#include "rtc/formats/recording/frame_reader.hpp"

#include "rtc/base/error.hpp"
#include "rtc/formats/recording/change_log.hpp"
#include "rtc/formats/recording/frame_log.hpp"

namespace tau0::recording {

FrameReader::Cursor::Cursor(const std::filesystem::path& folder, const std::string& stem) {
  std::error_code failure;
  for (const auto& entry : std::filesystem::directory_iterator(folder, failure)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(stem + "-") && name.ends_with(".fits")) files_.push_back(entry.path());
  }
  if (failure) throw InputError("cannot read the folder " + folder.string() + ": " + failure.message());
  std::ranges::sort(files_);
  // A process that is killed as it opens a file leaves it empty.
  if (!files_.empty() && file_size(files_.back(), failure) == 0) files_.pop_back();
}

FitsTable* FrameReader::Cursor::table() {
  while (!table_ || row >= table_->rows()) {
    if (files_.empty()) return nullptr;
    table_.emplace(files_.front());
    files_.pop_front();
    row = 0;
  }
  return &*table_;
}

FrameReader::FrameReader(const std::filesystem::path& folder, const System& system, Parts parts)
    : system_(system), parts_(parts), frames_(folder, "frames"), pixels_(folder, "pixels") {
  if (parts == Parts::heads) return;
  frame_.slopes.resize(system.slope_count());
  frame_.command.resize(system.actuator_count());
  frame_.modal_residual = frame_.modal_command = std::vector<float>(system.modes);
}

void FrameReader::read_head(FitsTable& table, std::size_t row) {
  const auto whole = [&](const char* column) { return table.whole(column, row); };
  const auto count = [&](const char* column) { return static_cast<std::uint32_t>(whole(column)); };
  frame_.head = {.serial = static_cast<std::uint64_t>(whole("SERIAL")),
                 .version = static_cast<std::uint64_t>(whole("VERSION")),
                 .utc_ns = whole("UTC_NS"),
                 .first_pixel_ns = whole("FIRST_PIXEL_NS"),
                 .last_pixel_ns = whole("LAST_PIXEL_NS"),
                 .sent_ns = whole("SENT_NS"),
                 .frame = count("FRAME"),
                 .count = count("COUNT"),
                 .dark_windows = count("DARK_WINDOWS"),
                 .saturated = count("SATURATED"),
                 .closed_frames = count("CLOSED_FRAMES"),
                 .outcome = static_cast<Outcome>(read_choice(table, "OUTCOME", row, outcome_names)),
                 .mode = static_cast<LoopMode>(read_choice(table, "MODE", row, loop_mode_names)),
                 .sensor = static_cast<std::uint8_t>(whole("SENSOR"))};
  if (whole("LATE") != 0) frame_.head.flags |= EntryHead::is_late;
  if (whole("SEND_FAILED") != 0) frame_.head.flags |= EntryHead::has_failed;
  if (table.has("GUARD")) frame_.head.flags |= static_cast<std::uint8_t>(whole("GUARD") & GuardAction::all_bits);
}

void FrameReader::read_inputs(FitsTable& table, std::size_t row) {
  std::vector<std::byte> are_new(system_.sensors.size());
  std::vector<std::byte> cuts(are_new.size());
  table.read("NEW_FRAME", row, 'B', are_new);
  table.read("GAIN_CUT", row, 'B', cuts);
  frame_.inputs = {};
  for (std::size_t s = 0; s < cuts.size(); ++s) {
    frame_.inputs.renewed |= (are_new[s] != std::byte{} ? 1U : 0U) << s;
    frame_.inputs.cuts.set(s, std::min(std::to_integer<std::uint32_t>(cuts[s]), SensorInputs::full_cut));
  }
}

void FrameReader::read_pixels() {
  const auto serial = static_cast<std::int64_t>(frame_.head.serial);
  FitsTable* table = pixels_.table();
  for (; table != nullptr && table->whole("SERIAL", pixels_.row) < serial; table = pixels_.table()) ++pixels_.row;
  frame_.has_pixels = table != nullptr && table->whole("SERIAL", pixels_.row) == serial;
  if (table == nullptr || !frame_.has_pixels || parts_ != Parts::all) return;
  frame_.pixels.resize(system_.sensors.size());
  std::uint64_t sum = 0;
  for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
    frame_.pixels[s].resize(system_.sensors[s].frame_bytes());
    table->read(pixels_column(s), pixels_.row, column_type(system_.sensors[s].pixel_type), frame_.pixels[s]);
    sum = checksum(frame_.pixels[s], sum);
  }
  frame_.are_pixels_intact = static_cast<std::int64_t>(sum) == table->whole("CHECKSUM", pixels_.row);
}

const RecordedFrame* FrameReader::next() {
  FitsTable* table = frames_.table();
  if (table == nullptr) return nullptr;
  read_head(*table, frames_.row);
  if (parts_ != Parts::heads) {
    const auto read = [&](const char* column, std::span<float> values) {
      if (!values.empty()) table->read(column, frames_.row, 'E', std::as_writable_bytes(values));
    };
    read("SLOPES", frame_.slopes);
    read("COMMAND", frame_.command);
    read("MODAL_RESIDUAL", frame_.modal_residual);
    read("MODAL_COMMAND", frame_.modal_command);
    if (system_.has_slow_or_optional_sensor()) read_inputs(*table, frames_.row);
  }
  ++frames_.row;
  read_pixels();
  return &frame_;
}

}  // namespace tau0::recording
