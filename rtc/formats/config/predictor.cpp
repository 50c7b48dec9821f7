// Reads the predictor's arrays, whose sizes are the file's to choose.
#include <fmt/format.h>

#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/readers.hpp"

namespace tau0 {
namespace {

/// Its length along this axis, within what is allowed.
std::size_t length_of(const ArrayFile& file, std::size_t axis, std::size_t most) {
  return std::clamp<std::size_t>(axis < file.shape().size() ? file.shape()[axis] : 1, 1, most);
}

std::vector<float> read_weights(const JsonNode& node, std::size_t outputs) {
  const auto file = node.array();
  const std::size_t sources = length_of(*file, 1, max_predictor_sources);
  const std::size_t frames = length_of(*file, 2, predictor_depth);
  const std::vector<float> given = read_array(
      node, {{outputs, sources, frames},
             fmt::format("outputs × up to {} sources × up to {} frames", max_predictor_sources, predictor_depth)});
  std::vector<float> weights(outputs * sources * predictor_depth);
  for (std::size_t i = 0; i < outputs * sources; ++i)
    std::copy_n(&given[i * frames], frames, &weights[i * predictor_depth]);
  return weights;
}

std::vector<float> read_sources(const JsonNode& node, std::size_t outputs) {
  return read_array(node, {{outputs, length_of(*node.array(), 1, max_predictor_sources)},
                           fmt::format("outputs × up to {} sources", max_predictor_sources)});
}

std::vector<float> read_states(const JsonNode& node, std::size_t outputs) {
  const auto file = node.array();
  const std::size_t states = file->shape().size() < 2 ? 1 : length_of(*file, 0, max_predictor_states);
  return read_array(node, {{states, outputs + states},
                           fmt::format("up to {} states × the outputs and those states", max_predictor_states)});
}

}  // namespace

void read_predictor(const JsonNode& root, const System& system, Predictor& predictor) {
  const auto find = [&](const char* key) { return root.find_path(std::string("controller.predictor.") + key); };
  const auto read = [&](const char* key, SharedArray& array, auto reader) {
    if (const auto node = find(key))
      array =
          node->is_null() ? nullptr : std::make_shared<const std::vector<float>>(reader(*node, system.output_count()));
  };
  read("weights", predictor.weights, read_weights);
  read("sources", predictor.sources, read_sources);
  read("states", predictor.states, read_states);
  if (find("states")) predictor.start = nullptr;
  if (find("interaction") || root.find_path("reconstructor.matrix")) predictor.product = nullptr;
}

}  // namespace tau0
