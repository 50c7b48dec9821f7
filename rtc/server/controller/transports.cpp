#include "rtc/server/controller/transports.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "drivers/datagram/socket.hpp"
#include "drivers/doorbell/doorbell.hpp"
#include "drivers/gige/gige.hpp"
#include "drivers/gige/gvcp.hpp"
#include "drivers/isio/isio.hpp"
#include "drivers/isio/stream.hpp"
#include "drivers/rdma/rdma.hpp"
#include "drivers/shm/shm.hpp"
#include "drivers/udp/udp.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/realtime/transport/decoded_source.hpp"
#include "rtc/server/controller/published_streams.hpp"

namespace tau0 {
namespace {

using At = const Endpoint&;

std::string shm_name(At at) {
  return at.address.substr(std::string_view("shm://").size());
}

std::string isio_name(At at) {
  return at.address.substr(isio::scheme.size());
}

/// Sites link one stream to several names.
std::string isio_place(At at) {
  std::error_code ignored;
  const std::filesystem::path path = isio::path_of(isio_name(at));
  const std::filesystem::path target = weakly_canonical(path, ignored);
  return "isio:" + (target.empty() ? path : target).string();
}

std::string ip_place(At at) {
  return at.address.substr(0, at.address.find(':') + 1) + net::Address(at.address).numeric();
}

std::string ip_interface(At at) {
  return at.udp.interface.empty() ? net::Address(at.address).interface() : at.udp.interface;
}

std::string gige_interface(At at) {
  const std::optional<net::Route> route = gige::find_route(net::Address(at.address, gige::control_port));
  return route ? route->local.interface() : "";
}

bool is_static(At at) {
  return !at.static_rdma.sender.empty();
}

using guardian::SinkIdentity;

std::string hashed(std::string_view kind, const std::string& text) {
  return fmt::format("{}-{:016x}", kind, XXH3_64bits(text.data(), text.size()));
}

/// Containers may share /dev/shm and not their network. A namespace's cookie, unlike its inode, is never used again.
std::uint64_t network_namespace() {
  constexpr int cookie_option = 71;  // SO_NETNS_COOKIE, which headers before Linux 5.14 lack.
  std::uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  const FileDescriptor probe(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (getsockopt(probe.get(), SOL_SOCKET, cookie_option, &cookie, &size) == 0) return cookie;
  struct stat status {};
  stat("/proc/self/ns/net", &status);
  return status.st_ino;
}

SinkIdentity shm_identity(At at) {
  // A name that is no good is refused when its sink is opened, and until then must lead nowhere else.
  std::string name = shm_name(at).substr(0, 201);
  std::erase(name, '/');
  return {name, at.address};
}

SinkIdentity ip_identity(At at) {
  const std::string scheme = at.address.substr(0, at.address.find(':'));
  const std::string address = scheme + "://" + net::Address(at.address).numeric();
  return {hashed(scheme,
                 fmt::format("{} {} {} {}", address, at.udp.topic.value_or(0), at.udp.interface, network_namespace())),
          address};
}

SinkIdentity doorbell_identity(At at) {
  std::error_code ignored;
  const std::filesystem::path window = at.address.substr(std::string_view("doorbell://").size());
  const std::filesystem::path path = weakly_canonical(absolute(window, ignored), ignored);
  return {hashed("doorbell", fmt::format("{}+{}", path.string(), at.doorbell.offset)), at.address};
}

SinkIdentity isio_identity(At at) {
  return {hashed("isio", isio_place(at)), at.address};
}

/// What the sources of one loop have in common.
struct SourceContext {
  double rate_hz;
  GpuAccess* gpu;
  std::shared_ptr<gige::CameraGroup> gige_cameras;
  std::shared_ptr<ExposureNumbers> isio_exposures;

  [[nodiscard]] net::GpuReception packets() const noexcept { return {gpu, rdma::open_packet_queue}; }
};

struct SinkContext {
  GpuAccess* gpu;
  bool resumes;  ///< The mirrors go on from another process's commands.
};

/// A kind of transport. It has `interface`, `source` and `camera` if it carries frames, and `sink`, `mirror` and
/// `identity` if it carries commands.
struct Driver {
  std::string_view form;
  std::string (*place)(At);      ///< The same for all spellings of an address.
  std::string (*interface)(At);  ///< The network interface; empty for none.
  std::unique_ptr<Source> (*source)(At, const Sensor&, const SourceContext&);
  std::unique_ptr<CameraLink> (*camera)(At, const Sensor&, double rate_hz, std::size_t payload_bytes);
  std::unique_ptr<Sink> (*sink)(At, const Mirror&, SinkContext);
  std::unique_ptr<MirrorLink> (*mirror)(At, const Mirror&);
  SinkIdentity (*identity)(At);
};

constexpr std::array drivers{
    Driver{
        "shm://NAME", shm_name, [](At) { return std::string(); },
        [](At at, const Sensor& sensor, const SourceContext&) { return shm::make_source(shm_name(at), sensor); },
        [](At at, const Sensor& sensor, double hz, std::size_t) { return shm::make_camera(shm_name(at), sensor, hz); },
        [](At at, const Mirror& mirror, SinkContext) { return shm::make_sink(shm_name(at), mirror); },
        [](At at, const Mirror& mirror) { return shm::make_mirror(shm_name(at), mirror); }, shm_identity},
    Driver{"udp://HOST:PORT", ip_place, ip_interface,
           [](At at, const Sensor& sensor, const SourceContext& loop) {
             return udp::make_source(at, sensor, loop.rate_hz, Clock::system(), loop.packets());
           },
           [](At at, const Sensor& sensor, double, std::size_t bytes) { return udp::make_camera(at, sensor, bytes); },
           [](At at, const Mirror& mirror, SinkContext) { return udp::make_sink(at, mirror); }, udp::make_mirror,
           ip_identity},
    Driver{"gige://HOST", [](At at) { return "udp:" + net::Address(at.address, gige::control_port).numeric(); },
           gige_interface,
           [](At at, const Sensor& sensor, const SourceContext& loop) {
             return gige::make_source(at, sensor, loop.rate_hz, loop.gige_cameras, loop.packets());
           },
           [](At at, const Sensor& sensor, double, std::size_t bytes) { return gige::make_camera(at, sensor, bytes); }},
    Driver{"rdma://HOST:PORT", ip_place, ip_interface,
           [](At at, const Sensor& sensor, const SourceContext& loop) {
             return is_static(at) ? rdma::make_static_source(at, sensor, loop.rate_hz, loop.gpu)
                                  : rdma::make_source(at, sensor, loop.gpu);
           },
           [](At at, const Sensor& sensor, double hz, std::size_t bytes) {
             return is_static(at) ? rdma::make_static_camera(at, sensor, bytes) : rdma::make_camera(at, sensor, hz);
           },
           [](At at, const Mirror& mirror, SinkContext loop) { return rdma::make_sink(at, mirror, loop.gpu); },
           rdma::make_mirror, ip_identity},
    Driver{
        .form = "doorbell://PATH",
        .place = [](At at) { return fmt::format("{}+{}", at.address, at.doorbell.offset); },
        .sink = [](At at, const Mirror& mirror, SinkContext loop) { return doorbell::make_sink(at, mirror, loop.gpu); },
        .mirror = doorbell::make_card,
        .identity = doorbell_identity},
    Driver{"isio://NAME", isio_place, [](At) { return std::string(); },
           [](At at, const Sensor& sensor, const SourceContext& loop) {
             return isio::make_source(isio_name(at), sensor, loop.rate_hz, loop.isio_exposures);
           },
           [](At at, const Sensor& sensor, double, std::size_t) { return isio::make_camera(isio_name(at), sensor); },
           [](At at, const Mirror& mirror, SinkContext loop) {
             return isio::make_sink(isio_name(at), mirror, loop.resumes);
           },
           [](At at, const Mirror& mirror) { return isio::make_mirror(isio_name(at), mirror); }, isio_identity},
};

enum class Carries { frames, commands };

const Driver& find_driver(Carries carries, At at) {
  std::vector<std::string_view> forms;
  for (const Driver& driver : drivers) {
    if (carries == Carries::frames ? driver.source == nullptr : driver.sink == nullptr) continue;
    if (at.address.starts_with(driver.form.substr(0, driver.form.find("://") + 3))) return driver;
    forms.push_back(driver.form);
  }
  throw InputError(fmt::format("{}, but needs {} or {}",
                               at.address.empty() ? "this key is missing" : fmt::format("found \"{}\"", at.address),
                               fmt::join(forms.begin(), forms.end() - 1, ", "), forms.back()));
}

/// Calls this function of the driver that the address names. Its errors name the endpoint's key.
auto call_driver(Carries carries, auto function, At at, const auto&... arguments) {
  return with_context(at.where, [&] { return (find_driver(carries, at).*function)(at, arguments...); });
}

std::vector<std::size_t> these_or_all(const std::vector<std::size_t>& sensors, const Config& config) {
  return sensors.empty() ? indices_below(config.sources.size()) : sensors;
}

}  // namespace

void check_addresses(const Config& config) {
  std::map<std::string, std::string> users;
  const auto claim = [&](Carries carries, At at) {
    const auto [user, is_first] = users.emplace(call_driver(carries, &Driver::place, at), at.where);
    if (is_first) return;
    throw InputError(fmt::format("{}: found \"{}\", but needs an address of its own", at.where, at.address),
                     user->second + " has the same");
  };
  for (At source : config.sources) claim(Carries::frames, source);
  for (At sink : config.sinks) claim(Carries::commands, sink);
  for (At stream : PublishedStreams::endpoints(config)) claim(Carries::commands, stream);
  for (At source : config.sources) {
    if (!is_static(source)) continue;
    const std::string& file = source.static_rdma.settings_file;
    const auto [user, is_first] = users.emplace("file:" + file, source.where);
    if (is_first) continue;
    throw InputError(
        fmt::format(R"({}: "static.settings_file" is {}, but needs a file of its own)", source.where, file),
        user->second + " has the same");
  }
}

std::vector<std::string> network_interfaces(const Config& config, const std::vector<std::size_t>& sensors) {
  std::vector<std::string> names;
  for (const std::size_t s : these_or_all(sensors, config)) {
    const std::string name = call_driver(Carries::frames, &Driver::interface, config.sources[s]);
    if (!name.empty() && name != "lo") names.push_back(name);
  }
  return names;
}

std::vector<SinkIdentity> sink_identities(const Config& config) {
  return mapped(config.sinks, [](At sink) { return call_driver(Carries::commands, &Driver::identity, sink); });
}

std::vector<std::unique_ptr<Source>> open_sources(const Config& config, GpuAccess* gpu,
                                                  const std::vector<std::size_t>& sensors) {
  const SkewLimit skew = SkewLimit::of(config.system.rate_hz, config.system.max_skew);
  const SourceContext context{config.system.rate_hz, gpu, std::make_shared<gige::CameraGroup>(skew),
                              std::make_shared<ExposureNumbers>(skew)};
  return mapped(these_or_all(sensors, config), [&](std::size_t s) -> std::unique_ptr<Source> {
    const Sensor& sensor = config.system.sensors[s];
    // A slow sensor's numbers are not matched with the others'.
    const SourceContext alone{config.system.rate_of(s), gpu, std::make_shared<gige::CameraGroup>(),
                              std::make_shared<ExposureNumbers>()};
    auto source =
        call_driver(Carries::frames, &Driver::source, config.sources[s], sensor, sensor.is_slow() ? alone : context);
    if (sensor.readout) return std::make_unique<DecodedSource>(std::move(source), sensor);
    return source;
  });
}

std::vector<std::unique_ptr<Sink>> open_sinks(const Config& config, GpuAccess* gpu) {
  const SinkContext context{gpu, config.parameters.resumption.has_value()};
  return mapped(indices_below(config.sinks.size()), [&](std::size_t m) {
    return call_driver(Carries::commands, &Driver::sink, config.sinks[m], config.system.mirrors[m], context);
  });
}

std::unique_ptr<Sink> open_sink(At endpoint, const Mirror& mirror) {
  return find_driver(Carries::commands, endpoint).sink(endpoint, mirror, {.resumes = true});
}

Transports open_transports(const Config& config, GpuAccess* gpu) {
  Transports transports{open_sources(config, gpu)};
  transports.sinks = open_sinks(config, gpu);
  return transports;
}

std::vector<std::unique_ptr<CameraLink>> open_camera_links(const Config& config, std::size_t payload_bytes) {
  const System& system = config.system;
  return mapped(indices_below(system.sensors.size()), [&](std::size_t s) {
    return call_driver(Carries::frames, &Driver::camera, config.sources[s], system.sensors[s], system.rate_of(s),
                       payload_bytes);
  });
}

std::vector<std::unique_ptr<MirrorLink>> open_mirror_links(const Config& config) {
  std::vector<std::unique_ptr<MirrorLink>> links(config.system.mirrors.size());
  for (std::size_t m = 0; m < links.size(); ++m) {
    if (!config.sinks[m].address.empty())
      links[m] = call_driver(Carries::commands, &Driver::mirror, config.sinks[m], config.system.mirrors[m]);
  }
  return links;
}

}  // namespace tau0
