// What a reader of an export must know, and AOT has no field for. Each note is ASCII, and fit for a header.
#pragma once

#include "rtc/formats/aot/contents.hpp"
#include "rtc/formats/recording/description.hpp"

namespace tau0::aot {

std::vector<std::string> notes_on(const recording::Description& description,
                                  const std::vector<SensorGeometry>& geometries, const Scan& scan,
                                  ParameterHistory& history, const Contents& contents);

}  // namespace tau0::aot
