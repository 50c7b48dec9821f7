// Copies the telemetry into frames-NNNNNN.fits and pixels-NNNNNN.fits, in constant memory.
#pragma once

#include <optional>

#include "rtc/formats/arrays/fits_log.hpp"
#include "rtc/realtime/monitoring/telemetry.hpp"

namespace tau0::recording {

/// As a Column has it.
char column_type(PixelType type) noexcept;
std::string pixels_column(std::size_t sensor);
/// Of the pixels of the sensors so far, given that of those before.
std::uint64_t checksum(std::span<const std::byte> pixels, std::uint64_t before) noexcept;

/// What a log was meant to hold, and does not.
struct Losses {
  std::uint64_t entries = 0;
  std::uint64_t pictures = 0;
};

struct Extent {
  std::uint64_t first_version = 0;
  std::uint32_t first_frame = 0;
  std::uint32_t last_frame = 0;
};

class FrameLog {
 public:
  /// It starts at the entry `first`. Of the pictures that the telemetry has, it keeps those of every so many frames.
  FrameLog(const std::filesystem::path& folder, const System& system, const Telemetry& telemetry, std::uint64_t first,
           std::uint32_t pixels_every, bool keeps_rows = true);

  /// Writes the entries before `end`, as far as they are still there. After an Error, it may be called again.
  void write_until(std::uint64_t end);

  [[nodiscard]] std::uint64_t written() const noexcept { return frames_.written(); }
  [[nodiscard]] const Losses& losses() const noexcept { return losses_; }
  /// Of the entries that it has taken; nothing before the first.
  [[nodiscard]] const std::optional<Extent>& extent() const noexcept { return extent_; }

 private:
  /// A table that goes on in a new file now and then, so that old parts can be moved away.
  class Series {
   public:
    Series(std::filesystem::path folder, std::string stem, std::vector<Column> columns)
        : folder_(std::move(folder)), stem_(std::move(stem)), columns_(std::move(columns)) {}
    /// For the caller to put one row into.
    Rows& next_row() noexcept { return ++waiting_, rows_; }
    void flush();
    [[nodiscard]] std::size_t waiting_bytes() const noexcept { return rows_.bytes().size(); }
    [[nodiscard]] std::uint64_t written() const noexcept { return written_; }

   private:
    std::filesystem::path folder_;
    std::string stem_;
    std::vector<Column> columns_;
    std::optional<FitsLog> file_;
    std::size_t files_ = 0;
    Rows rows_;
    std::uint64_t waiting_ = 0;
    std::uint64_t written_ = 0;
  };

  void take_entry();
  void take_picture(const EntryHead& head);

  const System& system_;
  const Telemetry& telemetry_;
  std::uint64_t next_;
  std::uint32_t pixels_every_;
  bool keeps_rows_;
  Series frames_;
  Series pixels_;
  std::vector<std::byte> entry_;
  std::vector<std::byte> picture_;
  Losses losses_;
  std::optional<Extent> extent_;
};

}  // namespace tau0::recording
