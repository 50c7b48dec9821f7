// A matrix, packed for the CPU engine. Each thread's actuators have memory of their own, which can lie on its
// own node. In it is a tile for each band, and each tile is a run of panels.
#pragma once

#include "rtc/base/pages.hpp"
#include "rtc/model/packed/band_plan.hpp"
#include "rtc/model/packed/packing.hpp"

namespace tau0::cpu {

/// Where a member's part of `count` things begins.
constexpr std::uint32_t part_begin(std::uint32_t count, unsigned member, unsigned members) noexcept {
  return static_cast<std::uint32_t>(std::uint64_t{count} * member / members);
}

class MatrixBank {
 public:
  /// Its memory is taken once, and then reused: giving pages back would interrupt the loop's cores.
  void fill(const BandPlan& plan, Precision precision, const Parameters& parameters, unsigned members) {
    column_bytes_ = std::size_t{panel_rows} * size_of(precision);
    const std::uint32_t panels = plan.padded_actuators / panel_rows;
    for (auto m = static_cast<unsigned>(shares_.size()); m < members; ++m) {
      const std::uint32_t first = part_begin(panels, m, members);
      const std::uint32_t count = part_begin(panels, m + 1, members) - first;
      shares_.push_back({first, count, Pages(column_bytes_ * plan.padded_columns * count)});
    }
    unsigned member = 0;
    const auto place = [&](std::uint32_t first_actuator, const Band& band) {
      const std::uint32_t panel = first_actuator / panel_rows;
      while (panel >= shares_[member].first_panel + shares_[member].panels) ++member;
      return &tile(band, member)[column_bytes_ * band.columns * (panel - shares_[member].first_panel)];
    };
    notes_ = pack_matrix(plan, precision, parameters, {place});
    if (const auto& product = parameters.pseudo_open_loop.product) {
      const std::size_t floats = std::size_t{plan.actuators} * plan.padded_actuators;
      if (product_.bytes().empty()) product_ = Pages(floats * sizeof(float));
      pack_product(plan, *product, 0, {product_.as<float>(), floats});
    }
  }

  [[nodiscard]] const float* product() const noexcept { return product_.as<float>(); }
  [[nodiscard]] const MatrixNotes& notes() const noexcept { return notes_; }
  /// A member's panels of a band.
  [[nodiscard]] std::span<std::byte> tile(const Band& band, unsigned member) const noexcept {
    const Share& share = shares_[member];
    return share.memory.bytes().subspan(column_bytes_ * band.first_column * share.panels,
                                        column_bytes_ * band.columns * share.panels);
  }
  /// All that is a member's; nothing in an empty bank.
  [[nodiscard]] std::span<std::byte> memory_of(unsigned member) const noexcept {
    return member >= shares_.size() ? std::span<std::byte>() : shares_[member].memory.bytes();
  }

 private:
  struct Share {
    std::uint32_t first_panel;
    std::uint32_t panels;
    Pages memory;
  };

  std::size_t column_bytes_ = 0;
  MatrixNotes notes_;
  std::vector<Share> shares_;
  Pages product_;
};

struct Banks {
  std::array<MatrixBank, 2> matrices;
  std::array<Pages, 2> tables;
};

}  // namespace tau0::cpu
