// A block that copies bands of pixels from host memory into the GPU's, while the workers multiply the band before. PCIe
// moves long runs at its full rate, but the rows of windows at a small part of it. Real-time.
#pragma once

#include "kernels/cuda/kernel/arithmetic.hpp"
#include "kernels/cuda/kernel/channel.hpp"

namespace tau0::gpu {

template <class Gpu>
class Fetcher {
 public:
  TAU0_DEVICE explicit Fetcher(const KernelArguments& arguments) noexcept
      : block_(arguments),
        channel_(arguments.control_block->fetchers),
        thread_((Gpu::block_index() - 1) * Gpu::thread_count() + Gpu::thread_index()),
        threads_(arguments.fetchers * Gpu::thread_count()) {}

  TAU0_DEVICE void run() noexcept {
    for (Request request = channel_.next(); request.task != Task::stop; request = channel_.next()) {
      for (std::uint32_t b = request.first_band; b < request.end_band; ++b) {
        const std::uint32_t sensor = block_.bands()[b].sensor;
        if (std::byte* to = block_.pixels(sensor).copy)
          copy(to, block_.template frame_of<Instance::general>(sensor, request), block_.fetch(b));
      }
      channel_.acknowledge();
    }
  }

 private:
  /// No byte outside the part is read, since the camera may be writing it; and none twice, since each crosses PCIe.
  TAU0_DEVICE void copy(std::byte* to, const std::byte* from, Fetch part) const noexcept {
    constexpr std::uint32_t chunk_bytes = sizeof(Chunk);
    constexpr std::uint32_t in_flight = Arithmetic<Gpu>::loads_in_flight;
    const std::uint32_t body = std::min(round_up(part.first, chunk_bytes), part.end);
    const std::uint32_t rest = std::max(body, part.end / chunk_bytes * chunk_bytes);
    const std::uint32_t end = rest / chunk_bytes;
    for (std::uint32_t c = divide_up(body, chunk_bytes) + thread_; c < end; c += in_flight * threads_) {
      std::array<Chunk, in_flight> loaded{};
      TAU0_UNROLL
      for (std::uint32_t k = 0, at = c; k < in_flight; ++k, at += threads_)
        loaded[k] = Gpu::load_chunk_once(reinterpret_cast<const Chunk*>(from) + at, at < end, Gpu::cache_policy(false));
      TAU0_UNROLL
      for (std::uint32_t k = 0, at = c; k < in_flight; ++k, at += threads_) {
        if (at < end) reinterpret_cast<Chunk*>(to)[at] = loaded[k];
      }
    }
    if (part.first + thread_ < body) to[part.first + thread_] = from[part.first + thread_];
    if (rest + thread_ < part.end) to[rest + thread_] = from[rest + thread_];
  }

  Block<Gpu> block_;
  Responder<Gpu> channel_;
  std::uint32_t thread_;
  std::uint32_t threads_;
};

}  // namespace tau0::gpu
