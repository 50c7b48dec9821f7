#include "kernels/cuda/cuda_engine.hpp"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "kernels/cuda/device_model.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/host_memory.hpp"

namespace tau0 {
namespace {

/// Each band costs the GPU two hand-offs of microseconds, and it multiplies far faster than a camera reads out.
constexpr BandPolicy few_bands{.growth = 3, .smallest_share = 1.0 / 16, .largest_share = 0.5, .max_columns = 4096};

gpu::SharedLayout lay_out_shared_memory(const BandPlan& plan, std::uint32_t rows_per_block,
                                        const gpu::DeviceInfo& device) {
  std::size_t widest = 0;
  for (const Band& band : plan.bands) widest = std::max<std::size_t>(widest, round_up(band.columns, band_alignment));
  const std::size_t sums = sizeof(gpu::BlockHeader);
  const std::size_t slopes = sums + round_up(plan.sensors.size() * rows_per_block * sizeof(float), sizeof(gpu::Chunk));
  const std::size_t tile = slopes + widest * sizeof(float);
  const std::size_t needed = std::max(tile, plan.sensors.size() * sizeof(SensorTrack<HostMemory>));
  if (needed > device.shared_bytes || plan.bands.size() > gpu::max_bands) {
    throw InputError("this system is too big for " + device.name + ": it needs " + std::to_string(needed) +
                         " bytes of shared memory a block and " + std::to_string(plan.bands.size()) +
                         " bands, but the most is " + std::to_string(device.shared_bytes) + " and " +
                         std::to_string(gpu::max_bands),
                     "use --engine cpu");
  }
  return {.sums = sums,
          .slopes = static_cast<std::uint32_t>(slopes),
          .tile = static_cast<std::uint32_t>(tile),
          .tile_chunks = static_cast<std::uint32_t>((device.shared_bytes - tile) / sizeof(gpu::Chunk)),
          .bytes = device.shared_bytes};
}

class CudaEngine final : public Engine {
 public:
  CudaEngine(const System& geometry, std::unique_ptr<gpu::Runtime> runtime, std::chrono::nanoseconds heartbeat_timeout)
      : Engine(geometry), runtime_(std::move(runtime)), model_(*runtime_, geometry, few_bands) {
    const gpu::DeviceInfo device = runtime_->device();
    arguments_ = {.loop = {.bands = model_.bands},
                  .workspace = model_.workspace,
                  .tables = model_.tables,
                  .matrices = model_.matrices,
                  .products = model_.products,
                  .predictors = model_.predictors,
                  .states = model_.states,
                  .modal = model_.modal,
                  .precision = geometry.precision,
                  .outputs = model_.plan.outputs,
                  .rows_per_block = divide_up(model_.plan.outputs, device.blocks - 1),
                  .row_chunks = model_.row_chunks,
                  .heartbeat_timeout_ns = heartbeat_timeout.count()};
    arguments_.shared = lay_out_shared_memory(model_.plan, arguments_.rows_per_block, device);
    for (const Sensor& sensor : geometry.sensors) {
      // The other centroiders read a pixel many times, or one at a time, which PCIe is too far away for.
      const bool is_worth_it =
          sensor.type == SensorType::shack_hartmann &&
          (sensor.centroider != Centroider::centre_of_gravity || sensor.frame_bytes() >= device.least_fetched_bytes);
      copies_.push_back(is_worth_it ? runtime_->allocate(sensor.frame_bytes()) : nullptr);
    }
  }
  ~CudaEngine() override { halt(); }

  [[nodiscard]] EngineInfo info() const override {
    return {"cuda", runtime_->device().name, std::string(name_of(CudaMode::persistent))};
  }
  [[nodiscard]] std::string cause_of_failure() override {
    const std::string failure = runtime_->failure();
    return failure.empty() ? failure : "the GPU kernel failed: " + failure;
  }
  [[nodiscard]] GpuAccess* gpu() noexcept override { return runtime_.get(); }

 private:
  void fill_matrix(std::uint32_t bank, const Parameters& parameters) override { model_.fill_matrix(bank, parameters); }
  void fill_tables(std::uint32_t bank, std::uint32_t matrix, const Parameters& parameters) override {
    model_.fill_tables(bank, matrix, parameters);
  }
  const float* fill_disturbance(std::uint32_t bank, std::span<const float> rows) override {
    return model_.fill_disturbance(bank, rows);
  }

  /// Each band fetches the rows that no band before it has.
  void plan_fetches(std::span<const SensorPort> ports) {
    std::vector<gpu::Fetch> fetches;
    std::vector<std::uint32_t> reached(ports.size());
    bool has_any = false;
    for (const Band& band : model_.plan.bands) {
      const auto row_bytes = static_cast<std::uint32_t>(system().sensors[band.sensor].row_bytes());
      const std::uint32_t first_row =
          model_.plan.subaperture_pixel[band.first_subaperture] / system().sensors[band.sensor].width;
      const std::uint32_t first = std::max(std::exchange(reached[band.sensor], band.rows), first_row);
      std::byte* copy = ports[band.sensor].ring.location() == RingLocation::host ? copies_[band.sensor] : nullptr;
      fetches.push_back({copy, first * row_bytes, band.rows * row_bytes});
      has_any = has_any || copy != nullptr;
    }
    arguments_.fetches = has_any ? gpu::copy_to(*runtime_, fetches) : nullptr;
  }

  FrameRing as_the_kernel_sees(const FrameRing& ring) {
    if (ring.location() == RingLocation::gpu) return ring;
    if (ring.location() == RingLocation::pixels_on_gpu) {
      return ring.at(runtime_->map(ring.header_memory()), ring.memory().data(), RingLocation::gpu);
    }
    std::byte* mapped = runtime_->map(ring.memory());
    return ring.at(mapped, mapped, RingLocation::gpu);
  }

  void launch(Wiring& wiring, const ThreadPlan& threads, const LoopSettings& settings) override {
    plan_fetches(wiring.ports());
    std::vector<SensorPort> ports(wiring.ports().begin(), wiring.ports().end());
    for (SensorPort& port : ports) port.ring = as_the_kernel_sees(port.ring);
    arguments_.ports = gpu::copy_to(*runtime_, ports);
    const std::vector<Bell>& bells = wiring.kernel_bells();
    arguments_.bells = {bells.empty() ? nullptr : gpu::copy_to(*runtime_, bells), bells.size()};
    arguments_.control_block = gpu::zeros_on<gpu::ControlBlock>(*runtime_, 1);
    has_kernel_ended_ = false;
    arguments_.loop.commands = settings.commands.at(runtime_->map(settings.commands.memory()));
    arguments_.loop.frame_timeout_ns = settings.frame_timeout_ns;
    arguments_.loop.frame_limit = settings.frame_limit;
    relay_ = RealTimeThread(threads, 0, [this, &wiring, dedicated = threads.dedicated] { relay(wiring, dedicated); });
    runtime_->launch(arguments_);
  }

  void relay(Wiring& wiring, bool dedicated) const noexcept {
    for (std::int64_t last_beat = 0; !has_kernel_ended_.load(std::memory_order_acquire); relax(dedicated)) {
      wiring.deliver();
      wiring.poll();
      if (const std::int64_t beat = now_ns() / ns_per_ms; beat != last_beat) {
        HostMemory::store_release(wiring.commands().header().heartbeat, static_cast<std::uint64_t>(last_beat = beat));
      }
    }
    wiring.deliver();
  }

  bool has_failed() override { return !runtime_->is_running(); }

  void join() override {
    const auto release = [this] {
      has_kernel_ended_.store(true, std::memory_order_release);
      relay_.join();
      runtime_->unmap_all();
    };
    try {
      runtime_->wait();
    } catch (...) {
      release();
      throw;
    }
    release();
    if (const std::string cause = cause_of_failure(); !cause.empty()) throw Error(cause);
  }

  std::unique_ptr<gpu::Runtime> runtime_;
  gpu::DeviceModel model_;
  gpu::KernelArguments arguments_;
  std::vector<std::byte*> copies_;  ///< Where each sensor's pixels are fetched to, or null.
  std::atomic<bool> has_kernel_ended_{false};
  RealTimeThread relay_;
};

}  // namespace

std::unique_ptr<Engine> make_cuda_engine(const System& system, std::unique_ptr<gpu::Runtime> runtime,
                                         std::chrono::milliseconds heartbeat_timeout) {
  return std::make_unique<CudaEngine>(system, std::move(runtime), heartbeat_timeout);
}

}  // namespace tau0
