#include <algorithm>

#include "kernels/reference/stages.hpp"

namespace tau0::reference {
namespace {

std::size_t mirror_of_mode(const System& system, const Parameters& parameters, std::size_t mode) {
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    for (std::size_t a = system.first_actuator(m); a < system.first_actuator(m + 1); ++a) {
      if ((*parameters.modal.basis)[a * system.modes + mode] != 0) return m;
    }
  }
  return 0;
}

BlockScalars block_of_mode(const System& system, const Parameters& parameters, std::size_t mode) {
  for (std::size_t b = 0; b < system.blocks.size(); ++b) {
    const ModeBlock& block = system.blocks[b];
    if (mode >= block.first && mode < block.first + block.count) return parameters.modal.blocks[b];
  }
  return {};
}

double value_or(const std::vector<float>& values, std::size_t mode, double standard) {
  return values.empty() ? standard : values[mode];
}

}  // namespace

Values reconstruct_modes(const Parameters& parameters, const Values& slopes) {
  Values result(parameters.matrix->outputs());
  for (std::size_t k = 0; k < result.size(); ++k) {
    for (std::size_t i = 0; i < slopes.size(); ++i) result[k] += parameters.matrix->at(k, i) * slopes[i];
  }
  return result;
}

ModalStep filter_modes(const System& system, const Parameters& parameters, const Values& residual, double gain,
                       const History& modes, const History& actuators, const std::function<void(Values&)>& blend) {
  const ModalControl& modal = parameters.modal;
  const PseudoOpenLoop& polc = parameters.pseudo_open_loop;
  const bool is_pseudo_open = polc.product != nullptr;
  const Values seen =
      is_pseudo_open
          ? reconstruct_modes(parameters, slopes_of_mirrors(system, *polc.interaction, polc.delay_frames, actuators))
          : Values();
  ModalStep step;
  Values gains;
  for (std::size_t k = 0; k < system.modes; ++k) {
    const MirrorLaw& law = parameters.law(mirror_of_mode(system, parameters, k));
    const BlockScalars block = block_of_mode(system, parameters, k);
    const bool is_closed = law.is_closed && block.is_closed;
    double error = residual[k] / value_or(modal.optical_gain, k, 1);
    if (is_pseudo_open) error += modes.states[0][k] - seen[k];
    const double own_gain = is_closed ? law.gain * block.gain * value_or(modal.gain, k, 1) : 0;
    step.input.push_back(gain * own_gain * error);
    const double retention = (1 - block.leak) * (1 - value_or(modal.leak, k, 0));
    step.wanted.push_back(filter_one(parameters, law, is_closed, retention, step.input, modes, k));
    gains.push_back(own_gain);
  }
  blend(step.wanted);
  for (std::size_t k = 0; k < system.modes; ++k) {
    const double limit = std::min(block_of_mode(system, parameters, k).limit, value_or(modal.limit, k, FLT_MAX));
    step.state.push_back(std::clamp(step.wanted[k], -limit, limit));
    step.lowest.push_back(gains[k] == 0 ? step.state[k] : -limit);
    step.highest.push_back(gains[k] == 0 ? step.state[k] : limit);
  }
  return step;
}

Values project_modes(const System& system, const Parameters& parameters, const Values& coefficients) {
  Values shape(system.actuator_count());
  for (std::size_t a = 0; a < shape.size(); ++a) {
    for (std::size_t k = 0; k < system.modes; ++k)
      shape[a] += (*parameters.modal.basis)[a * system.modes + k] * coefficients[k];
  }
  remove_piston(system, shape);
  return shape;
}

void add_modes_of(const Parameters& parameters, const Values& shape, Values& coefficients) {
  for (std::size_t k = 0; k < coefficients.size(); ++k) {
    for (std::size_t a = 0; a < shape.size(); ++a)
      coefficients[k] += (*parameters.modal.inverse)[k * shape.size() + a] * shape[a];
  }
}

}  // namespace tau0::reference
