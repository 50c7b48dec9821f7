// Makes the configuration that goes with a calibration's results, from the one that it started with.
#pragma once

#include <map>

#include "rtc/formats/config/config.hpp"
#include "rtc/model/keys.hpp"
#include "rtc/tools/reconstruction/reconstructor.hpp"

namespace tau0::reconstruction {

/// Values in JSON, under keys such as "sensors[0].dark". An empty value removes its key.
using ConfigChanges = std::map<std::string, std::string>;

constexpr const char* predictor_key = "controller.predictor";
constexpr const char* predictor_warning =
    "the predictor was learnt with the former matrix, so it is left out; tau0 optimize --predictor learns a new one";

/// The text of this configuration with these changes, and with its paths made to hold from `folder`. It is for a new
/// matrix, and so has no predictor.
std::string derived_config(const std::filesystem::path& config, const std::filesystem::path& folder,
                           const ConfigChanges& changes);

/// The value of a key that names this file.
std::string path_json(const std::filesystem::path& file);

/// The value of a configuration's `blocks`.
std::string blocks_json(std::span<const ModeBlock> blocks);

/// One of the controller's arrays with a value for each mode.
struct ModalArray {
  LiveKey key;
  std::vector<float> values;  ///< Empty if all are the default.
};

/// What the arrays of a modal loop become with the result's basis; nothing if that is the same. The NCPA keeps its
/// shape. Any other value stays only with a mode that does. What is lost goes into the result's warnings.
std::vector<ModalArray> carry_to_basis(const System& system, const Parameters& former, Reconstructor& result);

}  // namespace tau0::reconstruction
