#include "tests/transport/link_under_test.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/cpu/cpu_engine.hpp"
#include "kernels/cuda/cuda_engine.hpp"
#include "tests/host_gpu/host_gpu.hpp"
#include "tests/support/addresses.hpp"

namespace tau0::testing {
namespace {

/// NAME is a scheme, or "multicast", and may go on with "-gpu" and a variant.
bool is(std::string_view part) {
  return option("transport").find(part) != std::string::npos;
}

std::string scheme() {
  const std::string name = option("transport").empty() ? "shm" : option("transport");
  return name.substr(0, name.find('-'));
}

PacketPath packet_path() {
  return is("udp-gpu") || is("gige-gpu") ? PacketPath::gpu : PacketPath::cpu;
}

std::unique_ptr<Engine> make_engine(const System& system) {
  if (!is("-gpu")) return make_cpu_engine(system, 1);
  if (is("-gpu-real")) return make_cuda_engine(system, gpu::open_device());
  const auto assemblers = static_cast<std::uint32_t>(packet_path() == PacketPath::cpu ? 0 : system.sensors.size());
  HostGpuShape shape{.blocks = 2 + assemblers, .block_threads = 32};
  shape.remote_writes.are_ordered = !is("-flush");
  return make_cuda_engine(system, open_host_gpu(shape), std::chrono::hours(1));
}

}  // namespace

bool has_transport() {
  if (is("-gpu-real")) {
    const std::string refusal = input_error_of(gpu::open_device);
    if (refusal != "no error") return skip(refusal.substr(0, refusal.find('\n'))), false;
  }
  return has_scheme(scheme());
}

LiveController::LiveController(const Config& config, std::unique_ptr<Engine> chosen, Clock& clock)
    : engine(std::move(chosen)), transports(open_transports(config, engine->gpu())) {
  const std::vector<Source*> sources = pointers_to(transports.sources);
  const std::vector<Sink*> sinks = pointers_to(transports.sinks);
  recorder.engine = engine.get();
  engine->stage(config.parameters);
  engine->start(wiring.emplace(config.system, sources, sinks, recorder, clock), {});
  try {
    for (Sink* sink : sinks) sink->start();
    for (Source* source : sources) source->start();
  } catch (...) {
    engine->stop();
    throw;
  }
}

const std::string& LiveController::take_notices() {
  for (const auto& source : transports.sources) {
    for (const std::string& line : source->take_notices()) told += line + "\n";
  }
  return told;
}

LinkedLoop::LinkedLoop(const System& system, Clock& clock)
    : clock_(clock), window_(memfd_create("window", MFD_CLOEXEC)) {
  REQUIRE(ftruncate(window_.get(), 1 << 18) == 0);
  config.system = system;
  if (is("gige-gpu")) config.system.max_skew = 0;
  config.parameters = random_parameters(system, random);
  const std::string source_scheme = scheme() == "doorbell" ? "shm" : scheme();
  while (config.sources.size() < system.sensors.size())
    config.sources.push_back({.address = fresh_address(source_scheme), .udp = {.assembled_by = packet_path()}});
  for (std::uint64_t m = 0; m < system.mirrors.size(); ++m) {
    if (scheme() != "doorbell") {
      config.sinks.push_back({.address = fresh_address(scheme() == "gige" ? "udp" : scheme())});
      continue;
    }
    // The mirrors share one window. The first rings with a constant, and the others with their count.
    config.sinks.push_back(
        {.address = "doorbell:///proc/self/fd/" + std::to_string(window_.get()),
         .doorbell = {.offset = 0x40 + 4 * m,
                      .value = m == 0 && !is("-slot") ? std::optional(0xb311U) : std::nullopt,
                      .names_slot = is("-slot"),
                      .buffer_offset = 0x1040 + 0x10000 * m,
                      .rung_by = is("-notified") ? DoorbellWriter::cpu : DoorbellWriter::automatic}});
  }
  open_far_ends();
  start_controller();
  wait_for_connections();
}

void LinkedLoop::start_controller() {
  controller.reset();
  twin_.reset();
  twin_.emplace(config.system, config.parameters, make_cpu_engine(config.system, 1));
  twin_->start();
  controller.emplace(config, make_engine(config.system), clock_);
}

void LinkedLoop::open_far_ends() {
  links = {};
  links = simulation::open_far_ends(config, 200);
}

void LinkedLoop::wait_for_connections() {
  const bool is_connected = eventually([&] {
    bool are_all = true;
    for (const auto& camera : links.cameras) are_all = camera->connect() && are_all;
    for (const auto& mirror : links.mirrors) are_all = mirror->connect() && are_all;
    return are_all;
  });
  REQUIRE_MESSAGE(is_connected, controller->take_notices());
}

void LinkedLoop::send(std::uint32_t number, const Frames& frames, std::size_t missing_bytes) {
  for (std::size_t s = 0; s < frames.size(); ++s) {
    const std::size_t end = frames[s].size() - (s + 1 == frames.size() ? missing_bytes : 0);
    links.cameras[s]->begin(number + config.system.sensors[s].frame_offset, frames[s]);
    for (std::size_t sent = 0; sent < end;)
      links.cameras[s]->advance(sent = std::min(end, sent + pick(random, 1, 700)));
  }
}

std::vector<float> LinkedLoop::receive(std::uint32_t number) {
  std::vector<float> command;
  for (std::size_t m = 0; m < links.mirrors.size(); ++m) {
    std::vector<float> slice(config.system.mirrors[m].actuators);
    std::optional<std::uint32_t> frame;
    REQUIRE(eventually([&] { return (frame = links.mirrors[m]->receive(slice)).has_value(); }));
    CHECK(*frame == number);
    command.insert(command.end(), slice.begin(), slice.end());
  }
  return command;
}

void LinkedLoop::check(std::uint32_t number, const Frames& frames) {
  const std::vector<float>& expected = twin_->step(frames).command;
  if (is("-gpu")) {
    CHECK(worst_error(receive(number), std::vector<double>(expected.begin(), expected.end())) <= 1e-4);
  } else {
    CHECK(receive(number) == expected);
  }
}

const Result& LinkedLoop::step(std::uint32_t number) {
  const Frames frames = random_frames(config.system, random);
  send(number, frames);
  check(number, frames);
  const Result* result = &controller->recorder.next();
  while (result->outcome() != "sent") result = &controller->recorder.next();
  CHECK(result->record.frame == number);
  CHECK_FALSE(result->delivery.failed);
  return *result;
}

}  // namespace tau0::testing
