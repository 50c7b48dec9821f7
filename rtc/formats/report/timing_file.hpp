// timings.bin: the newest frames' timings, in a ring on disk so that a run of any length has room. docs/reports.md
// describes the format.
#pragma once

#include <filesystem>
#include <span>

#include "rtc/base/file_descriptor.hpp"
#include "rtc/realtime/monitoring/frame_timing.hpp"

namespace tau0 {

constexpr const char* timings_name = "timings.bin";
constexpr const char* partial_timings_name = "timings.bin.partial";

/// It writes NAME.partial, which is whole after each `append` and so outlasts a crash. All of it throws Error.
class TimingWriter {
 public:
  TimingWriter(std::filesystem::path path, std::uint64_t capacity);

  /// `missed` records came before these, and are lost.
  void append(std::span<const FrameTiming> timings, std::uint64_t missed = 0);
  /// Gives the file its name.
  void commit();

 private:
  void put(std::span<const std::byte> bytes, std::uint64_t offset);

  std::filesystem::path path_;
  std::filesystem::path partial_;
  FileDescriptor file_;
  std::uint64_t capacity_;
  std::uint64_t written_ = 0;
  std::uint64_t missed_ = 0;
};

struct TimingExport {
  std::uint64_t frames = 0;
  std::uint64_t overwritten = 0;  ///< Records from before those in the file.
  std::uint64_t missed = 0;       ///< Records that the disk was too slow for.
};

/// Writes a row for each frame. Throws InputError for a file that is not whole.
TimingExport export_timings(const std::filesystem::path& timings, const std::filesystem::path& csv);

}  // namespace tau0
