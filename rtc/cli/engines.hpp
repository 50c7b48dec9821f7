// Picks and builds the engine that the user asked for.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "kernels/cuda/cuda_engine.hpp"
#include "rtc/base/error.hpp"
#include "rtc/cli/commands.hpp"
#include "rtc/realtime/loop/engine.hpp"
#include "rtc/server/supervisor/placement.hpp"

namespace tau0::cli {

struct PlacedEngine {
  std::unique_ptr<Placement> placement;  ///< With the engine's cores reserved.
  std::unique_ptr<Engine> engine;
  std::string gpu_pci_address;
};

/// Reserves cores for so many threads, in place of `Placement::reserve`.
using Reservation = std::function<void(Placement&, unsigned threads)>;

/// Null if the engine is to be the CPU's. Says what `auto` chose, and leaves in `obstacle` why it took no GPU.
std::unique_ptr<gpu::Runtime> choose_gpu(const EngineOptions& options, std::optional<InputError>* obstacle = nullptr);
/// Reserves the cores of an engine on this GPU, or on none.
std::unique_ptr<Placement> place_engine(const System& system, const EngineOptions& options, const gpu::Runtime* gpu,
                                        Neighbours neighbours, const Reservation& reserve = {});
std::unique_ptr<Engine> make_gpu_engine(const System& system, std::unique_ptr<gpu::Runtime> runtime, CudaMode mode);

/// From here on, the caller's memory comes from the engine's nodes.
PlacedEngine make_engine(const System& system, const EngineOptions& options, Neighbours neighbours = {},
                         const Reservation& reserve = {});

}  // namespace tau0::cli
