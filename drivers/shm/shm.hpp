// The shm:// transport: a camera process writes straight into the controller's frame ring, and a mirror process reads
// commands from a ring of its own. `name` is what follows "shm://". docs/formats.md gives the layout.
#pragma once

#include <memory>
#include <string>

#include "rtc/base/file_descriptor.hpp"
#include "rtc/model/system.hpp"
#include "rtc/realtime/transport/transport.hpp"

namespace tau0::shm {

std::unique_ptr<Source> make_source(const std::string& name, const Sensor& sensor);
std::unique_ptr<Sink> make_sink(const std::string& name, const Mirror& mirror);

// Another process can go on with a sink after the controller's death. If it has held the descriptor since before, a
// mirror that is attached notices no change.
/// -1 for a sink of another transport.
int descriptor_of(const Sink& sink) noexcept;
std::unique_ptr<Sink> adopt_sink(const std::string& name, const Mirror& mirror, FileDescriptor file);

// The far ends wait for a controller, and find it again when it restarts.
std::unique_ptr<CameraLink> make_camera(const std::string& name, const Sensor& sensor, double rate_hz);
std::unique_ptr<MirrorLink> make_mirror(const std::string& name, const Mirror& mirror);

}  // namespace tau0::shm
