// The report of a run: its measurements, its verdict against the latency budget, and its text as JSON and as a table.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rtc/model/budget.hpp"
#include "rtc/model/compressed_matrix.hpp"
#include "rtc/realtime/loop/engine.hpp"
#include "rtc/realtime/monitoring/tally.hpp"
#include "rtc/realtime/monitoring/worst_frames.hpp"

namespace tau0 {

struct SourceReport {
  std::string address;
  std::string timing_method;
  Counters counters;
  std::optional<std::uint32_t> newest_frame;  ///< By the loop's numbers.
  std::string path;
  Silences silences;
};

struct SinkReport {
  std::string address;
  std::string path;
  Counters counters;
};

struct HostReport {
  std::string processor;
  std::string kernel;
  std::vector<unsigned> engine_cpus;
  bool is_virtual = false;
  bool is_dedicated = false;  ///< tau0's other threads keep off the engine's cores.
  bool is_isolated = false;   ///< So does the kernel's scheduler.
  bool is_memory_locked = false;
  std::string scheduling;
  std::uint64_t preemptions = 0;  ///< Of the engine's threads.
  double stolen_ms = 0;           ///< From the engine's cores, by a hypervisor.
  double throttle_us = 0;  ///< For how long Linux stops the engine in each period, if it is real-time and throttled.
  std::string name;
  std::string build;
};

struct RankReport {
  std::string host;
  EngineInfo engine;
  std::vector<unsigned> engine_cpus;
  std::vector<std::size_t> sensors;
  bool has_root_clock = true;
  RankTally tally;
};

/// A short time on the engine's cores.
struct CoreInterval {
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::int64_t interrupts = 0;       ///< But for the timer's.
  std::int64_t waited_ns = 0;        ///< The longest that an engine thread, other than the first, waited for its core.
  std::int64_t first_waited_ns = 0;  ///< The whole interval, if that is not known.
};

struct CoreHistory {
  std::vector<CoreInterval> unusual;
  double interrupts_per_s = 0;
  std::int64_t tick_ns = 0;  ///< The timer's period, if it ticks on those cores.
  /// The most that the first thread waited in any interval that is not listed.
  std::int64_t usual_wait_ns = INT64_MAX;
};

/// The scheduling jitter of a core: how late a thread that only polls the clock is for evenly spaced deadlines.
struct NoiseFloor {
  unsigned cpu = 0;
  double seconds = 0;
  Histogram delay;
};

/// What a simulated science camera saw.
struct StrehlReport {
  struct Direction {
    double x_arcsec = 0;
    double y_arcsec = 0;
    double closed = 0;
  };

  double wavelength_nm = 0;
  std::uint64_t frames = 0;
  double open = 0;
  double closed = 0;
  std::vector<Direction> map;
  std::vector<std::string> images;  ///< The files beside the report.
};

struct RecordingReport {
  std::string folder;
  std::uint64_t rows = 0;
  std::uint64_t dumps = 0;
  Counters lost;
  std::string loss;  ///< Those counts in words; empty if the recording is whole.
};

struct Report {
  std::string label;
  System system;
  Budget budget;
  EngineInfo engine;
  std::shared_ptr<const CompressedMatrix> compressed;  ///< At the end; null unless the engine compressed it.
  LoopMode mode = LoopMode::open;                      ///< At the end.
  Measurements measured;
  std::vector<SourceReport> sources;  ///< One for each sensor.
  std::vector<SinkReport> sinks;
  HostReport host;
  std::vector<std::string> interventions;  ///< Each time that the supervisor stepped in, and why.
  std::string failure;                     ///< What ended the run, if it failed.
  bool is_lock_step = false;               ///< The camera waited for the controller, so no latency was measured.
  std::optional<StrehlReport> strehl;
  std::string started;  ///< In UTC.
  std::vector<Incident> worst;
  CoreHistory cores;
  std::optional<NoiseFloor> noise_floor;
  std::vector<RankReport> ranks;  ///< None for a single process.
  std::optional<RecordingReport> recording;
  std::vector<std::vector<std::uint64_t>> saturated_commands;  ///< For each mirror, and each of its actuators.
  std::vector<std::vector<std::uint64_t>> dark_frames;         ///< For each sensor, and each window that it may have.

  /// "sensor "wfs2" (rank 1 on HOST)".
  [[nodiscard]] std::string describe_sensor(std::size_t sensor) const;
  [[nodiscard]] std::vector<std::string> names_of(const RankReport& rank) const;
};

struct Assessment {
  // Infinite if late frames reach the percentile; NaN without any frame to time.
  double latency_us = 0;
  double jitter_us = 0;
  double jitter_share = 0;  ///< Of the median latency.
  bool is_too_short = false;
  bool is_latency_met = false;
  bool is_jitter_met = false;
  bool is_share_met = false;
  bool is_met = false;
  std::vector<std::string> notes;  ///< Why the budget was missed, and what else limits the verdict: a line each.
};

Assessment assess(const Report& report);
/// The text of report.json.
std::string to_json(const Report& report);
std::string to_table(const Report& report);

}  // namespace tau0
