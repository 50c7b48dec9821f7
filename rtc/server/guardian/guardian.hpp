// Keeps the DMs safe if the controller dies. It saves each command where a process of its own, and the next
// controller, can find it. docs/safety.md has the rules.
#pragma once

#include "rtc/formats/config/config.hpp"
#include "rtc/realtime/monitoring/history_sink.hpp"
#include "rtc/realtime/monitoring/journal.hpp"
#include "rtc/realtime/transport/transport.hpp"
#include "rtc/server/guardian/mirror_state.hpp"
#include "rtc/server/guardian/process.hpp"

namespace tau0::guardian {

/// One mirror's sink, whatever its spelling.
struct SinkIdentity {
  std::string name;     ///< Fit for a file's name.
  std::string address;  ///< With no host name left to resolve.
};

/// Where the mirrors are, if an earlier controller has left them elsewhere than at their safe shapes. It first waits
/// for that one's guardian, and warns of what it does not trust. `parked` is where this very process has left them, if
/// it has.
std::optional<Resumption> find_resumption(const Config& config, const std::vector<SinkIdentity>& identities,
                                          std::span<const float> parked = {});

/// As a Sink it takes what all mirrors have, and as a HistorySink the changes to their limits and safe shapes.
class Guardian final : public Sink, public HistorySink {
 public:
  /// Once the sinks are open. It passes the history on to `next`, which may be null. If the configuration wants no
  /// guardian, it only removes what an earlier one has left. Throws InputError if another controller has a sink.
  Guardian(const Config& config, const std::vector<SinkIdentity>& identities, const std::vector<Sink*>& sinks,
           Journal& journal, HistorySink* next);
  /// Unless `finish` has found them parked, the process parks any mirror that has had a command.
  ~Guardian() override;

  /// Now and then, from the thread that made it: replaces a process that has died.
  void check();
  /// Once no more commands leave: if all mirrors are parked, ends the process and leaves nothing behind.
  void finish();

  bool send(std::uint32_t frame, std::span<const float> command) noexcept override;
  void note_change(const Change& change) override;
  void note_command(std::uint32_t frame, std::span<const float> command) override;
  void note_fault(const std::string& reason) override;
  void wait_for_room() override;

 private:
  struct Guarded {
    FileDescriptor file;
    MirrorState state;
  };

  void claim(const Config& config, std::size_t mirror, const SinkIdentity& identity, const Sink& sink);
  void follow(const Parameters& parameters);
  void start_process();
  void dismiss() noexcept;
  void dismiss_if_unused() noexcept;

  const System& system_;
  Journal& journal_;
  HistorySink* next_;
  Orders orders_;
  std::vector<Guarded> mirrors_;  ///< As in the orders. None once it is dismissed.
  std::optional<Process> process_;
  std::int64_t next_try_ns_ = 0;
};

}  // namespace tau0::guardian
