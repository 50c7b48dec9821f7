// A wiring whose rdma:// sinks reach mirrors through the model of a card. At its end it checks that the card found no
// fault, and that no mirror ever got more than a step.
#pragma once

#include <atomic>
#include <cmath>

#include "drivers/rdma/rdma.hpp"
#include "rtc/realtime/transport/local_source.hpp"
#include "rtc/realtime/transport/wiring.hpp"
#include "tests/mlx5/card_model.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {

/// Mirror m is at port m + 1. Only the model ever hears of it.
inline Endpoint model_endpoint(std::size_t mirror, DoorbellWriter posted_by) {
  return {.address = "rdma://127.0.0.1:" + std::to_string(mirror + 1), .posted_by = posted_by};
}

class PostedLoop final : FrameObserver {
 public:
  PostedLoop(Mlx5Card& model, const System& system, GpuAccess* gpu, DoorbellWriter posted_by, float step)
      : card(model), source(system.sensors[0], system.rate_hz), step_(step) {
    for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
      mirrors.push_back(&card.add_mirror(port_of(m), system.mirrors[m].actuators));
      sinks.push_back(rdma::make_sink(model_endpoint(m, posted_by), system.mirrors[m], gpu));
    }
    wiring = std::make_unique<Wiring>(system, std::vector<Source*>{&source}, pointers_to(sinks),
                                      static_cast<FrameObserver&>(*this));
    ActuatorLimits limits;
    limits.walk_step.assign(system.actuator_count(), step);
    wiring->set_catch_up_limits(limits);
  }
  PostedLoop(const PostedLoop&) = delete;
  PostedLoop& operator=(const PostedLoop&) = delete;
  ~PostedLoop() override {
    for (ModelMirror* mirror : mirrors) mirror->is_stalled = false;
    card.run();
    CHECK(card.fault == "");
    for (const ModelMirror* mirror : mirrors) CHECK(largest_step(*mirror) <= step_ * 1.001F);
  }

  void start(bool are_mirrors_there = true) {
    for (std::size_t m = 0; m < sinks.size(); ++m) {
      card.set_listening(port_of(m), are_mirrors_there);
      sinks[m]->start();
    }
  }
  void disconnect(std::size_t mirror) const {
    card.set_listening(port_of(mirror), false);
    REQUIRE(eventually([&] { return !card.has_queue_pair(port_of(mirror)); }));
  }
  void reconnect(std::size_t mirror) {
    const std::uint64_t before = counter("reconnections", mirror);
    card.set_listening(port_of(mirror), true);
    REQUIRE(eventually([&] { return counter("reconnections", mirror) > before; }));
  }

  /// For between frames.
  [[nodiscard]] std::uint64_t counter(const std::string& name, std::size_t mirror = 0) const {
    for (const auto& [own, count] : sinks[mirror]->counters()) {
      if (own == name) return count;
    }
    return 0;
  }

  Mlx5Card& card;
  LocalSource source;
  std::vector<ModelMirror*> mirrors;
  std::vector<std::unique_ptr<Sink>> sinks;
  std::unique_ptr<Wiring> wiring;
  std::vector<float> last_command;  ///< The engine's.
  std::size_t refusals = 0;
  std::atomic<std::uint32_t> frames{0};

 private:
  static std::uint16_t port_of(std::size_t mirror) { return static_cast<std::uint16_t>(mirror + 1); }

  static float largest_step(const ModelMirror& mirror) {
    float largest = 0;
    for (std::size_t k = 1; k < mirror.commands.size(); ++k) {
      const std::vector<float>& command = mirror.commands[k].second;
      for (std::size_t a = 0; a < command.size(); ++a)
        largest = std::max(largest, std::abs(command[a] - mirror.commands[k - 1].second[a]));
    }
    return largest;
  }

  void observe(const FrameRecord& /*record*/, const Delivery& delivery, std::span<const float> /*slopes*/,
               std::span<const float> command) noexcept override {
    if (!command.empty()) last_command.assign(command.begin(), command.end());
    refusals += delivery.failed ? 1 : 0;
    ++frames;
  }

  float step_;
};

}  // namespace tau0::testing
