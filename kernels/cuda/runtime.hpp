// All that the CUDA engine's host code asks of a GPU. The tests have a second implementation, on host threads.
//
// While the kernel runs, the calls that allocate, free, map or unmap can block for ever. Only `upload`,
// `flush_remote_writes`, `is_running`, `failure` and `wait` may be used then.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>

#include "kernels/cuda/queue.hpp"
#include "rtc/realtime/transport/gpu_access.hpp"

namespace tau0::gpu {

struct DeviceInfo {
  std::string name;
  std::string pci_address;
  std::uint32_t blocks = 0;  ///< That can be resident at once; at least 2.
  std::uint32_t block_threads = 0;
  std::uint32_t shared_bytes = 0;  ///< The most that one block may have.
  /// From this size on, a frame in host memory is better fetched whole than read a window's row at a time.
  std::size_t least_fetched_bytes = std::size_t{256} << 10;
  std::size_t free_bytes = 0;   ///< When it was opened; 0 if that is not known.
  double peak_bytes_per_s = 0;  ///< Of its memory, from the clock and the width of the bus; 0 if they are not known.
};

class Runtime : public GpuAccess {
 public:
  /// Frees and unmaps everything, unless the kernel still runs.
  ~Runtime() override = default;

  [[nodiscard]] virtual DeviceInfo device() const = 0;
  /// Device memory with unknown contents, which lasts as long as the runtime. Throws InputError if there is too little.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  /// Pins host memory and returns the kernel's address for it.
  virtual std::byte* map(std::span<std::byte> host) = 0;
  virtual void unmap_all() noexcept = 0;
  /// Returns when the bytes are on the device.
  virtual void upload(std::byte* device, std::span<const std::byte> bytes) = 0;

  /// It must not outlive the runtime.
  virtual std::unique_ptr<Queue> make_queue(bool wants_blas) = 0;

  /// One cooperative launch of `device().blocks` blocks.
  virtual void launch(const KernelArguments& arguments) = 0;
  virtual bool is_running() = 0;
  /// What the kernel died of; empty if it runs, or has ended as it should.
  virtual std::string failure() = 0;
  /// Waits for a kernel that was told to stop. Throws Error if it does not end.
  virtual void wait() = 0;
};

/// Before anything starts CUDA, and while no other thread runs. Lazy loading, a blocking launch and a work queue that
/// streams share each make some call wait for a kernel that never ends.
inline void prepare_environment() {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  unsetenv("CUDA_LAUNCH_BLOCKING");
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  // NOLINTEND(concurrency-mt-unsafe)
}

/// The first GPU that CUDA shows. Throws InputError, naming the cause, if there is none that the kernel can use.
std::unique_ptr<Runtime> open_device();

}  // namespace tau0::gpu
