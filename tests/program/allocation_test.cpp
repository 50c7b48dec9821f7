// Fails if a real-time thread allocates or frees once it has started. This program replaces the C allocator's entry
// points, which operator new and every library go through, and runs the real supervisor, engines and transports.
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cmath>

#include "drivers/datagram/socket.hpp"
#include "kernels/cpu/cpu_engine.hpp"
#include "kernels/cuda/cuda_engine.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/model/derived/derive.hpp"
#include "rtc/server/controller/transports.hpp"
#include "rtc/tools/simulation/simulation.hpp"
#include "tests/host_gpu/host_gpu.hpp"
#include "tests/support/addresses.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace {

std::atomic<std::uint64_t> real_time_calls{0};

void note_call() {
  if (tau0::RealTimeThread::is_current()) ++real_time_calls;
}

}  // namespace

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-*): these are glibc's names.
extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);
void __libc_free(void*);

void* malloc(std::size_t size) noexcept {
  return note_call(), __libc_malloc(size);
}
void* calloc(std::size_t count, std::size_t size) noexcept {
  return note_call(), __libc_calloc(count, size);
}
void* realloc(void* memory, std::size_t size) noexcept {
  return note_call(), __libc_realloc(memory, size);
}
void* memalign(std::size_t alignment, std::size_t size) noexcept {
  return note_call(), __libc_memalign(alignment, size);
}
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return memalign(alignment, size);
}
int posix_memalign(void** memory, std::size_t alignment, std::size_t size) noexcept {
  *memory = memalign(alignment, size);
  return *memory == nullptr ? ENOMEM : 0;
}
void free(void* memory) noexcept {
  note_call(), __libc_free(memory);
}
}
// NOLINTEND(*-reserved-identifier,cert-dcl*,readability-*)

namespace tau0::testing {
namespace {

/// Every sensor type, over both transports.
Config mixed_config(Random& random, Precision precision, bool has_isio) {
  Config config;
  config.system =
      make_system({grid_sensor(4, 6, 0, PixelType::f32), random_sensor(random, SensorType::pyramid, PixelType::u16),
                   random_sensor(random, SensorType::pixels, PixelType::u8), slopes_sensor(9)},
                  {precision == Precision::compressed ? 300U : 30U, 2}, precision);
  const bool has_history = precision == Precision::f16;  // So that each engine runs both kinds of law.
  if (has_history) {
    config.system.sensors[0].centroider = Centroider::brightest;
    config.system.mirrors[0].removes_piston = config.system.allows_polc = true;
    config.system.mirrors[1].offloaded_mirror = 0;
  }
  config.parameters = random_parameters(config.system, random);
  const auto given = config.parameters.matrix;
  if (precision == Precision::compressed)  // To rank 1.
    rescale_matrix(config.parameters,
                   [&](auto a, auto i) { return given->at(a, 0) * given->at(0, i) / given->at(a, i); });
  if (has_history) make_pseudo_open(config.parameters, random, 2);
  if (precision == Precision::f32) {
    const auto filled = [](std::size_t count, float value) {
      return std::make_shared<const std::vector<float>>(count, value);
    };
    const std::size_t outputs = config.system.output_count();
    config.parameters.predictor = {.weights = filled(outputs * predictor_depth, 0.01F),
                                   .sources = filled(outputs, 0),
                                   .newest = filled(outputs, 0.5F),
                                   .states = filled(outputs + 1, 0.1F),
                                   .interaction = filled(outputs * config.system.slope_count(), 0)};
    derive_arrays(config.system, config.parameters);
  }
  for (int pair = 0; pair < 3; ++pair) {
    const std::string port = net::reserve_loopback_address();
    auto& endpoints = config.sources.size() < 4 ? config.sources : config.sinks;
    endpoints.push_back({.address = "udp://" + port});
    endpoints.push_back({.address = "shm://test-" + std::to_string(getpid()) + port.substr(port.find(':') + 1)});
  }
  if (has_isio) config.sources[3].address = fresh_address("isio");
  if (has_isio) config.sinks[0].address = fresh_address("isio");
  return config;
}

/// Good frames, held ones, a gap, a burst and new parameter sets.
void exercise(const Config& config, ParameterServer& parameter_server, const sim::Links& links, const LiveStatus& live,
              Random& random) {
  std::uint32_t number = 0;
  const auto send = [&](std::size_t cut_bytes, float first_pixel) {
    Frames frames = random_frames(config.system, random);
    set_pixel(config.system.sensors[0], frames[0], 0, first_pixel);
    for (std::size_t s = 0; s < frames.size(); ++s) {
      links.cameras[s]->begin(number, frames[s]);
      links.cameras[s]->advance(frames[s].size() - (s == 1 ? cut_bytes : 0));
    }
    ++number;
  };
  const auto settle = [&] { REQUIRE(eventually([&] { return live.sent + live.held + live.dropped == number; })); };
  for (const float first_pixel : {1.0F, NAN, 1.0F}) {
    send(0, first_pixel);
    settle();
  }
  send(1, 1);
  number += 20;
  send(0, 1);
  settle();
  parameter_server.set_mode(LoopMode::open);
  parameter_server.set_mode(LoopMode::closed);
  for (int i = 0; i < 30; ++i) send(0, 1);
  settle();
}

std::uint64_t calls_in_a_run(const std::function<std::unique_ptr<Engine>(const System&)>& make_engine, unsigned threads,
                             Precision precision, std::unique_ptr<Sink> odd_sink = {}, bool has_isio = false) {
  Random random(1);
  const Config config = mixed_config(random, precision, has_isio);
  Transports transports = open_transports(config);
  if (odd_sink) transports.sinks[1] = std::move(odd_sink);
  const sim::Links links = simulation::open_far_ends(config);
  const auto engine = make_engine(config.system);
  engine->stage(config.parameters);
  Placement placement;
  placement.reserve(threads);

  real_time_calls = 0;
  Journal journal;
  Telemetry telemetry(config.system, {}, 1, true);
  Supervisor supervisor(config, *engine, transports, placement, {journal, &telemetry});
  const auto run_once = [&](const LiveStatus& live) {
    exercise(config, supervisor.parameter_server(), links, live, random);
    return false;
  };
  supervisor.start();
  const FrameCounts frames = supervisor.watch({.on_tick = run_once}).measured.frames;
  CHECK(frames.sent() >= 4);
  CHECK(frames.held() >= 1);
  CHECK(frames.dropped() >= 20);
  return real_time_calls;
}

auto cpu_engine(unsigned threads) {
  return [threads](const System& system) { return make_cpu_engine(system, threads); };
}

TEST_CASE("no real-time thread allocates") {
  CHECK(calls_in_a_run(cpu_engine(1), 1, Precision::f32) == 0);
  CHECK(calls_in_a_run(cpu_engine(3), 3, Precision::f16) == 0);
  CHECK(calls_in_a_run(cpu_engine(2), 2, Precision::compressed) == 0);
  const auto cuda_engine = [](const System& system) {
    return make_cuda_engine(system, open_host_gpu({}), std::chrono::hours(1));
  };
  CHECK(calls_in_a_run(cuda_engine, 1, Precision::f32) == 0);
}

TEST_CASE("nor does it for ImageStreamIO") {
  if (has_scheme("isio")) CHECK(calls_in_a_run(cpu_engine(1), 1, Precision::f32, {}, true) == 0);
}

TEST_CASE("an allocation on a real-time thread is noticed") {
  struct AllocatingSink final : Sink {
    bool send(std::uint32_t /*frame*/, std::span<const float> command) noexcept override {
      kept.assign(command.begin(), command.end());
      return true;
    }
    std::vector<float> kept;
  };
  CHECK(calls_in_a_run(cpu_engine(1), 1, Precision::f32, std::make_unique<AllocatingSink>()) == 1);
}

}  // namespace
}  // namespace tau0::testing
