// Chooses the form in which a reconstructor takes the fewest bytes within a tolerance. Off the loop.
#pragma once

#include "rtc/model/compressed_matrix.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

/// To the system's tolerance, and without the piston that its mirrors remove. It tells its progress and its result on
/// standard error, and keeps a large result in the disk cache. It needs OpenBLAS, and starts no thread.
CompressedMatrix compress(const System& system, const Matrix& matrix);

}  // namespace tau0
