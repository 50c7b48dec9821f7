#include "rtc/server/ranks/resource_assignment.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "tests/support/scratch.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

using Choices = std::vector<std::string>;

Choices uuids_of(const std::vector<cluster::VisibleGpu>& gpus) {
  Choices uuids(gpus.size());
  std::ranges::transform(gpus, uuids.begin(), &cluster::VisibleGpu::uuid);
  return uuids;
}

/// One socket with two switches, each with a card and a GPU.
std::string two_switch_xml() {
  const auto device = [](unsigned bus, unsigned number, const std::string& inside) {
    return fmt::format(
        R"(<object type="PCIDev" pci_busid="0000:{:02x}:0{}.0" pci_type="0200 [15b3:101b] [15b3:0007] 00">{}</object>)",
        bus, number, inside);
  };
  const auto bridge = [&](unsigned bus) {
    return fmt::format(
        R"(<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[{0:02x}-{0:02x}]">{1}{2}</object>)", bus,
        device(bus, 0, fmt::format(R"(<object type="OSDev" name="fibre{}" osdev_type="2"/>)", bus)),
        device(bus, 1, ""));
  };
  const char* sets = R"(os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1")";
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>{3}<topology version="2.0"><object type="Machine" {0}>)"
                     R"(<object type="NUMANode" {0}/><object type="PU" {0}/>{1}{2}</object></topology>{3})",
                     sets, bridge(1), bridge(2), "\n");
}

TEST_SUITE_BEGIN("resource_assignment");

TEST_CASE("each rank gets the nearest GPU that is free, and none is shared") {
  const Scratch scratch;
  std::filesystem::create_directories(scratch / "dev");
  for (const int bus : {2, 0, 1}) {
    const std::string folder = fmt::format("proc/driver/nvidia/gpus/0000:0{}:01.0", bus);
    std::filesystem::create_directories(scratch / folder);
    scratch.write(folder + "/information",
                  fmt::format("Model: \t\t H100\nGPU UUID: \t GPU-{0}a\nDevice Minor: \t {0}\n", bus));
    if (bus > 0) scratch.write(fmt::format("dev/nvidia{}", bus), "");  // The first is another job's.
  }
  const std::string folder = scratch / "";
  CHECK(uuids_of(cluster::list_gpus(folder, nullptr)) == Choices{"GPU-1a", "GPU-2a"});
  CHECK(uuids_of(cluster::list_gpus(folder, "1")) == Choices{"GPU-2a"});
  CHECK(uuids_of(cluster::list_gpus(folder, "GPU-2,0")) == Choices{"GPU-2a", "GPU-1a"});
  CHECK(cluster::list_gpus(folder, "").empty());
  CHECK(cluster::list_gpus(scratch / "no-driver", nullptr).empty());

  const Topology topology(scratch.write("machine.xml", two_switch_xml()), true);
  std::vector<cluster::Preference> preferences;
  for (const char* card : {"fibre2", "fibre1", "fibre2"}) {
    auto gpus = cluster::list_gpus(folder, nullptr);
    cluster::sort_by_nearness(gpus, topology, {"unknown", card});
    preferences.push_back(cluster::Preference{"one", uuids_of(gpus)});
  }
  preferences.push_back(cluster::Preference{"other", preferences[0].choices});
  CHECK(cluster::assign_resources(preferences, true) == std::vector<Choices>{{"GPU-2a"}, {"GPU-1a"}, {}, {"GPU-2a"}});
}

TEST_CASE("ranks share a machine's cores out, each from its own end, and leave some over") {
  const Choices left{"0", "1", "2", "3", "4", "5", "6", "7"};
  const Choices right(left.rbegin(), left.rend());
  std::vector<cluster::Preference> preferences{cluster::Preference{"one", left, 6, true},
                                               cluster::Preference{"one", right, 6, true},
                                               cluster::Preference{"other", left, 6, true}};
  CHECK(cluster::assign_resources(preferences, false) ==
        std::vector<Choices>{{"0", "1", "2"}, {"7", "6", "5"}, {"0", "1", "2", "3", "4", "5"}});
  preferences.assign(3, cluster::Preference{"one", {"1", "0"}, 1, true});
  CHECK(cluster::assign_resources(preferences, false) == std::vector<Choices>{{"1"}, {"0"}, {"1"}});

  Placement placement({}, "core:4 pu:2");
  placement.reserve({6}, {4, 3});
  CHECK(placement.other_cpus() == std::vector<unsigned>{0, 1});
  placement.reserve({6, 0}, {4, 3});
  CHECK_FALSE(placement.is_dedicated());
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
