// Runs the cameras and the mirrors on one thread, and keeps them going while another operates the controller.
#pragma once

#include <future>

#include "tests/soak/accidents/cameras.hpp"
#include "tests/soak/accidents/controller.hpp"
#include "tests/soak/accidents/mirrors.hpp"

namespace soak {

constexpr Clock::duration hang_limit = 30s;

class Rig {
 public:
  Rig(const fs::path& program, const fs::path& folder, const json& config, std::uint64_t seed, Findings& findings)
      : cameras(seed), mirrors(first_limits(), findings), controller(program, folder, config) {}

  void play(std::size_t frames) {
    for (std::size_t i = 0; i < frames; ++i) play_frame();
  }

  /// Plays until so many frames have given a command.
  void play_answered(std::size_t frames, bool may_lag = true) {
    for (Clock::time_point answered = Clock::now(); frames > 0;) {
      if (play_frame(may_lag)) {
        --frames;
        answered = Clock::now();
      }
      if (Clock::now() > answered + hang_limit) throw std::runtime_error("healthy frames give no commands");
    }
  }

  /// Returns what the action does.
  template <class Action>
  auto while_playing(Action action) {
    auto result = std::async(std::launch::async, action);
    while (result.wait_for(0s) != std::future_status::ready) play_frame();
    return result.get();
  }

  json post(const std::string& action) {
    return while_playing([&] { return Controller::post(action); });
  }
  json status() { return while_playing(Controller::status); }

  /// False if the loop's state does not allow it.
  bool set(const Settings& settings, const Limits& limits) {
    mirrors.begin_change(limits);
    const bool is_accepted = !while_playing([&] { return Controller::set(settings); }).is_null();
    mirrors.end_change(is_accepted);
    return is_accepted;
  }
  bool set(const Settings& settings) {
    return !while_playing([&] { return Controller::set(settings); }).is_null();
  }

  /// Plays slowly for so long, which leaves the core to the recorder.
  void dawdle(Clock::duration duration) {
    for (const Clock::time_point end = Clock::now() + duration; Clock::now() < end; play_frame())
      std::this_thread::sleep_for(500us);
  }

  /// Returns the controller's exit status.
  int stop() {
    play_answered(1, false);  // No controller can count what follows the last frame that it got.
    cameras.suffer(Trouble::silence);
    post("stop");
    while (!controller.exit_status()) play_frame();
    mirrors.receive();
    return *controller.exit_status();
  }

  Cameras cameras;
  Mirrors mirrors;
  Controller controller;

 private:
  /// A frame that should give a command awaits one, so a slow machine lowers the rate and loses few frames.
  static constexpr std::chrono::milliseconds patience = 2ms;

  /// Whether one came: its own, or with `may_lag` that of the frame before.
  bool play_frame(bool may_lag = true) {
    if (cameras.is_silent()) {
      std::this_thread::sleep_for(period);
      mirrors.receive();
      return false;
    }
    cameras.expose(mirrors.shape());
    while (Clock::now() < due_) mirrors.receive();
    const Clock::time_point begun = Clock::now();
    // One thread sends for both cameras, so their starts lie up to a period apart. A slip can show only if that is at
    // most a quarter of the interval.
    due_ = begun + (cameras.has_slipped() ? 4 : 1) * period;
    const Exposure& exposure = cameras.send();
    for (mirrors.receive(); !mirrors.has_command_of(exposure.number, may_lag); mirrors.receive()) {
      if (!exposure.is_usable() || Clock::now() > begun + patience) return false;
      if (Clock::now() > begun + 2 * period) mirrors.await_command(patience);
    }
    return true;
  }

  Clock::time_point due_;
};

}  // namespace soak
