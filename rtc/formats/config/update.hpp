// Applies an operator's settings to a parameter set, under the configuration's own keys and with its own checks.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "rtc/formats/config/config.hpp"

namespace tau0 {

struct Setting {
  std::string key;
  std::string text;              ///< A value in JSON, or the name that an upload had.
  std::filesystem::path upload;  ///< Where that lies; empty for a value.
};

/// Whether the key's value may be a list of numbers. Any other array must be uploaded.
bool takes_list(std::string_view key);

struct LiveKey;
/// An entry may be given as [0], .0, [NAME] or .NAME. Throws InputError for any key that cannot be set.
LiveKey parse_live_key(const std::string& text, const System& system);
/// Likewise, or that of a derived array. No request can set one, but tools need them.
LiveKey parse_readable_key(const std::string& text, const System& system);
/// "sensors[0].dark" is "/sensors/0/dark".
std::string json_pointer_to(std::string key);

struct Update {
  Parameters parameters;
  std::string summary;  ///< "controller.gain=0.3 reconstructor.matrix=new.fits".
  bool has_new_sequence = false;
  bool has_first_frame = false;  ///< Of the disturbance.
  bool has_leak = false;
  bool has_predictor = false;
  bool lacks_matrix = false;  ///< It takes the matrix away, and has zeros in its place.
};

/// Throws InputError, naming the key, unless all of them are good.
Update apply_settings(const Config& config, Parameters parameters, std::span<const Setting> settings);

}  // namespace tau0
