// A raw-packet queue pair, and the flow rule that takes one UDP port's packets from Linux for it.
#include <fmt/format.h>
#include <net/ethernet.h>

#include <cerrno>
#include <cstring>

#include "drivers/rdma/card_queue.hpp"
#include "drivers/rdma/rdma.hpp"
#include "rtc/base/error.hpp"

namespace tau0::rdma {
namespace {

class RawPacketQueue final : public CardQueue {
 public:
  RawPacketQueue(const net::Address& address, GpuAccess& gpu)
      : CardQueue(address, gpu, {.type = IBV_QPT_RAW_PACKET, .slots = 4096}) {
    std::memcpy(&host_, address.host().data(), sizeof host_);
    ibv_device_attr device{};
    if (ibv_query_device(queue_pair()->context, &device) != 0 ||
        (device.device_cap_flags & IBV_DEVICE_RAW_IP_CSUM) == 0)
      throw Error("the network card does not check the UDP checksums of raw packets");
    move_to(IBV_QPS_INIT, IBV_QP_PORT);
    refill(0);
    move_to(IBV_QPS_RTR, 0);
  }

  void attach(std::uint16_t port) override {
    struct Rule {
      ibv_flow_attr attributes;
      ibv_flow_spec_eth link;
      ibv_flow_spec_ipv4 ip;
      ibv_flow_spec_tcp_udp udp;
    };
    Rule rule{{.type = IBV_FLOW_ATTR_NORMAL, .size = sizeof(Rule), .num_of_specs = 3, .port = card_port()},
              {IBV_FLOW_SPEC_ETH, sizeof rule.link, {.ether_type = htons(ETHERTYPE_IP)}, {.ether_type = UINT16_MAX}},
              {IBV_FLOW_SPEC_IPV4, sizeof rule.ip, {.dst_ip = host_}, {.dst_ip = UINT32_MAX}},
              {IBV_FLOW_SPEC_UDP, sizeof rule.udp, {.dst_port = htons(port)}, {.dst_port = UINT16_MAX}}};
    static_assert(sizeof rule == sizeof rule.attributes + sizeof rule.link + sizeof rule.ip + sizeof rule.udp);
    flow_.reset(ibv_create_flow(queue_pair(), &rule.attributes));
    if (flow_) return;
    throw InputError(fmt::format("the network card refuses a flow rule for port {}: {}", port, system_message(errno)),
                     R"(set "assembled_by" to "gpu-by-socket")");
  }

 private:
  void move_to(ibv_qp_state state, int mask) const {
    // The mask leaves the MTU out.
    ibv_qp_attr attributes{.qp_state = state, .path_mtu = IBV_MTU_256, .port_num = card_port()};
    if (const int failure = ibv_modify_qp(queue_pair(), &attributes, IBV_QP_STATE | mask); failure != 0)
      throw Error("the network card does not start a raw-packet queue pair: " + system_message(failure));
  }

  std::uint32_t host_ = 0;  ///< In network byte order.
  std::unique_ptr<ibv_flow, Destroyer<ibv_destroy_flow>> flow_;
};

}  // namespace

std::unique_ptr<net::PacketQueue> open_packet_queue(const net::Address& address, GpuAccess& gpu) {
  int count = 0;
  const std::unique_ptr<ibv_device*, Destroyer<ibv_free_device_list>> cards(ibv_get_device_list(&count));
  if (count == 0) throw Error("this machine has no network card with raw-packet queue pairs, such as a ConnectX");
  return std::make_unique<RawPacketQueue>(address, gpu);
}

}  // namespace tau0::rdma
