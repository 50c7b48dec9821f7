// Reads the control matrices for the time that a sensor is lost.
#include "rtc/formats/config/matrix.hpp"
#include "rtc/formats/config/readers.hpp"

namespace tau0 {
namespace {

SharedArray read_rows(const JsonNode& node, const System& system, const Conventions& conventions) {
  const auto matrix = read_matrix(node.where(), node.array(), system, conventions, MatrixStorage::in_file);
  std::vector<float> values(matrix->outputs() * matrix->slopes());
  const std::span<const float> rows = matrix->rows(0, values);
  if (rows.data() != values.data()) std::ranges::copy(rows, values.begin());
  return std::make_shared<const std::vector<float>>(std::move(values));
}

}  // namespace

void read_prepared_matrices(const JsonNode& root, const System& system, const Conventions& conventions,
                            Parameters& set) {
  const auto sensors = root.at("sensors").items();
  for (std::size_t s = 0; s < sensors.size(); ++s) {
    PreparedMatrix& prepared = set.sensors[s].without;
    // It belongs to the calibration and the modes of the matrix that it stands in for.
    if (root.find_path("reconstructor.matrix") || root.find_path("reconstructor.modes")) prepared = {};
    if (root.find_path("controller.pseudo_open_loop.interaction")) prepared.product = nullptr;
    const auto node = sensors[s].find("matrix_without");
    if (!node) continue;
    if (!node->is_null() && !system.sensors[s].is_optional)
      node->fail("the loop never goes on without this sensor", R"(set its "optional" to true)");
    prepared = {node->is_null() ? nullptr : read_rows(*node, system, conventions)};
  }
}

}  // namespace tau0
