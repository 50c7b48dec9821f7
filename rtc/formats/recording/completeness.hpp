// completeness.json: whether a recording was closed, and what it has lost. docs/recording.md describes the format.
#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "rtc/base/file_descriptor.hpp"
#include "rtc/realtime/transport/transport.hpp"

namespace tau0::recording {

constexpr const char* completeness_name = "completeness.json";

struct Completeness {
  bool is_closed = false;
  // What it lacks. While the disk fails, that includes what waits to be written.
  std::uint64_t rows = 0;
  std::uint64_t pictures = 0;
  std::uint64_t parameter_sets = 0;
  std::uint64_t events = 0;
  std::uint64_t takeovers = 0;
  std::uint64_t dumps = 0;  ///< That failed, or lack rows.
  std::uint64_t files = 0;  ///< That were removed while they were in use.

  bool operator==(const Completeness&) const = default;
  /// By their keys in the file.
  [[nodiscard]] Counters losses() const;
  /// "666 rows LOST, 2 parameter sets LOST"; empty if nothing is.
  [[nodiscard]] std::string loss_text() const;
};

/// The file keeps its size and is rewritten in place, so that a full disk has room for it. For any thread.
class CompletenessFile {
 public:
  /// It never replaces a file. Throws Error.
  explicit CompletenessFile(const std::filesystem::path& folder, const Completeness& first = {});

  /// Returns false if the file could not be brought up to date.
  bool update(const std::function<void(Completeness&)>& change);
  [[nodiscard]] Completeness state() const;

 private:
  FileDescriptor file_;
  mutable std::mutex mutex_;
  Completeness state_;
  bool is_written_ = true;
};

/// Nothing for a recording from before there was such a file. Throws InputError.
std::optional<Completeness> read_completeness(const std::filesystem::path& folder);

}  // namespace tau0::recording
