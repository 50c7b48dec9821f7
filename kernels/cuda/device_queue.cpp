// The Queue of a real GPU. cuBLAS is loaded only here, and only if it is installed.
#include <vector>

#include "kernels/cuda/device_handles.hpp"
#include "kernels/cuda/kernel_entry.hpp"
#include "rtc/base/shared_library.hpp"

namespace tau0::gpu {
namespace {

constexpr std::uint32_t step_threads = 256;
constexpr std::uint32_t blocks_per_multiprocessor = 8;

/// The little of cuBLAS that is used. Its header need not be installed either.
class CuBlas {
 public:
  explicit CuBlas(cudaStream_t stream)
      : library_({"libcublas.so.13", "libcublas.so.12", "libcublas.so"}, RTLD_NODELETE) {
    auto* create = library_.find<int(void**)>("cublasCreate_v2");
    auto* set_stream = library_.find<int(void*, cudaStream_t)>("cublasSetStream_v2");
    if (create == nullptr || set_stream == nullptr || create(&handle_) != 0 || set_stream(handle_, stream) != 0) return;
    // Without one, a graph would allocate its own on each launch.
    constexpr std::size_t workspace_bytes = std::size_t{32} << 20;
    void* workspace = nullptr;
    check(cudaMalloc(&workspace, workspace_bytes), "cannot allocate a workspace for cuBLAS");
    workspace_.reset(workspace);
    if (auto* use = library_.find<int(void*, void*, std::size_t)>("cublasSetWorkspace_v2"))
      use(handle_, workspace, workspace_bytes);
    sgemv_ = library_.find<Sgemv>("cublasSgemv_v2");
  }
  CuBlas(const CuBlas&) = delete;
  CuBlas& operator=(const CuBlas&) = delete;
  ~CuBlas() {
    if (handle_ != nullptr) library_.find<int(void*)>("cublasDestroy_v2")(handle_);
  }

  [[nodiscard]] bool is_there() const noexcept { return sgemv_ != nullptr; }

  // It goes by columns, so our rows are its transpose.
  [[nodiscard]] bool multiply(const StepArguments& in, bool as_if_transposed) const noexcept {
    constexpr int plain = 0;
    constexpr int transposed = 1;
    const float one = 1;
    const float zero = 0;
    const auto rows = static_cast<int>(in.outputs);
    const auto columns = static_cast<int>(in.band.columns);
    const float* matrix = reinterpret_cast<const float*>(in.bank.matrix) + in.band.first_column;
    const float* slopes = in.band_slopes;
    float* sums = in.sums + std::size_t{in.band.sensor} * in.outputs;
    return (as_if_transposed ? sgemv_(handle_, plain, rows, columns, &one, matrix, rows, slopes, 1, &zero, sums, 1)
                             : sgemv_(handle_, transposed, columns, rows, &one, matrix,
                                      static_cast<int>(4 * in.row_chunks), slopes, 1, &zero, sums, 1)) == 0;
  }

 private:
  using Sgemv = int(void*, int, int, int, const float*, const float*, int, const float*, int, const float*, float*,
                    int);

  SharedLibrary library_;
  std::unique_ptr<void, Releaser<cudaFree>> workspace_;
  void* handle_ = nullptr;
  Sgemv* sgemv_ = nullptr;
};

class DeviceQueue final : public Queue {
 public:
  DeviceQueue(std::uint32_t multiprocessors, bool wants_blas) : blocks_(multiprocessors * blocks_per_multiprocessor) {
    if (wants_blas) blas_ = std::make_unique<CuBlas>(stream_.get());
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) noexcept override {
    note(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()));
  }

  void run(const StepArguments& arguments) noexcept override {
    std::array<void*, 1> pointers{const_cast<StepArguments*>(&arguments)};
    note(cudaLaunchKernel(step_entry(), dim3(blocks_), dim3(step_threads), pointers.data(), step_shared_bytes,
                          stream_.get()));
  }

  void multiply_by_blas(const StepArguments& arguments, bool as_if_transposed) noexcept override {
    if (!blas_->multiply(arguments, as_if_transposed) && failure_ == nullptr) failure_ = "cublasSgemv failed";
  }

  [[nodiscard]] std::string blas() const override { return blas_ && blas_->is_there() ? "cuBLAS" : ""; }

  void record(const std::function<void()>& enqueue) override {
    const std::string what = "cannot make a CUDA graph";
    check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeRelaxed), what);
    enqueue();
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(stream_.get(), &graph), what);
    const std::unique_ptr<CUgraph_st, Releaser<cudaGraphDestroy>> owner(graph);
    cudaGraphExec_t ready = nullptr;
    check(cudaGraphInstantiate(&ready, graph, 0), what);
    check(cudaGraphUpload(graphs_.emplace_back(ready).get(), stream_.get()), what);
  }

  void replay(std::size_t graph) noexcept override { note(cudaGraphLaunch(graphs_[graph].get(), stream_.get())); }

  const char* finish() noexcept override {
    note(cudaStreamSynchronize(stream_.get()));
    return failure_;
  }

 private:
  void note(cudaError_t status) noexcept {
    if (status != cudaSuccess && failure_ == nullptr) failure_ = cudaGetErrorString(status);
  }

  std::uint32_t blocks_;
  Stream stream_ = make_stream();
  std::unique_ptr<CuBlas> blas_;
  std::vector<std::unique_ptr<CUgraphExec_st, Releaser<cudaGraphExecDestroy>>> graphs_;
  const char* failure_ = nullptr;
};

}  // namespace

std::unique_ptr<Queue> make_device_queue(std::uint32_t multiprocessors, bool wants_blas) {
  return std::make_unique<DeviceQueue>(multiprocessors, wants_blas);
}

}  // namespace tau0::gpu
