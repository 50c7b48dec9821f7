// Fills the images of a modal loop's frames: the commanded coefficients, and the residual as each mirror's commands.
#pragma once

#include "rtc/formats/aot/contents.hpp"
#include "rtc/formats/recording/frame_reader.hpp"

namespace tau0::aot {

class ModalStreams {
 public:
  /// The arguments must outlive this.
  ModalStreams(AotFile& file, const Streams& streams, const System& system, const Scan& scan, ParameterHistory& history)
      : file_(file), streams_(streams), system_(system), scan_(scan), history_(history) {}

  /// Each frame of the time axis in turn. It does nothing for a zonal loop.
  void append(const recording::RecordedFrame& frame);
  /// Must follow the last frame.
  void flush();

 private:
  AotFile& file_;
  const Streams& streams_;
  const System& system_;
  const Scan& scan_;
  ParameterHistory& history_;
  std::size_t epoch_ = 0;
  std::vector<float> residuals_;  ///< Frames × modes, of one epoch. They are multiplied out together.
  std::vector<bool> are_sent_;
};

}  // namespace tau0::aot
