// Shares a machine's GPUs and cores out among its ranks. Each lists what it can use, the nearest first, and all work
// out the same answer.
#pragma once

#include "rtc/server/ranks/ranks.hpp"
#include "rtc/server/supervisor/placement.hpp"

namespace tau0::cluster {

struct Preference {
  std::string host;
  std::vector<std::string> choices;
  unsigned count = 1;
  bool takes_fair_share = false;  ///< It takes no more than its share of the cores that an engine may have.
};

/// What each gets, in the order of the preferences. If `is_exclusive`, a late one may get less; else the least used is
/// shared.
std::vector<std::vector<std::string>> assign_resources(std::span<const Preference> preferences, bool is_exclusive);

struct VisibleGpu {
  std::string pci_address;
  std::string uuid;
};

/// Those that this process may open, from the driver's files under `root`, since CUDA must not start before one is
/// chosen. `visible` is CUDA_VISIBLE_DEVICES, whose numbers are taken in the order of the bus.
std::vector<VisibleGpu> list_gpus(const std::string& root, const char* visible);
/// The GPUs that share the most with the first card that hwloc knows come first: a switch, a bridge, a socket.
void sort_by_nearness(std::vector<VisibleGpu>& gpus, const Topology& topology, const std::vector<std::string>& cards);

// These are for all ranks together.
/// Leaves this rank one GPU to see, or none if the others have them all. Returns its PCI address, if that is known.
std::string assign_gpu(Ranks& ranks, const std::vector<std::string>& cards, bool wants_one);
/// Reserves cores that no other rank has, as far as there are any.
void assign_cores(Ranks& ranks, Placement& placement, unsigned threads, bool is_default);

}  // namespace tau0::cluster
