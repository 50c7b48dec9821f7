// Chooses, with hwloc, the cores and the memory for an engine, within the CPUs that this process may use.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

struct hwloc_topology;
struct hwloc_obj;  // NOLINT(readability-identifier-naming)

namespace tau0 {

/// A machine as hwloc sees it: this one, or the one that a synthetic topology or an XML file describes.
class Topology {
 public:
  Topology(const std::string& described, bool with_devices);

  [[nodiscard]] hwloc_topology* get() const noexcept { return handle_.get(); }
  /// By its PCI address or its interface's name. Null if hwloc does not know it.
  [[nodiscard]] hwloc_obj* find_device(const std::string& name) const;
  /// How many levels of the machine two devices have in common; 0 if one is not known.
  [[nodiscard]] unsigned shared_ancestors(const std::string& one, const std::string& other) const;

 private:
  std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)> handle_;
};

/// Devices that the engine should be close to, the more important first.
struct Neighbours {
  std::string gpu_pci_address;
  std::vector<std::string> network_interfaces;
};

class Placement {
 public:
  /// `described` replaces this machine by an hwloc synthetic topology or XML file; then nothing is ever bound.
  explicit Placement(const Neighbours& neighbours = {}, const std::string& described = {});
  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;

  [[nodiscard]] unsigned core_count() const noexcept { return static_cast<unsigned>(cores_.size()); }
  /// A CPU of each core, from the one that the engine wants most.
  [[nodiscard]] std::vector<unsigned> first_cpus() const;
  /// How many of so many cores engines take, unless they are told to take more.
  [[nodiscard]] static unsigned most_threads(unsigned cores) noexcept;
  /// Enough for a matrix of this size, as far as there are cores to spare.
  [[nodiscard]] unsigned default_threads(std::size_t matrix_bytes) const noexcept;

  /// Gives each engine thread a whole core: the nearest first, then the fastest, and among those the last, since the
  /// system's own work gathers on the first. With no core left over, the engine is not dedicated.
  void reserve(unsigned threads);
  /// Gives them these, beside other processes' engines.
  void reserve(std::vector<unsigned> cpus, const std::vector<unsigned>& taken_by_others);
  [[nodiscard]] bool is_dedicated() const noexcept { return !spare_cpus_.empty(); }
  [[nodiscard]] const std::vector<unsigned>& engine_cpus() const noexcept { return engine_cpus_; }
  [[nodiscard]] std::vector<unsigned> other_cpus() const;

  /// The memory nodes nearest to an engine thread.
  [[nodiscard]] std::vector<unsigned> nodes_of(unsigned thread) const;
  /// Moves pages there, as far as the system allows and has room.
  void move_to_engine(unsigned thread, std::span<std::byte> memory) const;

  // These act on the calling thread. They do nothing where the system forbids it.
  void bind_to_engine(unsigned thread) const noexcept { bind(engine_cpus_[thread]); }
  /// Also for the process's other threads, such as a GPU driver's, and for those that it starts later.
  void bind_to_others() const;
  /// Undoes that, so that another placement has the same cores to choose from.
  void unbind() const;
  void bind_to_first_cpu() const noexcept { bind(cores_.back()[0]); }
  /// Its later allocations come from the engine's memory nodes.
  void prefer_engine_memory() const;

 private:
  void bind(unsigned cpu) const noexcept;

  Topology topology_;
  std::vector<std::vector<unsigned>> cores_;  ///< Each core's CPUs; the core that the engine wants most comes first.
  std::vector<unsigned> engine_cpus_;
  std::vector<unsigned> spare_cpus_;  ///< Of the cores that no engine has.
};

}  // namespace tau0
