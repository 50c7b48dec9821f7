// What the host gives the persistent kernel, and how the kernel's blocks talk to each other. Real-time.
//
// Block 0 is the dispatcher: one of its threads runs the FrameLoop, and takes every decision. The fetchers follow, if a
// frame must be copied from host memory, and then an assembler for each source of raw packets. Every other block is a
// worker that owns a run of the matrix's outputs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/stage_times.hpp"
#include "rtc/model/packed/layout.hpp"
#include "rtc/realtime/loop/frame_loop.hpp"
#include "rtc/realtime/rings/send_queue.hpp"
#include "rtc/realtime/stages/filter_history.hpp"

namespace tau0 {
struct PacketPort;
}

namespace tau0::gpu {

constexpr std::uint32_t warp_size = 32;
constexpr std::uint32_t max_block_threads = 512;
constexpr std::uint32_t max_blocks = 1023;

enum class Scope { device, system };

/// The kernel is compiled twice, so that the common loop spends no register on what it does not use.
enum class Instance : std::uint8_t {
  plain,  ///< A dense matrix to the actuators, no centroider but the centre of gravity, and one rate.
  general,
};

/// What one load instruction moves: four f32 or eight f16.
struct alignas(16) Chunk {
  std::uint32_t a;
  std::uint32_t b;
  std::uint32_t c;
  std::uint32_t d;
};

enum class Task : std::uint8_t {
  none,         ///< Its acknowledgement only says that all before it is done.
  adopt,        ///< Adopt `bank` and the control block's loop parameters, and reset.
  reset,        ///< Get ready for the next frame. No worker may still be reading the slopes of the last.
  backgrounds,  ///< Find those of the sensors whose first band is among these.
  /// Measure these bands, acknowledge, and multiply. After the frame's last band, go on to the control law, and give a
  /// `Result`. Fetchers copy the bands' pixels instead.
  bands,
  project,         ///< In a modal loop, that law was the modes'. Do the actuators', and give another `Result`.
  write_slopes,    ///< Write the slopes into the command ring.
  update_history,  ///< Do a phase of the filter's history. `first_band` has the HistoryPhase, and `end_band` the
                   ///< HistoryUpdate.
  stop,
};

/// It fits one word, so that a block has all of it from the load that notices it.
struct Request {
  std::uint16_t step = 0;  ///< Counts requests from 1, and wraps.
  Task task = Task::none;
  std::uint32_t first_band = 0;
  std::uint32_t end_band = 0;
  // Of these three, only the low bits are kept that pick a slot.
  std::uint32_t frame = 0;
  std::uint32_t entry = 0;   ///< Of the command ring.
  std::uint32_t serial = 0;  ///< Of the command, in the doorbells' mailboxes.
  std::uint32_t bank = 0;
  std::uint32_t state = 0;  ///< Which of the two state arrays is in force.

  [[nodiscard]] constexpr std::uint64_t pack() const noexcept {
    const std::uint32_t rest = (frame & 7U) | (entry & 3U) << 3 | (serial & 7U) << 5 |
                               static_cast<std::uint32_t>(task) << 8 | bank << 12 | state << 13;
    return std::uint64_t{step | first_band << 16} | std::uint64_t{end_band | rest << 16} << 32;
  }
  static constexpr Request unpack(std::uint64_t word) noexcept {
    const auto bits = [word](int first, std::uint32_t mask) {
      return static_cast<std::uint32_t>(word >> first) & mask;
    };
    return {.step = static_cast<std::uint16_t>(word),
            .task = static_cast<Task>(bits(56, 15)),
            .first_band = bits(16, 0xffff),
            .end_band = bits(32, 0xffff),
            .frame = bits(48, 7),
            .entry = bits(51, 3),
            .serial = bits(53, 7),
            .bank = bits(60, 1),
            .state = bits(61, 1)};
  }
};
static_assert(frame_slots == 8 && command_slots == 4 && mailbox_slots == 8);

/// What the workers add to one counter when they have written a command, so that the load which sees the last of them
/// has the verdict too.
struct Result {
  std::uint32_t workers = 0;
  std::uint32_t faults = 0;  ///< Workers with an output that is not finite.
  Verdict verdict;           ///< On the sensors. The first worker gives it.

  [[nodiscard]] constexpr std::uint64_t pack() const noexcept {
    return workers | faults << 10 | static_cast<std::uint32_t>(verdict.outcome) << 20 |
           std::uint32_t{verdict.sensor} << 24 | std::uint64_t{verdict.dark_windows} << 32;
  }
  static constexpr Result unpack(std::uint64_t word) noexcept {
    const auto low = static_cast<std::uint32_t>(word);
    return {low & max_blocks, low >> 10 & max_blocks,
            Verdict{static_cast<Outcome>(low >> 20 & 15U), static_cast<std::uint8_t>(low >> 24), false,
                    static_cast<std::uint32_t>(word >> 32)}};
  }
};

/// From the dispatcher to a group of blocks. It submits one request at a time. Each block acknowledges it by one
/// increment, and the next request is submitted only when all have. Each word has a line of the GPU's cache.
struct Channel {
  alignas(128) std::uint64_t request;
  alignas(128) std::uint64_t acks;
};

/// In device memory; starts as zeros.
struct ControlBlock {
  Channel fetchers;
  Channel workers;
  alignas(128) std::uint64_t results;
  // The dispatcher writes these, before the request that they are for.
  SensorInputs inputs;
  alignas(128) FrameParameters frame_parameters;
  LoopParameters loop_parameters;
};

struct DeviceBank {
  const float* tables = nullptr;
  const Chunk* matrix = nullptr;  ///< Row-major, each row `row_chunks` long, in column order.
};

/// Row-major, in column order.
struct DenseMatrix {
  const Chunk* entries = nullptr;
  std::uint32_t row_chunks = 0;
  Precision precision{};
  std::uint32_t first_chunk = 0;  ///< How much of each whole row is left out.
};

/// What a matrix bank holds. A low-rank matrix has strips for its first bands, and dense rows only for the others.
struct MatrixLayout {
  DenseMatrix dense;
  std::uint32_t strip_bands = 0;
  std::uint32_t coefficient_passes = 0;  ///< Where those lie in the bank, in chunks.
  std::uint32_t coefficients = 0;
  Precision strip_precision{};
};

struct SensorPixels {
  std::array<const std::byte*, frame_slots> slots{};  ///< By the loop's frame number; a slow sensor's by its slot.
  std::byte* copy = nullptr;                          ///< What the fetchers fill; null if the ring is read in place.
};

/// The bytes of a frame that a band brings.
struct Fetch {
  std::uint32_t first = 0;
  std::uint32_t end = 0;
};

/// Byte offsets into a block's shared memory, after its `BlockHeader`.
struct SharedLayout {
  // Every block has a copy of these.
  std::uint32_t bands = 0;
  std::uint32_t sensors = 0;
  std::uint32_t pixels = 0;
  std::uint32_t bells = 0;
  std::uint32_t queues = 0;
  std::uint32_t fetches = 0;
  std::uint32_t last_subapertures = 0;  ///< The end of `subaperture_pixel`, from `first_of_last` on.
  std::uint32_t own = 0;                ///< The rest is as the block's role has it. A worker has:
  std::uint32_t sums = 0;               ///< Sensors × `rows_per_block`, after a ControlLaw for each row.
  std::uint32_t scales = 0;             ///< Likewise, and then each row's bias.
  std::uint32_t inputs = 0;             ///< One band's slopes, and then its weights; or one pass's coefficients.
  std::uint32_t tile = 0;
  std::uint32_t tile_chunks = 0;  ///< Of each row.
  std::uint32_t bytes = 0;
  std::uint32_t first_of_last = 0;
  std::uint32_t subapertures = 0;  ///< The length of `subaperture_pixel`.
};

struct alignas(16) BlockHeader {
  std::uint64_t request;
  std::array<std::int64_t, stage_names.size()> stage_sums_ns;
  // The dispatcher's copies of the host's words.
  std::uint64_t must_stop;
  std::uint64_t staged_version;
  std::uint64_t has_ended;
  MatrixLayout matrix;  ///< A worker's, in the general instance.
  /// A worker's: a bit for each sensor whose windows have thresholds. From the tables, it would delay the pixels'
  /// loads.
  std::uint64_t thresholded_sensors;
  // A worker's, of the frame in hand.
  std::uint64_t has_fault;
  TableHeader law;
  FrameParameters frame;
  Verdict verdict;
  std::array<WeightSums, max_sensors> weights;
  SensorInputs inputs;
  std::array<float, max_sensors> factors;
  std::array<float, max_sensors> shares;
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
  Instance instance{};
  LoopSettings loop;
  Workspace workspace;
  const SensorPort* ports = nullptr;
  const SensorPixels* pixels = nullptr;
  const Fetch* fetches = nullptr;            ///< For each band.
  const PacketPort* packet_ports = nullptr;  ///< For each assembler.
  std::span<const Bell> bells;
  std::span<SendQueue> queues;  ///< As a frame begins, the dispatcher puts their `values` here for the workers.
  ControlBlock* control_block = nullptr;
  StageTimes* stage_times = nullptr;  ///< Null unless they are wanted.
  std::array<const float*, 2> tables{};
  std::array<const Chunk*, 2> matrices{};
  const MatrixLayout* matrix_layouts = nullptr;  ///< Of each bank.
  float* coefficients = nullptr;                 ///< For the exchange; null unless the matrix may be low-rank.
  std::array<const float*, 2> products{};
  std::array<const float*, 2> predictors{};
  std::array<float*, 2> states{};  ///< Each with the last command behind it.
  ModalArguments modal;
  Precision precision{};
  bool fetches_all = false;    ///< No worker reads a frame ring.
  bool fences_values = false;  ///< A mailbox's values must have arrived before its serial is written.
  bool evicts_first = false;   ///< The matrix leaves the second-level cache before the tables and the code do.
  std::uint32_t fetchers = 0;
  std::uint32_t assemblers = 0;
  std::uint32_t workers = 0;  ///< They are the last blocks.
  std::uint32_t outputs = 0;
  std::uint32_t rows_per_block = 0;
  std::uint32_t row_chunks = 0;
  std::int64_t heartbeat_timeout_ns = 0;
  SharedLayout shared;
};

}  // namespace tau0::gpu
