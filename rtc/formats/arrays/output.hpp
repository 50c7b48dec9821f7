// Output that appears whole or not at all, so that a failure never costs the user an earlier file.
#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <span>
#include <string>
#include <string_view>

#include "rtc/base/file_descriptor.hpp"

namespace tau0 {

/// Throws an Error that names the file.
[[noreturn]] void fail_to_write(const std::filesystem::path& path, const std::string& cause,
                                const std::string& hint = {});

/// Opens a file that must not exist yet, for writing. On failure the handle is empty, and errno has the cause.
FileDescriptor create_new_file(const std::filesystem::path& path);
/// Writes all the bytes. Returns 0, or an errno value.
[[nodiscard]] int write_at(const FileDescriptor& file, std::size_t offset, std::span<const std::byte> bytes) noexcept;

/// Makes the folder if need be. Throws InputError unless files can be written in it.
void prepare_folder(const std::filesystem::path& folder);

/// Throws InputError if the output is one of the inputs, under any name.
void refuse_to_replace(const std::filesystem::path& output, std::span<const std::filesystem::path> inputs);

/// A file that is written under another name, and removed again unless it is committed.
class PendingFile {
 public:
  explicit PendingFile(std::filesystem::path destination);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  [[nodiscard]] const std::filesystem::path& destination() const noexcept { return destination_; }
  /// Where to write.
  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  void commit();
  /// Likewise, but it fails if the destination exists. It claims the name with an empty file, as any file system can.
  void commit_as_new();

 private:
  std::filesystem::path destination_;
  std::filesystem::path path_;
};

void write_stream(const std::filesystem::path& path, const std::function<void(std::ostream&)>& fill);
void write_text(const std::filesystem::path& path, std::string_view text);

/// A new, private folder that is removed with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace tau0
