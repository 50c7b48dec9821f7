// The CPU engine's frame processor. The threads share out each band's subapertures, and each owns a run of the outputs
// for good, so that its part of the matrix stays in its own cache. Real-time, but for the constructor.
#pragma once

#include <array>
#include <deque>
#include <vector>

#include "kernels/cpu/fold_banks.hpp"
#include "kernels/cpu/law.hpp"
#include "kernels/cpu/matrix_bank.hpp"
#include "kernels/cpu/plugin_instance.hpp"
#include "kernels/cpu/prefetcher.hpp"
#include "kernels/cpu/worker_pool.hpp"
#include "rtc/realtime/loop/host_processor.hpp"
#include "rtc/realtime/stages/sensor_filter.hpp"

namespace tau0::cpu {

class CpuProcessor : public HostProcessor {
 public:
  struct Setup {
    const TableBanks& tables;
    const std::array<MatrixBank, 2>& matrices;
    const FoldBanks& folds;
    const Routines& routines;
    std::deque<PluginInstance>& plugins;
    unsigned threads;
    bool dedicated;
  };

  CpuProcessor(Wiring& wiring, const Setup& setup);

  void idle() noexcept { idle(workers_[0]); }
  void adopt(std::uint32_t bank, const LoopParameters& parameters) noexcept;
  void begin(const FrameParameters& frame) noexcept { frame_ = frame; }
  void measure(std::uint32_t frame, std::uint32_t first, std::uint32_t end) noexcept;
  void multiply(std::uint32_t first, std::uint32_t end) noexcept;
  Verdict control(std::uint64_t entry) noexcept;
  void write_slopes(std::uint64_t entry) noexcept;
  void abandon() noexcept { clear(); }
  void update_history(HistoryUpdate update) noexcept;

  /// The body of every thread but the first.
  void serve(unsigned worker) noexcept {
    pool_.serve(worker, [&] { idle(workers_[worker]); });
  }
  void dismiss() noexcept { pool_.dismiss(); }

 private:
  /// What belongs to one thread.
  struct alignas(cache_line_bytes) Worker {
    PanelRange outputs;
    bool is_finite = true;
    bool are_modes_finite = true;
    Prefetcher prefetcher;
  };

  void idle(Worker& worker) const noexcept;
  void prefetch_band(unsigned w, std::size_t index) noexcept;
  void prefetch_law(unsigned w, const LawState& state, std::span<const SensorTerm> terms) noexcept;
  /// Adds these bands' share of R·s.
  void reconstruct(std::uint32_t first, std::uint32_t end) noexcept;
  void multiply_zonal(std::uint32_t first, std::uint32_t end) noexcept;
  void multiply_dense(unsigned w, std::span<const Band> bands) const noexcept;
  void multiply_low_rank(const StripBank& strips, std::uint32_t first, std::uint32_t end) noexcept;
  void restore_order(const StripBank& strips, PanelRange own) const noexcept;
  void weigh_sensors() noexcept;
  /// It runs once the frame is known to be whole, on the R·s that the last multiply has left.
  [[nodiscard]] bool awaits_plugin() const noexcept { return filter_plugin_ != nullptr && law_.is_closed(); }
  void filter_by_plugin() noexcept;
  void clear() noexcept;
  [[nodiscard]] float* sums(std::size_t sensor) const noexcept {
    return sums_.as<float>() + sensor * plan_.padded_outputs;
  }

  [[nodiscard]] SensorSums sensor_sums() const noexcept {
    return {plan_.sensors, sensor_weights_.data(), tables(), inputs()};
  }
  /// The matrix's inputs, of which this band has some.
  [[nodiscard]] const float* columns_of(const Band& band) const noexcept {
    return plan_.sensors[band.sensor].filter != 0 ? filtered_.as<float>() : workspace_.columns;
  }
  [[nodiscard]] const float* tables() const noexcept { return law_.actuators().tables(); }
  [[nodiscard]] std::uint32_t band_count() const noexcept { return static_cast<std::uint32_t>(plan_.bands.size()); }

  // These are in modal_frame.cpp.
  [[nodiscard]] std::uint32_t first_folded() const noexcept;
  [[nodiscard]] bool filters_modes_in_tail() const noexcept;
  [[nodiscard]] float* projection(std::size_t row) const noexcept;
  void multiply_modal(const LawState& modes, std::uint32_t first, std::uint32_t end) noexcept;
  void filter_modes() noexcept;
  void project_early(const LawState& modes) noexcept;
  void add_folded(const Band& band, float gain, unsigned worker) const noexcept;
  void propose_modal(const LawState& modes, unsigned worker) noexcept;
  void finish_modes(std::uint64_t entry) noexcept;

  WorkerPool pool_;
  Setup setup_;
  const BandPlan& plan_;
  Law law_;
  std::vector<Worker> workers_;
  Pages columns_;
  Pages fluxes_;
  Pages filtered_;  ///< The slow sensors' columns, as the matrix gets them.
  Pages filter_past_;
  Pages weights_;
  Pages sums_;
  std::vector<WeightSums> sensor_weights_;
  std::vector<float> backgrounds_;
  std::vector<SensorTerm> terms_;
  Verdict verdict_;  ///< On the sensors, once the last band has been measured.
  Workspace workspace_;
  std::uint32_t non_temporal_columns_ = 0;  ///< The bands that start among these are not to be kept in the cache.
  const MatrixBank* matrix_ = nullptr;
  FrameParameters frame_;
  std::uint32_t frame_number_ = 0;
  std::vector<PluginInstance*> measure_plugins_;  ///< For each sensor; null for the built-in stage.
  PluginInstance* filter_plugin_ = nullptr;
  // For modal control.
  const RowBank* fold_ = nullptr;
  std::vector<std::uint32_t> normalised_;  ///< The sensors that are.
  Pages coefficients_;  ///< What is projected early: all that is known, and each of those sensors' part.
  Pages projections_;   ///< Of each of those, and last what the tail projects.
  std::vector<SensorTerm> projected_terms_;
};

}  // namespace tau0::cpu
