// What a launcher, such as mpirun or srun, has told this process. It is known without MPI, so a plain start costs
// nothing.
#pragma once

#include <span>
#include <string>

namespace tau0::cluster {

/// How many ranks the launcher has started; 1 for a process that is alone, as a rank's own children are. Before any
/// thread starts.
unsigned claim_rank();

/// Whether mpirun chose a rank's cores by itself, judged by the rank's variables, as NAME=VALUE, and by the arguments
/// and variables of its parent.
bool is_bound_by_default(std::span<const std::string> own, std::span<const std::string> parents);

/// Unless it is told how to bind, mpirun gives a rank one core or one socket, wherever its devices are. This takes back
/// all of the launcher's cores then, so that the ranks can share them out.
void undo_default_binding();

/// The same for all processes that have the same CLOCK_MONOTONIC.
std::string clock_identity();

}  // namespace tau0::cluster
