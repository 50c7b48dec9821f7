#include "rtc/formats/recording/removal_watch.hpp"

#include <fcntl.h>

#include <cerrno>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/recording/completeness.hpp"
#include "rtc/formats/recording/description.hpp"

namespace tau0::recording {

RemovalWatch::RemovalWatch(const std::filesystem::path& folder)
    : folder_(open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
  if (!folder_) fail_to_write(folder, system_message(errno));
}

bool RemovalWatch::has(const std::string& name) const {
  return faccessat(folder_.get(), name.c_str(), F_OK, 0) == 0;
}

std::set<std::string> RemovalWatch::check() {
  const std::scoped_lock lock(mutex_);
  for (const char* name :
       {description_name, completeness_name, changes_name, events_name, takeovers_name, arrays_name}) {
    if (is_missing(name)) removed_.insert(name);
  }
  return removed_;
}

bool RemovalWatch::is_missing(const std::string& name) const {
  return !has(name) && (errno == ENOENT || errno == ESTALE);
}

bool RemovalWatch::is_newest_removed(const std::string& stem, std::size_t& segments) {
  while (has(segment_name(stem, segments))) ++segments;
  if (segments == 0 || !is_missing(segment_name(stem, segments - 1))) return false;
  removed_.insert(segment_name(stem, segments - 1));
  return true;
}

std::uint64_t RemovalWatch::kept_rows(std::uint64_t written) {
  const std::scoped_lock lock(mutex_);
  is_newest_removed("pixels", pixel_segments_);
  if (written > 0 && frame_segments_ == 0) frame_segments_ = 1;  // It may be gone before it is first seen.
  const std::size_t segments_before = frame_segments_;
  const bool is_removed = is_newest_removed("frames", frame_segments_);
  if (frame_segments_ != segments_before) rows_in_newest_ = 0;
  rows_in_newest_ += written - std::exchange(written_, written);
  if (is_removed) removed_rows_ += std::exchange(rows_in_newest_, 0);
  // Then the whole folder is gone, with its finished segments.
  if (is_removed && is_missing(description_name)) removed_rows_ = written;
  return written - removed_rows_;
}

}  // namespace tau0::recording
