#include "drivers/rdma/receive_ring.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "rtc/base/error.hpp"
#include "rtc/base/host_memory.hpp"

namespace tau0::rdma {
namespace {

using Access = MemoryRegistrar::Access;

std::span<std::byte> body_of(const FrameRing& ring) {
  return ring.memory().subspan(sizeof(FrameRingHeader));
}

/// The message of what it throws, or nothing.
std::string failure_of(const std::function<void()>& action) {
  try {
    action();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

GpuPlacement place_on_gpu(GpuAccess& gpu, MemoryRegistrar& registrar, GpuDirect choice, std::size_t bytes,
                          const std::function<void(const GpuPlacement&, const Expose&)>& expose_parts) {
  if (choice == GpuDirect::off) return {R"("gpudirect" is "off")"};
  RemoteWrites writes = gpu.remote_writes();
  if (choice == GpuDirect::flush) writes.are_ordered = false;
  if (!writes.are_supported) return {"this GPU has no GPUDirect RDMA"};
  if (!writes.are_ordered && !writes.can_flush) return {"this GPU neither orders a card's writes nor can flush them"};

  const std::span<std::byte> device = gpu.allocate_for_card(bytes);
  GpuPlacement placement{.memory = device, .are_ordered = writes.are_ordered, .path = "into GPU memory, by dma-buf"};
  const std::string no_dma_buf = failure_of([&] {
    if (!writes.has_dma_buf) throw Error("the GPU's driver exports none");
    const FileDescriptor buffer = gpu.export_dma_buf(device);
    expose_parts(placement, [&](std::span<std::byte> part, Access access) {
      return registrar.expose_dma_buf(buffer, static_cast<std::size_t>(part.data() - device.data()), part, access);
    });
  });
  if (no_dma_buf.empty()) return placement;
  const std::string no_peermem = failure_of([&] {
    expose_parts(placement, [&](std::span<std::byte> part, Access access) { return registrar.expose(part, access); });
  });
  if (!no_peermem.empty()) {
    return {fmt::format(
        "the card reaches the GPU neither by dma-buf ({}) nor by nvidia-peermem ({}); to cure: modprobe nvidia-peermem",
        no_dma_buf, no_peermem)};
  }
  placement.path = fmt::format("into GPU memory, by nvidia-peermem, since dma-buf failed ({})", no_dma_buf);
  return placement;
}

ReceiveRing::ReceiveRing(const Sensor& sensor, GpuAccess* gpu, MemoryRegistrar& registrar, GpuDirect choice)
    : gpu_(gpu), ring_(nullptr, sensor.raw_bytes(), sensor.raw_rows()) {
  const std::string obstacle = gpu_ == nullptr ? "the engine waits on the CPU" : try_gpu(registrar, choice);
  if (obstacle.empty()) return;
  host_memory_ = Pages(FrameRing::bytes_for(sensor.raw_bytes()));
  ring_ = FrameRing(host_memory_.bytes().data(), sensor.raw_bytes(), sensor.raw_rows());
  grant_ = {.body = registrar.expose(body_of(ring_), Access::write)};
  grant_.header = registrar.expose(ring_.header_memory(), Access::read_and_write);
  path_ = "into pinned host memory, since " + obstacle;
}

std::string ReceiveRing::try_gpu(MemoryRegistrar& registrar, GpuDirect choice) {
  const auto expose_parts = [&](const GpuPlacement& where, const Expose& expose) {
    ring_ = ring_.at(where.memory.data(), where.memory.data(), RingLocation::gpu);
    grant_.body = expose(body_of(ring_), Access::write);
    if (where.are_ordered) grant_.header = expose(ring_.header_memory(), Access::read_and_write);
  };
  const GpuPlacement placement =
      place_on_gpu(*gpu_, registrar, choice, FrameRing::bytes_for(ring_.frame_bytes()), expose_parts);
  if (!placement.obstacle.empty()) return placement.obstacle;
  path_ = placement.path;
  if (placement.are_ordered) {
    path_ += "; the GPU orders the card's writes, so no CPU is in the way";
    return {};
  }
  // The header stays on the host, where this thread can publish into it.
  host_memory_ = Pages(sizeof(FrameRingHeader));
  ring_ = ring_.at(host_memory_.bytes().data(), placement.memory.data(), RingLocation::pixels_on_gpu);
  grant_.header = registrar.expose(ring_.header_memory(), Access::read_and_write);
  grant_.host_publishes = true;
  path_ += choice == GpuDirect::flush ? R"(; "gpudirect" is "flush")" : "; the GPU does not order the card's writes";
  path_ += ", so a CPU thread flushes and publishes each band";
  return {};
}

void ReceiveRing::take(std::span<const Mark> marks, std::int64_t not_before_ns) noexcept {
  for (const Mark& mark : marks) {
    Stamp& stamp = stamps_[mark.number % stamp_count];
    if (mark.rows == 0) {
      stamp = {mark.number, {.first_pixel_ns = not_before_ns}};
      ++frames_begun_;
    } else if (mark.rows == ring_.rows() && stamp.number == mark.number) {
      stamp.arrival.last_pixel_ns = not_before_ns;
    }
  }
  if (!grant_.host_publishes || std::ranges::all_of(marks, [](const Mark& mark) { return mark.rows == 0; })) return;
  if (!gpu_->flush_remote_writes()) {
    ++failed_flushes_;
    return;
  }
  for (const Mark& mark : marks) publish(mark);
}

// The card claims the slot for a later frame in this same word, and that must never be undone.
void ReceiveRing::publish(const Mark& mark) noexcept {
  const std::atomic_ref word(ring_.slot(mark.number).progress);
  std::uint64_t seen = word.load(std::memory_order_acquire);
  Progress progress = Progress::unpack(seen);
  if (static_cast<std::uint16_t>(progress.number) != mark.number || mark.rows <= progress.rows ||
      mark.rows > ring_.rows())
    return;
  progress.rows = mark.rows;
  word.compare_exchange_strong(seen, progress.pack(), std::memory_order_release, std::memory_order_relaxed);
}

Arrival ReceiveRing::arrival_of(std::uint32_t number) const noexcept {
  const Stamp& stamp = stamps_[number % stamp_count];
  return stamp.number == static_cast<std::uint16_t>(number) && stamp.arrival.last_pixel_ns != 0 ? stamp.arrival
                                                                                                : Arrival{};
}

FrameRingHeader ReceiveRing::header() const {
  if (ring_.location() != RingLocation::gpu) return summary_of(ring_.header());
  FrameRingHeader copy{};
  // A GPU that has failed must not cost the report, which tells of that.
  failure_of([&] { gpu_->download(std::as_writable_bytes(std::span(&copy, 1)), ring_.header_memory().data()); });
  return copy;
}

}  // namespace tau0::rdma
