#include <nlohmann/json.hpp>

#include "tests/unit/fake_machine.hpp"

namespace tau0::testing::doctor_tests {
namespace {

TEST_SUITE_BEGIN("doctor");

TEST_CASE_FIXTURE(TunedMachine, "a tuned machine is all ok, with either engine") {
  for (const std::size_t findings : {18U, 21U}) {
    const dr::Diagnosis all = diagnosis();
    INFO(to_text(all));
    CHECK(all.engine_cpus == std::vector{3U});
    CHECK(all.findings.size() == findings);
    CHECK(all.count(Status::ok) == findings);
    CHECK(to_text(all).find("cure") == std::string::npos);
    plug_in_gpu();
  }
}

TEST_CASE_FIXTURE(FakeMachine, "what cannot be read is unknown, never ok") {
  plug_in_gpu();
  needs->cameras.push_back(scao_requirements(dr::Scheme::udp).cameras[0]);
  needs->cameras.push_back(scao_requirements(dr::Scheme::shm).cameras[0]);
  for (const char* topic : {"isolation", "tick", "governor", "idle_states", "throttling", "cpu_quota", "interrupts",
                            "hypervisor", "numa", "gpudirect", "rdma", "memlock", "huge_pages", "socket_buffers",
                            "memory", "shared_memory", "logout", "gpu_link"}) {
    expect(topic, Status::unknown);
  }
  tune();
  needs = scao_requirements(dr::Scheme::udp);
  set("/sys/devices/system/cpu/isolated", "3-");
  set("/proc/sys/net/core/rmem_max", "");
  set("/sys/class/net/fibre0/speed", "-1");
  remove("/sys/fs/cgroup");
  remove(std::string(cpu_folder) + "cpu11/cpufreq");
  for (const char* topic : {"isolation", "socket_buffers", "link", "memory", "governor"})
    expect(topic, Status::unknown);
}

TEST_CASE_FIXTURE(TunedMachine, "the cures name the engine's own cores, with their siblings") {
  card = CardAt::other_socket;
  threads = 2;
  set("/sys/devices/system/cpu/isolated", "");
  set("/sys/devices/system/cpu/nohz_full", "(null)");
  set_cpu(14, "cpufreq/scaling_governor", "schedutil");
  set_cpu(0, "cpufreq/scaling_governor", "powersave");
  set_interrupt(31, "mlx5_comp1", "15");
  set_interrupt(32, "nvme0q7", "7");
  permissions(files().at("/proc/irq/32/smp_affinity_list"), std::filesystem::perms::owner_read);
  set("/proc/irq/33/smp_affinity_list", "7");  // It has no handler.
  expect("cores", Status::ok, {"CPU 6-7 for its 2 threads", "siblings 14-15"});
  expect("isolation", Status::advice, {"taskset -c 0-15 tau0 run CONFIG --threads 2"});
  expect("tick", Status::advice, {"interrupts CPU 6-7,14-15"});
  expect("governor", Status::advice, {"cpupower -c 14 frequency-set -g performance"});
  expect("interrupts", Status::advice, {"2 of 3", "1 of them cannot", "for n in 31; do echo 0-5,8-13 >"});
  check_mentions(to_text(diagnosis()),
                 {"all boot parameters: isolcpus=managed_irq,domain,6-7,14-15 nohz_full=6-7,14-15 "
                  "rcu_nocbs=6-7,14-15 irqaffinity=0-5,8-13\n"});
}

TEST_CASE_FIXTURE(TunedMachine, "a core is not isolated without its sibling, even one that hwloc does not show") {
  set("/sys/devices/system/cpu/isolated", "3");
  expect("isolation", Status::advice, {"work on CPU 11\n", "domain,3,11\n"});
  set("/sys/fs/cgroup/cpuset.cpus.isolated", "11");
  expect("isolation", Status::ok);
  set_cpu(3, "topology/thread_siblings_list", "3,11,19");
  expect("isolation", Status::advice, {"work on CPU 19\n"});
}

TEST_CASE_FIXTURE(TunedMachine, "isolated cores that the engine misses need taskset, and no reboot") {
  set("/sys/devices/system/cpu/isolated", "2,10");
  set("/sys/devices/system/cpu/nohz_full", "2,10");
  expect("isolation", Status::advice, {"taskset -c 0-2,8-10 tau0 run"});
  CHECK(to_text(diagnosis()).find("boot") == std::string::npos);
  set("/sys/devices/system/cpu/isolated", "7,15");  // Far from the card.
  expect("isolation", Status::advice, {"domain,3,7,11,15\n"});
  set("/sys/devices/system/cpu/isolated", "2,10");
  threads = 2;
  expect("isolation", Status::advice, {"0-2,8-10 tau0 run CONFIG --threads 1", "domain,2-3,10-11\n"});
  threads = 1;
  needs.reset();  // No card holds the engine, which takes the last core.
  expect("isolation", Status::advice, {"would not run there", "taskset -c 0-2,8-10 tau0 run"});
}

TEST_CASE_FIXTURE(TunedMachine, "an engine on every core is a problem, and is not told to isolate them all") {
  threads = 8;
  expect("cores", Status::problem, {"--threads 7"});
  CHECK(to_text(diagnosis()).find("isolcpus") == std::string::npos);
}

TEST_CASE_FIXTURE(TunedMachine, "a deep idle state counts where interrupts are served, unless it is barred") {
  for (const unsigned cpu : {0U, 1U, 2U, 3U, 4U, 11U}) {
    set_cpu(cpu, "cpuidle/state2/name", "C6");
    set_cpu(cpu, "cpuidle/state2/latency", "170");
    set_cpu(cpu, "power/pm_qos_resume_latency_us", "0");
  }
  set_cpu(1, "cpuidle/state2/disable", "1");
  set_cpu(2, "power/pm_qos_resume_latency_us", "n/a");
  set_cpu(4, "power/pm_qos_resume_latency_us", "100");
  expect("idle_states", Status::advice, {"C6", "170 µs", "cpupower -c 0 idle-set -D 11"});
}

TEST_CASE_FIXTURE(TunedMachine, "all that can throttle the engine is found") {
  set("/proc/sys/kernel/osrelease", "6.12.9");
  expect("throttling", Status::unknown, {"fair server"});
  set("/sys/kernel/debug/sched/fair_server/cpu3/runtime", "50000000");
  expect("throttling", Status::advice, {"for n in 3; do echo 0"});
  set("/sys/kernel/debug/sched/fair_server/cpu3/runtime", "0");
  expect("throttling", Status::ok);
  set("/proc/sys/kernel/sched_rt_runtime_us", "950000");
  expect("throttling", Status::advice, {"50 ms in every 1000", "sysctl kernel.sched_rt_runtime_us=-1"});

  set("/sys/fs/cgroup/system.slice/tau0.service/cpu.max", "max 100000");
  expect("cpu_quota", Status::ok);
  set("/sys/fs/cgroup/system.slice/cpu.max", "50000 100000");
  expect("cpu_quota", Status::problem, {"0.5 CPUs"});
  set("/proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/1f");
  set("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000");
  set("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  expect("cpu_quota", Status::advice, {"2 CPUs"});
  set("/proc/cpuinfo", "flags\t\t: fpu hypervisor avx2");
  expect("hypervisor", Status::advice, {"virtual CPU 3,11"});
}

TEST_CASE_FIXTURE(TunedMachine, "limits count unless a capability lifts them, which it does not in a user namespace") {
  needs->cameras.push_back(scao_requirements(dr::Scheme::rdma).cameras[0]);
  set_limits("8388608", "0");
  set("/proc/sys/net/core/rmem_max", "212992");
  set("/proc/self/status", "CapEff:\t0000000000805000");
  set("/proc/self/uid_map", "         0       1000          1");
  expect("memlock", Status::problem, {"only 8.4 MB", "lock 10.2 MB", "LimitMEMLOCK=infinity"});
  expect("throttling", Status::advice, {"LimitRTPRIO=40"});
  expect("socket_buffers", Status::problem, {"0.2 frames", "sysctl net.core.rmem_max=5120000"});
  set("/proc/sys/net/core/rmem_max", "4194304");
  expect("socket_buffers", Status::advice, {"3.3 frames"});
  set("/proc/self/uid_map", "         0          0 4294967295");
  for (const char* topic : {"memlock", "throttling", "socket_buffers"}) expect(topic, Status::ok);
}

TEST_CASE_FIXTURE(TunedMachine, "huge pages are transparent, or as many as the cure reserves") {
  set("/sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]");
  set("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "30");
  set("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "20");
  expect("huge_pages", Status::advice, {"echo madvise", "sysctl vm.nr_hugepages=237"});
  set("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "227");
  expect("huge_pages", Status::ok);
}

TEST_CASE_FIXTURE(TunedMachine, "each limit on memory is named") {
  SUBCASE("machine") {
    set("/proc/meminfo", "MemAvailable:     200000 kB");
    expect("memory", Status::problem, {"only 205 MB is available on the machine", R"("f16" saves 100 MB)"});
  }
  SUBCASE("a parent group") {
    set("/sys/fs/cgroup/system.slice/tau0.service/memory.max", "max");
    set("/sys/fs/cgroup/system.slice/memory.max", "500000000");
    expect("memory", Status::advice, {"only 500 MB is available to the control group", "MemoryMax=1000M"});
  }
  SUBCASE("a group of version 1") {
    set("/proc/self/cgroup", "4:memory:/docker/1f\n0::/");
    set("/sys/fs/cgroup/memory/memory.limit_in_bytes", "100000000");
    expect("memory", Status::problem, {"only 100 MB"});
  }
  SUBCASE("address space") {
    set_limits("unlimited", "40", "200000000");
    expect("memory", Status::problem, {"ulimit -v"});
  }
  SUBCASE("node") {
    set("/sys/devices/system/node/node0/meminfo", "Node 0 MemTotal:       100000 kB");
    expect("memory", Status::advice, {"node 0 has only 102 MB"});
  }
  SUBCASE("GPU") {
    plug_in_gpu();
    gpu->free_bytes = 400e6;
    expect("gpu_memory", Status::problem, {"420 MB", "400 MB free"});
  }
  SUBCASE("/dev/shm") {
    set("/dev/shm/other", "");
    needs = scao_requirements(dr::Scheme::shm);
    needs->cameras[0].ring_bytes = 1e18;
    expect("shared_memory", Status::problem, {"--shm-size"});
  }
}

TEST_CASE_FIXTURE(TunedMachine, "an ordinary user is told that a logout removes the names of shm://") {
  needs->has_shm_sink = true;
  set("/proc/self/status", "Uid:\t1000\t1000\t1000\t1000");
  expect("logout", Status::unknown);
  set("/run/systemd/seats/seat0", "");
  set("/run/systemd/users/1000", "NAME=observer");
  set("/etc/systemd/logind.conf", "[Login]\n#RemoveIPC=no");
  expect("logout", Status::advice, {"enable-linger", "RemoveIPC=no"});
  SUBCASE("a system user") {
    set("/proc/self/status", "Uid:\t999\t999\t999\t999");
  }
  SUBCASE("a user who lingers") {
    set("/var/lib/systemd/linger/observer", "");
  }
  SUBCASE("the last setting counts") {
    set("/etc/systemd/logind.conf", "[Login]\nRemoveIPC=yes\nRemoveIPC = Off");
    expect("logout", Status::ok);
    set("/usr/lib/systemd/logind.conf.d/50-site.conf", "[Login]\nRemoveIPC=yes");
    set("/etc/systemd/logind.conf.d/10-early.conf", "[Login]\nRemoveIPC=no");
    set("/etc/systemd/logind.conf.d/90-old.conf.bak", "[Login]\nRemoveIPC=no");
    expect("logout", Status::advice);
    set("/etc/systemd/logind.conf.d/50-site.conf", "");
  }
  expect("logout", Status::ok);
}

TEST_CASE_FIXTURE(TunedMachine, "the card and the GPU, on the same and on different roots and nodes") {
  plug_in_gpu();
  expect("pcie", Status::ok, {"H100 is at 0000:1b:00.0 under root 0000:16", "share a switch"});
  card = CardAt::same_root;
  expect("pcie", Status::ok, {"share that root"});
  card = CardAt::other_root;
  expect("numa", Status::ok, {"fibre0 is on node 0"});
  expect("pcie", Status::advice, {"different roots", "move fibre0 (0000:aa:00.0) to a slot under root 0000:16"});
  card = CardAt::other_socket;
  expect("numa", Status::advice, {"memory are on node 0", "fibre0 is on node 1", "to a slot of node 0, where H100 is"});
  expect("pcie", Status::problem, {"different sockets"});
  needs->cameras[0].allows_gpudirect = false;
  expect("pcie", Status::ok, {"host memory anyway"});
  card = CardAt::nowhere;
  expect("numa", Status::unknown, {"on which node fibre0"});
  card = CardAt::other_socket;
  needs.reset();
  expect("pcie", Status::advice, {"different sockets"});
  set("/sys/class/net/fibre0/operstate", "down");
  expect("pcie", Status::unknown, {"no card that is up"});
}

TEST_CASE_FIXTURE(TunedMachine, "a VLAN is traced to its card, which the placement does not find") {
  needs->cameras[0].interface = "fibre0.7";
  set("/sys/class/net/fibre0.7/lower_fibre0", "");
  expect("numa", Status::advice, {"memory are on node 1", "fibre0.7 is on node 0", "taskset -c 0-3,8-11 "});
}

TEST_CASE_FIXTURE(TunedMachine, "GPUDirect needs the GPU, a way to register, a device and no translation") {
  plug_in_gpu();
  expect("gpudirect", Status::ok, {"in order", "dma-buf"});
  gpu->writes = {.are_supported = true, .can_flush = true};
  expect("gpudirect", Status::advice, {"must flush", "modprobe nvidia-peermem"});
  set("/sys/module/nvidia_peermem/version", "570");
  expect("gpudirect", Status::ok, {"nvidia-peermem is loaded"});
  set(std::string(card_folder) + "iommu_group/type", "DMA-FQ");
  expect("gpudirect", Status::problem, {"translates for fibre0", "iommu=pt"});
  remove(std::string(card_folder) + "iommu_group");
  expect("gpudirect", Status::ok);
  gpu->writes.can_flush = false;
  expect("gpudirect", Status::advice, {"cannot take", "host memory"});
  remove("/sys/class/infiniband");
  expect("rdma", Status::problem);
}

TEST_CASE_FIXTURE(TunedMachine, "a link must carry all its cameras, with headers, within the budget") {
  // 144 packets of 8,940 bytes, each with 98 more: 1,294,112 bytes.
  expect("link", Status::ok, {"10.4 Gb/s", "104 µs"});
  set("/sys/class/net/fibre0/speed", "10000");
  expect("link", Status::problem, {"1035 µs", "period of 1000 µs", "link of 12.9 Gb/s"});
  set("/sys/class/net/fibre0/speed", "25000");
  expect("link", Status::ok);
  needs->budget.latency_us = 400;
  expect("link", Status::problem, {"budget of 400 µs"});
  needs->budget.from = LatencyOrigin::last_pixel;
  expect("link", Status::ok);
  needs->cameras.push_back(needs->cameras[0]);
  expect("link", Status::advice, {"828 µs", "more cards"});

  set("/sys/class/net/fibre0/speed", "100000");
  set("/sys/class/net/fibre0/mtu", "1500");
  expect("link", Status::advice, {"1.8 million packets", "ip link set fibre0 mtu 9000"});
  needs->cameras[0].packet_bytes = 8000;
  expect("link", Status::problem, {"8000 bytes do not fit"});
  set(std::string(card_folder) + "current_link_width", "1");
  expect("link", Status::problem, {"PCIe link of 2.0 GB/s needs 1300 µs"});
  expect("pcie", Status::advice, {"1 of its 16 lanes"});
  set("/sys/class/net/fibre0/operstate", "down");
  expect("link", Status::problem, {"ip link set fibre0 up"});
  remove("/sys/class/net/fibre0");
  expect("link", Status::problem, {"no such interface"});
}

TEST_CASE_FIXTURE(TunedMachine, "the matrix is weighed against a measured read, or against the GPU's peak") {
  expect("bandwidth", Status::ok, {"measured: the engine's cores read 100 MB at 400.0 GB/s", "at least 500 µs"});
  read.time_us = 400;
  expect("bandwidth", Status::advice, {"80%"});
  read.time_us = 4000;
  expect("bandwidth", Status::problem, {"8000 µs", "f16", "--threads 7", "286 GB/s"});
  const auto json = nlohmann::json::parse(to_json(diagnosis()));
  CHECK(json["format"] == 1);
  CHECK(json["counts"]["problem"] == 1);
  CHECK(json["findings"].back()["measured"] == nlohmann::json{{"sample_bytes", 100e6}, {"bytes_per_s", 25e9}});
  CHECK(json["findings"].back()["modelled"]["multiply_us"] == 8000);
  read.lost_share = 0.6;
  expect("bandwidth", Status::problem, {"other work had 60%", "other work on CPU 3,11"});

  plug_in_gpu();
  expect("bandwidth", Status::ok, {"not measured", "at least 100 µs"});
  CHECK_FALSE(nlohmann::json::parse(to_json(diagnosis()))["findings"].back().contains("measured"));
  gpu->peak_bytes_per_s.reset();
  expect("bandwidth", Status::unknown);
}

TEST_CASE_FIXTURE(TunedMachine, "a read is timed on every thread, but never beside a running loop") {
  Placement placement({}, "package:2 numa:1 core:2 pu:1");
  placement.reserve(2);
  const auto measure = [&] {
    dr::Facts found = facts();
    found.read.reset();
    measure_read(placement, 65536, found);
    return found;
  };
  set("/proc/77/comm", "tau0");
  set("/proc/77/task/78/status", "Name:\ttau0-rt-0\nCpus_allowed_list:\t7");
  const dr::Facts alone = measure();
  REQUIRE(alone.read);
  CHECK(alone.read->bytes == 65536);
  CHECK(alone.read->time_us > 0);

  set("/proc/77/task/78/status", "Name:\ttau0-rt-0\nCpus_allowed_list:\t11");
  const dr::Finding finding = diagnose(measure(), needs).findings.back();
  CHECK(finding.status == Status::unknown);
  check_mentions(finding.found, {"process 77"});
  remove("/proc/77");
  set("/proc/meminfo", "MemAvailable:     100 kB");
  CHECK_FALSE(measure().read);
}

TEST_CASE_FIXTURE(FakeMachine, "the route to a camera is the most specific one") {
  CHECK(dr::interface_towards(files(), "192.168.1.20").empty());
  set("/proc/net/route",
      "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n"
      "eth0\t00000000\t010200C0\t0003\t0\t0\t0\t00000000\t0\t0\t0\n"
      "fibre0\t0001A8C0\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0");
  CHECK(dr::interface_towards(files(), "192.168.1.20") == "fibre0");
  CHECK(dr::interface_towards(files(), "192.168.2.20") == "eth0");
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing::doctor_tests
