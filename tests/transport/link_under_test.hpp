// A loop over the transport that --transport=NAME chooses, with the test as its cameras and mirrors.
#pragma once

#include "rtc/server/controller/transports.hpp"
#include "rtc/tools/simulation/simulation.hpp"
#include "tests/support/rig.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {

/// False, after saying why, if this machine cannot run it.
bool has_transport();

/// The controller's side: an engine between the real transports of a configuration.
struct LiveController {
  LiveController(const Config& config, std::unique_ptr<Engine> chosen, Clock& clock = Clock::system());
  LiveController(const LiveController&) = delete;
  LiveController& operator=(const LiveController&) = delete;
  ~LiveController() { engine->stop(); }

  /// All that the sources have had to say so far.
  const std::string& take_notices();

  std::unique_ptr<Engine> engine;
  Transports transports;
  Recorder recorder;
  std::optional<Wiring> wiring;
  std::string told;
};

class LinkedLoop {
 public:
  /// The clock is the controller's, and must outlive this.
  explicit LinkedLoop(const System& system, Clock& clock = Clock::system());

  /// The controller starts anew, and so does the loop that it is compared with.
  void start_controller();
  void open_far_ends();
  void wait_for_connections();

  /// In uneven steps, and all but the last `missing_bytes` of the last sensor's.
  void send(std::uint32_t number, const Frames& frames, std::size_t missing_bytes = 0);
  /// Waits for every mirror's next command, which must be for this frame.
  std::vector<float> receive(std::uint32_t number);
  /// Checks that a new frame gives what the CPU engine gives without a transport: the very bits, unless it is on a GPU.
  const Result& step(std::uint32_t number);
  /// Checks the command that came for these frames.
  void check(std::uint32_t number, const Frames& frames);

  Random random{5};
  Config config;
  std::optional<LiveController> controller;
  sim::Links links;

 private:
  Clock& clock_;
  FileDescriptor window_;  ///< A doorbell's. It is in memory, since a GPU cannot pin a file on a disk.
  std::optional<Rig> twin_;
};

}  // namespace tau0::testing
