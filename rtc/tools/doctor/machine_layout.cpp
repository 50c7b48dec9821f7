#include "rtc/tools/doctor/machine_layout.hpp"

#include <fmt/format.h>
#include <hwloc.h>

namespace tau0::doctor {
namespace {

std::string address_of(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& device) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", device.domain, device.bus, device.dev, device.func);
}

std::optional<unsigned> socket_of(const Topology& topology, hwloc_const_cpuset_t cpus) {
  for (hwloc_obj_t package = nullptr;
       (package = hwloc_get_next_obj_by_type(topology.get(), HWLOC_OBJ_PACKAGE, package)) != nullptr;) {
    if (hwloc_bitmap_iszero(cpus) == 0 && hwloc_bitmap_isincluded(cpus, package->cpuset) != 0) return package->os_index;
  }
  return {};
}

}  // namespace

Cpus MachineLayout::cpus() const {
  Cpus all;
  for (const Core& core : cores) all.insert(core.cpus.begin(), core.cpus.end());
  return all;
}

Cpus MachineLayout::cores_of(const Cpus& some) const {
  Cpus all = some;
  for (const Core& core : cores) {
    if (overlap(core.cpus, some)) all.insert(core.cpus.begin(), core.cpus.end());
  }
  return all;
}

Nodes MachineLayout::nodes_of(const Cpus& some) const {
  Nodes near;
  for (const Core& core : cores) {
    if (overlap(core.cpus, some)) near.insert(core.nodes.begin(), core.nodes.end());
  }
  return near;
}

MachineLayout layout_of(const Topology& topology) {
  MachineLayout layout{.nodes = members_of(hwloc_get_root_obj(topology.get())->nodeset)};
  const int depth = hwloc_get_type_or_below_depth(topology.get(), HWLOC_OBJ_CORE);
  for (hwloc_obj_t core = nullptr; (core = hwloc_get_next_obj_by_depth(topology.get(), depth, core)) != nullptr;) {
    layout.cores.push_back({members_of(core->cpuset), members_of(core->nodeset)});
  }
  return layout;
}

std::optional<PciSlot> slot_of(const Topology& topology, const std::string& device) {
  hwloc_obj_t found = topology.find_device(device);
  while (found != nullptr && found->type != HWLOC_OBJ_PCI_DEVICE) found = found->parent;
  if (found == nullptr) return {};
  const hwloc_obj* near = hwloc_get_non_io_ancestor_obj(topology.get(), found);
  PciSlot slot{.address = address_of(found->attr->pcidev),
               .nodes = members_of(near->nodeset),
               .cpus = members_of(near->cpuset),
               .socket = socket_of(topology, near->cpuset)};
  for (hwloc_obj_t above = found->parent; above->type == HWLOC_OBJ_BRIDGE; above = above->parent) {
    const auto& bridge = above->attr->bridge;
    if (bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST) {
      slot.root = fmt::format("{:04x}:{:02x}", bridge.downstream.pci.domain, bridge.downstream.pci.secondary_bus);
    } else {
      slot.root_port = address_of(bridge.upstream.pci);
    }
  }
  return slot;
}

std::size_t cache_bytes_of(const Topology& topology, const Cpus& cpus) {
  std::set<const hwloc_obj*> caches;
  for (const unsigned cpu : cpus) {
    for (hwloc_obj_t above = hwloc_get_pu_obj_by_os_index(topology.get(), cpu); above != nullptr;
         above = above->parent) {
      if (hwloc_obj_type_is_dcache(above->type) != 0) caches.insert(above);
    }
  }
  std::size_t bytes = 0;
  for (const hwloc_obj* cache : caches) bytes += cache->attr->cache.size;
  return bytes;
}

}  // namespace tau0::doctor
