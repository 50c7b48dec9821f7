// A worker block's run of the matrix's outputs: their sums for each sensor, and their control law. What the law needs
// besides the sums is loaded into shared memory as the frame begins. Real-time.
#pragma once

#include "kernels/cuda/kernel/block.hpp"
#include "kernels/cuda/kernel/control.hpp"

namespace tau0::gpu {

/// Each method is for a whole block, unless it says otherwise.
template <class Gpu, Instance Kernel>
class Outputs {
 public:
  TAU0_DEVICE Outputs(const KernelArguments& arguments, std::uint32_t first_row, std::uint32_t rows) noexcept
      : arguments_(arguments), first_row_(first_row), rows_(rows) {}

  [[nodiscard]] TAU0_DEVICE float* sums(std::size_t sensor) const noexcept {
    return Block<Gpu>::template at<float>(arguments_.shared.sums) + sensor * arguments_.rows_per_block;
  }

  /// A barrier must follow before any sum is added to.
  TAU0_DEVICE void begin(const Request& request) const noexcept {
    const float* tables = arguments_.tables[request.bank];
    const auto& law = struct_at<TableHeader>(tables, arguments_.workspace.layout.header);
    FrameParameters frame = arguments_.control_block->frame_parameters;
    if (arguments_.modal.modes > 0) frame = frame.for_modes();
    const LawWork work = law_work(request, law, frame);
    for (std::uint32_t row = Gpu::thread_index(); row < rows_; row += Gpu::thread_count()) {
      new (laws() + row) ScalarLaw(work, first_row_ + row);
      scales(sensors().size())[row] = tables[work.layout.bias + first_row_ + row];
      for (std::size_t s = 0; s < sensors().size(); ++s) {
        scales(s)[row] = tables[sensors()[s].row_scale + first_row_ + row];
        sums(s)[row] = 0;
      }
    }
    if (Gpu::thread_index() != Gpu::thread_count() - 1) return;
    header().law = law;
    header().frame = frame;
    if (Kernel == Instance::general) arguments_.control_block->inputs.copy_to(header().inputs);
    header().has_fault = 0;
    for (std::size_t s = 0; s < sensors().size(); ++s) header().weights[s] = {};
  }

  [[nodiscard]] TAU0_DEVICE SensorSums sensor_sums(const float* tables) const noexcept {
    return {sensors(), header().weights.data(), tables, header().inputs};
  }

  /// For one thread, once all weights are summed.
  TAU0_DEVICE void check(const float* tables) const noexcept {
    const SensorSums light = sensor_sums(tables);
    header().verdict = light.check();
    for (std::size_t s = 0; s < sensors().size(); ++s) {
      header().factors[s] = Kernel == Instance::general ? light.factor(s) : light.flux_factor(s);
      if (Kernel == Instance::general && sensors()[s].bias != 0) header().shares[s] = light.share(s);
    }
  }

  /// Each output's command goes to `take(output, command)`.
  template <class Take>
  TAU0_DEVICE void control(const Request& request, Take take) const noexcept {
    if (header().verdict.outcome != Outcome::sent) return;
    for (std::uint32_t row = Gpu::thread_index(); row < rows_; row += Gpu::thread_count()) {
      const std::uint32_t a = first_row_ + row;
      const float correction =
          reconstruct<ScalarLanes>({.tables = scales(sensors().size())}, row, sensors().size(), [&](std::size_t s) {
            SensorTerm term{sums(s) + row, scales(s) + row, header().factors[s]};
            if (Kernel == Instance::general && sensors()[s].bias != 0) {
              term.bias = arguments_.tables[request.bank] + sensors()[s].bias + a;
              term.share = header().shares[s];
            }
            return term;
          });
      take(a, control_output(law_work(request, header().law, header().frame), laws()[row], a, correction));
    }
  }

 private:
  TAU0_DEVICE static BlockHeader& header() noexcept { return Block<Gpu>::header(); }
  [[nodiscard]] TAU0_DEVICE std::span<const SensorLayout> sensors() const noexcept {
    return Block<Gpu>(arguments_).sensors();
  }
  [[nodiscard]] TAU0_DEVICE ScalarLaw* laws() const noexcept {
    return Block<Gpu>::template at<ScalarLaw>(arguments_.shared.own);
  }
  [[nodiscard]] TAU0_DEVICE float* scales(std::size_t sensor) const noexcept {
    return Block<Gpu>::template at<float>(arguments_.shared.scales) + sensor * arguments_.rows_per_block;
  }

  [[nodiscard]] TAU0_DEVICE LawWork law_work(const Request& request, const TableHeader& law,
                                             const FrameParameters& frame) const noexcept {
    return {law,
            frame,
            arguments_.workspace.layout,
            arguments_.tables[request.bank],
            arguments_.workspace.history,
            arguments_.states[request.state],
            arguments_.states[request.state ^ 1U]};
  }

  const KernelArguments& arguments_;
  std::uint32_t first_row_;
  std::uint32_t rows_;
};

}  // namespace tau0::gpu
