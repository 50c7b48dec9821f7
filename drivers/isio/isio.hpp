// The isio:// transport: frames from, and commands to, the shared-memory streams of ImageStreamIO. `name` is what
// follows "isio://". docs/imagestreamio.md has the rules.
#pragma once

#include <memory>
#include <string>

#include "rtc/model/system.hpp"
#include "rtc/realtime/transport/exposure_numbers.hpp"
#include "rtc/realtime/transport/transport.hpp"

namespace tau0::isio {

/// It waits for a stream that is not there yet. The sources of a loop share `exposures`.
std::unique_ptr<Source> make_source(const std::string& name, const Sensor& sensor, double rate_hz,
                                    std::shared_ptr<ExposureNumbers> exposures);
/// It creates the stream if there is none, and never replaces or removes one. Unless it `resumes` from earlier
/// commands, a stream of zeros is taken to say nothing of where the mirror is.
std::unique_ptr<Sink> make_sink(const std::string& name, const Mirror& mirror, bool resumes);

/// Throws InputError if the stream is a real camera's.
std::unique_ptr<CameraLink> make_camera(const std::string& name, const Sensor& sensor);
std::unique_ptr<MirrorLink> make_mirror(const std::string& name, const Mirror& mirror);

}  // namespace tau0::isio
