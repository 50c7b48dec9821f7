#include <algorithm>

#include "kernels/reference/stages.hpp"

namespace tau0::reference {

Values limit(const Parameters& parameters, Values wanted, const Values& last_command) {
  for (std::size_t a = 0; a < wanted.size(); ++a) {
    if (const double step = parameters.max_step.empty() ? 0 : parameters.max_step[a]; step > 0)
      wanted[a] = std::clamp(wanted[a], last_command[a] - step, last_command[a] + step);
    wanted[a] = std::clamp<double>(wanted[a], -parameters.limit[a], parameters.limit[a]);
  }
  return wanted;
}

}  // namespace tau0::reference
