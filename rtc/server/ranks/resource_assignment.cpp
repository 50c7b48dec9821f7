#include "rtc/server/ranks/resource_assignment.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

namespace tau0::cluster {
namespace {

unsigned count_for(const Preference& preference, std::span<const Preference> all) {
  if (!preference.takes_fair_share) return preference.count;
  const auto sharers = std::ranges::count_if(all, [&](const Preference& other) {
    return other.host == preference.host &&
           std::ranges::find_first_of(other.choices, preference.choices) != other.choices.end();
  });
  const unsigned usable = Placement::most_threads(static_cast<unsigned>(preference.choices.size()));
  return std::clamp(usable / static_cast<unsigned>(sharers), 1U, preference.count);
}

std::vector<Preference> gather_preferences(Ranks& ranks, const Preference& own) {
  std::vector<Preference> preferences;
  for (Message& message :
       ranks.gather(Message::of(MessageType::set_up, own.choices, own.count, own.takes_fair_share))) {
    Preference& preference =
        preferences.emplace_back(Preference{ranks.host_of(static_cast<unsigned>(preferences.size()))});
    message.read(preference.choices, preference.count, preference.takes_fair_share);
  }
  return preferences;
}

std::string value_in(const std::filesystem::path& information, const std::string& label) {
  std::ifstream file(information);
  std::string value;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(label)) std::istringstream(line.substr(label.size())) >> value;
  }
  return value;
}

}  // namespace

std::vector<std::vector<std::string>> assign_resources(std::span<const Preference> preferences, bool is_exclusive) {
  std::map<std::pair<std::string, std::string>, unsigned> users;
  std::vector<std::vector<std::string>> assigned;
  for (const Preference& preference : preferences) {
    std::vector<std::string>& own_share = assigned.emplace_back();
    const auto users_of = [&](const std::string& choice) -> unsigned& { return users[{preference.host, choice}]; };
    for (unsigned left = preference.choices.empty() ? 0 : count_for(preference, preferences); left > 0; --left) {
      const std::string& choice = *std::ranges::min_element(preference.choices, {}, users_of);
      if (is_exclusive && users_of(choice) > 0) break;
      ++users_of(choice);
      own_share.push_back(choice);
    }
  }
  return assigned;
}

std::vector<VisibleGpu> list_gpus(const std::string& root, const char* visible) {
  std::vector<VisibleGpu> all;
  std::error_code no_driver;
  for (const auto& entry : std::filesystem::directory_iterator(root + "/proc/driver/nvidia/gpus", no_driver)) {
    const std::filesystem::path information = entry.path() / "information";
    // A batch system leaves a job only some of the devices, and numbers those from 0.
    if (!std::ifstream(root + "/dev/nvidia" + value_in(information, "Device Minor:"))) continue;
    VisibleGpu gpu{entry.path().filename().string(), value_in(information, "GPU UUID:")};
    if (gpu.uuid.starts_with("GPU-") && gpu.uuid.find('?') == std::string::npos) all.push_back(std::move(gpu));
  }
  std::ranges::sort(all, {}, &VisibleGpu::pci_address);
  if (visible == nullptr) return all;
  std::vector<VisibleGpu> gpus;
  std::istringstream names(visible);
  for (std::string name; std::getline(names, name, ',');) {
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (name == std::to_string(i) || (name.starts_with("GPU-") && all[i].uuid.starts_with(name)))
        gpus.push_back(all[i]);
    }
  }
  return gpus;
}

void sort_by_nearness(std::vector<VisibleGpu>& gpus, const Topology& topology, const std::vector<std::string>& cards) {
  const auto card = std::ranges::find_if(cards, [&](const std::string& name) { return topology.find_device(name); });
  if (card == cards.end()) return;
  std::ranges::stable_sort(gpus, std::greater(),
                           [&](const VisibleGpu& gpu) { return topology.shared_ancestors(*card, gpu.pci_address); });
}

// NOLINTBEGIN(concurrency-mt-unsafe): CUDA has not started, and no other thread reads a variable.
std::string assign_gpu(Ranks& ranks, const std::vector<std::string>& cards, bool wants_one) {
  std::vector<VisibleGpu> gpus;
  if (wants_one) gpus = list_gpus("", std::getenv("CUDA_VISIBLE_DEVICES"));
  if (gpus.size() > 1) sort_by_nearness(gpus, Topology({}, true), cards);
  Preference own;
  for (const VisibleGpu& gpu : gpus) own.choices.push_back(gpu.uuid);
  const std::vector<std::string> own_share = assign_resources(gather_preferences(ranks, own), true).at(ranks.rank());
  if (!gpus.empty()) setenv("CUDA_VISIBLE_DEVICES", own_share.empty() ? "" : own_share[0].c_str(), 1);
  return own_share.empty() ? std::string() : std::ranges::find(gpus, own_share[0], &VisibleGpu::uuid)->pci_address;
}
// NOLINTEND(concurrency-mt-unsafe)

void assign_cores(Ranks& ranks, Placement& placement, unsigned threads, bool is_default) {
  Preference own{.count = threads, .takes_fair_share = is_default};
  for (const unsigned cpu : placement.first_cpus()) own.choices.push_back(std::to_string(cpu));
  const auto assigned = assign_resources(gather_preferences(ranks, own), false);
  std::vector<unsigned> mine;
  std::vector<unsigned> others;
  for (unsigned rank = 0; rank < assigned.size(); ++rank) {
    if (ranks.host_of(rank) != ranks.host_of(ranks.rank())) continue;
    for (const std::string& cpu : assigned[rank])
      (rank == ranks.rank() ? mine : others).push_back(static_cast<unsigned>(std::stoul(cpu)));
  }
  placement.reserve(mine, others);
}

}  // namespace tau0::cluster
