// A worker block's rows of one band's tile, times the band's slopes: a warp for each row. While the block waits for a
// band, the start of each of its rows is copied into shared memory; the rest is streamed. Each lane adds its chunks in
// the same order from either place, so what was fetched early changes no bit. Real-time.
#pragma once

#include <algorithm>

#include "kernels/cuda/kernel/arithmetic.hpp"

namespace tau0::gpu {

template <class Gpu>
class TileMultiplier : Arithmetic<Gpu> {
 public:
  TAU0_DEVICE TileMultiplier(const KernelArguments& arguments, std::uint32_t first_row, std::uint32_t rows) noexcept
      : arguments_(arguments), first_row_(first_row), rows_(rows) {}

  /// For the whole block: starts copying a band's tile, and does not wait for it.
  TAU0_DEVICE void prefetch(const Chunk* matrix, const Band& band) noexcept {
    resident_ = std::min(chunks_of(band), arguments_.shared.tile_chunks / arguments_.rows_per_block);
    for (std::uint32_t row = warp(); row < rows_; row += warps()) {
      const Chunk* from = row_of(matrix, band, row);
      for (std::uint32_t c = lane(); c < resident_; c += warp_size) Gpu::copy_async(tile(row) + c, from + c);
    }
  }

  /// For the whole block: gives up what was prefetched. Afterwards this thread no longer reads that matrix.
  TAU0_DEVICE void discard() noexcept {
    Gpu::wait_for_copies();
    resident_ = 0;
  }

  /// For the whole block: adds the product to `sums`, and the band's weights to `weights`. If a band was prefetched, it
  /// must be this one.
  TAU0_DEVICE void multiply(const Chunk* matrix, const float* tables, const Band& band, float* sums,
                            WeightSums& weights) noexcept {
    const auto* columns = reinterpret_cast<const Chunk*>(arguments_.workspace.columns + band.first_column);
    const std::uint32_t slope_chunks = round_up(band.columns, band_alignment) / 4;
    for (std::uint32_t c = Gpu::thread_index(); c < slope_chunks; c += Gpu::thread_count()) {
      slopes()[c] = Gpu::load_chunk(columns + c);
    }
    // A lane reads only the part of the tile that it copied itself, so its own wait is enough.
    Gpu::wait_for_copies();
    Gpu::sync_block();

    for (std::uint32_t row = warp(); row < rows_; row += warps()) {
      const Chunk* entries = row_of(matrix, band, row);
      float part = 0;
      with_precision(arguments_.precision, [&](auto format) { part = dot(format, row, entries, chunks_of(band)); });
      const float sum = Gpu::warp_sum(std::array{part})[0];
      if (lane() == 0) sums[row] += sum;
    }
    // Every block sums the weights for itself, which is cheaper than one more hand-off.
    if (warp() == warps() - 1) {
      const WeightSums own = Base::weights_of(arguments_.workspace, band, tables);
      if (lane() == 0) weights.add(own);
    }
    resident_ = 0;
    Gpu::sync_block();
  }

 private:
  using Base = Arithmetic<Gpu>;
  using Base::lane;
  using Base::warp;
  using Base::warps;

  [[nodiscard]] TAU0_DEVICE Chunk* slopes() const noexcept {
    return reinterpret_cast<Chunk*>(Gpu::shared_memory() + arguments_.shared.slopes);
  }
  [[nodiscard]] TAU0_DEVICE Chunk* tile(std::uint32_t row) const noexcept {
    return reinterpret_cast<Chunk*>(Gpu::shared_memory() + arguments_.shared.tile) + std::size_t{row} * resident_;
  }
  [[nodiscard]] TAU0_DEVICE std::uint32_t chunks_of(const Band& band) const noexcept {
    return Base::to_chunks(arguments_.precision, band.columns);
  }
  TAU0_DEVICE const Chunk* row_of(const Chunk* matrix, const Band& band, std::uint32_t row) const noexcept {
    return matrix + std::size_t{first_row_ + row} * arguments_.row_chunks +
           Base::to_chunks(arguments_.precision, band.first_column);
  }

  /// This lane's part of one row's product.
  template <class Format>
  TAU0_DEVICE float dot(Format format, std::uint32_t row, const Chunk* entries, std::uint32_t chunks) const noexcept {
    float sum = 0;
    std::uint32_t c = lane();
    const auto add = [&](Chunk chunk, std::uint32_t index) {
      sum = Base::add_chunk(format, chunk, slopes(), index, sum);
    };
    for (; c < resident_; c += warp_size) add(tile(row)[c], c);
    Base::stream(entries, c, chunks, warp_size, add);
    return sum;
  }

  const KernelArguments& arguments_;
  std::uint32_t first_row_;
  std::uint32_t rows_;
  std::uint32_t resident_ = 0;  ///< Chunks of each row that are in shared memory, or on their way.
};

}  // namespace tau0::gpu
