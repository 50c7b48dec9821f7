// A file of one sensor's frames, read an image at a time in the sensor's pixel type.
#pragma once

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/model/system.hpp"

namespace tau0 {

class FrameFile {
 public:
  /// One frame, or a stack of them along the first axis. A frame may be flattened to a row.
  /// What has the shape of the sensor's raw frames is taken for those, unpacked.
  FrameFile(const std::string& name, const Sensor& sensor);

  [[nodiscard]] std::size_t count() const noexcept { return count_; }
  [[nodiscard]] const ArrayFile& file() const noexcept { return *file_; }
  /// Valid until the next call. Throws InputError for a value that the sensor's pixel type cannot hold.
  std::span<const std::byte> read(std::size_t frame);

 private:
  std::unique_ptr<ArrayFile> file_;
  const Sensor* sensor_;
  bool is_raw_;
  std::size_t count_ = 0;
  std::vector<double> values_;
  std::vector<std::byte> pixels_;
};

/// A file for each sensor, all of the same duration. The system must outlive them.
std::vector<FrameFile> open_frame_files(const std::vector<std::string>& names, const System& system);

/// A frame as the sensor's camera sends it, converted.
std::vector<float> pixels_as_floats(const Sensor& sensor, std::span<const std::byte> frame);

}  // namespace tau0
