// A plug-in as a system has it: a user's library in place of a sensor's measure stage, or of the filter stage.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

struct tau0_plugin;  // NOLINT(readability-identifier-naming): it is C.

namespace tau0 {

constexpr std::uint32_t max_plugins = 12;
constexpr std::uint32_t max_plugin_parameters = 16;

struct PluginParameter {
  std::string name;
  double standard = 0;
  double least = 0;
  double most = 0;
  std::vector<std::size_t> shape;  ///< Empty for a number.
};

struct PluginKeys;

struct Plugin {
  std::string name;
  std::optional<std::size_t> sensor;  ///< Whose slopes it measures. Without one, it is the filter.
  std::vector<PluginParameter> parameters;
  std::shared_ptr<const PluginKeys> keys;  ///< Of those: see `declare_parameters`.
  // A recording has none of these, so that opening one runs no code.
  std::shared_ptr<const tau0_plugin> functions;  ///< It keeps the library loaded.
  std::string argument;
  std::string folder;
  double deadline_us = 0;
};

/// Makes the plug-in's parameters live keys. Throws InputError for one that cannot be a key.
void declare_parameters(Plugin& plugin, std::vector<PluginParameter> parameters);

}  // namespace tau0
