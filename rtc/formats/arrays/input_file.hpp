// The bytes of a file that a user gave, and the checks that come before any format is parsed.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "rtc/base/file_descriptor.hpp"

namespace tau0 {

/// What is compressed is unpacked in memory, and a small file can claim any size.
constexpr std::size_t max_unpacked_bytes = std::size_t{1} << 30;

/// All failures are InputErrors that name the file.
class InputFile {
 public:
  /// A gzip file gives the bytes that it unpacks to.
  InputFile(std::string name, std::filesystem::path path);

  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] int descriptor() const noexcept { return file_.get(); }

  void read(std::size_t offset, std::span<std::byte> bytes) const;
  /// Fewer if the file ends first.
  [[nodiscard]] std::string bytes_at(std::size_t offset, std::size_t most) const;
  /// Refuses a file of fewer bytes. `what` is the part that they end with, as in "its header".
  void require_size(std::size_t bytes, const std::string& what) const;

 private:
  void unpack();

  std::string name_;
  std::filesystem::path path_;
  FileDescriptor file_;
  std::size_t size_ = 0;
};

/// Refuses, by its name, what is often found in a file's place: a Git LFS pointer, a web page, another format.
/// `need` is as in "a JSON configuration".
void refuse_foreign_format(const std::string& name, std::string_view start, const std::string& need);

/// A piece of a file, made short and printable for a message.
std::string excerpt(std::string_view text, std::size_t longest = 40);
/// In ASCII only.
std::string lower_case(std::string_view text);
std::string_view trimmed(std::string_view text);

}  // namespace tau0
