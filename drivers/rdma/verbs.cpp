#include "drivers/rdma/verbs.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>

#include "rtc/base/error.hpp"

namespace tau0::rdma {
namespace {

// Never relaxed ordering: a progress word must not overtake its pixels.
unsigned flags_for(MemoryRegistrar::Access access) noexcept {
  if (access == MemoryRegistrar::Access::receive) return IBV_ACCESS_LOCAL_WRITE;
  const unsigned write = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  return access == MemoryRegistrar::Access::write ? write : write | IBV_ACCESS_REMOTE_READ;
}

std::uint32_t key_for(MemoryRegistrar::Access access, const ibv_mr& region) noexcept {
  return access == MemoryRegistrar::Access::receive ? region.lkey : region.rkey;
}

std::uint64_t address_of(std::span<std::byte> memory) noexcept {
  return reinterpret_cast<std::uintptr_t>(memory.data());
}

}  // namespace

void fail_to(const std::string& what, std::size_t pinned_bytes) {
  const int failure = errno;
  const std::string message = fmt::format("cannot {}: {}", what, system_message(failure));
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if ((failure == ENOMEM || failure == EPERM) && limit.rlim_cur != RLIM_INFINITY) {
    throw InputError(
        fmt::format(
            "{}; {}the memlock limit is {} KiB", message,
            pinned_bytes > 0 ? fmt::format("that locks {} KiB, and ", divide_up<std::size_t>(pinned_bytes, 1024)) : "",
            limit.rlim_cur / 1024),
        "raise it: ulimit -l unlimited, memlock in /etc/security/limits.conf, or LimitMEMLOCK in a systemd unit");
  }
  if (failure == EADDRINUSE) throw InputError(message, "stop the program that has this port, or pick another");
  throw InputError(message, "rdma link shows the RDMA devices, and their network interfaces");
}

Channel::Channel() : channel_(rdma_create_event_channel()) {
  if (!channel_) {
    throw InputError(fmt::format("no RDMA device can be used: {}", system_message(errno)),
                     "check rdma link, install ibverbs-providers, and modprobe rdma_ucm; without a card, Soft-RoCE "
                     "will do: rdma link add rxe0 type rxe netdev INTERFACE");
  }
  fcntl(channel_->fd, F_SETFL, fcntl(channel_->fd, F_GETFL) | O_NONBLOCK);
}

Id Channel::make_id() const {
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) != 0) fail_to("make an RDMA endpoint");
  return Id(id);
}

// It is acknowledged at once, since an id cannot be destroyed before that.
std::optional<Event> Channel::next() const {
  rdma_cm_event* raw = nullptr;
  if (rdma_get_cm_event(channel_.get(), &raw) != 0) return std::nullopt;
  Event event{raw->event, raw->id, raw->status};
  if (const rdma_conn_param& peer = raw->param.conn; peer.private_data != nullptr) {
    event.message = decode({static_cast<const std::byte*>(peer.private_data), peer.private_data_len});
  }
  rdma_ack_cm_event(raw);
  return event;
}

Domain::Domain(ibv_context* device) {
  int count = 0;
  devices_.reset(rdma_get_devices(&count));
  if (std::ranges::count(std::span(devices_.get(), static_cast<std::size_t>(count)), device) == 0)
    throw InputError("the RDMA device was removed, or another cannot be opened", "rdma link shows the RDMA devices");
  domain_.reset(ibv_alloc_pd(device));
  if (!domain_) fail_to("make a protection domain");
}

const ibv_mr& Domain::keep(ibv_mr* region, std::size_t bytes) {
  if (region == nullptr) fail_to("register memory with the RDMA device", bytes);
  return *regions_.emplace_back(region);
}

Region Domain::expose(std::span<std::byte> memory, Access access) {
  ibv_mr* region = ibv_reg_mr_iova2(get(), memory.data(), memory.size(), address_of(memory), flags_for(access));
  return {address_of(memory), key_for(access, keep(region, memory.size()))};
}

Region Domain::expose_dma_buf(const FileDescriptor& buffer, std::size_t offset, std::span<std::byte> memory,
                              Access access) {
  ibv_mr* region = ibv_reg_dmabuf_mr(get(), offset, memory.size(), address_of(memory), buffer.get(),
                                     static_cast<int>(flags_for(access)));
  return {address_of(memory), key_for(access, keep(region, 0))};
}

std::uint32_t Domain::expose_from_zero(std::span<std::byte> pages) {
  return keep(ibv_reg_mr_iova2(get(), pages.data(), pages.size(), 0, flags_for(Access::write)), pages.size()).rkey;
}

std::uint32_t Domain::pin(std::span<std::byte> memory) {
  return keep(ibv_reg_mr_iova2(get(), memory.data(), memory.size(), address_of(memory), IBV_ACCESS_LOCAL_WRITE),
              memory.size())
      .lkey;
}

rdma_conn_param parameters_with(const std::vector<std::byte>& message) noexcept {
  // While the peer has no receive posted, 7 retries mean for ever. Soft-RoCE takes them so for a peer that does not
  // answer too, and would never give up the connection, nor the commands in it.
  constexpr std::uint8_t for_ever = 7;
  return {.private_data = message.data(),
          .private_data_len = static_cast<std::uint8_t>(message.size()),
          .responder_resources = 1,
          .initiator_depth = 1,
          .retry_count = for_ever - 1,
          .rnr_retry_count = for_ever};
}

}  // namespace tau0::rdma
