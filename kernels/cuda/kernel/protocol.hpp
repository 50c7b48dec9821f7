// What the host gives the persistent kernel, and how the kernel's blocks talk to each other. Real-time.
//
// Block 0 is the dispatcher: one of its threads runs the FrameLoop, and it alone polls across PCIe or takes a decision.
// Every other block is a worker that owns a run of the matrix's outputs. The dispatcher submits one request at a time.
// Each worker acknowledges it by one increment of a counter, and the next request is submitted only when all have.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "rtc/model/packed/layout.hpp"
#include "rtc/realtime/loop/frame_loop.hpp"
#include "rtc/realtime/rings/mailbox.hpp"
#include "rtc/realtime/stages/filter_history.hpp"

namespace tau0::gpu {

constexpr std::uint32_t warp_size = 32;
constexpr std::uint32_t max_block_threads = 512;
constexpr std::uint32_t max_bands = UINT16_MAX;

enum class Scope { device, system };

/// What one load instruction moves: four f32 or eight f16.
struct alignas(16) Chunk {
  std::uint32_t a;
  std::uint32_t b;
  std::uint32_t c;
  std::uint32_t d;
};

enum class Task : std::uint8_t {
  adopt,           ///< Adopt `bank` and the control block's loop parameters, and reset.
  reset,           ///< Forget the frame in hand.
  fetch,           ///< Copy these bands' pixels from host memory, and acknowledge.
  bands,           ///< Measure these bands, acknowledge, wait for all, and multiply.
  control,         ///< Run the control law, write the command, acknowledge. With modes it comes twice: `first_band` is
                   ///< 0 for their filter, and 1 for the actuators.
  write_slopes,    ///< Write the slopes, acknowledge, and get ready for the next frame.
  update_history,  ///< Do a phase of the filter's history, and acknowledge. `first_band` has the HistoryPhase, and
                   ///< `end_band` the HistoryUpdate.
  stop,
};

/// It fits one word, so that a worker has all of it from the load that notices it.
struct Request {
  std::uint16_t step = 0;  ///< Counts requests from 1, and wraps.
  Task task = Task::reset;
  std::uint32_t first_band = 0;
  std::uint32_t end_band = 0;
  /// The frame's number for `fetch` and `bands`, else the command ring's entry; the low 8 bits will do.
  std::uint32_t slot = 0;
  /// For `control`: the command's serial in the doorbells' mailboxes; the low 3 bits will do.
  std::uint32_t mailbox_slot = 0;
  std::uint32_t bank = 0;
  std::uint32_t state = 0;  ///< Which of the two state arrays is in force.

  [[nodiscard]] constexpr std::uint64_t pack() const noexcept {
    return std::uint64_t{step} | std::uint64_t{first_band} << 16 | std::uint64_t{end_band} << 32 |
           std::uint64_t{slot & 0xffU} << 48 | std::uint64_t{static_cast<std::uint8_t>(task)} << 56 |
           std::uint64_t{mailbox_slot & 7U} << 59 | std::uint64_t{bank} << 62 | std::uint64_t{state} << 63;
  }
  static constexpr Request unpack(std::uint64_t word) noexcept {
    const auto bits = [word](int first, std::uint32_t mask) {
      return static_cast<std::uint32_t>(word >> first) & mask;
    };
    return {.step = static_cast<std::uint16_t>(word),
            .task = static_cast<Task>(bits(56, 7)),
            .first_band = bits(16, 0xffff),
            .end_band = bits(32, 0xffff),
            .slot = bits(48, 0xff),
            .mailbox_slot = bits(59, 7),
            .bank = bits(62, 1),
            .state = bits(63, 1)};
  }
};
static_assert(256 % frame_slots == 0 && 256 % command_slots == 0 && 8 % mailbox_slots == 0);

/// In device memory; starts as zeros. The two polled words have a line of the GPU's cache each.
struct ControlBlock {
  alignas(128) std::uint64_t request;
  alignas(128) std::uint64_t acks;
  alignas(128) std::uint64_t faulty_step;  ///< The last request in which some result was not finite.
  Verdict verdict;                         ///< On the sensors, from the first worker.
  // The dispatcher writes these, before the request that they are for.
  alignas(128) FrameParameters frame_parameters;
  LoopParameters loop_parameters;
};

struct DeviceBank {
  const float* tables = nullptr;
  const Chunk* matrix = nullptr;  ///< Row-major, each row `row_chunks` long, in column order.
};

/// The bytes of a frame that a band brings, and the frame's copy in device memory; null if the ring is read in place.
struct Fetch {
  std::byte* copy = nullptr;
  std::uint32_t first = 0;
  std::uint32_t end = 0;
};

/// Byte offsets into a worker's shared memory, after its `BlockHeader`.
struct SharedLayout {
  std::uint32_t sums = 0;    ///< Sensors × `rows_per_block`.
  std::uint32_t slopes = 0;  ///< One band's.
  std::uint32_t tile = 0;
  std::uint32_t tile_chunks = 0;
  std::uint32_t bytes = 0;
};

struct alignas(16) BlockHeader {
  std::uint64_t request;
  std::array<WeightSums, max_sensors> weights;
};

/// The actuators of a modal loop, whose other arguments are those of its modes. A zonal loop has no `modes`.
struct ModalArguments {
  std::uint32_t modes = 0;
  std::uint32_t actuators = 0;
  Workspace workspace;
  std::array<float*, 2> states{};
  std::array<const float*, 2> bases{};     ///< For each matrix bank: a padded row for each actuator.
  std::array<const float*, 2> inverses{};  ///< Likewise, for each mode.
};

struct KernelArguments {
  LoopSettings loop;
  Workspace workspace;
  const SensorPort* ports = nullptr;
  const Fetch* fetches = nullptr;  ///< For each band, if any has a copy.
  std::span<const Bell> bells;
  ControlBlock* control_block = nullptr;
  std::array<const float*, 2> tables{};
  std::array<const Chunk*, 2> matrices{};
  std::array<const float*, 2> products{};
  std::array<const float*, 2> predictors{};
  std::array<float*, 2> states{};  ///< Each with the last command behind it.
  ModalArguments modal;
  Precision precision{};
  std::uint32_t outputs = 0;
  std::uint32_t rows_per_block = 0;
  std::uint32_t row_chunks = 0;
  std::int64_t heartbeat_timeout_ns = 0;
  SharedLayout shared;
};

}  // namespace tau0::gpu
