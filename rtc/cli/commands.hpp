// The program's commands. Each has a file that declares its arguments, calls one function and prints.
// The arguments that several of them take are in shared_arguments.cpp.
#pragma once

#include "rtc/base/console.hpp"
#include "rtc/base/exit_status.hpp"
#include "rtc/cli/arguments.hpp"
#include "rtc/server/controller/controller.hpp"
#include "rtc/tools/analysis/loop.hpp"
#include "rtc/tools/calibration/remote_loop.hpp"
#include "sim/network.hpp"

namespace tau0::cli {

void declare_demo(Arguments& program);
void declare_init(Arguments& program);
void declare_run(Arguments& program);
void declare_sim(Arguments& program);
void declare_process(Arguments& program);
void declare_bench(Arguments& program);
void declare_doctor(Arguments& program);
void declare_ctl(Arguments& program);
void declare_replay(Arguments& program);
void declare_export(Arguments& program);
void declare_analyze(Arguments& program);
void declare_optimize(Arguments& program);
void declare_report(Arguments& program);
void declare_calibrate(Arguments& program);
void declare_calibrate_geometry(Arguments& calibrate);
void declare_calibrate_modes(Arguments& calibrate);
void declare_calibrate_optical_gain(Arguments& calibrate);
void declare_calibrate_reconstructor(Arguments& calibrate);

std::vector<std::string> preset_names();
/// As in "a, b or c".
std::string preset_help();

void add_frames(Arguments& command, std::optional<std::uint64_t>& frames, const std::string& help);
void add_readout(Arguments& command, std::optional<double>& readout_us);
void add_network(Arguments& command, sim::NetworkSettings& network);
void add_threads(Arguments& command, unsigned& threads);
void add_engine(Arguments& command, EngineOptions& options);
void add_token(Arguments& command, std::optional<std::string>& file);
/// --at and --token-file.
void add_controller(Arguments& command, std::string& at, std::optional<std::string>& token_file);
void add_low_orders(Arguments& command, std::optional<std::string>& modes);
void add_wait(Arguments& command, double& wait_s);
/// Those, and how a step of the calibration takes frames.
void add_connection(Arguments& command, calibration::Connection& options);
void add_loop(Arguments& command, LoopOptions& options, const std::string& default_frames);
/// The folder, --at, --token-file, --first-frame, --frames, --optics and its stand-ins, --interaction and --delay.
void add_telemetry_input(Arguments& command, analysis::TelemetryOptions& options, const std::string& frames_help);
/// If they name neither a recording nor a controller, they get that of TAU0_AT.
void take_address_variable(analysis::TelemetryOptions& options);

}  // namespace tau0::cli
