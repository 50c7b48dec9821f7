// Publishes the loop's newest slopes, modal coefficients and commands as ImageStreamIO streams, for a site's viewers.
// Its own thread reads the telemetry, so the loop never waits for it. docs/imagestreamio.md lists the streams.
#pragma once

#include "drivers/isio/actuator_map.hpp"
#include "rtc/formats/config/config.hpp"
#include "rtc/realtime/monitoring/journal.hpp"
#include "rtc/realtime/monitoring/telemetry.hpp"
#include "rtc/realtime/transport/periodic_thread.hpp"

namespace tau0 {

class PublishedStreams {
 public:
  /// Of the streams that `telemetry.streams` asks for, if any. Throws InputError for another scheme.
  static std::vector<Endpoint> endpoints(const Config& config);

  /// Throws InputError if a stream cannot be created, or is another program's. Later faults stand as an alarm. The
  /// telemetry and the journal must outlive it. Its thread has the caller's cores.
  PublishedStreams(const Config& config, const Telemetry& telemetry, Journal& journal);
  PublishedStreams(const PublishedStreams&) = delete;
  PublishedStreams& operator=(const PublishedStreams&) = delete;
  /// The streams stay, with the last frame.
  ~PublishedStreams();

 private:
  struct Output {
    std::string name;
    isio::ActuatorMap map;
    std::span<const std::byte> values;  ///< Within `entry_`.
    std::unique_ptr<isio::Stream> stream;

    void open();
  };

  void keep_open();
  void publish() noexcept;

  const Telemetry& telemetry_;
  Journal& journal_;
  std::vector<std::byte> entry_;
  std::vector<Output> outputs_;
  std::uint64_t next_serial_ = 0;
  std::int64_t next_check_ns_ = 0;
  PeriodicThread thread_;
};

}  // namespace tau0
