// The arguments that several subcommands take.
#pragma once

#include "rtc/cli/arguments.hpp"
#include "rtc/cli/commands.hpp"

namespace tau0::cli {

constexpr const char* preset_help =
    "bench-sh, bench-pyramid, bench-mcao, vlt-sh, elt-scao-sh, elt-scao-pyramid or elt-mcao";

void add_frames(Arguments& command, std::optional<std::uint64_t>& frames, const std::string& help);
void add_readout(Arguments& command, std::optional<double>& readout_us);
void add_network(Arguments& command, sim::NetworkSettings& network);
void add_threads(Arguments& command, EngineOptions& options);
void add_engine(Arguments& command, EngineOptions& options, GpuOpener open_gpu);
void add_token(Arguments& command, std::optional<std::string>& file);
void add_loop(Arguments& command, LoopOptions& options, GpuOpener open_gpu, const std::string& default_frames);

}  // namespace tau0::cli
