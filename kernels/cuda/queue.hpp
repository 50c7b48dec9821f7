// A stream of work for a GPU, done in order. The tests have a second implementation, on host threads. It is for one
// thread at a time. A failure shows in `finish`.
#pragma once

#include <functional>
#include <string>

#include "kernels/cuda/kernel/protocol.hpp"

namespace tau0::gpu {

enum class Step : std::uint8_t {
  backgrounds,     ///< Of the sensors that have one.
  measure,         ///< The slopes of all `bands`.
  filter,          ///< Those of the slow sensors, into `filtered`.
  multiply,        ///< One `band`'s sums.
  control,         ///< The verdict, the next state, and the command: NaN where a result was not finite.
  project,         ///< With modes, `control` gives only their next state, and this the rest.
  write_slopes,    ///< The slopes, as the user knows them, the fluxes, the modal coefficients and the residuals.
  update_history,  ///< One `phase` of the filter's history.
  read,            ///< Nothing but the matrix's bytes: the limit of any multiply.
};

constexpr std::size_t step_shared_bytes = max_sensors * sizeof(WeightSums);

/// All addresses are the device's.
struct StepArguments {
  Step step{};
  Precision precision{};
  Workspace workspace;
  std::span<const Band> bands;
  Band band;
  const float* band_slopes = nullptr;
  float* filtered = nullptr;
  const SensorInputs* inputs = nullptr;
  const std::byte* const* pixels = nullptr;  ///< Of each sensor.
  DeviceBank bank;
  std::size_t row_chunks = 0;
  std::uint32_t outputs = 0;
  float* sums = nullptr;  ///< Sensors × outputs.
  const FrameParameters* frame_parameters = nullptr;
  float* state = nullptr;
  float* next_state = nullptr;
  Verdict* verdict = nullptr;
  float* command = nullptr;
  float* slopes = nullptr;
  const float* product = nullptr;
  const float* predictor = nullptr;
  ModalArguments modal;
  std::uint32_t matrix_bank = 0;
  std::uint32_t state_index = 0;
  float* coefficients = nullptr;  ///< The residuals follow them.
  HistoryPhase phase{};
  HistoryUpdate history_update{};
};

class Queue {
 public:
  virtual ~Queue() = default;

  /// Between device memory and host memory that is mapped. It and `finish` alone may be used beside a persistent
  /// kernel.
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) noexcept = 0;
  virtual void run(const StepArguments& arguments) noexcept = 0;
  /// The `multiply` step of an f32 matrix, by the BLAS that `blas` names. `as_if_transposed` is only for timing: it
  /// takes the same bytes for the other layout.
  virtual void multiply_by_blas(const StepArguments& arguments, bool as_if_transposed) noexcept = 0;
  /// Empty if it has none.
  [[nodiscard]] virtual std::string blas() const = 0;

  /// Makes a graph of what `enqueue` asks for, without doing it. Graphs count from 0. Throws Error.
  virtual void record(const std::function<void()>& enqueue) = 0;
  virtual void replay(std::size_t graph) noexcept = 0;

  /// Waits for all, spinning. Null, or the cause of the first failure.
  virtual const char* finish() noexcept = 0;
};

}  // namespace tau0::gpu
