// The body of the persistent kernel. `Gpu` is the thin layer between it and the machine: DeviceLayer on a GPU, and a
// layer of host threads in the tests. Real-time.
#pragma once

#include "kernels/cuda/kernel/dispatcher.hpp"
#include "kernels/cuda/kernel/worker.hpp"

namespace tau0::gpu {

template <class Gpu>
TAU0_DEVICE void persistent_kernel(const KernelArguments& arguments) noexcept {
  if (Gpu::block_index() != 0) {
    Worker<Gpu>(arguments).run();
  } else if (Gpu::thread_index() == 0) {
    Dispatcher<Gpu>(arguments).run();
  }
}

}  // namespace tau0::gpu
