#include "kernels/cuda/grid_plan.hpp"

#include <algorithm>
#include <utility>

#include "kernels/cuda/strip_packer.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/host_memory.hpp"
#include "rtc/realtime/packets/packet_port.hpp"
#include "rtc/realtime/stages/control_law.hpp"
#include "rtc/realtime/stages/scalar_lanes.hpp"

namespace tau0::gpu {
namespace {

/// What an H100 multiplies in 70 µs. The GPU is idle until the first band has come, and that delays all after it.
constexpr double most_band_bytes = 200e6;
/// Their loads in flight, 64 kB each, keep PCIe busy.
constexpr std::uint32_t most_fetchers = 4;
constexpr std::uint32_t blocks_per_fetcher = 24;
constexpr std::uint32_t most_last_subapertures = 1024;

SharedLayout lay_out_shared_memory(const BandPlan& plan, const DeviceInfo& device, std::size_t rows, std::size_t bells,
                                   std::size_t queues, bool has_coefficients) {
  std::size_t used = sizeof(BlockHeader);
  const auto take = [&](std::size_t bytes) {
    return static_cast<std::uint32_t>(std::exchange(used, used + round_up(bytes, sizeof(Chunk))));
  };
  std::size_t inputs = has_coefficients ? coefficients_per_pass(plan) : 0;
  for (const Band& band : plan.bands)
    inputs = std::max<std::size_t>(inputs, round_up(band.columns, band_alignment) + band.subapertures);
  const std::size_t sensors = plan.sensors.size();
  const auto subapertures = static_cast<std::uint32_t>(plan.subaperture_pixel.size());
  const std::uint32_t last = std::min(subapertures, most_last_subapertures);
  SharedLayout layout{.bands = take(plan.bands.size() * sizeof(Band)),
                      .sensors = take(sensors * sizeof(SensorLayout)),
                      .pixels = take(sensors * sizeof(SensorPixels)),
                      .bells = take(bells * sizeof(Bell)),
                      .queues = take(queues * sizeof(SendQueue)),
                      .fetches = take(plan.bands.size() * sizeof(Fetch)),
                      .last_subapertures = take(last * sizeof(std::uint32_t)),
                      .own = take(rows * sizeof(ControlLaw<ScalarLanes>)),
                      .sums = take(sensors * rows * sizeof(float)),
                      .scales = take((sensors + 1) * rows * sizeof(float)),
                      .inputs = take(inputs * sizeof(float)),
                      .tile = take(0),
                      .bytes = device.shared_bytes,
                      .first_of_last = subapertures - last,
                      .subapertures = subapertures};
  // So many bands that a request could not number them would not fit either.
  const std::size_t needed = std::max(used, layout.own + sensors * sizeof(SensorTrack<HostMemory>));
  if (needed > device.shared_bytes) {
    throw InputError("this system is too big for " + device.name + ": it needs " + std::to_string(needed) +
                         " bytes of shared memory a block, but the most is " + std::to_string(device.shared_bytes),
                     "use --engine cpu");
  }
  layout.tile_chunks = static_cast<std::uint32_t>((device.shared_bytes - used) / sizeof(Chunk) / rows);
  return layout;
}

}  // namespace

// Each band costs the GPU hand-offs of microseconds, so there are few.
BandPolicy band_policy(const System& system) {
  const Precision usual = system.precision == Precision::compressed ? Precision::f16 : system.precision;
  const auto bytes = static_cast<double>(system.output_count() * system.slope_count() * size_of(usual));
  constexpr double smallest_share = 1.0 / 16;
  return {.growth = 3,
          .smallest_share = smallest_share,
          .largest_share = std::clamp(most_band_bytes / bytes, smallest_share, 0.5)};
}

Instance instance_for(const System& system) {
  const bool is_plain = system.modes == 0 && system.precision != Precision::compressed &&
                        !system.has_slow_or_optional_sensor() &&
                        std::ranges::all_of(system.sensors, [](const Sensor& sensor) {
                          return sensor.centroider == Centroider::centre_of_gravity && sensor.background_pixels.empty();
                        });
  return is_plain ? Instance::plain : Instance::general;
}

// The other centroiders read a pixel many times, or one at a time, which PCIe is too far away for. With a
// pixel map, a band's pixels are no one run of bytes.
bool is_worth_fetching(const Sensor& sensor, const DeviceInfo& device) {
  return device.blocks > 2 && sensor.type == SensorType::shack_hartmann && !sensor.has_pixel_map() &&
         (sensor.centroider != Centroider::centre_of_gravity || sensor.frame_bytes() >= device.least_fetched_bytes);
}

void plan_grid(const BandPlan& plan, const DeviceInfo& device, bool has_fetches, KernelArguments& arguments) {
  arguments.fetchers = has_fetches ? std::clamp(device.blocks / blocks_per_fetcher, 1U, most_fetchers) : 0;
  const std::uint32_t others = 1 + arguments.fetchers + arguments.assemblers;
  if (others >= device.blocks || (arguments.assemblers > 0 && device.shared_bytes < PacketPort::shared_bytes)) {
    throw InputError(device.name + " is too small to assemble the packets of " + std::to_string(arguments.assemblers) +
                         " cameras, with a multiprocessor for each",
                     R"(remove "assembled_by" from some sensors)");
  }
  arguments.workers = device.blocks - others;
  arguments.rows_per_block = divide_up(plan.outputs, arguments.workers);
  arguments.shared = lay_out_shared_memory(plan, device, arguments.rows_per_block, arguments.bells.size(),
                                           arguments.queues.size(), arguments.coefficients != nullptr);
}

}  // namespace tau0::gpu
