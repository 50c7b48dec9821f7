// What a member tells the root when its loop has stopped, on the root's word or on a signal.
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
};

struct Summary {
  std::vector<SourceSummary> sources;

  void add(const Source& source) {
    const FrameRingHeader header = source.final_header();
    sources.push_back(SourceSummary{std::string(source.timing_method()), source.path(), source.counters(), header.head,
                                    header.ignored, header.restarts});
  }

  [[nodiscard]] Message message() const {
    Message message = Message::of(Subject::summary, sources.size());
    for (const auto& [method, path, counters, head, ignored, restarts] : sources)
      message.write(method, path, counters, head, ignored, restarts);
    return message;
  }

  static Summary of(Message& message) {
    Summary summary;
    summary.sources.resize(message.take<std::size_t>());
    for (auto& [method, path, counters, head, ignored, restarts] : summary.sources)
      message.read(method, path, counters, head, ignored, restarts);
    return summary;
  }
};

}  // namespace tau0::cluster
