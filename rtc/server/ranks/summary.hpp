// What a rank tells the root when its loop has stopped, at the root's request or on a signal.
#pragma once

#include "rtc/realtime/transport/transport.hpp"
#include "rtc/server/ranks/message.hpp"

namespace tau0::cluster {

struct SourceSummary {
  std::string timing_method;
  std::string path;
  Counters counters;
  std::uint64_t head = 0;
  std::uint64_t ignored = 0;
  std::uint64_t restarts = 0;

  static SourceSummary of(const Source& source) {
    const FrameRingHeader header = source.final_header();
    return {std::string(source.timing_method()),
            source.path(),
            source.counters(),
            header.head,
            header.ignored,
            header.restarts};
  }
  static auto fields(auto& self) {
    return std::tie(self.timing_method, self.path, self.counters, self.head, self.ignored, self.restarts);
  }
};

using Summary = std::vector<SourceSummary>;

}  // namespace tau0::cluster
