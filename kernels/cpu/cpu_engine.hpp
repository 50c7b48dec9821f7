// The CPU engine: threads that measure and multiply each band as it arrives.
#pragma once

#include <memory>

#include "rtc/realtime/loop/engine.hpp"

namespace tau0 {

namespace cpu {
struct Routines;
}

/// `routines` picks an instruction set; by default, the fastest that the processor has.
std::unique_ptr<Engine> make_cpu_engine(const System& system, unsigned threads,
                                        const cpu::Routines* routines = nullptr);

}  // namespace tau0
