// The subcommands, each with its options. They return the exit status, or throw.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cuda/runtime.hpp"
#include "sim/network.hpp"

namespace tau0::cli {

enum ExitStatus : int { done = 0, failed = 1, bad_input = 2, budget_missed = 3 };

using GpuOpener = std::unique_ptr<gpu::Runtime> (*)();

struct EngineOptions {
  std::string engine = "auto";
  unsigned threads = 0;   ///< 0 leaves it to the placement.
  std::string cuda_mode;  ///< Empty if it is not given.
  GpuOpener open_gpu = nullptr;
  std::string instruction_set;  ///< Of the CPU engine; empty for the fastest.
};

/// What `run` and `demo` share.
struct LoopOptions {
  EngineOptions engine;
  std::optional<std::uint64_t> frames;
  std::optional<std::string> out;
  std::uint64_t kept_timings = 3'600'000;
  bool check = false;
  std::optional<std::string> control;
  std::optional<std::string> token_file;
  std::optional<std::string> record;
  std::uint32_t record_pixels = 0;
  std::optional<std::string> dump;

  /// Whether anybody needs the loop's telemetry and its parameters.
  [[nodiscard]] bool is_followed() const noexcept { return control || record || dump; }
};

struct RunOptions {
  std::string config;
  bool closed = false;
  LoopOptions loop;
};

struct DemoOptions {
  std::string preset = "vlt-sh";
  std::string transport = "shm";
  std::string precision = "f32";
  bool has_optics = false;
  std::optional<double> readout_us;
  sim::NetworkSettings network;
  LoopOptions loop;
};

struct InitOptions {
  std::string preset;
  std::string folder;
  std::string transport = "shm";
  bool has_optics = false;
};

struct SimOptions {
  std::string config;
  std::vector<std::string> replay;
  std::optional<std::uint64_t> frames;
  std::optional<double> readout_us;
  sim::NetworkSettings network;
  bool is_lock_step = false;
  std::optional<std::string> optics;
  std::optional<std::string> light_switch;
  std::optional<std::uint64_t> settle_frames;
  std::optional<std::string> out;
  bool has_own_core = false;  ///< `demo` says so, since from within one core the simulator cannot tell.
};

struct ProcessOptions {
  std::string config;
  std::vector<std::string> frames;
  std::string out;
  EngineOptions engine;
};

struct BenchOptions {
  std::vector<std::string> presets;
  std::string precision;  ///< Empty for both.
  std::optional<std::size_t> rounds;
  std::optional<std::uint64_t> frames;
  std::optional<std::string> json;
  bool has_pseudo_open_loop = false;
  EngineOptions engine;
};

struct CtlOptions {
  std::string at;
  std::optional<std::string> token_file;
  std::string action;
  std::vector<std::string> settings;
  bool is_json = false;
};

struct ReplayOptions {
  std::string folder;
  bool verifies = false;
  bool is_partial = false;
  EngineOptions engine;
};

struct ExportOptions {
  std::string folder;
  std::string aot;
  std::optional<std::uint32_t> first_frame;
  std::optional<std::uint64_t> frames;
  std::string ao_mode;  ///< Empty if it is not given.
  std::vector<std::string> sensor_types;
};

class Arguments;
void declare_demo(Arguments& program, GpuOpener open_gpu);
void declare_init(Arguments& program);
void declare_run(Arguments& program, GpuOpener open_gpu);
void declare_sim(Arguments& program);
void declare_process(Arguments& program, GpuOpener open_gpu);
void declare_bench(Arguments& program, GpuOpener open_gpu);
void declare_doctor(Arguments& program, GpuOpener open_gpu);
void declare_ctl(Arguments& program);
void declare_replay(Arguments& program, GpuOpener open_gpu);
void declare_export(Arguments& program);
void declare_analyze(Arguments& program);
void declare_optimize(Arguments& program);
void declare_report(Arguments& program);
void declare_calibrate(Arguments& program);
void declare_calibrate_geometry(Arguments& calibrate);
void declare_calibrate_modes(Arguments& calibrate);
void declare_calibrate_reconstructor(Arguments& calibrate);

int export_recording(const ExportOptions& options);
int control_loop(const CtlOptions& options);
int replay(const ReplayOptions& options);
int benchmark(const BenchOptions& options);
int run(const RunOptions& options);
int demo(const DemoOptions& options);
int init(const InitOptions& options);
int simulate(const SimOptions& options);
int process(const ProcessOptions& options);

}  // namespace tau0::cli
