// What is known of a machine, as plain data, and how it is gathered. An empty optional could not be read.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rtc/base/error.hpp"
#include "rtc/base/system_files.hpp"
#include "rtc/realtime/transport/gpu_access.hpp"
#include "rtc/tools/doctor/machine_layout.hpp"

namespace tau0::doctor {

struct IdleState {
  std::string name;
  double wake_us = 0;
};

struct Interrupt {
  unsigned number = 0;
  std::string name;
  Cpus cpus;  ///< That it is delivered to now.
  bool is_movable = true;
};

struct Scheduling {
  std::optional<Cpus> isolated;
  std::optional<Cpus> tickless;
  std::map<unsigned, std::string> governors;   ///< By CPU, as is the next.
  std::map<unsigned, IdleState> deepest_idle;  ///< Of the states that a CPU may enter.
  std::optional<double> real_time_runtime_us;
  std::optional<double> real_time_period_us;
  /// By CPU: the time for which Linux, from 6.12 on, puts a starved task before any real-time one. 0 on older kernels.
  std::map<unsigned, double> fair_server_ns;
  std::optional<double> quota_cpus;
  std::optional<std::vector<Interrupt>> interrupts;
  std::optional<bool> is_virtual;
  std::optional<std::string> running_loop;  ///< The id of a process whose engine may run on our engine's cores.
};

/// What this process may do. A capability lifts its limit to infinity.
struct Permissions {
  std::optional<double> real_time_priority;
  std::optional<double> locked_bytes;
  std::optional<double> socket_buffer_bytes;
};

struct Memory {
  std::optional<double> available_bytes;  ///< With the free huge pages.
  std::optional<double> group_bytes;
  std::optional<double> address_space_bytes;
  std::optional<double> shared_bytes;       ///< Free in /dev/shm.
  std::optional<double> engine_node_bytes;  ///< All that the engine's nodes have.
  std::optional<double> huge_pages;         ///< Of 2 MiB, as is the next.
  std::optional<double> free_huge_pages;
  std::optional<std::string> transparent_huge_pages;
  bool shows_nodes = false;
  std::optional<bool> is_shared_removed;  ///< This user's files in /dev/shm, by systemd-logind at the last logout.

  /// The tightest of the limits that are known.
  [[nodiscard]] double usable_bytes() const;
};

struct Device {
  std::string name;
  std::optional<PciSlot> slot;
  std::optional<double> lanes;
  std::optional<double> most_lanes;
  std::optional<double> bus_bytes_per_s;
  std::optional<bool> is_translated;  ///< By an IOMMU.
};

struct NetworkCard : Device {
  bool is_missing = false;
  std::optional<std::string> state;
  std::optional<double> bits_per_s;
  std::optional<double> mtu;
};

struct Gpu : Device {
  std::string pci_address;
  RemoteWrites writes;
  std::optional<double> free_bytes;
  std::optional<double> peak_bytes_per_s;
};

struct MeasuredRead {
  double bytes = 0;
  double time_us = 0;
  double lost_share = 0;  ///< Of the first thread's time, to other work.
};

struct Facts {
  MachineLayout layout;
  std::vector<unsigned> engine_cpus;  ///< One for each thread; the first polls the cameras.
  Cpus engine_cores;                  ///< Those with their SMT siblings.
  Cpus other_cpus;
  bool is_dedicated = false;
  std::size_t cache_bytes = 0;  ///< Of the engine's cores.
  Scheduling scheduling;
  Permissions permissions;
  Memory memory;
  std::vector<NetworkCard> cards;
  std::optional<Gpu> gpu;
  std::optional<bool> has_peermem;
  std::optional<bool> has_rdma_device;

  // These are not in any file, and so are left to the caller of `read_facts`.
  std::optional<Error> no_gpu;  ///< Why there is no GPU, if one was wanted.
  std::optional<MeasuredRead> read;
  std::optional<Error> no_read;  ///< Why no read was measured.
};

/// Every interface that has a device of its own and is not down.
std::vector<std::string> live_interfaces(const SystemFiles& files);

/// The interface by which the main routing table reaches an IPv4 address, or an empty name.
std::string interface_towards(const SystemFiles& files, const std::string& address);

/// Only reads. The topology must have its devices, and the placement its cores reserved. `gpu` has what CUDA says.
Facts read_facts(const SystemFiles& files, const Topology& topology, const Placement& placement,
                 const std::vector<std::string>& interfaces, std::optional<Gpu> gpu);

/// Sets `facts.read`, or else `facts.no_read`. It takes `bytes`, or as many as are far too many for the caches.
void measure_read(const Placement& placement, double bytes, Facts& facts);

}  // namespace tau0::doctor
