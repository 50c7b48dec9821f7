// A compressed matrix, packed for the CPU engine. A band is multiplied in two passes. The first takes its slopes
// through the dense blocks into the sums, and through the right factors into coefficients; the second takes those
// through the left factors into the sums. In each pass, all that has the same outputs is joined into strips, and the
// strips are dealt out to the threads in turn.
#pragma once

#include "kernels/cpu/routines.hpp"
#include "rtc/base/pages.hpp"
#include "rtc/model/compressed_matrix.hpp"
#include "rtc/model/packed/tables.hpp"

namespace tau0::cpu {

enum class Pass : std::uint8_t { from_slopes, from_coefficients };

class StripBank {
 public:
  /// It uses the normalised sensors' references too. Its memory is reused while it is enough.
  MatrixConstants fill(const BandPlan& plan, const CompressedMatrix& matrix, const Parameters& parameters,
                       unsigned workers);

  // The rest is real-time. The bank has the outputs too, since their order and number follow from its matrix.

  /// `columns` has the slopes.
  [[nodiscard]] StripWork work(std::size_t band, Pass pass, unsigned worker, const float* columns) const noexcept {
    const Part& part = parts_[worker];
    const std::size_t* starts = &part.starts[2 * band + static_cast<std::size_t>(pass)];
    return {.begin = part.memory.as<std::byte>() + starts[0],
            .end = part.memory.as<std::byte>() + starts[1],
            .inputs = pass == Pass::from_slopes ? columns : outputs_.as<float>(),
            .outputs = outputs_.as<float>(),
            .entries = entries_};
  }
  /// A worker's strips of a band.
  [[nodiscard]] std::span<const std::byte> tile(std::size_t band, unsigned worker) const noexcept {
    const Part& part = parts_[worker];
    return part.memory.bytes().first(part.starts[2 * band + 2]).subspan(part.starts[2 * band]);
  }
  /// A sensor's part of R·s, in the matrix's own order of actuators.
  [[nodiscard]] std::span<float> sums(std::size_t sensor) const noexcept {
    return {outputs_.as<float>() + sensor * sums_per_sensor_, sums_per_sensor_};
  }
  /// For each padded actuator, where it is in those.
  [[nodiscard]] std::span<const std::uint32_t> places() const noexcept { return place_of_actuator_; }
  /// All that is a worker's; nothing in an empty bank.
  [[nodiscard]] std::span<std::byte> memory_of(unsigned worker) const noexcept {
    return worker >= parts_.size() ? std::span<std::byte>() : parts_[worker].memory.bytes();
  }

 private:
  struct Part {
    Pages memory;
    std::vector<std::size_t> starts;  ///< Of each pass of each band, and the end.
  };

  Precision entries_{};
  std::vector<Part> parts_;
  std::vector<std::uint32_t> place_of_actuator_;
  std::size_t sums_per_sensor_ = 0;
  Pages outputs_;  ///< Each sensor's sums, and then a band's coefficients.
};

}  // namespace tau0::cpu
