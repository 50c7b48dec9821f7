// Takes the place of device_runtime.cpp in a build without nvcc.
#include "kernels/cuda/runtime.hpp"
#include "rtc/base/error.hpp"

namespace tau0::gpu {

std::unique_ptr<Runtime> open_device() {
  throw InputError("no usable GPU: this tau0 was built without CUDA",
                   "install the CUDA Toolkit, put nvcc on the PATH and run scripts/build, or use --engine cpu");
}

}  // namespace tau0::gpu
