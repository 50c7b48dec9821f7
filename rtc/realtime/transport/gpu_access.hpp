// What a transport may ask of the GPU that an engine runs on, so that a device and the kernel can exchange data without
// the CPU. Real-time only in `flush_remote_writes`; the rest is for before the kernel starts or after it has ended, and
// throws Error.
#pragma once

#include <cstddef>
#include <span>

#include "rtc/base/file_descriptor.hpp"

namespace tau0 {

/// What a GPU says of writes that a network card makes into its memory.
struct RemoteWrites {
  bool are_supported = false;
  bool has_dma_buf = false;
  bool are_ordered = false;  ///< A running kernel sees them in the order in which they were made.
  bool can_flush = false;
};

class GpuAccess {
 public:
  virtual ~GpuAccess() = default;

  [[nodiscard]] virtual RemoteWrites remote_writes() const = 0;
  /// Zeroed device memory, in whole pages that hold nothing else. It lasts as long as the engine.
  virtual std::span<std::byte> allocate_for_card(std::size_t bytes) = 0;
  /// For the whole of such an allocation.
  virtual FileDescriptor export_dma_buf(std::span<std::byte> device) = 0;
  /// Real-time: returns once the kernel sees all that cards have written so far. False if that failed.
  virtual bool flush_remote_writes() noexcept = 0;
  virtual void download(std::span<std::byte> host, const std::byte* device) = 0;

  /// The kernel's address for whole pages that are mapped from a device, or from a file. It holds until the kernel
  /// ends.
  virtual std::byte* map_window(std::span<std::byte> pages) = 0;
};

}  // namespace tau0
