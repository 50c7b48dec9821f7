// Whether there is enough memory, and of the right kinds.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rtc/tools/doctor/checks.hpp"

namespace tau0::doctor {
namespace {

constexpr double huge_page_bytes = 2 << 20;
constexpr double least_socket_bytes = 4 << 20;  // A socket source asks for this, or for four frames.

Finding check_memlock(const Facts& facts, const std::optional<Requirements>& needs) {
  const auto& limit = facts.permissions.locked_bytes;
  if (!limit) return {"memlock", Status::unknown, "cannot read /proc/self/limits"};
  if (std::isinf(*limit)) return {"memlock", Status::ok, "this user may lock any amount of memory"};
  // mlockall counts the whole address space, so no finite limit is sure to do.
  Finding finding{
      "memlock", Status::advice,
      fmt::format("this user may lock only {}, so the loop's pages may be paged out", bytes_text(*limit)),
      R"("USER - memlock unlimited" in /etc/security/limits.conf, or LimitMEMLOCK=infinity in a systemd unit)"};
  if (const double rings = needs ? needs->ring_bytes(Scheme::rdma) : 0; rings > *limit) {
    finding.add(facts.gpu ? Status::advice : Status::problem,
                "rdma:// must lock " + bytes_text(rings) + " to receive into host memory");
  }
  return finding;
}

Finding check_huge_pages(const Facts& facts, const std::optional<Requirements>& needs) {
  const Memory& memory = facts.memory;
  // Each thread's share of both banks ends in a page of its own.
  const double bytes = needs ? needs->host_bytes + (facts.gpu ? -needs->matrix_bytes : needs->matrix_bytes) : 0;
  const double needed = std::ceil(bytes / huge_page_bytes) + 2 * static_cast<double>(facts.engine_cpus.size());
  const double unused = memory.free_huge_pages.value_or(0);
  Finding finding{"huge_pages", Status::ok};
  if (memory.free_huge_pages) finding.add(Status::ok, fmt::format("{:.0f} reserved pages of 2 MiB are free", unused));
  if (unused >= needed) return finding;
  const auto& mode = memory.transparent_huge_pages;
  if (mode && *mode != "never") return finding.add(Status::ok, "tau0 gets transparent ones, which are set to " + *mode);
  if (!mode) {
    finding.add(Status::unknown, "cannot read /sys/kernel/mm/transparent_hugepage/enabled");
  } else {
    finding.add(Status::advice, "transparent ones are off, so the matrix and the rings lie on small pages",
                "echo madvise > /sys/kernel/mm/transparent_hugepage/enabled");
  }
  if (needs && bytes < memory.usable_bytes())
    finding.cures.push_back(
        fmt::format("sysctl vm.nr_hugepages={:.0f}", memory.huge_pages.value_or(0) - unused + needed));
  return finding;
}

Finding check_socket_buffers(const Facts& facts, const std::optional<Requirements>& needs) {
  double frame = 0;
  for (const Camera& camera : needs ? needs->cameras : std::vector<Camera>{})
    frame = std::max(frame, camera.uses_socket() ? camera.frame_bytes : 0);
  if (needs && frame == 0) return {"socket_buffers", Status::ok, "no camera uses a socket"};
  const auto& limit = facts.permissions.socket_buffer_bytes;
  const double wanted = std::max(4 * frame, least_socket_bytes);
  const std::string cure = fmt::format("sysctl net.core.rmem_max={:.0f}", wanted);
  if (!limit) return {"socket_buffers", Status::unknown, "cannot read /proc/sys/net/core/rmem_max", cure};
  if (std::isinf(*limit)) {
    return {"socket_buffers", Status::ok,
            "with CAP_NET_ADMIN, this user gets the " + bytes_text(wanted) + " that tau0 asks for"};
  }
  Finding finding{"socket_buffers", Status::ok, "net.core.rmem_max allows " + bytes_text(*limit)};
  finding.found += needs ? fmt::format(", which is {:.1f} frames of {}", *limit / frame, bytes_text(frame))
                         : ", which is four frames of " + bytes_text(*limit / 4);
  if (*limit < wanted)
    finding.add(*limit < 2 * frame ? Status::problem : Status::advice, "tau0 asks for " + bytes_text(wanted), cure);
  finding.figures = {{Basis::stated, "limit_bytes", *limit}, {Basis::stated, "wanted_bytes", wanted}};
  return finding;
}

/// `holder` is what follows "is available".
void check_limit(Finding& finding, const Requirements& needs, std::optional<double> limit, const std::string& holder,
                 const std::string& cure) {
  if (!limit) {
    finding.add(Status::unknown, "cannot read what is available " + holder);
  } else if (*limit < needs.swap_bytes) {
    finding.add(*limit < needs.host_bytes ? Status::problem : Status::advice,
                fmt::format("only {} is available {}", bytes_text(*limit), holder), cure);
  }
}

void offer_half_precision(Finding& finding, const Requirements& needs, double saved_bytes) {
  if (finding.status == Status::problem && needs.precision == Precision::f32)
    finding.cures.push_back(R"("precision": "f16" saves )" + bytes_text(saved_bytes));
}

Finding check_host_memory(const Facts& facts, const Requirements& needs) {
  const Memory& memory = facts.memory;
  Finding finding{"memory", Status::ok,
                  fmt::format("modelled: the loop needs {}, and up to {} with --control and a new matrix",
                              bytes_text(needs.host_bytes), bytes_text(needs.swap_bytes))};
  const double megabytes = std::ceil(needs.swap_bytes / 1e6);
  check_limit(finding, needs, memory.available_bytes, "on the machine",
              "free or add " + bytes_text(needs.swap_bytes - memory.available_bytes.value_or(0)));
  check_limit(finding, needs, memory.group_bytes, "to the control group",
              fmt::format("MemoryMax={0:.0f}M in the systemd unit, or docker run --memory {0:.0f}m", megabytes));
  check_limit(finding, needs, memory.address_space_bytes, "as address space", "ulimit -v unlimited");
  if (finding.status == Status::ok) finding.add(Status::ok, bytes_text(memory.usable_bytes()) + " is available");
  offer_half_precision(finding, needs, needs.matrix_bytes / 2);
  if (!facts.gpu && finding.status != Status::problem &&
      memory.engine_node_bytes.value_or(HUGE_VAL) < needs.host_bytes) {
    const std::string nodes = list_of(facts.layout.nodes_of(facts.engine_cores));
    finding.add(Status::advice,
                fmt::format("node {} has only {}, so a part lies far from the engine", nodes,
                            bytes_text(*memory.engine_node_bytes)),
                "add memory to node " + nodes + ", or spread the engine over more nodes with --threads");
  }
  finding.figures = {{Basis::modelled, "needed_bytes", needs.host_bytes},
                     {Basis::modelled, "needed_for_swaps_bytes", needs.swap_bytes}};
  if (memory.available_bytes) finding.figures.push_back({Basis::stated, "available_bytes", memory.usable_bytes()});
  return finding;
}

Finding check_gpu_memory(const Gpu& gpu, const Requirements& needs) {
  Finding finding{"gpu_memory", Status::ok,
                  "modelled: two matrices, the tables and the rings need " + bytes_text(needs.gpu_bytes)};
  finding.figures = {{Basis::modelled, "needed_bytes", needs.gpu_bytes}};
  if (!gpu.free_bytes) return finding.add(Status::unknown, gpu.name + " does not say how much it has free");
  const bool fits = needs.gpu_bytes <= *gpu.free_bytes;
  finding.add(fits ? Status::ok : Status::problem, fmt::format("{} has {} free", gpu.name, bytes_text(*gpu.free_bytes)),
              fits ? "" : "end what nvidia-smi shows on it, or pick a larger GPU with CUDA_VISIBLE_DEVICES");
  offer_half_precision(finding, needs, needs.matrix_bytes);
  finding.figures.push_back({Basis::stated, "available_bytes", *gpu.free_bytes});
  return finding;
}

Finding check_shared_memory(const Facts& facts, double needed) {
  const auto& room = facts.memory.shared_bytes;
  if (!room) return {"shared_memory", Status::unknown, "cannot look at /dev/shm"};
  const bool fits = needed <= *room;
  return {"shared_memory", fits ? Status::ok : Status::problem,
          fmt::format("the cameras' rings need {}, and /dev/shm has {} free", bytes_text(needed), bytes_text(*room)),
          fits ? ""
               : fmt::format("mount -o remount,size={0:.0f}m /dev/shm, or docker run --shm-size {0:.0f}m",
                             std::ceil(2 * needed / 1e6))};
}

Finding check_logout(const Facts& facts) {
  const auto& is_removed = facts.memory.is_shared_removed;
  if (!is_removed) return {"logout", Status::unknown, "cannot see whether systemd-logind looks after /dev/shm"};
  if (!*is_removed) return {"logout", Status::ok, "this user's shm:// names outlast a logout"};
  return {"logout", Status::advice,
          "systemd-logind removes this user's shm:// names at the last logout, and a camera or mirror that starts "
          "after that cannot find the loop",
          "loginctl enable-linger, or RemoveIPC=no in /etc/systemd/logind.conf, or run as a system user"};
}

}  // namespace

Findings check_memory(const Facts& facts, const std::optional<Requirements>& needs) {
  Findings findings{check_memlock(facts, needs), check_huge_pages(facts, needs), check_socket_buffers(facts, needs)};
  if (!needs) return findings;
  findings.push_back(check_host_memory(facts, *needs));
  if (facts.gpu) findings.push_back(check_gpu_memory(*facts.gpu, *needs));
  const double rings = needs->ring_bytes(Scheme::shm);
  if (rings > 0) findings.push_back(check_shared_memory(facts, rings));
  if (rings > 0 || needs->has_shm_sink) findings.push_back(check_logout(facts));
  return findings;
}

}  // namespace tau0::doctor
