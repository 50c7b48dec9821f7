// How the simulator's one thread waits: for the controller, for a time, or for the end of a frame. Meanwhile it takes
// commands and keeps the packets moving. A wait that returns false ends the run.
#pragma once

#include "sim/ack_client.hpp"
#include "sim/command_receiver.hpp"
#include "sim/command_timeout.hpp"

namespace tau0::sim {

class Pacer {
 public:
  struct Traffic {
    bool is_behind = false;  ///< Packets are due that have not been sent.
    bool is_over = true;     ///< None is on its way.
  };
  struct SentFrame {
    bool is_whole = true;
    bool is_last = false;
    bool is_dim = false;        ///< See `Scene::is_dim`.
    bool lacks_sensor = false;  ///< An optional or slow one has no frame, so the controller may hold this as missing.
  };

  /// `pump` sends some of the packets that are due. All that it is given must outlive it.
  Pacer(const System& system, const Links& links, const Pacing& pacing, CommandReceiver& commands,
        std::function<Traffic()> pump = {});

  /// With a limit on the frames, it throws Error if none comes in half a minute.
  bool wait_for_controller();
  /// Before a frame is prepared: looks after the connections.
  void reconnect();
  /// And until nothing is behind.
  bool wait_until(std::int64_t due_ns);
  /// In lock-step, waits until the latest frame is out and, if it was whole, until the controller has said how it
  /// ended. If the controller has gone, a run without a limit waits for the next, and one with optics ends. Out of
  /// lock-step, only the last frame's command is awaited.
  bool end_frame(const SentFrame& frame);
  /// Waits until no packet is on its way.
  void flush();
  /// Sends what is due, and takes the commands that have come.
  Traffic poll();

 private:
  [[nodiscard]] bool has_cameras() const;
  /// Polls until the condition holds, or a stop is requested.
  void poll_until(const std::function<bool()>& condition);
  /// Whether the latest frame's command came in this time.
  bool wait_for_command(std::int64_t longest_ns);
  // These two are false if the controller has gone.
  bool wait_for_ack(bool lacks_sensor);
  bool wait_without_ack(bool is_dim);
  /// Warns, once, that timing has had a part in the result.
  void warn(const std::string& cause, const std::string& cure);

  const Links& links_;
  const Pacing& pacing_;
  CommandReceiver& commands_;
  std::function<Traffic()> pump_;
  AckClient acks_;
  CommandTimeout timeout_;
  bool expects_acks_ = false;  ///< A controller has sent some, so one that takes no connection is starting or ending.
  bool has_warned_ = false;
};

}  // namespace tau0::sim
