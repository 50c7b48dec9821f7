#include "drivers/rdma/card_queue.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <utility>

#include "drivers/datagram/ethernet_header.hpp"
#include "drivers/rdma/listener.hpp"
#include "rtc/base/error.hpp"

namespace tau0::rdma {
namespace {

#ifdef __aarch64__
constexpr bool may_have_nvlink_to_gpu = true;  // As on Grace Hopper.
#else
constexpr bool may_have_nvlink_to_gpu = false;
#endif

// A longer packet would break the queue pair. This is over the largest MTU of a ConnectX card.
constexpr std::uint32_t packet_slot_bytes = 10 << 10;
constexpr std::size_t header_slot_bytes = 128;

}  // namespace

CardQueue::CardQueue(const net::Address& address, GpuAccess& gpu, const Shape& shape)
    : gpu_(gpu),
      lead_bytes_(shape.lead_bytes),
      headers_(shape.slots * header_slot_bytes),
      id_(bound_id(channel_, address.with_port(0))),
      domain_(id_->verbs),
      completions_(ibv_create_cq(id_->verbs, static_cast<int>(shape.slots), nullptr, nullptr, 0)) {
  if (!completions_) fail_to("make a completion queue");
  ibv_qp_init_attr attributes{
      .send_cq = completions_.get(),
      .recv_cq = completions_.get(),
      .cap = {.max_send_wr = 1, .max_recv_wr = shape.slots, .max_send_sge = 1, .max_recv_sge = 2},
      .qp_type = shape.type};
  queue_pair_.reset(ibv_create_qp(domain_.get(), &attributes));
  const int failure = errno;
  const std::string card = ibv_get_device_name(id_->verbs->device);
  if (!queue_pair_ && failure == EPERM) {
    throw Error("this process may not open a raw-packet queue pair on " + card,
                "give it CAP_NET_RAW, by setcap cap_net_raw+ep on tau0 or AmbientCapabilities in a systemd unit");
  }
  if (!queue_pair_) throw Error(fmt::format("{} gives no raw-packet queue pair ({})", card, system_message(failure)));
  header_key_ = domain_.pin(headers_.bytes());
  path_ = card + " writes the packets ";
  place_slots(shape.slots);
}

void CardQueue::place_slots(std::uint32_t count) {
  const std::size_t bytes = std::size_t{count} * packet_slot_bytes;
  const auto expose_slots = [&](const GpuPlacement& where, const Expose& expose) {
    slot_key_ = expose(where.memory.first(bytes), MemoryRegistrar::Access::receive).key;
  };
  const GpuPlacement placement =
      may_have_nvlink_to_gpu ? GpuPlacement{"over NVLink, the host's word of a packet could overtake the packet"}
                             : place_on_gpu(gpu_, domain_, GpuDirect::automatic, bytes, expose_slots);
  if (placement.obstacle.empty()) {
    slots_ = {placement.memory.data(), count, packet_slot_bytes, true};
    needs_flush_ = !placement.are_ordered;
    path_ +=
        placement.path + (needs_flush_ ? "; the GPU does not order the card's writes, so each batch is flushed" : "");
    return;
  }
  host_slots_ = Pages(bytes);
  slots_ = {host_slots_.bytes().data(), count, packet_slot_bytes};
  slot_key_ = domain_.pin(host_slots_.bytes());
  path_ += "into pinned host memory, since " + placement.obstacle;
}

std::byte* CardQueue::header_at(std::uint64_t packet) const noexcept {
  return &headers_.bytes()[packet % slots_.count * header_slot_bytes];
}

void CardQueue::refill(std::uint64_t consumed) noexcept {
  while (posted_ + batch <= consumed + slots_.count && failure_.load(std::memory_order_relaxed) == IBV_WC_SUCCESS) {
    std::array<std::array<ibv_sge, 2>, batch> parts{};
    std::array<ibv_recv_wr, batch> requests{};
    for (std::size_t i = 0; i < batch; ++i, ++posted_) {
      parts[i] = {{{reinterpret_cast<std::uintptr_t>(header_at(posted_)),
                    static_cast<std::uint32_t>(lead_bytes_ + net::ethernet_header_bytes), header_key_},
                   {reinterpret_cast<std::uintptr_t>(slots_.at(posted_)), slots_.bytes, slot_key_}}};
      requests[i] = {posted_, i + 1 < batch ? &requests[i + 1] : nullptr, parts[i].data(), 2};
    }
    ibv_recv_wr* refused = nullptr;
    if (ibv_post_recv(queue_pair(), requests.data(), &refused) != 0) failure_ = IBV_WC_LOC_QP_OP_ERR;
  }
}

// A packet came after the last look that found no more, and that is taken as its time.
std::size_t CardQueue::take(const PacketPort& port, std::uint64_t filled, const Clock& clock) noexcept {
  const std::int64_t looked_ns = now_ns();
  std::array<ibv_wc, batch> completions;
  const int found = ibv_poll_cq(completions_.get(), batch, completions.data());
  if (found < 0) failure_ = IBV_WC_GENERAL_ERR;
  const auto count = static_cast<std::size_t>(std::max(found, 0));
  const std::int64_t time_ns = count < batch ? std::exchange(empty_ns_, looked_ns) : empty_ns_;
  if (count == 0) return 0;

  const bool is_visible = !needs_flush_ || gpu_.flush_remote_writes();
  if (!is_visible) ++failed_flushes_;
  const std::int64_t arrival_ns = clock.now_ns() - (now_ns() - time_ns);
  for (std::size_t i = 0; i < count; ++i) {
    PacketEntry entry = is_visible ? entry_of(completions[i]) : PacketEntry{.kind = PacketEntry::Kind::nothing};
    entry.receipt.info = {time_ns, times_full_.load(std::memory_order_relaxed)};
    entry.receipt.arrival_ns = arrival_ns;
    port.entry(filled + i) = entry;
  }
  // The card does not tell what it drops for want of a slot. So whatever is missing next is the controller's fault.
  if (filled + count == posted_ && failure_ == IBV_WC_SUCCESS) ++times_full_;
  return count;
}

PacketEntry CardQueue::entry_of(const ibv_wc& completion) noexcept {
  constexpr PacketEntry nothing{.kind = PacketEntry::Kind::nothing};
  if (completion.status != IBV_WC_SUCCESS) {
    if (failure_ == IBV_WC_SUCCESS) failure_ = completion.status;
    return nothing;
  }
  const std::optional<net::EthernetHeader> header =
      net::read_ethernet_header(std::span<const std::byte, net::ethernet_header_bytes>(
                                    header_at(completion.wr_id) + lead_bytes_, net::ethernet_header_bytes),
                                completion.byte_len - lead_bytes_);
  if (!header) {
    ++not_plain_;
    return nothing;
  }
  if (header->has_checksum && (completion.wc_flags & IBV_WC_IP_CSUM_OK) == 0) {
    ++bad_checksums_;
    return nothing;
  }
  return {{.sender = header->sender}, header->datagram_bytes};
}

std::vector<std::string> CardQueue::take_notices() {
  std::vector<std::string> lines;
  const auto tell_once = [&](std::size_t index, std::uint64_t count, const char* line) {
    if (count > 0 && !std::exchange(has_reported_.at(index), true)) lines.emplace_back(line);
  };
  tell_once(0, times_full_, "the packet ring was full; the controller did not keep up, so send larger packets");
  tell_once(1, bad_checksums_, "packets come with a bad UDP checksum, and are lost; check the camera and its link");
  tell_once(2, not_plain_,
            "packets come with a VLAN tag, IP options or in fragments, and are lost; send plain UDP within the MTU, or "
            R"(set "assembled_by" to "gpu-by-socket")");
  return lines;
}

std::string CardQueue::alarm() {
  const ibv_wc_status failure = failure_;
  if (failure == IBV_WC_SUCCESS) return {};
  return fmt::format(R"(the network card's queue has failed ({}); restart, or set "assembled_by" to "gpu-by-socket")",
                     ibv_wc_status_str(failure));
}

Counters CardQueue::counters() const {
  return {{"packet_ring_full", times_full_}, {"not_plain_udp", not_plain_}, {"failed_flushes", failed_flushes_}};
}

}  // namespace tau0::rdma
