#include "rtc/cli/cli.hpp"

int main(int argc, char** argv) {
  return tau0::cli::run_cli(argc, argv, tau0::gpu::open_device);
}
