// The part of the tables that the filter, project and limit stages read. Off the loop.
#pragma once

#include <cstring>

#include "rtc/model/packed/band_plan.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

template <class Struct>
void pack_struct(const Struct& value, float& place) noexcept {
  static_assert(std::is_trivially_copyable_v<Struct>);
  std::memcpy(static_cast<void*>(&place), &value, sizeof value);
}

void pack_laws(const System& system, const BandPlan& plan, const Parameters& parameters, std::span<float> tables);

}  // namespace tau0
