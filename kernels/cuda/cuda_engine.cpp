#include "kernels/cuda/cuda_engine.hpp"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "kernels/cuda/device_model.hpp"
#include "kernels/cuda/grid_plan.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/host_memory.hpp"
#include "rtc/realtime/packets/packet_port.hpp"

namespace tau0 {
namespace {

class CudaEngine final : public Engine {
 public:
  CudaEngine(const System& geometry, std::unique_ptr<gpu::Runtime> runtime, std::chrono::nanoseconds heartbeat_timeout)
      : Engine(geometry), runtime_(std::move(runtime)), model_(*runtime_, geometry, gpu::band_policy(geometry)) {
    const gpu::DeviceInfo device = runtime_->device();
    arguments_ = {.instance = gpu::instance_for(geometry),
                  .loop = {.bands = model_.bands},
                  .workspace = model_.workspace,
                  .tables = model_.tables,
                  .matrices = model_.matrices,
                  .matrix_layouts = model_.matrix_layouts,
                  .coefficients = model_.coefficients,
                  .products = model_.products,
                  .predictors = model_.predictors,
                  .states = model_.states,
                  .modal = model_.modal,
                  .precision = geometry.precision,
                  .outputs = model_.plan.outputs,
                  .row_chunks = model_.row_chunks,
                  .heartbeat_timeout_ns = heartbeat_timeout.count()};
    bool may_fetch = false;
    for (const Sensor& sensor : geometry.sensors) {
      copies_.push_back(gpu::is_worth_fetching(sensor, device) ? runtime_->allocate(sensor.frame_bytes()) : nullptr);
      may_fetch = may_fetch || copies_.back() != nullptr;
    }
    gpu::plan_grid(model_.plan, device, may_fetch, arguments_);  // To refuse a system that is too big at once.
    model_.share_among(arguments_.workers);
    plan_fetches();
  }
  ~CudaEngine() override { halt(); }

  [[nodiscard]] EngineInfo info() const override {
    return {"cuda", runtime_->device().name, std::string(name_of(CudaMode::persistent))};
  }
  [[nodiscard]] std::shared_ptr<const CompressedMatrix> compressed() const override {
    return model_.compressed(matrix_bank());
  }
  [[nodiscard]] std::string cause_of_failure() override {
    const std::string failure = runtime_->failure();
    return failure.empty() ? failure : "the GPU kernel failed: " + failure;
  }
  [[nodiscard]] GpuAccess* gpu() noexcept override { return runtime_.get(); }
  void set_options(const KernelOptions& options) noexcept { options_ = options; }

 private:
  void fill_matrix(std::uint32_t bank, const Parameters& parameters) override { model_.fill_matrix(bank, parameters); }
  void prepare_extra(std::uint32_t /*matrix*/, const Parameters& parameters) override { model_.prepare(parameters); }
  void fill_tables(std::uint32_t bank, std::uint32_t matrix, const Parameters& parameters) override {
    model_.fill_tables(bank, matrix, parameters);
  }
  const float* fill_disturbance(std::uint32_t bank, std::span<const float> rows) override {
    return model_.fill_disturbance(bank, rows);
  }

  /// Each band fetches the rows that no band before it has.
  void plan_fetches() {
    std::vector<gpu::Fetch> fetches;
    std::vector<std::size_t> reached(system().sensors.size());
    for (const Band& band : model_.plan.bands) {
      const Sensor& sensor = system().sensors[band.sensor];
      const std::uint32_t bytes = size_of(sensor.pixel_type);
      auto [first, end] = model_.plan.pixel_range(band);
      // Behind a header, the rest of the last image row may lie in a raw row that is still to come.
      while (sensor.readout && !sensor.has_pixel_map() && sensor.rows_for(end - 1) > band.rows) --end;
      const std::size_t first_new = std::clamp(reached[band.sensor], first, end);
      fetches.push_back({static_cast<std::uint32_t>(first_new) * bytes, static_cast<std::uint32_t>(end) * bytes});
      reached[band.sensor] = end;
    }
    arguments_.fetches = gpu::copy_to(*runtime_, fetches);
  }

  /// Returns whether any must be fetched.
  bool locate_pixels(std::span<const SensorPort> ports, std::span<const SensorPort> mapped) {
    std::vector<gpu::SensorPixels> pixels(ports.size());
    for (std::size_t s = 0; s < ports.size(); ++s) {
      const std::uint32_t offset = ports[s].is_slow() ? 0 : ports[s].frame_offset;
      for (std::uint32_t frame = 0; frame < frame_slots; ++frame)
        pixels[s].slots.at(frame) = mapped[s].ring.pixels(frame + offset);
      if (ports[s].ring.location() == RingLocation::host) pixels[s].copy = copies_[s];
    }
    arguments_.pixels = gpu::copy_to(*runtime_, pixels);
    const auto is_fetched = [](const gpu::SensorPixels& sensor) { return sensor.copy != nullptr; };
    arguments_.fetches_all = std::ranges::all_of(pixels, is_fetched);
    return std::ranges::any_of(pixels, is_fetched);
  }

  FrameRing as_the_kernel_sees(const FrameRing& ring) {
    if (ring.location() == RingLocation::gpu) return ring;
    if (ring.location() == RingLocation::pixels_on_gpu) {
      return ring.at(runtime_->map(ring.header_memory()), ring.memory().data(), RingLocation::gpu);
    }
    std::byte* mapped = runtime_->map(ring.memory());
    return ring.at(mapped, mapped, RingLocation::gpu);
  }

  void place_bells(const std::vector<Bell>& all) {
    std::vector<Bell> bells;
    std::vector<SendQueue> queues;
    for (const Bell& bell : all) {
      if (bell.queue == nullptr) bells.push_back(bell);
      if (bell.queue != nullptr) queues.push_back({bell.queue->words, bell.first_actuator});
    }
    arguments_.bells = {bells.empty() ? nullptr : gpu::copy_to(*runtime_, bells), bells.size()};
    arguments_.queues = {queues.empty() ? nullptr : gpu::copy_to(*runtime_, queues), queues.size()};
    arguments_.fences_values = !std::ranges::all_of(bells, &Bell::names_slot);
    if (!queues.empty()) arguments_.instance = gpu::Instance::general;
  }

  void map_packet_ports(std::span<Source* const> sources, std::span<const SensorPort> mapped) {
    std::vector<PacketPort> ports;
    for (std::size_t s = 0; s < sources.size(); ++s) {
      if (sources[s]->packet_port() == nullptr) continue;
      PacketPort& port = ports.emplace_back(*sources[s]->packet_port());
      PacketSlots& slots = port.slots;
      if (!slots.are_on_gpu) slots.memory = runtime_->map({slots.memory, std::size_t{slots.count} * slots.bytes});
      port.control = runtime_->map({port.control, PacketPort::control_bytes(slots.count)});
      port.scratch = runtime_->allocate(PacketPort::scratch_bytes(port.ring.frame_bytes()));
      port.ring = mapped[s].ring;
    }
    arguments_.assemblers = static_cast<std::uint32_t>(ports.size());
    arguments_.packet_ports = ports.empty() ? nullptr : gpu::copy_to(*runtime_, ports);
    if (!ports.empty()) arguments_.instance = gpu::Instance::general;
  }

  void launch(Wiring& wiring, const ThreadPlan& threads, const LoopSettings& settings) override {
    std::vector<SensorPort> ports(wiring.ports().begin(), wiring.ports().end());
    for (SensorPort& port : ports) port.ring = as_the_kernel_sees(port.ring);
    arguments_.ports = gpu::copy_to(*runtime_, ports);
    map_packet_ports(wiring.sources(), ports);
    place_bells(wiring.kernel_bells());
    gpu::plan_grid(model_.plan, runtime_->device(), locate_pixels(wiring.ports(), ports), arguments_);
    model_.share_among(arguments_.workers);
    arguments_.evicts_first = options_.evicts_first;
    const Pages* times = options_.stage_times;
    arguments_.stage_times =
        times == nullptr ? nullptr : reinterpret_cast<gpu::StageTimes*>(runtime_->map(times->bytes()));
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
  KernelOptions options_;
  std::atomic<bool> has_kernel_ended_{false};
  RealTimeThread relay_;
};

}  // namespace

std::unique_ptr<Engine> make_cuda_engine(const System& system, std::unique_ptr<gpu::Runtime> runtime,
                                         std::chrono::milliseconds heartbeat_timeout) {
  return std::make_unique<CudaEngine>(system, std::move(runtime), heartbeat_timeout);
}

void set_kernel_options(Engine& engine, const KernelOptions& options) {
  dynamic_cast<CudaEngine&>(engine).set_options(options);
}

}  // namespace tau0
