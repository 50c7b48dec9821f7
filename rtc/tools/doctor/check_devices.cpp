// Whether the cards, the GPU and the engine's memory lie close together, and whether a card can write into the GPU.
#include <fmt/format.h>

#include <algorithm>

#include "rtc/tools/doctor/checks.hpp"

namespace tau0::doctor {
namespace {

std::vector<const Device*> devices_of(const Facts& facts) {
  std::vector<const Device*> devices;
  if (facts.gpu) devices.push_back(&*facts.gpu);
  for (const NetworkCard& card : facts.cards) devices.push_back(&card);
  return devices;
}

/// Whether some camera would write straight into the GPU, through this interface if one is named.
bool uses_gpudirect(const Requirements& needs, const std::string& interface = {}) {
  return std::ranges::any_of(needs.cameras, [&](const Camera& camera) {
    return camera.scheme == Scheme::rdma && camera.allows_gpudirect &&
           (interface.empty() || camera.interface == interface);
  });
}

bool has_unknown_card(const Requirements& needs) {
  return std::ranges::any_of(
      needs.cameras, [](const Camera& camera) { return camera.scheme != Scheme::shm && camera.interface.empty(); });
}

// Without a configuration any card may be the cameras', so one that lies badly is only named.
Finding check_numa(const Facts& facts, const std::optional<Requirements>& needs) {
  if (!facts.memory.shows_nodes) return {"numa", Status::unknown, "cannot read /sys/devices/system/node"};
  if (facts.layout.nodes.size() == 1)
    return {"numa", Status::ok, "the cores, the memory and all devices share the one node that is shown"};
  Finding finding{"numa", Status::ok,
                  "the engine and its memory are on node " + list_of(facts.layout.nodes_of(facts.engine_cores))};
  const Nodes polling = facts.layout.nodes_of({facts.engine_cpus.front()});
  const Device* anchor = nullptr;  // The engine goes near the first device.
  for (const Device* device : devices_of(facts)) {
    if (!device->slot || device->slot->nodes == facts.layout.nodes) {
      finding.add(Status::unknown, "the system does not say on which node " + device->name + " is");
      continue;
    }
    if (anchor == nullptr) anchor = device;
    const PciSlot& slot = *device->slot;
    const bool counts = needs || (facts.gpu && device == &*facts.gpu);
    const std::string place = fmt::format("{} is on node {}", device->name, list_of(slot.nodes));
    if (!counts || overlap(slot.nodes, polling)) {
      finding.add(Status::ok, place);
    } else if (device != anchor && !overlap(slot.nodes, anchor->slot->nodes)) {
      finding.add(Status::advice, place + ", so its data crosses between nodes",
                  fmt::format("move {} ({}) to a slot of node {}, where {} is", device->name, slot.address,
                              list_of(anchor->slot->nodes), anchor->name));
    } else {
      finding.add(Status::advice, place + ", away from the engine",
                  fmt::format("taskset -c {} tau0 run CONFIG", list_of(slot.cpus)));
    }
  }
  if (needs && has_unknown_card(*needs)) finding.add(Status::unknown, "some camera's card is not known");
  return finding;
}

void check_path(Finding& finding, const Gpu& gpu, const NetworkCard& card, const std::optional<Requirements>& needs) {
  const PciSlot& from = *card.slot;
  const PciSlot& to = *gpu.slot;
  if (from.root == to.root) {
    const bool shares_switch = !from.root_port.empty() && from.root_port == to.root_port;
    finding.add(Status::ok,
                fmt::format("{} and the GPU share {}", card.name, shares_switch ? "a switch" : "that root"));
    return;
  }
  const bool crosses_sockets = from.socket && to.socket && from.socket != to.socket;
  const std::string apart =
      fmt::format("{} and the GPU are on different {}", card.name, crosses_sockets ? "sockets" : "roots");
  if (needs && !uses_gpudirect(*needs, card.name)) {
    finding.add(Status::ok, apart + ", but its pixels go through host memory anyway");
    return;
  }
  finding.add(needs && crosses_sockets ? Status::problem : Status::advice,
              apart + ", where GPUDirect is slow or does not work",
              fmt::format("move {} ({}) to a slot under root {}; nvidia-smi topo -m should show PIX or PXB", card.name,
                          from.address, to.root));
  if (needs) finding.cures.push_back(fmt::format(R"(or set "gpudirect": "off" for the cameras on {})", card.name));
}

bool has_root(const Device& device) {
  return device.slot && !device.slot->root.empty();
}

Finding check_pcie(const Facts& facts, const std::optional<Requirements>& needs) {
  Finding finding{"pcie", Status::ok};
  for (const Device* device : devices_of(facts)) {
    if (!has_root(*device)) {
      finding.add(Status::unknown, "the system does not say under which root " + device->name + " is");
      continue;
    }
    finding.add(Status::ok,
                fmt::format("{} is at {} under root {}", device->name, device->slot->address, device->slot->root));
    if (device->lanes && device->lanes < device->most_lanes) {
      finding.add(Status::advice, fmt::format("it has {:g} of its {:g} lanes", *device->lanes, *device->most_lanes),
                  fmt::format("move {} to a slot with {:g} lanes", device->name, *device->most_lanes));
    }
  }
  if (facts.gpu && has_root(*facts.gpu)) {
    const auto is_beside = [&](const NetworkCard& card) {
      return has_root(card) && card.slot->root == facts.gpu->slot->root;
    };
    // Without a configuration, one card beside the GPU is enough.
    const bool is_served = !needs && std::ranges::any_of(facts.cards, is_beside);
    for (const NetworkCard& card : facts.cards) {
      if (has_root(card) && (!is_served || is_beside(card))) check_path(finding, *facts.gpu, card, needs);
    }
  }
  if (needs ? has_unknown_card(*needs) : facts.cards.empty()) {
    finding.add(Status::unknown, needs ? "some camera's card is not known" : "/sys/class/net shows no card that is up");
  }
  if (finding.found.empty()) finding.found = "the loop uses neither a card nor a GPU";
  return finding;
}

void check_iommu(Finding& finding, const Device& device, Status if_translated) {
  if (!device.is_translated) {
    finding.add(Status::unknown, "cannot tell whether an IOMMU translates for " + device.name);
  } else if (*device.is_translated) {
    finding.add(if_translated, "an IOMMU translates for " + device.name + ", but NVIDIA asks for pass-through",
                "boot with iommu=pt");
    finding.boot_parameters = {"iommu=pt"};
  }
}

void check_registration(Finding& finding, const Facts& facts) {
  if (facts.gpu->writes.has_dma_buf) {
    finding.add(Status::ok, "its driver exports dma-bufs");
  } else if (!facts.has_peermem) {
    finding.add(Status::unknown, "its driver exports no dma-bufs, and /sys/module cannot be read");
  } else if (*facts.has_peermem) {
    finding.add(Status::ok, "nvidia-peermem is loaded");
  } else {
    finding.add(Status::advice, "there is neither dma-buf nor nvidia-peermem, so frames land in host memory",
                "modprobe nvidia-peermem   # or install NVIDIA's open kernel modules");
  }
}

Finding check_gpudirect(const Facts& facts, const std::optional<Requirements>& needs) {
  if (!facts.gpu) {
    if (!facts.no_gpu) return {"gpudirect", Status::ok, "the CPU engine has no use for it"};
    return {"gpudirect", Status::unknown, facts.no_gpu->what(), facts.no_gpu->hint()};
  }
  const Gpu& gpu = *facts.gpu;
  const bool is_able = gpu.writes.are_supported && (gpu.writes.are_ordered || gpu.writes.can_flush);
  Finding finding{"gpudirect", Status::ok,
                  fmt::format("{} {} a card's writes", gpu.name, is_able ? "takes" : "cannot take")};
  if (needs && !uses_gpudirect(*needs)) return finding.add(Status::ok, "no camera here uses that, which takes rdma://");
  if (!is_able)
    return finding.add(Status::advice, "frames land in host memory", "use a data-centre or workstation GPU");
  finding.found += gpu.writes.are_ordered ? ", in order" : ", but a CPU thread must flush each band";
  check_registration(finding, facts);
  // NVIDIA's rule is from before dma-buf, by which the kernel maps the memory for the card.
  const Status if_translated =
      needs && !gpu.writes.has_dma_buf && facts.has_peermem == true ? Status::problem : Status::advice;
  for (const Device* device : devices_of(facts)) check_iommu(finding, *device, if_translated);
  return finding;
}

Finding check_rdma(const Facts& facts, bool is_needed) {
  if (!facts.has_rdma_device) return {"rdma", Status::unknown, "cannot read /sys/class"};
  if (*facts.has_rdma_device) return {"rdma", Status::ok, "/sys/class/infiniband has a device"};
  return {"rdma", is_needed ? Status::problem : Status::advice,
          "/sys/class/infiniband has no device, so no camera can use rdma:// or GPUDirect",
          "load the card's RDMA driver, as with modprobe mlx5_ib; rdma link then shows it"};
}

}  // namespace

Findings check_devices(const Facts& facts, const std::optional<Requirements>& needs) {
  Findings findings{check_numa(facts, needs), check_pcie(facts, needs), check_gpudirect(facts, needs)};
  if (needs ? needs->ring_bytes(Scheme::rdma) > 0 : facts.gpu.has_value())
    findings.push_back(check_rdma(facts, needs.has_value()));
  return findings;
}

}  // namespace tau0::doctor
