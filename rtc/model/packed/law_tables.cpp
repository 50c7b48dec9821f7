#include "rtc/model/packed/law_tables.hpp"

#include <algorithm>
#include <cmath>

#include "rtc/model/limits.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/model/packed/predictor_bank.hpp"

namespace tau0 {
namespace {

// The integrator with no memory, no base, no limit and a gain of −1 gives R·s, bit for bit.
TableHeader header_of(const System& system, const Parameters& parameters) noexcept {
  TableHeader header{static_cast<const LoopScalars&>(parameters), FilterKind::frozen, parameters.mode,
                     has_bounds(parameters), system.modes > 0};
  switch (parameters.mode) {
    case LoopMode::open:
    case LoopMode::hold:
    case LoopMode::parked: break;
    case LoopMode::closed:
      header.filter = has_history(system, parameters) ? FilterKind::iir : FilterKind::integrator;
      if (replaces_filter(system, parameters)) header.filter = FilterKind::blended;
      header.predicts = parameters.predictor.is_on();
      break;
    case LoopMode::reconstruct: return {{.gain = -1, .leak = 1}, FilterKind::integrator, parameters.mode};
  }
  return header;
}

void pack_base_and_limits(const System& system, const LawPlan& plan, const Parameters& parameters,
                          std::span<float> tables) {
  const TableLayout& at = plan.tables;
  ActuatorLimits limits(system, parameters);
  for (std::size_t a = 0; a < plan.outputs; ++a) tables[at.base + a] = parameters.base(a);
  if (parameters.mode == LoopMode::reconstruct) {
    std::fill_n(&tables[at.base], plan.outputs, 0.0F);
    std::ranges::fill(limits.low, -FLT_MAX);
    std::ranges::fill(limits.high, FLT_MAX);
    std::ranges::fill(limits.step, INFINITY);
  }
  for (std::size_t m = 0; m < plan.mirrors.size(); ++m) {
    // Coupled limits can stall a walk, so its end cannot be told from the steps.
    if (parameters.mode == LoopMode::open && parameters.law(m).has_coupled_limits())
      std::ranges::copy(system.part_of(m, std::span(limits.walk_step)), &limits.step[plan.mirrors[m].first]);
  }
  std::ranges::copy(limits.low, &tables[at.low]);
  std::ranges::copy(limits.high, &tables[at.high]);
  std::ranges::copy(limits.step, &tables[at.step]);
  std::ranges::copy(limits.walk_step, &tables[at.walk_step]);
  std::ranges::copy(parameters.offset, &tables[at.offset]);
}

void pack_coupling(const TableLayout& at, const MirrorLayout& mirror, const MirrorLaw& law, float limit,
                   std::span<float> tables) {
  const std::size_t count = mirror.end - mirror.first;
  float active = 0;
  for (std::size_t a = 0; a < count; ++a) {
    active += tables[at.is_active + mirror.first + a] = law.is_active(a) ? 1 : 0;
    tables[at.is_slaved + mirror.first + a] = law.is_slaved(a) ? 1 : 0;
    for (std::size_t side = 0; side < neighbour_sides; ++side) {
      tables[at.neighbours + side * at.stride + mirror.first + a] =
          law.neighbours.empty() ? static_cast<float>(a) : law.neighbours[side * count + a];
    }
  }
  const double difference = law.max_difference > 0 ? law.max_difference - difference_margin * limit : FLT_MAX;
  const double stroke = law.max_stroke > 0 ? law.max_stroke * (1 - stroke_margin) : FLT_MAX;
  pack_struct(CoupledLimits{static_cast<float>(difference), static_cast<float>(stroke), std::max(active, 1.0F)},
              tables[mirror.coupled_limits]);
}

void pack_filters(const System& system, const TableLayout& at, const Parameters& parameters,
                  std::span<const OutputLaw> outputs, std::span<float> tables) {
  const double delay =
      parameters.predictor.is_on() ? parameters.predictor.delay_frames : parameters.pseudo_open_loop.delay_frames;
  for (std::uint32_t k = 0; k < history_depth; ++k)
    tables[at.delay + k] = static_cast<float>(std::max(0.0, 1 - std::abs(delay - (k + 1))));
  const std::size_t of_open = system.mirrors.size();
  const MirrorLaw integrator;
  const auto law_of = [&](std::size_t f) -> const MirrorLaw& { return f == of_open ? integrator : parameters.law(f); };
  for (std::size_t f = 0; f <= of_open; ++f) {
    const auto term = [](const std::vector<float>& terms, std::size_t k) { return k < terms.size() ? terms[k] : 0; };
    float* filter = &tables[at.filters + f * 2 * history_depth];
    for (std::uint32_t k = 0; k < history_depth; ++k) {
      filter[k] = static_cast<float>((parameters.leak - 1) * term(law_of(f).denominator, k + 1));
      filter[history_depth + k] = term(law_of(f).numerator, k + 1);
    }
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::size_t f = outputs[i].mirror.value_or(of_open);
    tables[at.gain + i] = outputs[i].input_gain();
    tables[at.retention + i] = static_cast<float>(outputs[i].retention);
    tables[at.optical_gain + i] = static_cast<float>(outputs[i].optical_gain);
    tables[at.filter + i] = static_cast<float>(f);
    tables[at.direct + i] = law_of(f).numerator[0];
  }
}

void pack_offload(const System& system, const LawPlan& plan, const Parameters& parameters, std::size_t mirror,
                  std::span<float> tables) {
  const MirrorLaw& law = parameters.law(mirror);
  const std::size_t from = system.mirrors[mirror].offloaded_mirror.value_or(0);
  const std::size_t columns = system.mirrors[from].actuators;
  for (std::size_t i = 0; i < law.offload.size(); ++i) {
    const bool counts = law.is_closed && parameters.law(from).is_active(i % columns);
    tables[plan.mirrors[mirror].offload + i / columns * plan.tables.stride + plan.mirrors[from].first + i % columns] =
        counts ? static_cast<float>(law.offload_gain * law.offload[i]) : 0;
  }
}

void pack_resumption(const Resumption& resumption, std::size_t stride, float* memory) {
  const std::size_t actuators = resumption.command.size();
  const std::size_t states = resumption.state.size() / actuators;
  std::fill_n(memory, (2 + history_depth) * stride, 0.0F);
  std::ranges::copy(resumption.command, memory + stride);
  for (std::size_t k = 0; states > 0 && k < history_depth; ++k)
    std::copy_n(&resumption.state[std::min(k, states - 1) * actuators], actuators, memory + (2 + k) * stride);
  std::copy_n(memory + 2 * stride, actuators, memory);
}

void pack_modes(const System& system, const LawPlan& plan, const Parameters& parameters, std::span<float> tables) {
  const TableLayout& at = plan.tables;
  const std::vector<OutputLaw> laws = output_laws(system, parameters);
  TableHeader header = header_of(system, parameters);
  header.has_bounds = false;
  header.has_limits = std::ranges::any_of(laws, [](const OutputLaw& law) { return law.limit < FLT_MAX; });
  pack_struct(header, tables[at.header]);
  pack_filters(system, at, parameters, laws, tables);
  for (std::size_t k = 0; k < laws.size(); ++k) {
    tables[at.high + k] = static_cast<float>(laws[k].limit);
    tables[at.low + k] = -tables[at.high + k];
    tables[at.step + k] = tables[at.walk_step + k] = INFINITY;
  }
  const std::vector<float> zeros(system.modes);
  pack_resumption({zeros, parameters.resumption ? parameters.resumption->modes : zeros}, at.stride,
                  &tables[at.resumed]);
}

void pack_actuators(const System& system, const LawPlan& plan, const Parameters& parameters, std::span<float> tables) {
  const TableLayout& at = plan.tables;
  TableHeader header = header_of(system, parameters);
  if (header.is_modal && parameters.mode == LoopMode::closed) header.filter = FilterKind::projected;
  pack_struct(header, tables[at.header]);
  pack_base_and_limits(system, plan, parameters, tables);
  pack_filters(system, at, parameters, output_laws(System{.mirrors = system.mirrors}, parameters), tables);
  for (std::size_t m = 0; m < plan.mirrors.size(); ++m) {
    const MirrorLayout& mirror = plan.mirrors[m];
    pack_struct<MirrorScalars>(parameters.law(m), tables[mirror.scalars]);
    pack_coupling(at, mirror, parameters.law(m), parameters.limit[mirror.first], tables);
    if (mirror.takes_offload) {
      pack_offload(system, plan, parameters, m, tables);
    } else if (header.is_modal) {  // The modes are all its memory, so it gets the filter of zeros.
      std::fill_n(&tables[at.filter + mirror.first], mirror.end - mirror.first,
                  static_cast<float>(plan.mirrors.size() + 1));
    }
  }
  pack_resumption(parameters.resumption.value_or(Resumption{shape_at_start(system, parameters)}), at.stride,
                  &tables[at.resumed]);
}

/// A plug-in's outputs get none of the integrator's gain, so with a part of the share they have its leak alone.
void pack_replacement(const System& system, const BandPlan& plan, const Parameters& parameters,
                      std::span<float> tables) {
  const TableLayout& at = plan.tables;
  const Predictor& predictor = parameters.predictor;
  if (system.modes > 0) std::ranges::copy(newest_gains(system, parameters), &tables[at.fold_gain]);
  std::ranges::copy(replaced_outputs(system, parameters), &tables[at.is_replaced]);
  pack_struct(lay_out_predictor(plan, size_of(system, predictor)), tables[at.predictor]);
  for (std::size_t i = 0; i < plan.outputs; ++i) {
    tables[at.newest + i] = predictor.is_on() ? (*predictor.newest)[i] / tables[at.optical_gain + i] : 0;
    if (!predictor.is_on() && tables[at.is_replaced + i] != 0) tables[at.direct + i] = 0;
  }
}

}  // namespace

void pack_laws(const System& system, const BandPlan& plan, const Parameters& parameters, std::span<float> tables) {
  pack_actuators(system, plan.actuator_law(), parameters, tables);
  if (plan.projected) pack_modes(system, plan, parameters, tables);
  pack_replacement(system, plan, parameters, tables);
}

}  // namespace tau0
