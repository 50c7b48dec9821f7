#include "rtc/model/predictor.hpp"

#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/model/output_laws.hpp"

namespace tau0 {
namespace {

std::size_t count_of(const SharedArray& array) noexcept {
  return array ? array->size() : 0;
}

void check_predictor_arrays(const System& system, const Predictor& predictor) {
  const auto require_key = [](const SharedArray& array, const char* name) {
    if (array) return;
    throw InputError(std::string("controller.predictor.weights needs controller.predictor.") + name + " too",
                     "tau0 optimize --predictor writes them all");
  };
  require_key(predictor.sources, "sources");
  require_key(predictor.newest, "newest");
  require_key(predictor.interaction, "interaction");
  if (predictor.weights->size() != predictor.sources->size() * predictor_depth)
    throw InputError("controller.predictor.weights and controller.predictor.sources differ in their number of sources");
  const auto signals = static_cast<float>(system.output_count() + size_of(system, predictor).states);
  for (const float source : *predictor.sources) {
    if (source >= 0 && source < signals && source == std::floor(source)) continue;
    throw InputError("controller.predictor.sources: each must be a whole number from 0 to " +
                         std::to_string(static_cast<int>(signals) - 1),
                     "the outputs come first, and then the rows of controller.predictor.states");
  }
}

}  // namespace

PredictorSize predictor_size(std::size_t outputs, std::size_t sources, std::size_t states) noexcept {
  PredictorSize size{static_cast<std::uint32_t>(
      std::clamp<std::size_t>(sources / std::max<std::size_t>(outputs, 1), 1, max_predictor_sources))};
  while (size.states < max_predictor_states && size.states * (outputs + size.states) < states) ++size.states;
  return size;
}

PredictorSize size_of(const System& system, const Predictor& predictor) noexcept {
  return predictor_size(system.output_count(), count_of(predictor.sources), count_of(predictor.states));
}

bool replaces_filter(const System& system, const Parameters& parameters) noexcept {
  return parameters.predictor.is_on() || system.has_filter_plugin();
}

std::vector<float> replaced_outputs(const System& system, const Parameters& parameters) {
  std::vector<float> replaced(system.output_count());
  if (!replaces_filter(system, parameters)) return replaced;
  const Predictor& predictor = parameters.predictor;
  const std::vector<OutputLaw> laws = output_laws(system, parameters);
  for (std::size_t i = 0; i < replaced.size(); ++i) {
    const std::optional<std::size_t> mirror = laws[i].mirror;
    if (!mirror || system.mirrors[*mirror].offloaded_mirror) continue;
    if (predictor.is_on()) {
      const std::size_t width = predictor.weights->size() / replaced.size();
      const auto is_set = [](float weight) { return weight != 0; };
      const bool has_weights = is_set((*predictor.newest)[i]) ||
                               std::ranges::any_of(std::span(*predictor.weights).subspan(i * width, width), is_set);
      const bool is_active = system.modes > 0 || parameters.law(*mirror).is_active(i - system.first_actuator(*mirror));
      if (!has_weights || !is_active || static_cast<float>(parameters.gain * laws[i].gain) < FLT_MIN) continue;
    }
    replaced[i] = 1;
  }
  return replaced;
}

std::vector<float> newest_gains(const System& system, const Parameters& parameters) {
  const std::vector<OutputLaw> laws = output_laws(system, parameters);
  std::vector<float> gains = replaced_outputs(system, parameters);
  for (std::size_t i = 0; i < gains.size(); ++i) {
    gains[i] = gains[i] != 0 && parameters.predictor.is_on()
                   ? static_cast<float>((*parameters.predictor.newest)[i] / laws[i].optical_gain / parameters.gain)
                   : laws[i].input_gain() * parameters.law(laws[i].mirror.value_or(0)).numerator[0];
  }
  return gains;
}

// By value, since that is all that a recording keeps.
bool continues_prediction(const Predictor& before, const Predictor& next) noexcept {
  const auto is_same = [&](SharedArray Predictor::*array) {
    return before.*array == next.*array || (before.*array && next.*array && *(before.*array) == *(next.*array));
  };
  return before.is_on() && next.is_on() && before.delay_frames == next.delay_frames &&
         std::ranges::all_of(Predictor::packed_arrays(), is_same);
}

void check_replacement(const System& system, const Parameters& parameters) {
  const Predictor& predictor = parameters.predictor;
  if (predictor.weights) check_predictor_arrays(system, predictor);
  if (!replaces_filter(system, parameters)) return;
  const char* cure = "set controller.predictor.enabled=false";
  if (predictor.is_on() && system.has_filter_plugin())
    throw InputError("controller.predictor: a plug-in has the filter's place", cure);
  const std::string what = predictor.is_on() ? "the predictor" : "a filter plug-in";
  if (parameters.pseudo_open_loop.interaction) {
    throw InputError("controller.pseudo_open_loop cannot be on beside " + what,
                     predictor.is_on() ? cure : "set its interaction to null");
  }
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    if (system.mirrors[m].offloaded_mirror || parameters.law(m).is_integrator()) continue;
    throw InputError(
        "mirrors[" + std::to_string(m) + "] has an IIR filter, but " + what + " works beside an integrator",
        "set its numerator to [1] and its denominator to [1, -1]");
  }
}

}  // namespace tau0
