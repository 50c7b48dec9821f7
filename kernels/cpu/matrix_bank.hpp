// A matrix, packed for the CPU engine. Each thread's actuators have memory of their own, which can lie on its NUMA
// node. In it is a tile for each band, and each tile is a run of panels.
#pragma once

#include "rtc/base/pages.hpp"
#include "rtc/model/packed/packing.hpp"

namespace tau0::cpu {

/// Where a worker's part of `count` things begins.
constexpr std::uint32_t part_begin(std::uint32_t count, unsigned worker, unsigned workers) noexcept {
  return static_cast<std::uint32_t>(std::uint64_t{count} * worker / workers);
}

class MatrixBank {
 public:
  /// Its memory is taken once, and then reused: giving pages back would interrupt the loop's cores.
  void fill(const BandPlan& plan, Precision precision, const Parameters& parameters, unsigned workers) {
    column_bytes_ = std::size_t{panel_rows} * size_of(precision);
    const std::uint32_t panels = plan.padded_actuators / panel_rows;
    for (auto w = static_cast<unsigned>(parts_.size()); w < workers; ++w) {
      const std::uint32_t first = part_begin(panels, w, workers);
      const std::uint32_t count = part_begin(panels, w + 1, workers) - first;
      parts_.push_back({first, count, Pages(column_bytes_ * plan.padded_columns * count)});
    }
    unsigned worker = 0;
    const auto place = [&](std::uint32_t first_actuator, const Band& band) {
      const std::uint32_t panel = first_actuator / panel_rows;
      while (panel >= parts_[worker].first_panel + parts_[worker].panels) ++worker;
      return &tile(band, worker)[column_bytes_ * band.columns * (panel - parts_[worker].first_panel)];
    };
    constants_ = pack_matrix(plan, precision, parameters, {place});
  }

  [[nodiscard]] const MatrixConstants& constants() const noexcept { return constants_; }
  /// A worker's panels of a band.
  [[nodiscard]] std::span<std::byte> tile(const Band& band, unsigned worker) const noexcept {
    const Part& part = parts_[worker];
    return part.memory.bytes().subspan(column_bytes_ * band.first_column * part.panels,
                                       column_bytes_ * band.columns * part.panels);
  }
  /// All that is a worker's; nothing in an empty bank.
  [[nodiscard]] std::span<std::byte> memory_of(unsigned worker) const noexcept {
    return worker >= parts_.size() ? std::span<std::byte>() : parts_[worker].memory.bytes();
  }

 private:
  struct Part {
    std::uint32_t first_panel;
    std::uint32_t panels;
    Pages memory;
  };

  std::size_t column_bytes_ = 0;
  MatrixConstants constants_;
  std::vector<Part> parts_;
};

}  // namespace tau0::cpu
