// Makes the configuration that goes with a calibration's results, from the one that it started with.
#pragma once

#include <map>

#include "rtc/formats/config/config.hpp"
#include "rtc/model/keys.hpp"
#include "rtc/tools/reconstruction/reconstructor.hpp"

namespace tau0::reconstruction {

/// Values in JSON, under keys such as "sensors[0].dark". An empty value removes its key.
using ConfigChanges = std::map<std::string, std::string>;

constexpr const char* polc_interaction_key = "controller.pseudo_open_loop.interaction";
constexpr const char* polc_delay_key = "controller.pseudo_open_loop.delay_frames";
constexpr const char* predictor_key = "controller.predictor";
constexpr const char* predictor_warning =
    "the predictor was learnt with the former matrix, so it is left out; tau0 optimize --predictor learns a new one";

/// The text of this configuration with these changes, and with its paths made to hold from `folder`. It is for a new
/// matrix, and so has no predictor.
std::string derived_config(const std::filesystem::path& config, const std::filesystem::path& folder,
                           const ConfigChanges& changes);

/// Removes each optional sensor's `matrix_without`, which belongs to the former matrix.
ConfigChanges without_prepared_matrices(const System& system);

/// Pseudo open-loop control (POLC) has one delay: the mean of these mirrors', over the actuators.
double polc_delay(const System& system, std::span<const double> delays);

/// A mirror that lags far behind that delay, as a focus stage may, would ring. Unless it has a gain of its own, it gets
/// a lower one, and the result a note.
ConfigChanges gains_for_late_mirrors(const System& system, const Parameters& parameters, std::span<const double> delays,
                                     double polc_delay_frames, Reconstructor& result);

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
