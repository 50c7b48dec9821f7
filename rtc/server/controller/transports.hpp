// Opens the transport that each address of a configuration names.
#pragma once

#include <string>
#include <vector>

#include "rtc/server/guardian/guardian.hpp"
#include "rtc/server/supervisor/supervisor.hpp"

namespace tau0 {

/// Throws InputError if a sensor has no source or a mirror no sink, or if a scheme is unknown. Nothing is opened.
void check_addresses(const Config& config);
/// The network interfaces that the sources listen on: of these sensors, or of all.
std::vector<std::string> network_interfaces(const Config& config, const std::vector<std::size_t>& sensors = {});
/// For each mirror.
std::vector<guardian::SinkIdentity> sink_identities(const Config& config);

/// Of these sensors, or of all. `gpu` is the engine's, if it has one.
std::vector<std::unique_ptr<Source>> open_sources(const Config& config, GpuAccess* gpu,
                                                  const std::vector<std::size_t>& sensors = {});
std::vector<std::unique_ptr<Sink>> open_sinks(const Config& config, GpuAccess* gpu);
/// For the guardian: without a GPU, and to go on from the controller's commands.
std::unique_ptr<Sink> open_sink(const Endpoint& endpoint, const Mirror& mirror);
Transports open_transports(const Config& config, GpuAccess* gpu = nullptr);

// The devices' ends of the same transports, for the simulator.
/// `payload_bytes` is of the cameras' packets; 0 leaves it to each transport.
std::vector<std::unique_ptr<CameraLink>> open_camera_links(const Config& config, std::size_t payload_bytes);
/// Null for a mirror that has no sink.
std::vector<std::unique_ptr<MirrorLink>> open_mirror_links(const Config& config);

}  // namespace tau0
