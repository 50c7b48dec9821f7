// Whether the engine has its cores to itself.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "rtc/tools/doctor/checks.hpp"

namespace tau0::doctor {
namespace {

constexpr double engine_priority = 40;  // What raise_priority asks for.
constexpr double harmless_wake_us = 10;
constexpr std::size_t most_listed_interrupts = 16;

Cpus all_to_isolate(const Facts& facts) {
  return joined(facts.engine_cores, facts.scheduling.isolated.value_or(Cpus{}));
}

Cpus housekeeping_cpus(const Facts& facts) {
  return without(facts.layout.cpus(), all_to_isolate(facts));
}

std::string isolcpus(const Facts& facts) {
  return "isolcpus=managed_irq,domain," + list_of(all_to_isolate(facts));
}

/// False if the engine's cores cannot be set aside, since the system would have none.
bool cure_at_boot(Finding& finding, const Facts& facts, const std::vector<std::string>& parameters) {
  if (!facts.is_dedicated || housekeeping_cpus(facts).empty()) {
    finding.cures.emplace_back("first leave a core for the rest of the machine");
    return false;
  }
  finding.boot_parameters = parameters;
  finding.cures.push_back(fmt::format("boot with {}", fmt::join(parameters, " ")));
  return true;
}

std::string run_command(const Facts& facts, const Cpus& cpus, std::size_t threads) {
  return fmt::format("taskset -c {} tau0 run CONFIG{}", list_of(cpus),
                     facts.gpu ? "" : fmt::format(" --threads {}", threads));
}

Finding check_placement(const Facts& facts, bool has_config) {
  const Cpus own(facts.engine_cpus.begin(), facts.engine_cpus.end());
  const std::size_t threads = facts.engine_cpus.size();
  Finding finding{"cores", Status::ok,
                  fmt::format("the {} engine takes CPU {} for its {} thread{}", facts.gpu ? "CUDA" : "CPU",
                              list_of(own), threads, threads == 1 ? "" : "s")};
  if (const Cpus siblings = without(facts.engine_cores, own); !siblings.empty())
    finding.found += ", and needs the SMT siblings " + list_of(siblings) + " idle";
  if (!has_config && !facts.gpu) finding.add(Status::ok, "a configuration may call for more, or for other ones");
  if (facts.is_dedicated) return finding.add(Status::ok, "the rest of tau0 runs on CPU " + list_of(facts.other_cpus));
  finding.add(Status::problem, "no core is left for the rest of tau0, so the engine must give way to it");
  if (facts.layout.cores.size() > threads) finding.cures.push_back(run_command(facts, facts.layout.cpus(), threads));
  if (own.size() > 1) finding.cures.push_back(fmt::format("--threads {}", own.size() - 1));
  if (finding.cures.empty()) finding.cures.emplace_back("give the machine or its container a second core");
  return finding;
}

/// A CPU set in which the placement, which takes the last cores, comes upon isolated ones.
struct IsolatedCores {
  Cpus cpus;
  std::size_t threads = 0;  ///< That it has isolated cores for.
  bool is_enough = false;   ///< Then any setting for the engine's present cores would be wasted.
};

/// `keeps_nodes` if a device holds the engine where it is.
IsolatedCores find_isolated_cores(const Facts& facts, bool keeps_nodes) {
  const Cpus isolated = facts.scheduling.isolated.value_or(Cpus{});
  if (without(facts.engine_cores, isolated).empty()) return {};
  const Nodes nodes = keeps_nodes ? facts.layout.nodes_of(facts.engine_cores) : facts.layout.nodes;
  IsolatedCores alternative;
  Cpus below;  // For the rest of tau0.
  for (auto core = facts.layout.cores.rbegin(); core != facts.layout.cores.rend(); ++core) {
    if (!overlap(core->cpus, isolated)) {
      below.insert(core->cpus.begin(), core->cpus.end());
    } else if (!alternative.is_enough && without(core->cpus, isolated).empty() && overlap(core->nodes, nodes)) {
      alternative.cpus.insert(core->cpus.begin(), core->cpus.end());
      alternative.is_enough = ++alternative.threads == facts.engine_cpus.size();
      below.clear();
    }
  }
  if (below.empty()) return {};
  alternative.cpus.merge(below);
  return alternative;
}

Finding check_isolation(const Facts& facts, const IsolatedCores& alternative) {
  const auto& isolated = facts.scheduling.isolated;
  if (!isolated) return {"isolation", Status::unknown, "cannot read /sys/devices/system/cpu/isolated"};
  const Cpus shared = without(facts.engine_cores, *isolated);
  if (shared.empty()) return {"isolation", Status::ok, "CPU " + list_of(facts.engine_cores) + " is isolated"};
  Finding finding{"isolation", Status::advice, "the scheduler may put other work on CPU " + list_of(shared)};
  if (alternative.threads > 0) {
    finding.add(
        Status::advice,
        fmt::format("CPU {} is isolated, {}", list_of(*isolated),
                    alternative.is_enough ? "but the engine would not run there" : "which is enough for fewer threads"),
        run_command(facts, alternative.cpus, alternative.threads) + "   # and run tau0 doctor in the same way");
  }
  if (!alternative.is_enough && cure_at_boot(finding, facts, {isolcpus(facts)})) {
    finding.cures.push_back("then, since no process gets isolated CPUs unasked: " +
                            run_command(facts, joined(facts.engine_cores, facts.other_cpus), facts.engine_cpus.size()));
  }
  return finding;
}

constexpr const char* move_first = "first move the engine to the isolated cores";

Finding check_tick(const Facts& facts, const IsolatedCores& alternative) {
  const auto& tickless = facts.scheduling.tickless;
  const Cpus ticking = without(facts.engine_cores, tickless.value_or(Cpus{}));
  if (ticking.empty()) return {"tick", Status::ok, "the timer tick stops on CPU " + list_of(facts.engine_cores)};
  Finding finding{"tick", Status::advice, "the timer tick interrupts CPU " + list_of(ticking)};
  if (!tickless) {
    finding = {
        "tick", Status::unknown,
        "cannot read /sys/devices/system/cpu/nohz_full; a kernel that lacks it never stops the tick of a busy CPU",
        "use a kernel with CONFIG_NO_HZ_FULL=y"};
  }
  const std::string list = list_of(joined(facts.engine_cores, tickless.value_or(Cpus{})));
  if (alternative.is_enough) {
    finding.cures.emplace_back(move_first);
  } else {
    cure_at_boot(finding, facts, {"nohz_full=" + list, "rcu_nocbs=" + list});
  }
  return finding;
}

Finding check_governor(const Facts& facts) {
  std::map<std::string, Cpus> users;
  for (const unsigned cpu : facts.engine_cores) {
    const auto found = facts.scheduling.governors.find(cpu);
    users[found == facts.scheduling.governors.end() ? "" : found->second].insert(cpu);
  }
  Finding finding{"governor", Status::ok};
  for (const auto& [governor, cpus] : users) {
    if (governor.empty()) {
      finding.add(Status::unknown, "CPU " + list_of(cpus) +
                                       " shows no cpufreq/scaling_governor: the firmware or a host may set its clock");
    } else if (governor == "performance") {
      finding.add(Status::ok, "performance on CPU " + list_of(cpus));
    } else {
      finding.add(Status::advice, fmt::format("{} on CPU {} lets the clock vary", governor, list_of(cpus)),
                  fmt::format("cpupower -c {} frequency-set -g performance", list_of(cpus)));
    }
  }
  return finding;
}

// The engine polls, so its own CPUs never sleep, and their siblings had better. The others take the interrupts.
Finding check_idle_states(const Facts& facts) {
  Cpus unseen;
  Cpus slow;
  IdleState deepest{"none", 0};
  for (const unsigned cpu : facts.other_cpus) {
    const auto found = facts.scheduling.deepest_idle.find(cpu);
    if (found == facts.scheduling.deepest_idle.end()) {
      unseen.insert(cpu);
      continue;
    }
    if (found->second.wake_us > harmless_wake_us) slow.insert(cpu);
    if (found->second.wake_us > deepest.wake_us) deepest = found->second;
  }
  if (!slow.empty()) {
    return {"idle_states", Status::advice,
            fmt::format("CPU {} may sleep in {}, and then takes up to {:.0f} µs to serve a packet's interrupt",
                        list_of(slow), deepest.name, deepest.wake_us),
            fmt::format("cpupower -c {} idle-set -D {:.0f}", list_of(slow), harmless_wake_us + 1)};
  }
  if (!unseen.empty()) return {"idle_states", Status::unknown, "CPU " + list_of(unseen) + " shows no cpuidle states"};
  return {"idle_states", Status::ok,
          fmt::format("CPU {} wakes within {:.0f} µs; the engine polls, and never sleeps", list_of(facts.other_cpus),
                      deepest.wake_us)};
}

void check_fair_server(Finding& finding, const Facts& facts) {
  std::vector<unsigned> served;
  Status status = Status::unknown;
  for (const unsigned cpu : Cpus(facts.engine_cpus.begin(), facts.engine_cpus.end())) {
    const auto found = facts.scheduling.fair_server_ns.find(cpu);
    const bool is_known = found != facts.scheduling.fair_server_ns.end();
    if (is_known && found->second == 0) continue;
    served.push_back(cpu);
    if (is_known) status = Status::advice;
  }
  if (served.empty()) return;
  finding.add(status,
              status == Status::advice
                  ? "the fair server still lets any starved task stop the engine"
                  : "from Linux 6.12 on, the fair server can still stop the engine, and its setting cannot be read",
              fmt::format("for n in {}; do echo 0 > /sys/kernel/debug/sched/fair_server/cpu$n/runtime; done",
                          fmt::join(served, " ")));
}

Finding check_throttling(const Facts& facts) {
  const auto& runtime_us = facts.scheduling.real_time_runtime_us;
  const auto& priority = facts.permissions.real_time_priority;
  Finding finding{"throttling", Status::ok};
  if (!runtime_us) {
    finding.add(Status::unknown, "cannot read /proc/sys/kernel/sched_rt_runtime_us");
  } else if (*runtime_us < 0) {
    finding.add(Status::ok, "sched_rt_runtime_us is -1");
    check_fair_server(finding, facts);
  } else {
    const double period_us = facts.scheduling.real_time_period_us.value_or(0);
    const std::string cause = period_us > *runtime_us
                                  ? fmt::format("a polling real-time thread would be stopped for {:g} ms in every {:g}",
                                                (period_us - *runtime_us) / 1000, period_us / 1000)
                                  : fmt::format("sched_rt_runtime_us is {:.0f} and not -1", *runtime_us);
    finding.add(Status::advice, cause + ", so the engine does without SCHED_FIFO",
                "sysctl kernel.sched_rt_runtime_us=-1");
  }
  if (!priority) {
    finding.add(Status::unknown, "cannot read /proc/self/limits");
  } else if (*priority < engine_priority) {
    finding.add(Status::advice, fmt::format("this user may not take real-time priority {}", engine_priority),
                fmt::format(R"("USER - rtprio {0}" in /etc/security/limits.conf, or LimitRTPRIO={0} in a systemd unit)",
                            engine_priority));
  }
  return finding;
}

Finding check_quota(const Facts& facts) {
  const auto& quota = facts.scheduling.quota_cpus;
  if (!quota) return {"cpu_quota", Status::unknown, "cannot read this process's control group"};
  if (std::isinf(*quota)) return {"cpu_quota", Status::ok, "the control group has none"};
  const auto threads = static_cast<double>(facts.engine_cpus.size());
  const auto cpus = static_cast<double>(facts.engine_cpus.size() + facts.other_cpus.size());
  Finding finding{
      "cpu_quota", Status::ok,
      fmt::format("the control group may use {:g} CPUs' time, and the engine polls on {}", *quota, threads)};
  if (*quota < cpus) {
    finding.add(*quota <= threads ? Status::problem : Status::advice, "the whole loop stops whenever that is spent",
                "remove CPUQuota= from the systemd unit, or --cpus from docker run; limit it by a CPU set instead");
  }
  return finding;
}

Finding check_interrupts(const Facts& facts, const IsolatedCores& alternative) {
  if (!facts.scheduling.interrupts) return {"interrupts", Status::unknown, "cannot read the affinities in /proc/irq"};
  const std::vector<Interrupt>& all = *facts.scheduling.interrupts;
  std::vector<std::string> names;
  std::set<unsigned> movable;
  for (const Interrupt& interrupt : all) {
    if (!overlap(interrupt.cpus, facts.engine_cores)) continue;
    names.push_back(interrupt.name);
    if (interrupt.is_movable) movable.insert(interrupt.number);
  }
  const std::size_t count = names.size();
  Finding finding{
      "interrupts", count == 0 ? Status::ok : Status::advice,
      fmt::format("{} of {} device interrupts go to CPU {}", count, all.size(), list_of(facts.engine_cores))};
  if (count == 0) return finding;
  names.resize(std::min<std::size_t>(count, 4));
  finding.found += fmt::format(" ({}{})", fmt::join(names, ", "), count > names.size() ? ", …" : "");
  if (count > movable.size())
    finding.add(Status::advice,
                fmt::format("{} of them cannot be moved while the machine runs", count - movable.size()));
  const std::string elsewhere = list_of(housekeeping_cpus(facts));
  if (alternative.is_enough) {
    finding.cures.emplace_back(move_first);
  } else if (cure_at_boot(finding, facts, {isolcpus(facts), "irqaffinity=" + elsewhere}) && !movable.empty()) {
    const std::string numbers = movable.size() <= most_listed_interrupts ? fmt::format("{}", fmt::join(movable, " "))
                                                                         : "$(ls /proc/irq | grep '^[0-9]')";
    finding.cures.push_back(
        fmt::format("for n in {}; do echo {} > /proc/irq/$n/smp_affinity_list; done   # with irqbalance stopped",
                    numbers, elsewhere));
  }
  return finding;
}

Finding check_hypervisor(const Facts& facts) {
  const auto& is_virtual = facts.scheduling.is_virtual;
  if (!is_virtual) return {"hypervisor", Status::unknown, "/proc/cpuinfo shows no flags"};
  if (!*is_virtual) return {"hypervisor", Status::ok, "the processor reports none"};
  return {"hypervisor", Status::advice,
          "this is a virtual machine: its host may take a core away at any time, and may hide the real layout",
          "run on bare metal, or pin virtual CPU " + list_of(facts.engine_cores) + " to isolated cores of the host"};
}

}  // namespace

Findings check_cores(const Facts& facts, const std::optional<Requirements>& needs) {
  const IsolatedCores alternative = find_isolated_cores(facts, facts.gpu || (needs && !facts.cards.empty()));
  return {check_placement(facts, needs.has_value()),
          check_isolation(facts, alternative),
          check_tick(facts, alternative),
          check_governor(facts),
          check_idle_states(facts),
          check_throttling(facts),
          check_quota(facts),
          check_interrupts(facts, alternative),
          check_hypervisor(facts)};
}

}  // namespace tau0::doctor
