// Turns a matrix into what the fast engines read: panels in column order. Off the loop.
#pragma once

#include <cstdint>
#include <functional>

#include "rtc/model/packed/tables.hpp"

namespace tau0 {

/// Takes the matrix, a panel of `panel_rows` actuators at a time, in its own precision.
struct PanelStore {
  /// Where a band's part of a panel goes: entry (first_actuator + row, column) is number column·panel_rows + row.
  std::function<std::byte*(std::uint32_t first_actuator, const Band& band)> place;
  std::function<void(std::uint32_t first_actuator)> on_whole;  ///< May be empty.
};

/// Stores the matrix as it reads it, so that it is never held twice. It uses the normalised sensors' references too.
MatrixConstants pack_matrix(const BandPlan& plan, Precision precision, const Parameters& parameters,
                            const PanelStore& store);

/// Fills as many padded rows as there are of both. The padding is left alone.
void pad_rows(std::span<const float> rows, std::size_t width, std::span<float> padded);

}  // namespace tau0
