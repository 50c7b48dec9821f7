// A made-up machine with two sockets, a GPU and a card, as files and a topology for the doctor to examine.
#pragma once

#include <fmt/format.h>

#include <fstream>

#include "rtc/tools/doctor/checks.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing::doctor_tests {

namespace dr = tau0::doctor;
using dr::Status;

constexpr const char* cpu_folder = "/sys/devices/system/cpu/";
constexpr const char* gpu_folder = "/sys/bus/pci/devices/0000:1b:00.0/";
constexpr const char* card_folder = "/sys/bus/pci/devices/0000:aa:00.0/";

/// Where the card is. The GPU is always on socket 0, behind a switch under root 0000:16.
enum class CardAt { same_switch, same_root, other_root, other_socket, nowhere };

/// Two sockets of four cores. Core N has the CPUs N and N + 8.
inline std::string two_socket_xml(CardAt place) {
  const auto object = [](const char* type, unsigned index, unsigned cpus, unsigned nodes, const std::string& inside) {
    return fmt::format(R"(<object type="{0}" os_index="{1}" cpuset="{2:#x}" complete_cpuset="{2:#x}" nodeset="{3:#x}" )"
                       R"(complete_nodeset="{3:#x}">{4}</object>)",
                       type, index, cpus, nodes, inside);
  };
  const auto root = [](const char* bus, const std::string& inside) {
    return fmt::format(R"(<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[{}-ff]">{}</object>)",
                       bus, inside);
  };
  const auto port = [](const char* address, const std::string& inside) {
    return fmt::format(R"(<object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[17-ff]" )"
                       R"(pci_busid="0000:{}" pci_type="0604 [8086:2030] [8086:0000] 04">{}</object>)",
                       address, inside);
  };
  const auto card_if = [&](CardAt here, const char* address) {
    return here != place ? ""
                         : port(address, R"(<object type="PCIDev" pci_busid="0000:aa:00.0" )"
                                         R"(pci_type="0200 [15b3:101b] [15b3:0007] 00">)"
                                         R"(<object type="OSDev" name="fibre0" osdev_type="2"/></object>)");
  };
  const std::string gpu =
      R"(<object type="PCIDev" pci_busid="0000:1b:00.0" pci_type="0302 [10de:2331] [10de:1626] a1"/>)";
  const auto package = [&](unsigned index, const std::string& devices) {
    const unsigned cpus = 0x0f0fU << (4 * index);
    const unsigned node = 1U << index;
    std::string inside = object("NUMANode", index, cpus, node, "");
    for (unsigned core = 4 * index; core < 4 * index + 4; ++core) {
      inside += object("Core", core, 0x101U << core, node,
                       object("PU", core, 1U << core, node, "") + object("PU", core + 8, 0x100U << core, node, ""));
    }
    return object("Package", index, cpus, node, inside + devices);
  };
  const std::string the_switch = port("17:00.0", port("18:00.0", gpu) + card_if(CardAt::same_switch, "18:01.0"));
  const std::string first = root("16", port("16:00.0", the_switch) + card_if(CardAt::same_root, "16:02.0")) +
                            root("3a", card_if(CardAt::other_root, "3a:00.0"));
  const std::string sockets = package(0, first) + package(1, root("85", card_if(CardAt::other_socket, "85:00.0")));
  return fmt::format("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<topology version=\"2.0\">{}</topology>\n",
                     object("Machine", 0, 0xffff, 3, sockets + root("c0", card_if(CardAt::nowhere, "c0:00.0"))));
}

/// The cameras and the matrix of elt-scao-sh.
inline dr::Requirements scao_requirements(dr::Scheme scheme) {
  return {.rate_hz = 1000,
          .budget = {.latency_us = 1000, .jitter_us = 100},
          .cameras = {{.name = "wfs",
                       .scheme = scheme,
                       .interface = scheme == dr::Scheme::shm ? "" : "fibre0",
                       .frame_bytes = 1.28e6,
                       .ring_bytes = 10.24e6}},
          .matrix_bytes = 200e6,
          .read_bytes = 200e6,
          .host_bytes = 270e6,
          .swap_bytes = 1e9,
          .gpu_bytes = 420e6};
}

/// A machine of files. With `tune`, all is right for an engine on core 3, which is the last one beside the GPU.
class FakeMachine {
 public:
  CardAt card = CardAt::same_switch;
  unsigned threads = 1;
  std::optional<dr::Requirements> needs = scao_requirements(dr::Scheme::udp);
  std::optional<dr::Gpu> gpu;
  dr::MeasuredRead read{.bytes = 100e6, .time_us = 250};

  [[nodiscard]] SystemFiles files() const { return SystemFiles(scratch_ / "root"); }
  void remove(const std::string& path) const { remove_all(files().at(path)); }
  void set(const std::string& path, const std::string& text) const {
    create_directories(files().at(path).parent_path());
    std::ofstream(files().at(path)) << text << "\n";
  }
  void set_cpu(unsigned cpu, const std::string& name, const std::string& text) const {
    set(fmt::format("{}cpu{}/{}", cpu_folder, cpu, name), text);
  }
  void set_limits(const char* locked, const char* priority, const char* space = "unlimited") const {
    set("/proc/self/limits", fmt::format("Limit                     Soft Limit           Hard Limit           Units\n"
                                         "Max locked memory         {:<21}unlimited            bytes\n"
                                         "Max address space         {:<21}unlimited            bytes\n"
                                         "Max realtime priority     {:<21}99",
                                         locked, space, priority));
  }
  void set_interrupt(unsigned number, const std::string& name, const std::string& cpus) const {
    const std::string folder = fmt::format("/proc/irq/{}/", number);
    create_directories(files().at(folder + name));
    set(folder + "smp_affinity_list", "0-15");
    set(folder + "effective_affinity_list", cpus);
  }

  void tune() const {
    set("/sys/devices/system/cpu/isolated", "3,11");
    set("/sys/devices/system/cpu/nohz_full", "3,11");
    for (unsigned cpu = 0; cpu < 16; ++cpu) {
      set_cpu(cpu, "cpufreq/scaling_governor", "performance");
      set_cpu(cpu, "cpuidle/state1/latency", "2");
    }
    set_limits("unlimited", "40");
    set_interrupt(30, "mlx5_comp0", "0");
    for (const auto& [path, text] : std::initializer_list<std::pair<const char*, const char*>>{
             {"/proc/cpuinfo", "flags\t\t: fpu avx2"},
             {"/proc/meminfo", "MemTotal:       65000000 kB\nMemAvailable:   60000000 kB"},
             {"/proc/self/cgroup", "0::/system.slice/tau0.service"},
             {"/proc/sys/kernel/osrelease", "6.1.0-18-amd64"},
             {"/proc/sys/kernel/sched_rt_runtime_us", "-1"},
             {"/proc/sys/kernel/sched_rt_period_us", "1000000"},
             {"/proc/sys/net/core/rmem_max", "5120000"},
             {"/sys/class/infiniband/mlx5_0/node_type", "1: CA"},
             {"/sys/class/net/lo/operstate", "unknown"},
             {"/sys/class/net/fibre0/device/vendor", "0x15b3"},
             {"/sys/class/net/fibre0/mtu", "9000"},
             {"/sys/class/net/fibre0/operstate", "up"},
             {"/sys/class/net/fibre0/speed", "100000"},
             {"/sys/devices/system/node/online", "0-1"},
             {"/sys/fs/cgroup/cgroup.controllers", "cpuset cpu memory"},
             {"/sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never"},
             {"/sys/module/nvidia/version", "570"}}) {
      set(path, text);
    }
    for (const std::string folder : {gpu_folder, card_folder}) {
      for (const char* name : {"current_link_width", "max_link_width"}) set(folder + name, "16");
      for (const char* name : {"current_link_speed", "max_link_speed"}) set(folder + name, "16.0 GT/s PCIe");
      set(folder + "iommu_group/type", "identity");
    }
  }

  void plug_in_gpu() {
    gpu.emplace(dr::Gpu{{"H100"}, "0000:1B:00.0", {true, true, true, true}, 80e9, 2e12});
    needs = scao_requirements(dr::Scheme::rdma);
  }

  [[nodiscard]] dr::Facts facts() const {
    const std::string machine = scratch_.write("machine.xml", two_socket_xml(card));
    const auto interfaces = needs ? needs->interfaces() : std::vector<std::string>{};
    Placement placement({gpu ? gpu->pci_address : "", interfaces}, machine);
    placement.reserve(threads);
    dr::Facts found = dr::read_facts(files(), Topology(machine, true), placement,
                                     needs ? interfaces : dr::live_interfaces(files()), gpu);
    found.read = read;
    return found;
  }
  [[nodiscard]] dr::Diagnosis diagnosis() const { return diagnose(facts(), needs); }

  /// Checks a finding's status, and what it says with its cures.
  void expect(const std::string& topic, Status status, std::initializer_list<std::string> parts = {}) const {
    dr::Diagnosis one = diagnosis();
    std::erase_if(one.findings, [&](const dr::Finding& finding) { return finding.topic != topic; });
    REQUIRE_MESSAGE(one.findings.size() == 1, topic);
    std::string text = one.findings[0].found;
    for (const std::string& cure : one.findings[0].cures) text.append("\n").append(cure);
    INFO(topic, ": ", text);
    CHECK(one.findings[0].status == status);
    if (status >= Status::advice) CHECK_FALSE(one.findings[0].cures.empty());
    check_mentions(text + "\n", parts);
  }

 private:
  Scratch scratch_;
};

struct TunedMachine : FakeMachine {
  TunedMachine() { tune(); }
};

}  // namespace tau0::testing::doctor_tests
