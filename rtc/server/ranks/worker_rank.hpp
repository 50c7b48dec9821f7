// The main loop of each rank but the root: it starts and stops its share's loop, and takes new parameters, as the root
// says.
#pragma once

#include "rtc/base/clock.hpp"
#include "rtc/server/ranks/share.hpp"
#include "rtc/server/ranks/share_loop.hpp"

namespace tau0::cluster {

struct SourceSummary {
  std::string timing_method;
  std::string path;
  Counters counters;
  FrameRingHeader header{};

  static auto fields(auto& self) { return std::tie(self.timing_method, self.path, self.counters, self.header); }
};

/// What a rank tells the root when its loop has stopped, at the root's request or on a signal.
using Summary = std::vector<SourceSummary>;

/// Where a rank's frames come from.
class RankSources {
 public:
  virtual ~RankSources() = default;
  /// For each start: a source for each of the share's sensors.
  virtual std::vector<Source*> open(const ShareLoop& loop) = 0;
  /// Once the engine runs.
  virtual void start() {}
  /// While it runs. Returns how long the next call may wait.
  virtual std::int64_t poll() { return ns_per_ms; }
  /// Once it has stopped.
  virtual void close() {}
};

/// Until the root's next broadcast, or RootEnded. The engine has these parameters staged.
void serve(Ranks& ranks, const Share& share, Engine& engine, Parameters parameters, const ThreadPlan& threads,
           RankSources& cameras);

/// The root's side of new parameters. Without a matrix, the rank keeps the one that it has.
void send_parameters(Ranks& ranks, unsigned rank, const Share& share, const Parameters& whole, bool has_matrix,
                     std::uint64_t version_before);
/// The other rank's side, for the message that begins them.
Parameters receive_parameters(Ranks& ranks, Message& first, const Share& share, Parameters parameters);
/// Of all that the ranks need to know of a set, but its matrix.
std::uint64_t digest_of_calibrations(const Parameters& set);

}  // namespace tau0::cluster
