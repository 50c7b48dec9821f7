// An array of an HDF5 or MATLAB file, whose library reads any range along an axis. It is held a slab at a time: some
// layers along its first axis, which need not be the file's slowest.
#pragma once

#include "rtc/formats/arrays/decoder/decoders.hpp"

namespace tau0 {

/// What stands in the brackets after a MATLAB file's name: "frames", or "frames,last".
struct MatlabAddress {
  enum class FrameAxis { unknown, first, last };

  explicit MatlabAddress(const std::string& text);
  std::string variable;
  FrameAxis frame_axis = FrameAxis::unknown;
};

class SlabArray : public ArrayFile {
 public:
  [[nodiscard]] std::optional<PixelType> camera_type() const override { return encoding_.camera_type(); }
  void expect_frames(const Shape& frame) override;

 protected:
  using ArrayFile::ArrayFile;
  /// `stored` has the file's slowest axis first. `chunk` is the shape of what is best read at once. MATLAB's own axes
  /// are in the opposite order.
  void set_storage(Shape stored, Shape chunk, const Encoding& encoding, std::optional<MatlabAddress> matlab);
  [[nodiscard]] const Shape& stored_shape() const noexcept { return stored_; }
  [[nodiscard]] const Shape& chunk_shape() const noexcept { return chunk_; }

 private:
  /// The array with only this range of a stored axis, in the file's order.
  virtual void read_slab(std::size_t axis, std::size_t first, std::size_t count, std::span<std::byte> bytes) = 0;
  void read_stored(std::size_t first, std::span<double> values) override;
  void arrange_axes(bool is_last_first);
  [[nodiscard]] MatlabAddress::FrameAxis frame_axis_for(const Shape& frame) const;
  [[nodiscard]] std::size_t slab_layers() const;
  void load(std::size_t layer);

  Shape stored_;
  Shape chunk_;
  Encoding encoding_;
  std::optional<MatlabAddress> matlab_;
  bool is_stack_ = false;
  Shape axes_;  ///< The stored axis of each of the array's own, but for those of length 1.
  std::size_t first_layer_ = 0;
  std::size_t layers_ = 0;  ///< In `slab_`.
  Shape strides_;           ///< Of the stored axes in `slab_`, in bytes.
  std::size_t values_read_ = 0;
  std::vector<std::byte> slab_;
  std::vector<std::byte> gathered_;
};

}  // namespace tau0
