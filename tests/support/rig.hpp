// An engine between in-process sources and a recorder, with the reference model beside it.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>

#include "kernels/reference/reference_model.hpp"
#include "rtc/realtime/loop/engine.hpp"
#include "rtc/realtime/transport/decoded_source.hpp"
#include "rtc/realtime/transport/local_source.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/systems.hpp"

namespace tau0::testing {

struct Result {
  FrameRecord record;
  Delivery delivery;
  std::vector<float> slopes;
  std::vector<float> command;
  std::vector<float> fluxes;
  std::vector<float> modal_residual;
  std::vector<float> modal_command;

  [[nodiscard]] std::string outcome() const;
};

/// Keeps every result. It allocates, which only a test's observer may.
class Recorder final : public FrameObserver {
 public:
  Recorder() : results_(1 << 14) {}
  void observe(const FrameRecord& record, const Delivery& delivery, std::span<const float> slopes,
               std::span<const float> command) noexcept override;

  [[nodiscard]] std::size_t count() const noexcept { return count_.load(std::memory_order_acquire); }
  /// Waits for the first result that has not been taken. Throws Error if `engine` dies first.
  const Result& next();

  std::atomic<bool> is_blocked{false};  ///< While set, `observe` does not return.
  Engine* engine = nullptr;

 private:
  std::vector<Result> results_;
  std::atomic<std::size_t> count_{0};
  std::size_t taken_ = 0;
};

class Rig {
 public:
  Rig(System geometry, const Parameters& first, std::unique_ptr<Engine> engine, const std::vector<Sink*>& sinks = {});

  void start(std::uint64_t frame_limit = UINT64_MAX) { engine_->start(*wiring_, {}, frame_limit); }
  /// With new sources and a new model.
  void restart();
  /// On the engine and on the model.
  std::uint64_t stage(const Parameters& set);

  /// Writes the first `rows` rows of one sensor's frame, under the loop's frame number.
  void write(std::size_t sensor, std::uint32_t number, const Frame& frame, std::uint32_t rows = UINT32_MAX);
  void write(std::uint32_t number, const Frames& frames);
  /// Checks the result against what the model makes of these frames.
  void check(const Result& result, const Frames& frames);
  /// Writes the next frame, waits for its result, and checks it.
  const Result& step(const Frames& frames);

  [[nodiscard]] Engine& engine() noexcept { return *engine_; }
  [[nodiscard]] CommandRingHeader& words() noexcept { return wiring_->commands().header(); }
  [[nodiscard]] FrameWriter& writer(std::size_t sensor) noexcept { return sources_[sensor]->writer(); }
  [[nodiscard]] FrameRing ring(std::size_t sensor) const noexcept { return sources_[sensor]->ring(); }

  const System system;
  Recorder recorder;
  std::uint32_t next_number = 0;

 private:
  void wire(const std::vector<Sink*>& sinks);

  Parameters parameters_;
  std::optional<ReferenceModel> model_;
  std::vector<std::shared_ptr<LocalSource>> sources_;
  std::deque<DecodedSource> decoded_;
  std::optional<Wiring> wiring_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace tau0::testing
