#include "rtc/cli/transports.hpp"

#include <fmt/format.h>

#include <map>
#include <numeric>

#include "drivers/datagram/socket.hpp"
#include "drivers/doorbell/doorbell.hpp"
#include "drivers/gige/gige.hpp"
#include "drivers/gige/gvcp.hpp"
#include "drivers/rdma/rdma.hpp"
#include "drivers/shm/shm.hpp"
#include "drivers/udp/udp.hpp"
#include "rtc/base/error.hpp"

namespace tau0::cli {
namespace {

using At = const Endpoint&;

std::string shm_name(At at) {
  return at.address.substr(std::string_view("shm://").size());
}

std::string ip_place(At at) {
  return at.address.substr(0, at.address.find(':') + 1) + net::Address(at.address).numeric();
}

std::string ip_interface(At at) {
  return at.udp.interface.empty() ? net::Address(at.address).interface() : at.udp.interface;
}

/// What the sources of one loop have in common.
struct Loop {
  double rate_hz;
  GpuAccess* gpu;
  std::shared_ptr<gige::BlockCount> blocks = std::make_shared<gige::BlockCount>();
};

/// A kind of source, or of sink. `place` is the same for all spellings of an address.
struct FrameDriver {
  std::string_view form;
  std::string (*place)(At);
  std::string (*interface)(At);
  std::unique_ptr<Source> (*source)(At, const Sensor&, const Loop&);
  std::unique_ptr<CameraLink> (*camera)(At, const Sensor&, double rate_hz, std::size_t payload_bytes);
};

struct CommandDriver {
  std::string_view form;
  std::string (*place)(At);
  std::unique_ptr<Sink> (*sink)(At, const Mirror&, GpuAccess*);
  std::unique_ptr<MirrorLink> (*mirror)(At, const Mirror&);
};

constexpr std::array<FrameDriver, 4> frame_drivers{{
    {"shm://NAME", shm_name, [](At) { return std::string(); },
     [](At at, const Sensor& sensor, const Loop&) { return shm::make_source(shm_name(at), sensor); },
     [](At at, const Sensor& sensor, double hz, std::size_t) { return shm::make_camera(shm_name(at), sensor, hz); }},
    {"udp://HOST:PORT", ip_place, ip_interface,
     [](At at, const Sensor& sensor, const Loop& loop) { return udp::make_source(at, sensor, loop.rate_hz); },
     [](At at, const Sensor& sensor, double, std::size_t bytes) { return udp::make_camera(at, sensor, bytes); }},
    {"gige://HOST", [](At at) { return "udp:" + net::Address(at.address, gige::control_port).numeric(); },
     [](At at) { return net::route_to(net::Address(at.address, gige::control_port)).local.interface(); },
     [](At at, const Sensor& sensor, const Loop& loop) {
       return gige::make_source(at, sensor, loop.rate_hz, loop.blocks);
     },
     [](At at, const Sensor& sensor, double, std::size_t bytes) { return gige::make_camera(at, sensor, bytes); }},
    {"rdma://HOST:PORT", ip_place, ip_interface,
     [](At at, const Sensor& sensor, const Loop& loop) { return rdma::make_source(at, sensor, loop.gpu); },
     [](At at, const Sensor& sensor, double hz, std::size_t) { return rdma::make_camera(at, sensor, hz); }},
}};

constexpr std::array<CommandDriver, 4> command_drivers{{
    {"shm://NAME", shm_name,
     [](At at, const Mirror& mirror, GpuAccess*) { return shm::make_sink(shm_name(at), mirror); },
     [](At at, const Mirror& mirror) { return shm::make_mirror(shm_name(at), mirror); }},
    {"udp://HOST:PORT", ip_place, [](At at, const Mirror& mirror, GpuAccess*) { return udp::make_sink(at, mirror); },
     udp::make_mirror},
    {"rdma://HOST:PORT", ip_place, [](At at, const Mirror& mirror, GpuAccess*) { return rdma::make_sink(at, mirror); },
     rdma::make_mirror},
    {"doorbell://PATH", [](At at) { return fmt::format("{}+{}", at.address, at.doorbell.offset); }, doorbell::make_sink,
     doorbell::make_card},
}};

/// Calls `action` with the driver that the address names.
template <class Drivers, class Action>
auto with_driver(const Drivers& drivers, At at, Action action) {
  return with_context(at.where, [&] {
    std::vector<std::string_view> forms;
    for (const auto& driver : drivers) {
      if (at.address.starts_with(driver.form.substr(0, driver.form.find("://") + 3))) return action(driver);
      forms.push_back(driver.form);
    }
    throw InputError(fmt::format("{}, but needs {} or {}",
                                 at.address.empty() ? "this key is missing" : fmt::format("found \"{}\"", at.address),
                                 fmt::join(forms.begin(), forms.end() - 1, ", "), forms.back()));
  });
}

std::vector<std::size_t> these_or_all(std::vector<std::size_t> sensors, const Config& config) {
  if (!sensors.empty()) return sensors;
  sensors.resize(config.sources.size());
  std::iota(sensors.begin(), sensors.end(), 0);
  return sensors;
}

}  // namespace

void check_addresses(const Config& config) {
  std::map<std::string, std::string> users;
  const auto claim = [&](const auto& drivers, At at) {
    const std::string place = with_driver(drivers, at, [&](const auto& driver) { return driver.place(at); });
    const auto [user, is_first] = users.emplace(place, at.where);
    if (is_first) return;
    throw InputError(fmt::format("{}: found \"{}\", but needs an address of its own", at.where, at.address),
                     user->second + " has the same");
  };
  for (At source : config.sources) claim(frame_drivers, source);
  for (At sink : config.sinks) claim(command_drivers, sink);
}

std::vector<std::string> network_interfaces(const Config& config, const std::vector<std::size_t>& sensors) {
  std::vector<std::string> names;
  for (const std::size_t s : these_or_all(sensors, config)) {
    At at = config.sources[s];
    const std::string name = with_driver(frame_drivers, at, [&](const auto& driver) { return driver.interface(at); });
    if (!name.empty() && name != "lo") names.push_back(name);
  }
  return names;
}

std::vector<std::unique_ptr<Source>> open_sources(const Config& config, GpuAccess* gpu,
                                                  const std::vector<std::size_t>& sensors) {
  const Loop loop{config.system.rate_hz, gpu};
  std::vector<std::unique_ptr<Source>> sources;
  for (const std::size_t s : these_or_all(sensors, config)) {
    sources.push_back(with_driver(frame_drivers, config.sources[s], [&](const auto& driver) {
      return driver.source(config.sources[s], config.system.sensors[s], loop);
    }));
  }
  return sources;
}

std::vector<std::unique_ptr<Sink>> open_sinks(const Config& config, GpuAccess* gpu) {
  std::vector<std::unique_ptr<Sink>> sinks;
  sinks.reserve(config.sinks.size());
  for (std::size_t m = 0; m < config.sinks.size(); ++m) {
    sinks.push_back(with_driver(command_drivers, config.sinks[m], [&](const auto& driver) {
      return driver.sink(config.sinks[m], config.system.mirrors[m], gpu);
    }));
  }
  return sinks;
}

Transports open_transports(const Config& config, GpuAccess* gpu) {
  Transports transports{open_sources(config, gpu)};
  transports.sinks = open_sinks(config, gpu);
  return transports;
}

sim::Links open_far_ends(const Config& config, std::size_t payload_bytes) {
  const System& system = config.system;
  sim::Links links;
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    links.cameras.push_back(with_driver(frame_drivers, config.sources[s], [&](const auto& driver) {
      return driver.camera(config.sources[s], system.sensors[s], system.rate_hz, payload_bytes);
    }));
  }
  links.mirrors.resize(system.mirrors.size());
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    if (config.sinks[m].address.empty()) continue;
    links.mirrors[m] = with_driver(command_drivers, config.sinks[m], [&](const auto& driver) {
      return driver.mirror(config.sinks[m], system.mirrors[m]);
    });
  }
  return links;
}

}  // namespace tau0::cli
