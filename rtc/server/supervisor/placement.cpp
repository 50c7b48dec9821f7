#include "rtc/server/supervisor/placement.hpp"

#include <hwloc.h>

#include <algorithm>

#include "rtc/base/device_code.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"

namespace tau0 {
namespace {

constexpr std::size_t matrix_bytes_per_thread = std::size_t{4} << 20;

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap bitmap_of(std::span<const unsigned> cpus) {
  Bitmap set(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  for (const unsigned cpu : cpus) hwloc_bitmap_set(set.get(), cpu);
  return set;
}

std::vector<unsigned> members_of(hwloc_const_bitmap_t set) {
  std::vector<unsigned> members;
  for (int member = -1; (member = hwloc_bitmap_next(set, member)) >= 0;)
    members.push_back(static_cast<unsigned>(member));
  return members;
}

Bitmap nodes_near(const Topology& topology, std::span<const unsigned> cpus) {
  Bitmap nodes = bitmap_of({});
  hwloc_cpuset_to_nodeset(topology.get(), bitmap_of(cpus).get(), nodes.get());
  return nodes;
}

/// The CPUs closest to the first neighbour that hwloc knows; or all.
hwloc_const_cpuset_t cpus_near(const Topology& topology, const Neighbours& neighbours) {
  hwloc_obj_t device = topology.find_device(neighbours.gpu_pci_address);
  for (const std::string& name : neighbours.network_interfaces) {
    if (device == nullptr) device = topology.find_device(name);
  }
  const hwloc_obj* near = device != nullptr ? hwloc_get_non_io_ancestor_obj(topology.get(), device) : nullptr;
  return near != nullptr ? near->cpuset : hwloc_topology_get_topology_cpuset(topology.get());
}

/// Higher for a faster kind of core. It is the same for all where hwloc knows of no kinds, or cannot rank them.
int speed_rank([[maybe_unused]] const Topology& topology, [[maybe_unused]] std::span<const unsigned> core) {
  int rank = -1;
#if HWLOC_API_VERSION >= 0x20400
  if (const int kind = hwloc_cpukinds_get_by_cpuset(topology.get(), bitmap_of(core.first(1)).get(), 0); kind >= 0)
    hwloc_cpukinds_get_info(topology.get(), static_cast<unsigned>(kind), nullptr, &rank, nullptr, nullptr, 0);
#endif
  return rank;
}

}  // namespace

Topology::Topology(const std::string& described, bool with_devices) : handle_(nullptr, hwloc_topology_destroy) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) throw Error("hwloc could not start");
  handle_.reset(topology);
  if (described.ends_with(".xml")) {
    hwloc_topology_set_xml(topology, described.c_str());
  } else if (!described.empty()) {
    hwloc_topology_set_synthetic(topology, described.c_str());
  }
  if (with_devices) hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  // Linux itself tells where a device sits. These would each start a vendor's runtime, or call on a display;
  // and "pci", which comes with Open MPI's packages, leaks.
  for (const char* component : {"opencl", "gl", "cuda", "nvml", "rsmi", "levelzero", "x86", "pci"}) {
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  if (hwloc_topology_load(topology) != 0) throw Error("hwloc could not read this machine's layout");
}

hwloc_obj* Topology::find_device(const std::string& name) const {
  for (hwloc_obj_t found = nullptr; (found = hwloc_get_next_osdev(get(), found)) != nullptr;) {
    if (found->name != nullptr && name == found->name) return found;
  }
  return hwloc_get_pcidev_by_busidstring(get(), name.c_str());
}

unsigned Topology::shared_ancestors(const std::string& one, const std::string& other) const {
  unsigned count = 0;
  for (const hwloc_obj* above = find_device(one); above != nullptr; above = above->parent) {
    for (const hwloc_obj* too = find_device(other); too != nullptr; too = too->parent) count += above == too ? 1 : 0;
  }
  return count;
}

Placement::Placement(const Neighbours& neighbours, const std::string& described)
    : topology_(described, !neighbours.gpu_pci_address.empty() || !neighbours.network_interfaces.empty()) {
  hwloc_topology_t topology = topology_.get();
  const Bitmap allowed = bitmap_of({});
  if (hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_THREAD) != 0) hwloc_bitmap_fill(allowed.get());
  const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
  for (hwloc_obj_t core = nullptr; (core = hwloc_get_next_obj_by_depth(topology, depth, core)) != nullptr;) {
    std::vector<unsigned> cpus = members_of(core->cpuset);
    std::erase_if(cpus, [&](unsigned cpu) { return hwloc_bitmap_isset(allowed.get(), cpu) == 0; });
    if (!cpus.empty()) cores_.insert(cores_.begin(), cpus);
  }
  if (cores_.empty()) throw Error("hwloc finds no core that this process may use");
  hwloc_const_cpuset_t near = cpus_near(topology_, neighbours);
  std::ranges::stable_sort(cores_, std::greater(), [&](const std::vector<unsigned>& cpus) {
    return std::pair(hwloc_bitmap_isset(near, cpus[0]) != 0, speed_rank(topology_, cpus));
  });
  reserve(0);
}

std::vector<unsigned> Placement::first_cpus() const {
  return mapped(cores_, [](const auto& core) { return core[0]; });
}

// One core stays for the supervisor and the system; on a larger machine, one more for a camera's process.
unsigned Placement::most_threads(unsigned cores) noexcept {
  return cores > 3 ? cores - 2 : std::max(cores, 2U) - 1;
}

unsigned Placement::default_threads(std::size_t matrix_bytes) const noexcept {
  return static_cast<unsigned>(
      std::clamp<std::size_t>(divide_up(matrix_bytes, matrix_bytes_per_thread), 1, most_threads(core_count())));
}

void Placement::reserve(unsigned threads) {
  std::vector<unsigned> cpus(threads);
  for (unsigned thread = 0; thread < threads; ++thread) cpus[thread] = cores_[thread % cores_.size()][0];
  reserve(std::move(cpus), {});
}

void Placement::reserve(std::vector<unsigned> cpus, const std::vector<unsigned>& taken_by_others) {
  engine_cpus_ = std::move(cpus);
  spare_cpus_.clear();
  const auto is_taken = [&](unsigned cpu) {
    return std::ranges::count(engine_cpus_, cpu) + std::ranges::count(taken_by_others, cpu) > 0;
  };
  for (const std::vector<unsigned>& core : cores_) {
    if (std::ranges::none_of(core, is_taken)) spare_cpus_.insert(spare_cpus_.end(), core.begin(), core.end());
  }
}

std::vector<unsigned> Placement::other_cpus() const {
  std::vector<unsigned> cpus = spare_cpus_;
  for (std::size_t core = 0; !is_dedicated() && core < cores_.size(); ++core)
    cpus.insert(cpus.end(), cores_[core].begin(), cores_[core].end());
  std::sort(cpus.begin(), cpus.end());
  return cpus;
}

std::vector<unsigned> Placement::nodes_of(unsigned thread) const {
  return members_of(nodes_near(topology_, {&engine_cpus_.at(thread), 1}).get());
}

void Placement::move_to_engine(unsigned thread, std::span<std::byte> memory) const {
  if (hwloc_get_nbobjs_by_type(topology_.get(), HWLOC_OBJ_NUMANODE) < 2) return;
  hwloc_set_area_membind(topology_.get(), memory.data(), memory.size(), bitmap_of(nodes_of(thread)).get(),
                         HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_MIGRATE | HWLOC_MEMBIND_BYNODESET);
}

void Placement::bind(unsigned cpu) const noexcept {
  hwloc_set_cpubind(topology_.get(), bitmap_of({&cpu, 1}).get(), HWLOC_CPUBIND_THREAD);
}

void Placement::bind_to_others() const {
  hwloc_set_cpubind(topology_.get(), bitmap_of(other_cpus()).get(), HWLOC_CPUBIND_PROCESS);
}

void Placement::unbind() const {
  std::vector<unsigned> cpus;
  for (const std::vector<unsigned>& core : cores_) cpus.insert(cpus.end(), core.begin(), core.end());
  hwloc_set_cpubind(topology_.get(), bitmap_of(cpus).get(), HWLOC_CPUBIND_PROCESS);
}

void Placement::prefer_engine_memory() const {
  const Bitmap nodes = nodes_near(topology_, engine_cpus_);
  // Without the strict flag this is a preference, so a full node is no failure.
  const auto policy = hwloc_bitmap_weight(nodes.get()) > 1 ? HWLOC_MEMBIND_INTERLEAVE : HWLOC_MEMBIND_BIND;
  hwloc_set_membind(topology_.get(), nodes.get(), policy, HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET);
}

}  // namespace tau0
