#include "tests/support/addresses.hpp"

#include <fmt/format.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <memory>

#include "drivers/datagram/socket.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

bool has_only_loopback() {
  const std::unique_ptr<struct if_nameindex, decltype(&if_freenameindex)> list(if_nameindex(), if_freenameindex);
  const FileDescriptor probe(socket(AF_INET, SOCK_DGRAM, 0));
  for (const struct if_nameindex* entry = list.get(); entry->if_name != nullptr; ++entry) {
    ifreq request{};
    std::string_view(entry->if_name).copy(request.ifr_name, IFNAMSIZ - 1);
    ioctl(probe.get(), SIOCGIFFLAGS, &request);
    if ((request.ifr_flags & IFF_UP) != 0 && (request.ifr_flags & IFF_LOOPBACK) == 0) return false;
  }
  return true;
}

/// No test may touch a site's streams.
void keep_streams_private() {
  static const Scratch folder;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): this comes before the first stream, and so before its threads.
  [[maybe_unused]] static const int status = setenv("MILK_SHM_DIR", (folder / "").c_str(), 1);
}

}  // namespace

bool has_scheme(const std::string& scheme) {
  std::string obstacle;
  if (scheme == "gige" && TAU0_HAS_ARAVIS == 0) obstacle = "this build has no Aravis";
  if (scheme == "isio" && TAU0_HAS_ISIO == 0) obstacle = "this build has no ImageStreamIO";
  if (scheme == "rdma" && TAU0_HAS_VERBS == 0) obstacle = "this build has no verbs";
  if (scheme == "rdma" && variable("TAU0_RDMA_HOST").empty()) {
    obstacle = "TAU0_RDMA_HOST names no RDMA device's address; \"scripts/qualify rdma\" has Soft-RoCE";
  }
  if (!obstacle.empty()) skip(obstacle);
  return obstacle.empty();
}

std::string fresh_address(const std::string& scheme) {
  static int count = 0;
  ++count;
  if (scheme == "shm") return fmt::format("shm://test-{}-{}", getpid(), count);
  if (scheme == "isio") return keep_streams_private(), fmt::format("isio://test-{}", count);
  if (scheme == "rdma")
    return fmt::format("rdma://{}:{}", variable("TAU0_RDMA_HOST"), 20000 + getpid() % 200 * 200 + count);
  if (scheme == "udp") return "udp://" + net::reserve_loopback_address();
  REQUIRE_MESSAGE(has_only_loopback(), "run this through tests/in-namespace");
  return scheme == "gige" ? fmt::format("gige://127.0.1.{}", count) : fmt::format("udp://239.0.0.{}:5000", count);
}

}  // namespace tau0::testing
