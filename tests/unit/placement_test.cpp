#include "rtc/server/supervisor/placement.hpp"

#include <fmt/format.h>
#include <hwloc.h>
#include <sched.h>

#include <thread>

#include "kernels/cpu/cpu_engine.hpp"
#include "tests/support/rig.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

using Cpus = std::vector<unsigned>;

/// Two packages of two cores, with a card on the first.
std::string two_package_xml(const std::string& kinds = {}) {
  const auto object = [](const char* type, unsigned index, unsigned cpus, unsigned nodes, const std::string& inside) {
    return fmt::format(R"(<object type="{0}" os_index="{1}" cpuset="{2:#x}" complete_cpuset="{2:#x}" nodeset="{3:#x}" )"
                       R"(complete_nodeset="{3:#x}">{4}</object>)",
                       type, index, cpus, nodes, inside);
  };
  const auto package = [&](unsigned index, const std::string& devices) {
    const unsigned cpus = 3U << (2 * index);
    std::string inside = object("NUMANode", index, cpus, 1U << index, "");
    for (const unsigned cpu : {2 * index, 2 * index + 1}) {
      inside += object("Core", cpu, 1U << cpu, 1U << index, object("PU", cpu, 1U << cpu, 1U << index, ""));
    }
    return object("Package", index, cpus, 1U << index, inside + devices);
  };
  const std::string card =
      R"(<object type="PCIDev" pci_busid="0000:17:00.0" pci_type="0200 [15b3:101b] [15b3:0007] 00">)"
      R"(<object type="OSDev" name="fibre0" osdev_type="2"/></object>)";
  return fmt::format("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<topology version=\"2.0\">{}</topology>\n",
                     object("Machine", 0, 15, 3, package(0, card) + package(1, "")) + kinds);
}

TEST_SUITE_BEGIN("placement");

TEST_CASE("the engine takes whole cores, the last first, and their siblings stay idle") {
  Placement placement({}, "package:2 core:3 pu:2");
  placement.reserve(2);
  CHECK(placement.engine_cpus() == Cpus{10, 8});
  CHECK(placement.other_cpus() == Cpus{0, 1, 2, 3, 4, 5, 6, 7});
  CHECK(placement.is_dedicated());
  CHECK(placement.default_threads(400'000) == 1);
  CHECK(placement.default_threads(200'000'000) == 4);
}

TEST_CASE("with no core to spare the engine is not dedicated") {
  Placement placement({}, "core:2 pu:1");
  CHECK(placement.default_threads(200'000'000) == 1);
  placement.reserve(3);
  CHECK(placement.engine_cpus() == Cpus{1, 0, 1});
  CHECK(placement.other_cpus() == Cpus{0, 1});
  CHECK_FALSE(placement.is_dedicated());
  CHECK(Placement({}, "core:1 pu:1").default_threads(200'000'000) == 1);
}

TEST_CASE("the engine goes near the GPU or the network card") {
  const Scratch scratch;
  const std::string machine = scratch.write("machine.xml", two_package_xml());
  const auto cpus_near = [&](const Neighbours& neighbours) {
    Placement placement(neighbours, machine);
    placement.reserve(3);
    return placement.engine_cpus();
  };
  CHECK(cpus_near({}) == Cpus{3, 2, 1});
  CHECK(cpus_near({.gpu_pci_address = "0000:17:00.0"}) == Cpus{1, 0, 3});
  CHECK(cpus_near({.network_interfaces = {"unknown", "fibre0"}}) == Cpus{1, 0, 3});
}

TEST_CASE("the engine takes performance cores before efficiency cores, though those are listed last") {
  if (HWLOC_API_VERSION < 0x20400) return skip("this hwloc is older than 2.4, and knows no kinds of core");
  const Scratch scratch;
  const auto order = [&](unsigned fast, const char* property, const Neighbours& neighbours = {}) {
    const auto kind = [&](unsigned cpus, unsigned value) {
      return fmt::format(R"(<cpukind cpuset="{:#x}"><info name="{}" value="{}"/></cpukind>)", cpus, property, value);
    };
    const std::string machine = two_package_xml(kind(fast, 5200) + kind(15 & ~fast, 3900));
    return Placement(neighbours, scratch.write("machine.xml", machine)).first_cpus();
  };
  CHECK(order(0b0011, "FrequencyMaxMHz") == Cpus{1, 0, 3, 2});
  CHECK(order(0b0101, "FrequencyMaxMHz") == Cpus{2, 0, 3, 1});
  CHECK(order(0b0101, "FrequencyMaxMHz", {.network_interfaces = {"fibre0"}}) == Cpus{0, 1, 2, 3});
  CHECK(order(0b0011, "NothingToRankBy") == Cpus{3, 2, 1, 0});
}

TEST_CASE("a thread is really pinned, and a placement keeps within the CPUs that it was given") {
  Placement placement;
  placement.reserve(1);
  int cpu = -1;
  unsigned cores_seen = 0;
  std::thread([&] {
    placement.bind_to_engine(0);
    cpu = sched_getcpu();
    cores_seen = Placement().core_count();
  }).join();
  CHECK(cpu == static_cast<int>(placement.engine_cpus()[0]));
  CHECK(cores_seen == 1);
}

TEST_CASE("each thread's share of the matrix is sent to that thread's own node") {
  Placement placement({}, "package:2 numa:1 core:2 pu:1");
  placement.reserve(3);
  CHECK(placement.nodes_of(0) == std::vector{1U});
  CHECK(placement.nodes_of(2) == std::vector{0U});

  Random random(1);
  const System system = make_system({slopes_sensor(40)}, {16 * 7});
  LocalSource source(system.sensors[0], 1000);
  Recorder recorder;
  Wiring wiring(system, {&source}, {}, recorder);
  const auto engine = make_cpu_engine(system, 3);
  engine->stage(random_parameters(system, random));
  std::vector<std::size_t> bytes(3);
  engine->start(wiring, {.bind_memory = [&](unsigned thread, std::span<std::byte> memory) {
                  bytes.at(thread) += memory.size();
                }});
  engine->stage(random_parameters(system, random));
  constexpr std::size_t panel_in_both_banks = std::size_t{2} * 16 * 40 * 4;
  CHECK(bytes == std::vector{2 * panel_in_both_banks, 2 * panel_in_both_banks, 3 * panel_in_both_banks});
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
