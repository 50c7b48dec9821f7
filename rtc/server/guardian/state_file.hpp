// The file in /dev/shm that holds a sink's MirrorState, and whose locks say who may send to that sink. The controller
// and its guardian share one lock, so it passes between them without a gap. The other is the controller's alone.
#pragma once

#include <string>

#include "rtc/server/guardian/mirror_state.hpp"

namespace tau0::guardian {

/// For this user, and the sink that has this name of `sink_identity`.
std::string state_path(const std::string& identity);

/// What an earlier controller or its guardian last sent, if it left that behind. It first waits for a guardian that is
/// still walking. Throws Error if there is a file, but it cannot be trusted.
std::optional<std::vector<float>> read_left_command(const std::string& path, std::size_t actuators);

/// A locked file of zeros. Throws InputError if the sink is in use, and Error if the file cannot be had.
FileDescriptor claim_state_file(const std::string& path, std::size_t actuators);
/// The same without a name, so that only a guardian can use it.
FileDescriptor unnamed_state_file(std::size_t actuators);

/// Says that the state is true now.
void refresh_state_file(const FileDescriptor& file) noexcept;
/// Unless the name is no longer this file's.
void remove_state_file(const std::string& path, const FileDescriptor& file) noexcept;

}  // namespace tau0::guardian
