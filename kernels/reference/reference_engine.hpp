// The reference model as an engine: slow, and easy to check by eye.
#pragma once

#include <memory>

#include "rtc/realtime/loop/engine.hpp"

namespace tau0 {

std::unique_ptr<Engine> make_reference_engine(const System& system);

}  // namespace tau0
