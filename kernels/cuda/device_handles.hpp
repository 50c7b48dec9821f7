// Owning handles for the CUDA runtime's objects, and its errors as ours.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "kernels/cuda/queue.hpp"
#include "rtc/base/error.hpp"

namespace tau0::gpu {

template <class Failure = Error>
void check(cudaError_t status, const std::string& what, const std::string& hint = {}) {
  if (status != cudaSuccess) throw Failure(what + ": " + cudaGetErrorString(status), hint);
}

template <auto Release>
struct Releaser {
  template <class T>
  void operator()(T* handle) const noexcept {
    Release(handle);
  }
};
using Stream = std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>>;

/// It does not wait for the default stream, nor that for it.
inline Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cannot create a CUDA stream");
  return Stream(stream);
}

std::unique_ptr<Queue> make_device_queue(std::uint32_t multiprocessors, bool wants_blas);

}  // namespace tau0::gpu
