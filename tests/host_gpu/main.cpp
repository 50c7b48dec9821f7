// The tau0 program, with its CUDA engine on the host-run GPU.
#include "rtc/cli/cli.hpp"
#include "tests/host_gpu/host_gpu.hpp"

int main(int argc, char** argv) {
  return tau0::cli::run_cli(argc, argv, [] { return tau0::testing::open_host_gpu({}); });
}
