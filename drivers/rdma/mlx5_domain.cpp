#include "drivers/rdma/mlx5_domain.hpp"

#include <fmt/format.h>
#include <infiniband/mlx5dv.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "drivers/datagram/socket.hpp"
#include "rtc/base/error.hpp"

namespace tau0::rdma {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t largest_page_bytes = std::size_t{64} << 10;
constexpr std::size_t queue_buffer_bytes = largest_page_bytes;
constexpr std::size_t staging_offset = queue_buffer_bytes + cache_line_bytes;
constexpr std::uint32_t queue_depth = writes_per_command * most_commands_in_flight;

/// libmlx5 is loaded only here, so that tau0 starts without it.
template <class Function>
Function* mlx5_function(const char* name) {
  auto* function = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  if (function == nullptr) throw Error("libmlx5 cannot be loaded", "install ibverbs-providers");
  return function;
}
#define TAU0_MLX5_FUNCTION(name) mlx5_function<decltype(name)>(#name)

/// The route is enough, so the mirror need not be there.
Id id_towards(const Channel& channel, const net::Address& mirror) {
  const net::Address local = net::route_to(mirror).local.with_port(0);
  Id id = channel.make_id();
  if (rdma_bind_addr(id.get(), const_cast<sockaddr*>(local.get())) != 0 || id->verbs == nullptr) {
    throw Error("no RDMA device of this machine reaches " + mirror.text(),
                "ip route get HOST must name an interface that rdma link lists");
  }
  if (!TAU0_MLX5_FUNCTION(mlx5dv_is_supported)(id->verbs->device)) {
    throw Error(fmt::format("{} is not an mlx5 card", static_cast<const char*>(id->verbs->device->name)),
                "reach the mirror through a ConnectX-4 or later");
  }
  return id;
}

}  // namespace

// libmlx5 registers itself with libibverbs as it loads, so it must never be unloaded.
Mlx5Domain::Mlx5Domain(const net::Address& mirror, std::size_t actuators, GpuAccess& gpu)
    : library_({"libmlx5.so.1"}, RTLD_GLOBAL | RTLD_NODELETE),
      actuators_(actuators),
      memory_(words_offset() + largest_page_bytes) {
  const Channel channel;
  Id id = id_towards(channel, mirror);
  make_domain(id->verbs);
  // Only a queue pair tells where the domain's register is.
  const Connection probe(std::move(id), get(), {.writes = queue_depth}, local_key_);
  auto* doorbell = reinterpret_cast<std::byte*>(pair_of(probe, {}).doorbell);
  const auto page_bytes = static_cast<std::size_t>(getpagesize());
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(doorbell) % page_bytes;
  try {
    kernel_register_ = reinterpret_cast<std::uint64_t*>(gpu.map_window({doorbell - offset, page_bytes}) + offset);
    kernel_memory_ = gpu.map_window(memory_.bytes());
  } catch (const Error& error) {
    throw Error(fmt::format("the GPU cannot reach the card's queue ({})", error.what()),
                "run as root, or load nvidia with NVreg_RegistryDwords=\"PeerMappingOverride=1;\"");
  }
}

void Mlx5Domain::release(ibv_td* domain) noexcept {
  ibv_dealloc_td(domain);
}

std::size_t Mlx5Domain::half_bytes() const noexcept {
  return round_up(staging_offset + Mailbox::bytes_for(actuators_), largest_page_bytes);
}

// All queue pairs of a thread domain share its register, and a parent domain lets this choose their memory.
void Mlx5Domain::make_domain(ibv_context* device) {
  Domain& domain = domain_.emplace(device);
  local_key_ = domain.pin(memory_.bytes());
  ibv_td_init_attr none{};
  register_owner_.reset(ibv_alloc_td(device, &none));
  if (!register_owner_) fail_to("reserve a register of the card");
  ibv_parent_domain_init_attr attributes{
      .pd = domain.get(),
      .td = register_owner_.get(),
      .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
      .alloc = [](ibv_pd* /*domain*/, void* self, std::size_t bytes, std::size_t /*alignment*/,
                  std::uint64_t resource) { return static_cast<Mlx5Domain*>(self)->allocate(bytes, resource); },
      .free = [](ibv_pd* /*domain*/, void* /*self*/, void* /*memory*/, std::uint64_t /*resource*/) {},
      .pd_context = this};
  parent_.reset(ibv_alloc_parent_domain(device, &attributes));
  if (!parent_) fail_to("choose the memory of a queue pair");
}

void* Mlx5Domain::allocate(std::size_t bytes, std::uint64_t resource) const noexcept {
  const bool is_queue = resource == MLX5DV_RES_TYPE_QP && bytes <= queue_buffer_bytes;
  const bool is_record = resource == MLX5DV_RES_TYPE_DBR && bytes <= cache_line_bytes;
  if (!is_queue && !is_record) return nullptr;
  std::byte* memory = at(half_ * half_bytes() + (is_queue ? 0 : queue_buffer_bytes));
  std::fill_n(memory, bytes, std::byte{0});
  return memory;
}

// The completion queue is left to libibverbs: naming it here would take it away from there.
QueuePair Mlx5Domain::pair_of(const Connection& connection, const Grant& grant) const {
  ibv_qp* qp = connection.id()->qp;
  mlx5dv_qp queue{};
  mlx5dv_obj object{.qp = {qp, &queue}};
  std::byte* half = at(half_ * half_bytes());
  const auto is_mapped = [half](void* memory) { return memory >= half && memory < half + staging_offset; };
  if (TAU0_MLX5_FUNCTION(mlx5dv_init_obj)(&object, MLX5DV_OBJ_QP) != 0 || queue.sq.stride != QueuePair::entry_bytes ||
      queue.sq.wqe_cnt <= queue_depth || !is_mapped(queue.sq.buf) || !is_mapped(queue.dbrec)) {
    throw Error("libmlx5 has not laid out the send queue as it was asked to", "install rdma-core 27 or later");
  }
  std::byte* staging = half + staging_offset;
  return {.staging = Mailbox(staging, actuators_),
          .entries = static_cast<std::uint64_t*>(queue.sq.buf),
          .record = &queue.dbrec[MLX5_SND_DBR],
          .doorbell = static_cast<std::uint64_t*>(queue.bf.reg),
          .local = {reinterpret_cast<std::uintptr_t>(staging), local_key_},
          .header = {grant.header.address, grant.header.key},
          .body = {grant.body.address, grant.body.key},
          .number = qp->qp_num,
          .entry_count = queue.sq.wqe_cnt};
}

QueuePair Mlx5Domain::as_the_kernel_sees(QueuePair pair) const noexcept {
  pair.staging = Mailbox(translated(pair.staging.memory().data()), actuators_);
  pair.entries = translated(pair.entries);
  pair.record = translated(pair.record);
  pair.doorbell = kernel_register_;
  return pair;
}

}  // namespace tau0::rdma
