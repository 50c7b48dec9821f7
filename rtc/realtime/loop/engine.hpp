// The interface of an engine. An engine owns its loop and is never called once per frame, because a persistent kernel
// cannot be. Its methods are for one thread at a time, off the real-time path; `prepare` is the exception.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "rtc/model/parameters.hpp"
#include "rtc/realtime/loop/frame_loop.hpp"
#include "rtc/realtime/loop/real_time_thread.hpp"
#include "rtc/realtime/transport/gpu_access.hpp"
#include "rtc/realtime/transport/wiring.hpp"

namespace tau0 {

struct EngineInfo {
  std::string name;     ///< "cpu", "cuda" or "reference".
  std::string detail;   ///< The instruction set and threads, or the card.
  std::string variant;  ///< What else decides how it rounds: the instruction set, or the CUDA mode.
};

class Engine {
 public:
  /// Each derived destructor calls `halt` first, while its members still exist.
  virtual ~Engine() = default;

  /// Validates and packs a parameter set, and returns its version. If the loop runs, this waits until the loop has
  /// adopted the set, between two frames, or for `timeout_ns`. A set that is refused changes nothing. A matrix or
  /// a disturbance that the last set had too is not packed again, so the loop's copy stays in its caches.
  std::uint64_t stage(const Parameters& parameters, std::int64_t timeout_ns = INT64_MAX);

  /// Like `stage`, for a set that users need not tell from the last: its frames keep that one's version.
  void amend(const Parameters& parameters, std::int64_t timeout_ns);

  /// Does the slow part of `stage` ahead of it: the matrix and the disturbance. Meanwhile another thread may call any
  /// other method but `start` and `stop`, and stage sets that keep those two and the references as they are.
  void prepare(const Parameters& parameters);

  /// Like `stage`, for a running loop that is to adopt the set by a `ScheduledSwap`. It does not wait, and leaves it
  /// to the caller to store the version as the staged one.
  std::uint64_t stage_scheduled(const Parameters& parameters);

  /// Of the set that was staged last. It counts amendments too.
  [[nodiscard]] std::uint64_t version() const noexcept { return version_; }
  /// Whether the loop has adopted the last set. Until it has, no other can be staged.
  [[nodiscard]] bool has_adopted() const noexcept;
  /// The last set's first frame, once it is adopted; nothing if no frame had come by then.
  [[nodiscard]] std::optional<std::uint32_t> first_frame() const noexcept;

  /// Starts the loop, by default from a state of zero, and returns when it is ready for frames. It needs a staged set,
  /// and ends by itself after `frame_limit` frame numbers. The wiring must last until `stop`; after that it may start
  /// again, with a new one.
  void start(Wiring& wiring, const ThreadPlan& threads, std::uint64_t frame_limit = UINT64_MAX);

  /// False once the loop has reached its limit, was stopped or has failed.
  [[nodiscard]] bool is_running();

  /// Tells the loop to end, and does not wait for that.
  void request_stop() noexcept;
  /// Ends the loop and delivers what it had finished. Throws Error if the loop had failed.
  void stop();
  /// `stop`, for a destructor.
  void halt() noexcept;

  [[nodiscard]] virtual EngineInfo info() const = 0;
  /// The form of the last set's matrix; null unless this engine has compressed it.
  [[nodiscard]] virtual std::shared_ptr<const CompressedMatrix> compressed() const { return nullptr; }
  /// Why it has stopped running, if it knows that before `stop`.
  [[nodiscard]] virtual std::string cause_of_failure() { return {}; }
  /// For the transports; null if the engine is not on a GPU.
  [[nodiscard]] virtual GpuAccess* gpu() noexcept { return nullptr; }

 protected:
  explicit Engine(System system) : system_(std::move(system)) {}
  [[nodiscard]] const System& system() const noexcept { return system_; }
  [[nodiscard]] std::uint32_t matrix_bank() const noexcept { return loop_parameters_.matrix_bank; }

 private:
  // Matrices, disturbances and the rest have two banks each. These fill one that the loop does not use.
  virtual void fill_matrix(std::uint32_t bank, const Parameters& parameters) = 0;
  virtual void fill_tables(std::uint32_t bank, std::uint32_t matrix_bank, const Parameters& parameters) = 0;
  /// What else `prepare` has to do.
  virtual void prepare_extra(std::uint32_t /*matrix_bank*/, const Parameters& /*parameters*/) {}
  /// Returns the loop's address for the rows, which by default are read where they are.
  virtual const float* fill_disturbance(std::uint32_t /*bank*/, std::span<const float> rows) { return rows.data(); }
  /// The engine adds its own bands to the settings.
  virtual void launch(Wiring& wiring, const ThreadPlan& threads, const LoopSettings& settings) = 0;
  virtual void join() = 0;
  /// Whether the loop has died without saying so in the command ring.
  virtual bool has_failed() { return false; }

  void fill_banks(const Parameters& parameters, bool is_scheduled, bool is_amendment = false);
  /// False if the loop still runs after that long, and has not adopted the set.
  bool publish_version(std::int64_t timeout_ns);

  struct PackedMatrix {
    std::weak_ptr<const Matrix> source;
    SharedArray product;
    SharedArray basis;
    Predictor predictor;
    std::vector<float> references;  ///< Of the normalised sensors, which are packed with it.
  };
  struct PackedDisturbance {
    std::weak_ptr<const std::vector<float>> source;
    Pages rows;
    const float* address = nullptr;
  };
  /// These return the bank that has it, after filling the spare one if none did.
  std::uint32_t provide_matrix(const Parameters& parameters);
  std::uint32_t provide_disturbance(const Disturbance& disturbance);

  System system_;
  std::array<PackedMatrix, 2> matrices_;
  std::array<PackedDisturbance, 2> disturbances_;
  std::uint32_t used_matrix_ = 0;
  std::uint32_t used_disturbance_ = 0;
  LoopParameters loop_parameters_;
  Predictor predictor_;  ///< The last set's.
  CommandRingHeader* words_ = nullptr;
  const Clock* clock_ = nullptr;  ///< The wiring's, while the loop runs.
  std::uint64_t version_ = 0;
};

}  // namespace tau0
