#include "rtc/formats/aot/scan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "rtc/base/error.hpp"
#include "rtc/base/frame_number.hpp"
#include "rtc/formats/aot/exporter.hpp"
#include "rtc/formats/recording/frame_reader.hpp"

namespace tau0::aot {
namespace {

using recording::FrameReader;
using recording::RecordedFrame;

/// Returns the row that has the range's first frame.
const RecordedFrame* skip_to_range(FrameReader& reader, const std::string& folder, const Range& range, Scan& scan) {
  const RecordedFrame* row = reader.next();
  if (row == nullptr)
    throw InputError(folder + " has no frames", "after --dump, name one of the fault-NNNN folders in it");
  if (!range.first_frame) return row;
  const std::uint32_t first = row->head.frame;
  std::uint32_t last = first;
  for (; row != nullptr; row = reader.next(), ++scan.skipped_rows) {
    throw_if_interrupted();
    const std::int64_t ahead = frames_between(row->head.frame, *range.first_frame);
    if (ahead >= 0 && ahead < row->head.count) return row;
    last = row->head.frame + row->head.count - 1;
  }
  throw InputError(fmt::format("--first-frame: {} has no frame {}", folder, *range.first_frame),
                   fmt::format("it begins with frame {} and ends with frame {}", first, last));
}

void count_frame(const RecordedFrame& row, Scan& scan) {
  const EntryHead& head = row.head;
  const FrameTime time{head.frame, head.utc_ns};
  if (scan.epochs.empty() || scan.epochs.back().ends_before(head))
    scan.epochs.push_back({time, head.version, head.mode});
  if (scan.frames > 0 && head.frame <= scan.last.frame) scan.has_frame_reset = true;
  scan.last = time;
  ++scan.frames;
  if (row.has_pixels) ++scan.pictures;
  if (head.outcome != Outcome::sent) {
    ++scan.held;
    return;
  }
  auto& least = scan.epochs.back().least_closed_frames;
  least = std::min(least.value_or(UINT32_MAX), head.closed_frames);
  if (head.saturated > 0) ++scan.saturated;
  if (head.mode == LoopMode::closed && head.guard().gain_share() < 1) ++scan.gain_cut;
  if (head.guard().has(GuardAction::walks)) ++scan.walking;
  if (head.dark_windows > 0) ++scan.with_dark_windows;
  if ((head.flags & EntryHead::has_failed) != 0) ++scan.refused;
}

}  // namespace

Scan scan_recording(const std::filesystem::path& folder, const System& system, const Range& range) {
  Scan scan;
  FrameReader reader(folder, system, FrameReader::Parts::heads);
  const RecordedFrame* row = skip_to_range(reader, folder, range, scan);
  auto before_range =
      static_cast<std::uint32_t>(frames_between(row->head.frame, range.first_frame.value_or(row->head.frame)));
  std::uint64_t next_serial = row->head.serial;
  for (std::uint64_t left = range.frames.value_or(UINT64_MAX); row != nullptr; row = reader.next()) {
    throw_if_interrupted();
    const EntryHead& head = row->head;
    if (head.serial < next_serial || head.count == 0 || (head.count > 1 && !is_dropped(head.outcome))) {
      throw InputError(fmt::format("{}: the row of frame {} has SERIAL {} and COUNT {}, which cannot follow the others",
                                   folder.string(), head.frame, head.serial, head.count),
                       "a file named frames-….fits is damaged, or is not of this recording");
    }
    scan.lost_rows += head.serial - next_serial;
    next_serial = head.serial + 1;
    const std::uint64_t count = std::min<std::uint64_t>(left, head.count - std::exchange(before_range, 0));
    if (is_dropped(head.outcome))
      scan.dropped += count;
    else
      count_frame(*row, scan);
    left -= count;
    if (left == 0) break;
  }
  if (scan.frames == 0)
    throw InputError(fmt::format("{}: all {} frames to export were dropped", folder.string(), scan.dropped));
  return scan;
}

}  // namespace tau0::aot
