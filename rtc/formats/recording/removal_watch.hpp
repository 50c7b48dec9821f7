// Notices that a recording's files were removed while they are in use, since writes to such a file still succeed.
#pragma once

#include <filesystem>
#include <mutex>
#include <set>
#include <string>

#include "rtc/base/file_descriptor.hpp"

namespace tau0::recording {

/// For any thread.
class RemovalWatch {
 public:
  /// All but the segments must exist by now. It follows the folder if that is renamed, as the open files do.
  explicit RemovalWatch(const std::filesystem::path& folder);

  /// Looks for the files, and returns the names of all that were ever missed.
  std::set<std::string> check();
  /// After each write of frames, given all the rows written so far: looks for the newest segments, and returns how
  /// many of those rows are in no removed file. A segment that has a successor is finished, and may be moved away.
  std::uint64_t kept_rows(std::uint64_t written);

 private:
  [[nodiscard]] bool has(const std::string& name) const;
  /// Not if the disk merely fails to answer.
  [[nodiscard]] bool is_missing(const std::string& name) const;
  /// Counts the segments that have begun. Returns whether the newest is missing.
  bool is_newest_removed(const std::string& stem, std::size_t& segments);

  FileDescriptor folder_;
  std::mutex mutex_;
  std::set<std::string> removed_;
  std::size_t frame_segments_ = 0;
  std::size_t pixel_segments_ = 0;
  std::uint64_t written_ = 0;
  std::uint64_t rows_in_newest_ = 0;  ///< That are not yet counted as removed.
  std::uint64_t removed_rows_ = 0;
};

}  // namespace tau0::recording
