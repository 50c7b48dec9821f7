// One ImageStreamIO stream, by the site's library. Nothing else includes that library's headers. Real-time where a
// method says so.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "rtc/model/kinds.hpp"

namespace tau0::isio {

constexpr std::string_view scheme = "isio://";

struct Layout {
  PixelType type = PixelType::f32;
  std::uint32_t width = 0;
  std::uint32_t height = 1;
  std::uint32_t slices = 1;  ///< More in a circular buffer.

  bool operator==(const Layout&) const = default;
  [[nodiscard]] std::size_t cells() const noexcept { return std::size_t{width} * height; }
  [[nodiscard]] std::string describe() const {
    return std::to_string(width) + " × " + std::to_string(height) + " " + std::string(name_of(type));
  }
};

/// What a writer has finished.
struct Update {
  std::uint64_t count = 0;  ///< cnt0.
  std::uint32_t slice = 0;
  std::uint32_t frame = 0;  ///< The loop's frame number, if tau0 wrote it.
  std::int64_t age_ns = 0;  ///< By `writetime`, which not every writer sets.
};

class Stream {
 public:
  virtual ~Stream() = default;

  [[nodiscard]] virtual const Layout& layout() const noexcept = 0;
  [[nodiscard]] virtual int descriptor() const noexcept = 0;
  /// Its ORIGIN keyword, which tau0 gives the streams that it creates.
  [[nodiscard]] virtual std::string origin() const = 0;
  /// False once its file has been removed, replaced or truncated.
  [[nodiscard]] virtual bool is_current() const = 0;

  // Real-time. Nothing locks a stream, so a reader takes `newest`, copies its slice, and then asks `has_kept`.
  [[nodiscard]] virtual std::uint64_t count() const noexcept = 0;
  /// Nothing during a write.
  [[nodiscard]] virtual std::optional<Update> newest() const noexcept = 0;
  [[nodiscard]] virtual std::span<const std::byte> slice(std::uint32_t index) const noexcept = 0;
  [[nodiscard]] virtual std::uint32_t last_slice() const noexcept = 0;
  /// Whether no write to that slice has begun since.
  [[nodiscard]] virtual bool has_kept(const Update& update) const noexcept = 0;

  // Real-time.
  /// The slice to fill; empty if the file has been truncated.
  virtual std::span<std::byte> begin_write() noexcept = 0;
  /// Wakes the readers, with cnt0 one higher or at `count`. False if the file has been truncated.
  virtual bool end_write(std::uint32_t frame, std::optional<std::uint64_t> count) noexcept = 0;
};

/// Throws InputError if the name or the streams' folder is bad, or this build lacks the library.
std::filesystem::path path_of(const std::string& name);

/// Null if there is none. Throws Error if it cannot be used.
std::unique_ptr<Stream> open_stream(const std::string& name);

enum class Existing : std::uint8_t { keep, replace };
/// The stream appears at once, with zeros, and with the permissions that the umask leaves. Throws InputError.
void create_stream(const std::string& name, const Layout& layout, std::string_view origin, Existing existing);

}  // namespace tau0::isio
