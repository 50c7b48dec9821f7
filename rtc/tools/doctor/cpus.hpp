// Sets of CPUs or of memory nodes, and the lists in which Linux writes them, such as "0-3,8".
#pragma once

#include <optional>
#include <set>
#include <string>

struct hwloc_bitmap_s;

namespace tau0::doctor {

using Cpus = std::set<unsigned>;
using Nodes = std::set<unsigned>;

/// Nothing if it is no such list.
std::optional<Cpus> parse_list(const std::string& text);
std::string list_of(const Cpus& cpus);
Cpus members_of(const hwloc_bitmap_s* bitmap);

Cpus joined(Cpus cpus, const Cpus& more);
Cpus without(Cpus cpus, const Cpus& others);
bool overlap(const Cpus& some, const Cpus& others);

}  // namespace tau0::doctor
