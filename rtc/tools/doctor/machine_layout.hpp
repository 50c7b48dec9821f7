// Where a machine's cores, memory and devices lie, taken from hwloc as plain data.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rtc/server/supervisor/placement.hpp"
#include "rtc/tools/doctor/cpus.hpp"

namespace tau0::doctor {

struct Core {
  Cpus cpus;
  Nodes nodes;
};

struct MachineLayout {
  std::vector<Core> cores;  ///< In hwloc's order, with those that the process's affinity leaves out.
  Nodes nodes;

  [[nodiscard]] Cpus cpus() const;
  /// These CPUs with their SMT siblings.
  [[nodiscard]] Cpus cores_of(const Cpus& some) const;
  [[nodiscard]] Nodes nodes_of(const Cpus& some) const;
};

/// Where a PCI device is plugged in.
struct PciSlot {
  std::string address;
  Nodes nodes;  ///< All of the machine's if the firmware does not say.
  Cpus cpus;    ///< Those nearest to it.
  std::optional<unsigned> socket;
  std::string root;       ///< Its host bridge, as "0000:16".
  std::string root_port;  ///< Devices that share one are behind the same switch. Empty if it has none.
};

MachineLayout layout_of(const Topology& topology);
/// By a PCI address or an interface's name.
std::optional<PciSlot> slot_of(const Topology& topology, const std::string& device);
/// Of all the caches that serve any of these CPUs.
std::size_t cache_bytes_of(const Topology& topology, const Cpus& cpus);

}  // namespace tau0::doctor
