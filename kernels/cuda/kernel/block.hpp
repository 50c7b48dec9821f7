// What every block of the persistent kernel has in its shared memory. An acquire load empties the first-level cache, so
// each look at the plan in device memory would add a trip to the second-level cache to the tail. Real-time.
#pragma once

#include <new>

#include "kernels/cuda/kernel/protocol.hpp"

// For a loop over the mirrors. Unrolled, it would be many times the code to fetch in the tail.
#ifdef __CUDACC__
#define TAU0_ROLLED _Pragma("unroll 1")
#else
#define TAU0_ROLLED
#endif

namespace tau0::gpu {

template <class Gpu>
class Block {
 public:
  TAU0_DEVICE explicit Block(const KernelArguments& arguments) noexcept : arguments_(arguments) {}

  /// For the whole block, as the kernel starts.
  TAU0_DEVICE void load_plan() const noexcept {
    const SharedLayout& shared = arguments_.shared;
    if (Gpu::thread_index() == 0) new (&header()) BlockHeader{};
    copy_in(shared.bands, arguments_.loop.bands.data(), bands().size());
    copy_in(shared.fetches, arguments_.fetches, bands().size());
    copy_in(shared.sensors, arguments_.workspace.sensors.data(), sensors().size());
    copy_in(shared.pixels, arguments_.pixels, sensors().size());
    copy_in(shared.bells, arguments_.bells.data(), bells().size());
    copy_in(shared.queues, arguments_.queues.data(), arguments_.queues.size());
    copy_in(shared.last_subapertures, arguments_.workspace.subaperture_pixel + shared.first_of_last,
            shared.subapertures - shared.first_of_last);
    Gpu::sync_block();
  }

  template <class T>
  TAU0_DEVICE static T* at(std::uint32_t offset) noexcept {
    return reinterpret_cast<T*>(Gpu::shared_memory() + offset);
  }
  TAU0_DEVICE static BlockHeader& header() noexcept { return *at<BlockHeader>(0); }

  [[nodiscard]] TAU0_DEVICE std::span<const Band> bands() const noexcept {
    return {at<Band>(arguments_.shared.bands), arguments_.loop.bands.size()};
  }
  [[nodiscard]] TAU0_DEVICE std::span<const SensorLayout> sensors() const noexcept {
    return {at<SensorLayout>(arguments_.shared.sensors), arguments_.workspace.sensors.size()};
  }
  [[nodiscard]] TAU0_DEVICE std::span<const Bell> bells() const noexcept {
    return {at<Bell>(arguments_.shared.bells), arguments_.bells.size()};
  }
  template <Instance Kernel>
  [[nodiscard]] TAU0_DEVICE std::span<SendQueue> queues() const noexcept {
    return {at<SendQueue>(arguments_.shared.queues), Kernel == Instance::general ? arguments_.queues.size() : 0};
  }
  [[nodiscard]] TAU0_DEVICE const SensorPixels& pixels(std::uint32_t sensor) const noexcept {
    return at<SensorPixels>(arguments_.shared.pixels)[sensor];
  }
  /// In its ring.
  template <Instance Kernel>
  [[nodiscard]] TAU0_DEVICE const std::byte* frame_of(std::uint32_t sensor, const Request& request) const noexcept {
    const bool is_slow = Kernel == Instance::general && sensors()[sensor].is_slow;
    return pixels(sensor).slots[is_slow ? arguments_.control_block->inputs.slots[sensor] : request.frame];
  }
  [[nodiscard]] TAU0_DEVICE Fetch fetch(std::uint32_t band) const noexcept {
    return at<Fetch>(arguments_.shared.fetches)[band];
  }

  template <Instance Kernel>
  [[nodiscard]] TAU0_DEVICE BandWork band_work(const Band& band, const Request& request) const noexcept {
    Workspace workspace = arguments_.workspace;
    workspace.sensors = sensors();
    const SensorPixels& own = pixels(band.sensor);
    BandWork work = workspace.band_work(band, own.copy != nullptr ? own.copy : frame_of<Kernel>(band.sensor, request),
                                        arguments_.tables[request.bank]);
    work.scalars.has_window_thresholds = (header().thresholded_sensors >> band.sensor & 1U) != 0;
    const SharedLayout& shared = arguments_.shared;
    if (band.first_subaperture >= shared.first_of_last) {
      work.subaperture_pixel =
          at<std::uint32_t>(shared.last_subapertures) + (band.first_subaperture - shared.first_of_last);
    }
    return work;
  }

  /// Only the block's first thread counts.
  TAU0_DEVICE void stamp(Stage stage) const noexcept {
    if (arguments_.stage_times == nullptr || Gpu::thread_index() != 0) return;
    std::int64_t& sum_ns = header().stage_sums_ns[static_cast<std::size_t>(stage)];
    sum_ns = (sum_ns + Gpu::now_ns()) & StageTimes::clock_mask;
  }
  TAU0_DEVICE void report_stamps(Stage first, Stage last) const noexcept {
    if (arguments_.stage_times == nullptr || Gpu::thread_index() != 0) return;
    for (auto stage = static_cast<std::size_t>(first); stage <= static_cast<std::size_t>(last); ++stage)
      arguments_.stage_times->sums_ns[stage] = header().stage_sums_ns[stage];
  }

 private:
  template <class T>
  TAU0_DEVICE static void copy_in(std::uint32_t offset, const T* from, std::size_t count) noexcept {
    for (std::size_t i = Gpu::thread_index(); i < count; i += Gpu::thread_count()) new (at<T>(offset) + i) T(from[i]);
  }

  const KernelArguments& arguments_;
};

}  // namespace tau0::gpu
