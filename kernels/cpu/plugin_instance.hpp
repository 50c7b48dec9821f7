// One plug-in as the CPU engine runs it: its instance, two banks of its parameters, and room for its results. It writes
// nowhere else, and an inaccessible page follows that room. Real-time, but for the constructor and `fill`.
#pragma once

#include <array>

#include "kernels/cpu/prefetcher.hpp"
#include "rtc/model/packed/band_plan.hpp"
#include "rtc/model/parameters.hpp"
#include "rtc/model/tau0_plugin.h"
#include "rtc/realtime/stages/workspace.hpp"

namespace tau0::cpu {

class PluginInstance {
 public:
  /// The system must outlive it. Throws InputError if the plug-in refuses.
  PluginInstance(const System& system, const BandPlan& plan, std::size_t index);
  PluginInstance(const PluginInstance&) = delete;
  PluginInstance& operator=(const PluginInstance&) = delete;
  ~PluginInstance();

  void fill(std::uint32_t bank, const Parameters& parameters);
  void adopt(std::uint32_t bank) noexcept { bank_ = &banks_[bank]; }

  [[nodiscard]] std::optional<std::size_t> sensor() const noexcept { return plugin_.sensor; }
  /// Whether it has failed in the frame in hand, or taken longer than its deadline.
  [[nodiscard]] bool has_failed() const noexcept { return has_failed_; }
  void end_frame() noexcept {
    has_failed_ = false;
    spent_ns_ = 0;
  }

  /// As `Routines::measure`, for a whole band.
  void measure(std::uint32_t frame, const Band& band, const BandWork& work) noexcept;

  /// To be filled before `filter`; empty if the plug-in does not need them. As the command ring has them.
  [[nodiscard]] std::span<float> slopes_and_fluxes() noexcept { return slopes_; }
  /// Adds what `filter` uses beside the law's own arrays.
  void prefetch(Prefetcher& prefetcher) const noexcept;
  /// From the law's correction and state to its replacement.
  void filter(std::uint32_t frame, const LawWork& law) noexcept;
  void advance(const float* state) noexcept;

 private:
  struct Bank {
    std::vector<PluginValue> owned;
    std::vector<tau0_value> values;
    std::vector<float> gain;
    std::vector<float> retention;
  };

  /// Row number `row` of the results, which are NaN until the plug-in writes them.
  std::span<float> blank_results(std::size_t row, std::size_t count) noexcept;
  template <class Function, class Work>
  void call(Function* function, const Work& work) noexcept;

  const System& system_;
  const BandPlan& plan_;
  const Plugin& plugin_;
  std::size_t index_;
  tau0_setup setup_{};
  std::vector<std::uint32_t> subapertures_;  ///< For each of the plan's: its place in slope order.
  std::vector<float> slopes_;
  std::size_t row_floats_;
  Pages results_;
  std::array<Bank, 2> banks_;
  const Bank* bank_ = nullptr;
  tau0_filter_work filter_work_{};
  void* instance_ = nullptr;
  std::int64_t spent_ns_ = 0;
  bool has_failed_ = false;
};

}  // namespace tau0::cpu
