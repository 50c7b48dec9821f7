// Times the baselines: BLAS sgemv and a plain read, on the CPU or the GPU.
#include <optional>
#include <random>

#include "kernels/cuda/device_model.hpp"
#include "rtc/base/algebra/dense.hpp"
#include "rtc/base/algebra/open_blas.hpp"
#include "rtc/base/error.hpp"
#include "rtc/tools/bench/parallel_read.hpp"
#include "rtc/tools/bench/trial.hpp"

namespace tau0::bench {
namespace {

std::vector<float> random_vector(std::size_t size) {
  std::mt19937 random(2);
  std::vector<float> values(size);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

class CpuBaselines final : public Baselines {
 public:
  CpuBaselines(const Workload& workload, const Placement& placement, std::size_t calls)
      : workload_(workload),
        placement_(placement),
        slopes_(round_up<std::size_t>(workload.system.slope_count(), panel_rows) * frame_slots * sizeof(float)),
        product_(workload.system.actuator_count() * sizeof(float)) {
    std::ranges::copy(random_vector(slopes_.bytes().size() / sizeof(float)), slopes_.as<float>());
    algebra::unload_library();
    std::string best;
    double best_us = HUGE_VAL;
    // Twice over, so that a noisy moment cannot rule a kernel out.
    for (int pass = 0; pass < 2; ++pass) {
      for (const std::string& kernel : algebra::OpenBlas::candidates()) {
        load(kernel);
        const double time_us = sgemv_us(divide_up<std::size_t>(calls, 4));
        if (time_us < best_us) std::tie(best, best_us) = std::pair(kernel, time_us);
      }
    }
    load(best);
  }

  [[nodiscard]] std::string blas() const override { return *blas_ ? blas_->name() : ""; }

  double sgemv_us(std::size_t calls) override {
    if (!*blas_) return NAN;
    placement_.bind_to_engine(0);
    const Matrix& matrix = *workload_.parameters.matrix;
    const auto stride = round_up<std::size_t>(matrix.slopes(), panel_rows);
    const auto time = [&](bool by_columns) {
      return median_us(calls, [&](std::size_t call) {
        blas_->multiply(matrix.stored(), by_columns,
                        {slopes_.as<float>() + call % frame_slots * stride, matrix.slopes()},
                        {product_.as<float>(), matrix.outputs()});
      });
    };
    const double time_us = std::min(time(false), time(true));
    // Its threads spin for 2²⁸ cycles at most before they sleep.
    if (placement_.engine_cpus().size() > 1) nap_ns(150 * ns_per_ms);
    return time_us;
  }

  double read_us(std::size_t size, std::size_t calls) override {
    const auto bytes = std::as_bytes(workload_.parameters.matrix->stored()).first(size);
    std::vector<std::span<const std::byte>> shares(placement_.engine_cpus().size());
    const std::size_t share = bytes.size() / shares.size() / cache_line_bytes * cache_line_bytes;
    for (std::size_t i = 0; i < shares.size(); ++i) shares[i] = bytes.subspan(i * share, share);
    return fastest_read_us(placement_, shares,
                           [&](auto pass) { return median_us(calls, [&](std::size_t) { pass(); }); });
  }

 private:
  void load(const std::string& kernel) {
    blas_.reset();
    if (blas_.emplace(kernel)) blas_->use_cpus(placement_.engine_cpus());
  }

  const Workload& workload_;
  const Placement& placement_;
  Pages slopes_;
  Pages product_;
  std::optional<algebra::OpenBlas> blas_;
};

class GpuBaselines final : public Baselines {
 public:
  GpuBaselines(const Workload& workload, std::unique_ptr<gpu::Runtime> runtime)
      : runtime_(std::move(runtime)),
        queue_(runtime_->make_queue(true)),
        whole_bytes_(workload.matrix_bytes(Precision::f32)) {
    const Matrix& matrix = *workload.parameters.matrix;
    const auto columns = static_cast<std::uint32_t>(round_up<std::size_t>(matrix.slopes(), band_alignment));
    std::byte* entries = runtime_->allocate(matrix.outputs() * columns * sizeof(float));
    runtime_->upload(entries, std::as_bytes(matrix.stored()));
    arguments_ = {.step = gpu::Step::read,
                  .band = {.columns = columns},
                  .band_slopes = gpu::copy_to(*runtime_, random_vector(columns)),
                  .bank = {.matrix = reinterpret_cast<const gpu::Chunk*>(entries)},
                  .row_chunks = columns / 4,
                  .outputs = static_cast<std::uint32_t>(matrix.outputs()),
                  .sums = gpu::zeros_on<float>(*runtime_, matrix.outputs())};
  }

  [[nodiscard]] std::string blas() const override { return queue_->blas(); }

  double sgemv_us(std::size_t calls) override {
    if (blas().empty()) return NAN;
    return std::min(time(calls, [&] { queue_->multiply_by_blas(arguments_, false); }),
                    time(calls, [&] { queue_->multiply_by_blas(arguments_, true); }));
  }

  double read_us(std::size_t size, std::size_t calls) override {
    gpu::StepArguments arguments = arguments_;
    arguments.row_chunks = static_cast<std::uint32_t>(arguments.row_chunks * size / whole_bytes_);
    return time(calls, [&] { queue_->run(arguments); });
  }

 private:
  /// Several launches go out for each wait, so that the time is the card's and not the launch's.
  template <class Launch>
  double time(std::size_t calls, Launch launch) {
    const std::size_t batch = std::min<std::size_t>(calls, 20);
    return median_us(calls / batch,
                     [&](std::size_t /*call*/) {
                       for (std::size_t i = 0; i < batch; ++i) launch();
                       if (const char* failure = queue_->finish())
                         throw Error(std::string("the GPU failed: ").append(failure));
                     }) /
           static_cast<double>(batch);
  }

  std::unique_ptr<gpu::Runtime> runtime_;
  std::unique_ptr<gpu::Queue> queue_;
  std::size_t whole_bytes_;
  gpu::StepArguments arguments_;
};

}  // namespace

std::unique_ptr<Baselines> make_cpu_baselines(const Workload& workload, const Placement& placement, std::size_t calls) {
  return std::make_unique<CpuBaselines>(workload, placement, calls);
}

std::unique_ptr<Baselines> make_gpu_baselines(const Workload& workload, std::unique_ptr<gpu::Runtime> runtime) {
  return std::make_unique<GpuBaselines>(workload, std::move(runtime));
}

}  // namespace tau0::bench
