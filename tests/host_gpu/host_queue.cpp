// The twin of a GPU's queue. Nothing is done until `finish`, so that whoever looks at a result too early finds none.
#include <cstring>
#include <utility>

#include "kernels/cuda/kernel/steps.hpp"
#include "tests/host_gpu/host_grid.hpp"

namespace tau0::testing {
namespace {

class HostQueue final : public gpu::Queue {
 public:
  HostQueue(const HostGpuShape& shape, bool has_blas) : shape_(shape), has_blas_(has_blas) {}

  /// A word lands whole, as it does over PCIe.
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) noexcept override {
    work_.emplace_back([=] {
      std::uint64_t word = 0;
      const bool is_word = bytes == sizeof word && reinterpret_cast<std::uintptr_t>(to) % sizeof word == 0;
      std::memcpy(is_word ? reinterpret_cast<std::byte*>(&word) : to, from, bytes);
      if (is_word) std::atomic_ref(*reinterpret_cast<std::uint64_t*>(to)).store(word, std::memory_order_release);
    });
  }

  void run(const gpu::StepArguments& arguments) noexcept override {
    work_.emplace_back([this, arguments] {
      HostGrid(shape_, gpu::step_shared_bytes, [&] { gpu::Steps<HostLayer>(arguments).run(); });
    });
  }

  void multiply_by_blas(const gpu::StepArguments& arguments, bool as_if_transposed) noexcept override {
    if (!has_blas_ || arguments.precision != Precision::f32) std::abort();
    work_.emplace_back([in = arguments, as_if_transposed] {
      const float* matrix = reinterpret_cast<const float*>(in.bank.matrix) + in.band.first_column;
      for (std::size_t a = 0; a < in.outputs; ++a) {
        float sum = 0;
        for (std::size_t c = 0; c < in.band.columns; ++c) {
          sum += matrix[as_if_transposed ? c * in.outputs + a : a * 4 * in.row_chunks + c] * in.band_slopes[c];
        }
        in.sums[std::size_t{in.band.sensor} * in.outputs + a] = sum;
      }
    });
  }

  [[nodiscard]] std::string blas() const override { return has_blas_ ? "a stand-in for cuBLAS" : ""; }

  void record(const std::function<void()>& enqueue) override {
    finish();
    enqueue();
    graphs_.push_back(std::exchange(work_, {}));
  }

  void replay(std::size_t graph) noexcept override {
    work_.insert(work_.end(), graphs_[graph].begin(), graphs_[graph].end());
  }

  const char* finish() noexcept override {
    for (const auto& job : std::exchange(work_, {})) job();
    return nullptr;
  }

 private:
  using Work = std::vector<std::function<void()>>;

  const HostGpuShape& shape_;
  bool has_blas_;
  Work work_;
  std::vector<Work> graphs_;
};

}  // namespace

std::unique_ptr<gpu::Queue> make_host_queue(const HostGpuShape& shape, bool has_blas) {
  return std::make_unique<HostQueue>(shape, has_blas);
}

}  // namespace tau0::testing
