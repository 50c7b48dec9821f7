#include "rtc/tools/doctor/facts.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <linux/capability.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <sstream>

#include "rtc/formats/arrays/input_file.hpp"

namespace tau0::doctor {
namespace {

std::string cpu_file(unsigned cpu, const std::string& name) {
  return fmt::format("/sys/devices/system/cpu/cpu{}/{}", cpu, name);
}

std::optional<Cpus> read_cpus(const SystemFiles& files, const std::string& path, const std::string& label = {}) {
  const auto found = files.text(path, label);
  return found ? parse_list(*found) : std::nullopt;
}

bool is_numeral(const std::string& name) {
  return !name.empty() && name.size() < 10 && name.find_first_not_of("0123456789") == std::string::npos;
}

std::optional<IdleState> deepest_idle_state(const SystemFiles& files, unsigned cpu) {
  // "n/a" allows no delay at all, and 0 any.
  const std::string limit_file = cpu_file(cpu, "power/pm_qos_resume_latency_us");
  double limit_us = files.number(limit_file).value_or(0);
  if (limit_us == 0 && files.text(limit_file) != "n/a") limit_us = HUGE_VAL;
  std::optional<IdleState> deepest;
  for (const std::string& state : files.names(cpu_file(cpu, "cpuidle"))) {
    if (!state.starts_with("state")) continue;
    const std::string folder = cpu_file(cpu, "cpuidle/" + state);
    const auto wake_us = files.number(folder + "/latency");
    if (!wake_us) return {};
    if (!deepest) deepest = IdleState{"none", 0};
    if (files.number(folder + "/disable") == 1.0 || *wake_us > limit_us || *wake_us < deepest->wake_us) continue;
    deepest = IdleState{files.text(folder + "/name").value_or(state), *wake_us};
  }
  return deepest;
}

/// Those with a handler, each of which has a folder of its name.
std::optional<std::vector<Interrupt>> read_interrupts(const SystemFiles& files) {
  std::vector<Interrupt> interrupts;
  std::error_code failure;
  for (const std::string& number : files.names("/proc/irq")) {
    const std::string folder = "/proc/irq/" + number + "/";
    const auto names = files.names(folder);
    const auto handler = std::ranges::find_if(
        names, [&](const std::string& name) { return is_directory(files.at(folder + name), failure); });
    if (!is_numeral(number) || handler == names.end()) continue;
    auto cpus = read_cpus(files, folder + "effective_affinity_list");
    if (!cpus || cpus->empty()) cpus = read_cpus(files, folder + "smp_affinity_list");
    if (!cpus) return {};
    const auto mode = status(files.at(folder + "smp_affinity_list"), failure).permissions();
    interrupts.push_back({static_cast<unsigned>(std::stoul(number)), *handler, *cpus,
                          (mode & std::filesystem::perms::owner_write) != std::filesystem::perms::none});
  }
  if (interrupts.empty()) return {};
  return interrupts;
}

std::optional<double> read_quota(const SystemFiles& files) {
  return files.group_limit("cpu", [&](const std::string& folder) -> std::optional<double> {
    auto quota_us = files.number(folder + "/cpu.cfs_quota_us");
    double period_us = files.number(folder + "/cpu.cfs_period_us").value_or(0);
    if (const auto both = files.text(folder + "/cpu.max")) {
      quota_us = files.number(folder + "/cpu.max");
      std::string skipped;
      std::istringstream(*both) >> skipped >> period_us;
    }
    if (!quota_us || period_us <= 0) return {};
    return *quota_us < 0 ? HUGE_VAL : *quota_us / period_us;
  });
}

std::optional<std::string> find_running_loop(const SystemFiles& files, const Cpus& cores) {
  for (const std::string& process : files.names("/proc")) {
    if (!is_numeral(process) || !files.text("/proc/" + process + "/comm", "tau0")) continue;
    for (const std::string& thread : files.names("/proc/" + process + "/task")) {
      const std::string path = fmt::format("/proc/{}/task/{}/status", process, thread);
      if (files.text(path, "Name:\ttau0-rt-") &&
          overlap(read_cpus(files, path, "Cpus_allowed_list:").value_or(cores), cores))
        return process;
    }
  }
  return {};
}

Scheduling read_scheduling(const SystemFiles& files, const Cpus& engine_cores, const Cpus& all) {
  Scheduling found{.isolated = read_cpus(files, "/sys/devices/system/cpu/isolated"),
                   .tickless = read_cpus(files, "/sys/devices/system/cpu/nohz_full"),
                   .real_time_runtime_us = files.number("/proc/sys/kernel/sched_rt_runtime_us"),
                   .real_time_period_us = files.number("/proc/sys/kernel/sched_rt_period_us"),
                   .quota_cpus = read_quota(files),
                   .interrupts = read_interrupts(files),
                   .running_loop = find_running_loop(files, engine_cores)};
  if (const auto partitions = read_cpus(files, "/sys/fs/cgroup/cpuset.cpus.isolated"); partitions && found.isolated)
    found.isolated = joined(*found.isolated, *partitions);
  std::pair release(0, 0);
  char dot = 0;
  std::istringstream version(files.text("/proc/sys/kernel/osrelease").value_or(""));
  const bool is_old = (version >> release.first >> dot >> release.second) && release < std::pair(6, 12);
  for (const unsigned cpu : all) {
    const auto fair_ns = files.number(fmt::format("/sys/kernel/debug/sched/fair_server/cpu{}/runtime", cpu));
    if (fair_ns || is_old) found.fair_server_ns[cpu] = fair_ns.value_or(0);
    if (const auto governor = files.text(cpu_file(cpu, "cpufreq/scaling_governor"))) found.governors[cpu] = *governor;
    if (const auto state = deepest_idle_state(files, cpu)) found.deepest_idle[cpu] = *state;
  }
  if (const auto flags = files.text("/proc/cpuinfo", "flags"))
    found.is_virtual = flags->find(" hypervisor") != std::string::npos;
  return found;
}

Permissions read_permissions(const SystemFiles& files) {
  // Root in a container's own user namespace has every capability, but none of them counts for these limits.
  std::uint64_t first = 1;
  std::uint64_t mapped_to = 1;
  std::uint64_t count = 0;
  std::istringstream(files.text("/proc/self/uid_map").value_or("")) >> first >> mapped_to >> count;
  std::uint64_t capabilities = 0;
  if (first == 0 && mapped_to == 0 && count == UINT32_MAX)
    std::istringstream(files.text("/proc/self/status", "CapEff:").value_or("")) >> std::hex >> capabilities;
  const auto limit = [&](unsigned capability, const char* path, const char* label) {
    return (capabilities >> capability & 1U) != 0 ? std::optional(HUGE_VAL) : files.number(path, label);
  };
  return {.real_time_priority = limit(CAP_SYS_NICE, "/proc/self/limits", "Max realtime priority"),
          .locked_bytes = limit(CAP_IPC_LOCK, "/proc/self/limits", "Max locked memory"),
          .socket_buffer_bytes = limit(CAP_NET_ADMIN, "/proc/sys/net/core/rmem_max", "")};
}

std::optional<double> bytes_of_nodes(const SystemFiles& files, const Nodes& nodes) {
  double bytes = 0;
  for (const unsigned node : nodes) {
    const auto kib = files.number(fmt::format("/sys/devices/system/node/node{}/meminfo", node),
                                  fmt::format("Node {} MemTotal:", node));
    if (!kib) return {};
    bytes += 1024 * *kib;
  }
  return bytes;
}

/// By logind.conf(5): the main file, then the drop-ins by name. Of equal names, only the first folder's counts.
bool read_remove_ipc(const SystemFiles& files) {
  std::map<std::string, std::string> paths;
  for (const std::string folder : {"/etc", "/run", "/usr/local/lib", "/usr/lib"}) {
    const std::string main_file = folder + "/systemd/logind.conf";
    if (files.has(main_file)) paths.emplace("", main_file);
    for (const std::string& name : files.names(main_file + ".d")) {
      if (name.ends_with(".conf")) paths.emplace(name, fmt::format("{}.d/{}", main_file, name));
    }
  }
  constexpr std::string_view key = "RemoveIPC=";
  std::string value = "yes";
  for (const auto& [name, path] : paths) {
    for (std::string line : files.lines(path)) {
      std::erase_if(line, [](unsigned char c) { return std::isspace(c) != 0; });
      if (line.starts_with(key)) value = lower_case(line.substr(key.size()));
    }
  }
  return std::ranges::count(std::array{"no", "n", "false", "f", "off", "0"}, value) == 0;
}

std::optional<bool> read_logout_removal(const SystemFiles& files) {
  constexpr double last_system_user = 999;
  const auto user = files.number("/proc/self/status", "Uid:");
  if (!user) return {};
  if (*user <= last_system_user) return false;
  if (!files.has("/run/systemd/seats")) return {};  // A container may share /dev/shm with a logind that it cannot see.
  const auto name = files.text(fmt::format("/run/systemd/users/{:.0f}", *user), "NAME=");
  const bool lingers = name && files.has("/var/lib/systemd/linger/" + *name);
  return !lingers && read_remove_ipc(files);
}

Memory read_memory(const SystemFiles& files, const Nodes& engine_nodes) {
  Memory found{.group_bytes = files.group_memory_limit(),
               .address_space_bytes = files.number("/proc/self/limits", "Max address space"),
               .engine_node_bytes = bytes_of_nodes(files, engine_nodes),
               .huge_pages = files.number("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"),
               .free_huge_pages = files.number("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages"),
               .shows_nodes = files.has("/sys/devices/system/node/online"),
               .is_shared_removed = read_logout_removal(files)};
  if (const auto kib = files.number("/proc/meminfo", "MemAvailable:"))
    found.available_bytes = 1024 * (*kib + 2048 * found.free_huge_pages.value_or(0));
  std::error_code failure;
  const auto shared = space(files.at("/dev/shm"), failure);
  if (!failure) found.shared_bytes = static_cast<double>(shared.available);
  const std::string modes = files.text("/sys/kernel/mm/transparent_hugepage/enabled").value_or("");
  if (const std::size_t chosen = modes.find('['); chosen != std::string::npos)
    found.transparent_huge_pages = modes.substr(chosen + 1, modes.find(']') - chosen - 1);
  return found;
}

void read_bus(const SystemFiles& files, const std::string& speed_file, Device& device) {
  if (!device.slot) return;
  const std::string folder = "/sys/bus/pci/devices/" + device.slot->address + "/";
  if (const auto lanes = files.number(folder + "current_link_width"); lanes > 0.0) {
    device.lanes = lanes;
    device.most_lanes = files.number(folder + "max_link_width");
    // In GT/s. Up to PCIe 2, ten bits carry eight; from then on, 130 carry 128.
    if (const auto speed = files.number(folder + speed_file))
      device.bus_bytes_per_s = *lanes * *speed * 1e9 / 8 * (*speed < 8 ? 0.8 : 128.0 / 130);
  }
  if (const auto domain = files.text(folder + "iommu_group/type")) {
    device.is_translated = *domain != "identity";
  } else if (files.has(folder) && !files.has(folder + "iommu_group")) {
    device.is_translated = false;
  }
}

/// A VLAN or a bond has no device of its own, but names those that it lies on.
std::optional<PciSlot> slot_of_interface(const SystemFiles& files, const Topology& topology, std::string name) {
  constexpr std::string_view lower = "lower_";
  for (int depth = 0; depth < 8; ++depth) {
    if (auto slot = slot_of(topology, name)) return slot;
    const auto names = files.names("/sys/class/net/" + name);
    const auto below = std::ranges::find_if(names, [&](const std::string& entry) { return entry.starts_with(lower); });
    if (below == names.end()) break;
    name = below->substr(lower.size());
  }
  return {};
}

NetworkCard read_card(const SystemFiles& files, const Topology& topology, const std::string& name) {
  const std::string folder = "/sys/class/net/" + name + "/";
  NetworkCard card{{.name = name, .slot = slot_of_interface(files, topology, name)}};
  card.is_missing = files.has("/sys/class/net/lo") && !files.has(folder);
  card.state = files.text(folder + "operstate");
  card.mtu = files.number(folder + "mtu");
  if (const auto mbits = files.number(folder + "speed"); mbits > 0.0) card.bits_per_s = 1e6 * *mbits;
  read_bus(files, "current_link_speed", card);
  return card;
}

}  // namespace

double Memory::usable_bytes() const {
  return std::min(
      {available_bytes.value_or(HUGE_VAL), group_bytes.value_or(HUGE_VAL), address_space_bytes.value_or(HUGE_VAL)});
}

std::vector<std::string> live_interfaces(const SystemFiles& files) {
  std::vector<std::string> names = files.names("/sys/class/net");
  std::erase_if(names, [&](const std::string& name) {
    const std::string folder = "/sys/class/net/" + name;
    return !files.has(folder + "/device") || files.text(folder + "/operstate") == "down";
  });
  return names;
}

std::string interface_towards(const SystemFiles& files, const std::string& address) {
  in_addr wanted{};
  if (inet_pton(AF_INET, address.c_str(), &wanted) != 1) return {};
  std::string best;
  int longest = -1;
  // The table shows addresses as they lie in memory, and among equal routes the one with the least metric first.
  for (const std::string& line : files.lines("/proc/net/route")) {
    std::istringstream columns(line);
    std::string interface;
    std::string skipped;
    std::uint32_t network = 0;
    std::uint32_t mask = 0;
    columns >> interface >> std::hex >> network;
    for (int column = 0; column < 5; ++column) columns >> skipped;
    if (!(columns >> mask) || (wanted.s_addr & mask) != network || std::popcount(mask) <= longest) continue;
    longest = std::popcount(mask);
    best = interface;
  }
  return best;
}

Facts read_facts(const SystemFiles& files, const Topology& topology, const Placement& placement,
                 const std::vector<std::string>& interfaces, std::optional<Gpu> gpu) {
  Facts facts{.layout = layout_of(topology),
              .engine_cpus = placement.engine_cpus(),
              .is_dedicated = placement.is_dedicated(),
              .permissions = read_permissions(files),
              .gpu = std::move(gpu)};
  for (const unsigned cpu : placement.other_cpus()) facts.other_cpus.insert(cpu);
  // hwloc does not show a sibling that the control group keeps from us, though others may run on it.
  for (Core& core : facts.layout.cores) {
    if (core.cpus.empty()) continue;
    core.cpus.merge(read_cpus(files, cpu_file(*core.cpus.begin(), "topology/thread_siblings_list")).value_or(Cpus{}));
  }
  facts.engine_cores = facts.layout.cores_of({facts.engine_cpus.begin(), facts.engine_cpus.end()});
  facts.cache_bytes = cache_bytes_of(topology, facts.engine_cores);
  facts.scheduling = read_scheduling(files, facts.engine_cores, facts.layout.cpus());
  facts.memory = read_memory(files, facts.layout.nodes_of(facts.engine_cores));
  for (const std::string& name : interfaces) facts.cards.push_back(read_card(files, topology, name));
  if (facts.gpu) {
    facts.gpu->slot = slot_of(topology, facts.gpu->pci_address);
    read_bus(files, "max_link_speed", *facts.gpu);  // An idle GPU slows its link down.
  }
  if (files.has("/sys/module")) facts.has_peermem = files.has("/sys/module/nvidia_peermem");
  if (files.has("/sys/class")) facts.has_rdma_device = !files.names("/sys/class/infiniband").empty();
  return facts;
}

}  // namespace tau0::doctor
