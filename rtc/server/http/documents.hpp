// The JSON that the control interface answers with.
#pragma once

#include <string>

#include "rtc/server/http/service.hpp"

namespace tau0::control {

std::string status_document(const Service& service);
std::string system_document(const Service& service);
/// The answer to a change.
std::string receipt_document(const LoopState& state);
std::string error_document(const std::string& message, const std::string& hint);

}  // namespace tau0::control
