// A run of bytes in a device's window, mapped: a PCI resource, a map of a UIO device, another device that can be
// mapped, or a plain file that stands in for one.
#pragma once

#include <string>

#include "rtc/base/file_descriptor.hpp"
#include "rtc/base/pages.hpp"

namespace tau0::doorbell {

class Window {
 public:
  /// `name` is a path, and may end in [N] for a UIO device's map N. Throws InputError if the bytes are not there.
  Window(const std::string& name, std::size_t offset, std::size_t bytes);

  [[nodiscard]] std::span<std::byte> bytes() const noexcept {
    return mapping_.bytes().subspan(page_offset_ + offset_, bytes_);
  }
  /// The whole pages that hold them.
  [[nodiscard]] std::span<std::byte> pages() const noexcept;
  [[nodiscard]] bool is_plain_file() const noexcept { return is_plain_file_; }
  /// A plain file that starts with hardly a zero byte, as text, FITS and the like do and registers do not.
  [[nodiscard]] bool looks_like_data_file() const noexcept;
  /// For messages.
  [[nodiscard]] std::string describe() const;

  /// Keeps every other controller, and every other mirror, off these bytes. Throws InputError if one has them.
  void claim() const;
  /// Whether someone else has claimed any of them.
  [[nodiscard]] bool is_claimed() const noexcept;

 private:
  std::string name_;
  std::size_t offset_;
  std::size_t bytes_;
  std::size_t page_offset_ = 0;  ///< From the start of the mapping to that of the window.
  unsigned map_ = 0;
  FileDescriptor file_;
  bool is_plain_file_ = false;
  Pages mapping_;
};

}  // namespace tau0::doorbell
