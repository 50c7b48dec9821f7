// Reads a Shack-Hartmann sensor's centroider: its kind, which stays fixed, and what can change while the loop runs.
#pragma once

#include "rtc/formats/config/json_node.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

/// The sensor has its windows.
void read_centroider(const JsonNode& node, Sensor& sensor);
/// Only the keys that the node has.
void read_centroider_values(const JsonNode& node, const Sensor& sensor, SensorCalibration& calibration);

}  // namespace tau0
