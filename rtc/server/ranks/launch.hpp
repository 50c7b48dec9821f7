// What a launcher, such as mpirun or srun, has told this process. It is known without MPI, so a plain start costs
// nothing.
#pragma once

#include <string>

namespace tau0::cluster {

/// Whether it is one of several ranks. Its own children are not. Before any thread starts.
bool claim_rank();

/// Unless it is told how to bind, mpirun gives a rank one core or one socket, wherever its devices are. This takes back
/// all of the launcher's cores then, so that the ranks can share them out.
void undo_default_binding();

/// The same for all processes that have the same CLOCK_MONOTONIC.
std::string clock_identity();

}  // namespace tau0::cluster
