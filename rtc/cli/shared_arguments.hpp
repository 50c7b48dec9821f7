// The arguments that several subcommands take.
#pragma once

#include "rtc/cli/arguments.hpp"
#include "rtc/cli/commands.hpp"
#include "rtc/server/controller/controller.hpp"
#include "sim/network.hpp"

namespace tau0::cli {

std::vector<std::string> preset_names();
/// As in "a, b or c".
std::string preset_help();

void add_frames(Arguments& command, std::optional<std::uint64_t>& frames, const std::string& help);
void add_readout(Arguments& command, std::optional<double>& readout_us);
void add_network(Arguments& command, sim::NetworkSettings& network);
void add_threads(Arguments& command, unsigned& threads);
void add_engine(Arguments& command, EngineOptions& options);
void add_token(Arguments& command, std::optional<std::string>& file);
void add_loop(Arguments& command, LoopOptions& options, const std::string& default_frames);

}  // namespace tau0::cli
