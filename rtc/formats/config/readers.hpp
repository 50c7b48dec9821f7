// The parts of the configuration's reader, for this module alone.
#pragma once

#include "rtc/formats/config/conventions.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/model/endpoint.hpp"
#include "rtc/model/keys.hpp"

namespace tau0 {

// The check of a configuration against the parameter table: its keys, and the type and range of each value.
/// Refuses an unknown key, a missing one, one that does not apply, and a value that its row does not allow. So the
/// readers that follow check only what depends on other keys or on files.
void check_keys(const JsonNode& root);
void check_value(const JsonNode& node, const Key& key);

/// For a key of the type `register_number` that has been checked; nothing for one of its names.
std::optional<std::uint64_t> register_number_of(const JsonNode& node);

// A Shack-Hartmann sensor's centroider: its kind, which stays fixed, and what can change while the loop runs.
/// The sensor has its windows.
void read_centroider(const JsonNode& node, Sensor& sensor);
/// Only the keys that the node has.
void read_centroider_values(const JsonNode& node, const Sensor& sensor, SensorCalibration& calibration);

// These take a sensor's entry and its `background`. The sensor has its size, and for the second all else.
std::optional<Readout> read_readout(const JsonNode& node, const Sensor& sensor);
std::vector<std::uint32_t> read_background(const JsonNode& node, const Sensor& sensor);

// Where a sensor's frames come from and where a mirror's commands go, with the keys of each transport.
Endpoint read_source(const JsonNode& node, const Sensor& sensor);
Endpoint read_sink(const JsonNode& node);

// What a control law has beyond the integrator: IIR filters, piston removal, offloads and POLC.
/// What stays fixed. The system has its mirrors.
void read_law_structure(const JsonNode& root, System& system);
/// Only the keys that the document has. The set has a law for each mirror.
void read_filters(const JsonNode& root, const System& system, Parameters& set);
/// Likewise. It removes those that the document outdates.
void read_prepared_matrices(const JsonNode& root, const System& system, const Conventions& conventions,
                            Parameters& set);

// Modal control.
/// The number of modes, and the blocks.
void read_modal_structure(const JsonNode& root, const ActuatorAxes& axes, System& system);
void read_basis(const JsonNode& node, const System& system, const ActuatorAxes& axes, ModalControl& modal);
std::vector<float> read_per_mode(const JsonNode& node, const Key& key, std::size_t modes);

/// Only the keys that the document has, of those that the table alone cannot read. It clears what they outdate.
void read_predictor(const JsonNode& root, const System& system, Predictor& predictor);
/// The system has all else.
void read_plugins(const JsonNode& root, double default_deadline_us, System& system);

/// The system has its mirrors.
void read_offset_channels(const JsonNode& root, System& system);

/// Reads the keys of a mirror that the table alone cannot, once the others are read, and checks its shapes.
/// `added_offset` is a key elsewhere in the document that moves its base.
void read_limits(const JsonNode& node, const System& system, std::size_t mirror, const ActuatorAxes& axes,
                 const std::optional<JsonNode>& added_offset, Parameters& set);

/// Reads the keys of a configuration, or of a change, that can be set while the loop runs; all but the matrix.
/// A key that the document lacks keeps its value. `sensors` and `mirrors` have an entry for each. It clears the
/// derived arrays that the document outdates: see `derive_arrays`.
void read_live_values(const JsonNode& root, const System& system, const Conventions& conventions, Parameters& set);

}  // namespace tau0
