// Reads where a sensor's frames come from and where a mirror's commands go, with the keys of each transport.
#pragma once

#include "rtc/formats/config/json_node.hpp"
#include "rtc/model/endpoint.hpp"
#include "rtc/model/system.hpp"

namespace tau0 {

Endpoint read_source(const JsonNode& node, const Sensor& sensor);
Endpoint read_sink(const JsonNode& node);

}  // namespace tau0
