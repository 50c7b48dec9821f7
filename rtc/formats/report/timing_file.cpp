#include "rtc/formats/report/timing_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <fstream>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/output.hpp"

namespace tau0 {
namespace {

constexpr std::uint32_t most_rows_of_a_run = 1000;

struct TimingHeader {
  std::array<char, 8> magic{'t', 'a', 'u', '0', 't', 'i', 'm', 'e'};
  std::uint32_t format = 1;
  std::uint32_t record_bytes = sizeof(FrameTiming);
  std::uint64_t capacity = 0;
  std::uint64_t written = 0;
  std::uint64_t missed = 0;
  std::uint64_t begun = 0;  ///< Ahead of `written` while old records are being overwritten.
};
static_assert(sizeof(TimingHeader) == 48 && sizeof(FrameTiming) == 48 && std::endian::native == std::endian::little);

std::uint64_t offset_of(std::uint64_t slot) {
  return sizeof(TimingHeader) + slot * sizeof(FrameTiming);
}

TimingHeader read_header(std::ifstream& file, const std::filesystem::path& path) {
  const TimingHeader ours;
  TimingHeader header;
  if (!file) throw InputError("cannot open it: " + system_message(errno));
  if (!file.read(reinterpret_cast<char*>(&header), sizeof header) || header.magic != ours.magic)
    throw InputError("this is not a file of tau0's timings");
  if (header.format != ours.format)
    throw InputError(fmt::format("found format {}, but this tau0 reads {}", header.format, ours.format), "update tau0");
  if (header.record_bytes != ours.record_bytes || header.capacity == 0 || header.begun < header.written)
    throw InputError("its header is damaged");
  const std::uint64_t found = (file_size(path) - sizeof header) / sizeof(FrameTiming);
  if (const std::uint64_t needed = std::min(header.written, header.capacity); found < needed)
    throw InputError(fmt::format("it is cut short: found {} of {} records", found, needed));
  return header;
}

void write_rows(std::ostream& out, const FrameTiming& timing) {
  const auto us = [](std::int64_t ns) { return static_cast<double>(ns) / 1000; };
  const auto outcome = static_cast<std::size_t>(timing.outcome);
  const bool is_single = timing.count == 1 || is_dropped(timing.outcome);
  const auto [least_ns, most_ns] =
      std::minmax({timing.first_pixel_ns, timing.last_pixel_ns, timing.computed_ns, timing.handed_over_ns});
  if (outcome >= outcome_names.size() || !is_single || least_ns < 0 || most_ns == 0)
    throw InputError(fmt::format("the record of frame {} is damaged", timing.frame));
  const std::string times =
      timing.is_timed == 0
          ? ",,,,,"
          : fmt::format("{},{:.3f},{:.3f},{:.3f},{:.3f},{:.3f}", timing.first_pixel_ns,
                        us(timing.last_pixel_ns - timing.first_pixel_ns), us(timing.computed_ns - timing.last_pixel_ns),
                        us(timing.handed_over_ns - timing.computed_ns),
                        us(timing.latency_ns(LatencyOrigin::first_pixel)),
                        us(timing.latency_ns(LatencyOrigin::last_pixel)));
  const char* group = is_dropped(timing.outcome) ? "dropped" : "held";
  const std::string_view sent_reason = timing.is_refused != 0 ? "refused" : "";
  const std::uint32_t frames_in_row = timing.count > most_rows_of_a_run ? timing.count : 1;
  for (std::uint32_t i = 0; i < timing.count; i += frames_in_row) {
    out << fmt::format("{},{},{},{},{},{},{},{}\n", timing.frame + i, frames_in_row, outcome == 0 ? "sent" : group,
                       outcome == 0 ? sent_reason : outcome_names.at(outcome), timing.is_late, timing.version,
                       timing.computed_ns, times);
  }
}

}  // namespace

TimingWriter::TimingWriter(std::filesystem::path path, std::uint64_t capacity)
    : path_(std::move(path)), partial_(path_.string() + ".partial"), capacity_(capacity) {
  unlink(partial_.c_str());
  file_ = create_new_file(partial_);
  if (!file_) fail_to_write(partial_, system_message(errno));
  append({});
}

void TimingWriter::put(std::span<const std::byte> bytes, std::uint64_t offset) {
  const int cause = write_at(file_, offset, bytes);
  if (cause == 0) return;
  unlink(partial_.c_str());  // On a full disk, the report needs the room more.
  file_ = {};
  fail_to_write(partial_, system_message(cause));
}

void TimingWriter::append(std::span<const FrameTiming> timings, std::uint64_t missed) {
  TimingHeader header{
      .capacity = capacity_, .written = written_, .missed = missed_ += missed, .begun = written_ + timings.size()};
  if (header.begun > capacity_) put(std::as_bytes(std::span(&header, 1)), 0);
  while (!timings.empty()) {
    const std::uint64_t slot = written_ % capacity_;
    const std::size_t count = std::min<std::uint64_t>(timings.size(), capacity_ - slot);
    put(std::as_bytes(timings.first(count)), offset_of(slot));
    timings = timings.subspan(count);
    written_ += count;
  }
  header.written = written_;
  put(std::as_bytes(std::span(&header, 1)), 0);
}

void TimingWriter::commit() {
  if (rename(partial_.c_str(), path_.c_str()) != 0) fail_to_write(path_, system_message(errno));
}

TimingExport export_timings(const std::filesystem::path& timings, const std::filesystem::path& csv) {
  return with_context(timings.string(), [&] {
    std::ifstream file(timings, std::ios::binary);
    const TimingHeader header = read_header(file, timings);
    TimingExport result{.overwritten = header.begun - std::min(header.begun, header.capacity), .missed = header.missed};
    write_stream(csv, [&](std::ostream& out) {
      out << "frame,frames,outcome,reason,late,version,ended_ns,first_pixel_ns,readout_us,compute_us,send_us,"
             "from_first_pixel_us,from_last_pixel_us\n";
      for (std::uint64_t serial = result.overwritten; serial < header.written; ++serial) {
        const std::uint64_t slot = serial % header.capacity;
        if (serial == result.overwritten || slot == 0) file.seekg(static_cast<std::streamoff>(offset_of(slot)));
        FrameTiming timing;
        if (!file.read(reinterpret_cast<char*>(&timing), sizeof timing)) throw InputError("cannot read it to its end");
        write_rows(out, timing);
        result.frames += timing.count;
      }
    });
    return result;
  });
}

}  // namespace tau0
