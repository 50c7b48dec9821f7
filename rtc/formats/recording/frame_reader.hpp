// Reads a recording's frames in turn, each with its pixels if they were kept. All failures are InputErrors.
#pragma once

#include <deque>
#include <optional>

#include "rtc/formats/arrays/fits_table.hpp"
#include "rtc/realtime/monitoring/telemetry.hpp"

namespace tau0::recording {

struct RecordedFrame {
  EntryHead head;       ///< Without the residual and the picture's number.
  SensorInputs inputs;  ///< Only the cuts, and which sensors have a new frame.
  std::vector<float> slopes;
  std::vector<float> command;
  std::vector<float> modal_residual;
  std::vector<float> modal_command;
  std::vector<std::vector<std::byte>> pixels;  ///< For each sensor; valid if `has_pixels`, and all parts are read.
  bool has_pixels = false;
  bool are_pixels_intact = false;  ///< They match their checksum.
};

class FrameReader {
 public:
  /// What is left out is not read, and stays empty.
  enum class Parts { heads, vectors, all };

  /// The system must outlive this.
  FrameReader(const std::filesystem::path& folder, const System& system, Parts parts = Parts::all);

  /// Null at the end. It stays valid until the next call.
  const RecordedFrame* next();

 private:
  /// The rows of all files of one stem.
  class Cursor {
   public:
    Cursor(const std::filesystem::path& folder, const std::string& stem);
    /// The file that has the current row; null at the end.
    FitsTable* table();

    std::size_t row = 0;

   private:
    std::deque<std::filesystem::path> files_;
    std::optional<FitsTable> table_;
  };

  void read_head(FitsTable& table, std::size_t row);
  void read_inputs(FitsTable& table, std::size_t row);
  void read_pixels();

  const System& system_;
  Parts parts_;
  Cursor frames_;
  Cursor pixels_;
  RecordedFrame frame_;
};

}  // namespace tau0::recording
