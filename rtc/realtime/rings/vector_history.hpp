// The last few of a series of vectors, for any thread to read. Real-time for the one that adds them.
#pragma once

#include <vector>

#include "rtc/realtime/rings/overwriting_ring.hpp"

namespace tau0 {

class VectorHistory {
 public:
  VectorHistory(std::size_t size, std::size_t depth)
      : size_(size), depth_(depth), ring_(round_up(size * sizeof(float), ring_word_bytes), 2 * depth + 2) {}

  void add(std::span<const float> values) noexcept {
    ring_.begin();
    ring_.put(std::as_bytes(values));
    ring_.publish();
  }

  /// As many as its depth, the oldest first; or none, if there have not been so many.
  [[nodiscard]] std::vector<std::vector<float>> newest() const {
    std::vector<std::vector<float>> vectors;
    for (std::uint64_t end = ring_.end(); end >= depth_ && vectors.size() < depth_;) {
      std::vector<float> values(ring_.entry_bytes() / sizeof(float));
      if (ring_.read(end - depth_ + vectors.size(), std::as_writable_bytes(std::span(values)))) {
        values.resize(size_);
        vectors.push_back(std::move(values));
      } else {
        end = ring_.end();  // It was lapped, and goes on with newer ones.
      }
    }
    return vectors;
  }

 private:
  std::size_t size_;
  std::size_t depth_;
  OverwritingRing ring_;
};

}  // namespace tau0
