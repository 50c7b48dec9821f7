#include "drivers/rdma/connection.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace tau0::rdma {
namespace {

constexpr std::uint32_t inline_bytes = sizeof(std::uint64_t);
constexpr int batch = 16;
// The connection manager's own choices, half a second and more, would turn one lost packet into a long outage.
constexpr std::uint8_t ack_timeout_67_ms = 14;
constexpr std::uint8_t not_ready_pause_120_us = 7;

ibv_send_wr request_for(ibv_wr_opcode opcode, ibv_sge& local, const Region& remote) noexcept {
  ibv_send_wr request{};
  request.sg_list = &local;
  request.num_sge = 1;
  request.opcode = opcode;
  request.wr.rdma.remote_addr = remote.address;
  request.wr.rdma.rkey = remote.key;
  if (opcode != IBV_WR_RDMA_READ && local.length <= inline_bytes) request.send_flags = IBV_SEND_INLINE;
  return request;
}

ibv_sge entry_for(std::span<const std::byte> memory, std::uint32_t key) noexcept {
  return {reinterpret_cast<std::uintptr_t>(memory.data()), static_cast<std::uint32_t>(memory.size()), key};
}

const char* cure_for(ibv_wc_status status) noexcept {
  switch (status) {
    case IBV_WC_RETRY_EXC_ERR: return "check that the peer runs, and the link to it and its MTU";
    case IBV_WC_REM_ACCESS_ERR: return "check the keys and addresses that the peer grants";
    case IBV_WC_WR_FLUSH_ERR:  // All that a receiver learns of a write that its own card has refused.
      return "check the keys and addresses that the writer uses, and its own log";
    default: return "see dmesg on both machines";
  }
}

}  // namespace

Connection::Connection(Id id, ibv_pd* domain, Depths depths, std::uint32_t local_key)
    : id_(std::move(id)), depths_(depths), local_key_(local_key) {
  const std::uint32_t sends = depths.writes + 1;  // One is for `post_uncounted`.
  const std::uint32_t receives = std::max(depths.marks, 1U);
  queue_.reset(ibv_create_cq(id_->verbs, static_cast<int>(sends + receives), nullptr, nullptr, 0));
  if (!queue_) fail_to("make a completion queue");
  std::uint8_t timeout = ack_timeout_67_ms;
  rdma_set_option(id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
  ibv_qp_init_attr attributes{.send_cq = queue_.get(),
                              .recv_cq = queue_.get(),
                              .cap = {sends, receives, 1, 1, inline_bytes},
                              .qp_type = IBV_QPT_RC};
  if (rdma_create_qp(id_.get(), domain, &attributes) != 0) fail_to("make a queue pair");
  for (std::uint32_t i = 0; i < depths.marks; ++i) await_mark();
}

Connection::~Connection() {
  rdma_disconnect(id_.get());
  rdma_destroy_qp(id_.get());
}

bool Connection::accept(const Message& welcome) {
  const std::vector<std::byte> bytes = encode(welcome);
  rdma_conn_param parameters = parameters_with(bytes);
  if (rdma_accept(id_.get(), &parameters) != 0) return false;
  ibv_qp_attr attributes{};  // NOLINT(*-enum-default-initialization): the mask names what is read.
  attributes.min_rnr_timer = not_ready_pause_120_us;
  ibv_modify_qp(id_->qp, &attributes, IBV_QP_MIN_RNR_TIMER);
  return true;
}

bool Connection::post(std::span<const Write> writes) noexcept {
  std::array<ibv_sge, most_writes> entries;
  std::array<ibv_send_wr, most_writes> requests;
  for (std::size_t i = 0; i < writes.size(); ++i) {
    entries[i] = entry_for(writes[i].from, local_key_);
    requests[i] =
        request_for(writes[i].mark ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE, entries[i], writes[i].to);
    if (writes[i].mark) requests[i].imm_data = htonl(writes[i].mark->pack());
  }
  return submit(std::span(requests).first(writes.size()));
}

bool Connection::post_read(std::span<std::byte> into, const Region& from) noexcept {
  ibv_sge entry = entry_for(into, local_key_);
  ibv_send_wr request = request_for(IBV_WR_RDMA_READ, entry, from);
  return submit({&request, 1});
}

void Connection::post_uncounted(std::uint64_t word, const Region& to) noexcept {
  ibv_sge entry = entry_for(std::as_bytes(std::span(&word, 1)), 0);
  ibv_send_wr request = request_for(IBV_WR_RDMA_WRITE, entry, to);
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(id_->qp, &request, &refused) != 0) is_broken_ = true;
}

bool Connection::has_room(std::size_t writes) noexcept {
  const std::uint64_t end = posted_ + writes;
  return end - completed_ <= depths_.writes || end - completed() <= depths_.writes;
}

// Only the last of them is signalled. Its completion stands for all before it.
bool Connection::submit(std::span<ibv_send_wr> requests) noexcept {
  const std::uint64_t end = posted_ + requests.size();
  if (!has_room(requests.size()) || is_broken_) return false;
  for (std::size_t i = 1; i < requests.size(); ++i) requests[i - 1].next = &requests[i];
  requests.back().wr_id = posted_ = end;
  requests.back().send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(id_->qp, requests.data(), &refused) != 0) is_broken_ = true;
  return !is_broken_;
}

std::uint64_t Connection::completed() noexcept {
  std::array<ibv_wc, batch> completions;
  const int count = ibv_poll_cq(queue_.get(), batch, completions.data());
  if (count < 0) is_broken_ = true;
  for (const ibv_wc& completion : std::span(completions).first(static_cast<std::size_t>(std::max(count, 0)))) {
    if (completion.status == IBV_WC_SUCCESS) {
      completed_ = completion.wr_id;
      ++completions_;
    } else {
      note_failure(completion);
    }
  }
  return completed_;
}

std::span<Mark> Connection::take_marks(std::span<Mark> room) noexcept {
  std::size_t count = 0;
  for (ibv_wc completion; count < room.size() && ibv_poll_cq(queue_.get(), 1, &completion) > 0;) {
    if (completion.status != IBV_WC_SUCCESS || completion.opcode != IBV_WC_RECV_RDMA_WITH_IMM) {
      note_failure(completion);
      break;
    }
    room[count++] = Mark::unpack(ntohl(completion.imm_data));
    await_mark();
  }
  return room.first(count);
}

// The errors after the first only say that the queue was flushed.
void Connection::note_failure(const ibv_wc& completion) noexcept {
  is_broken_ = true;
  if (first_status_ != IBV_WC_SUCCESS) return;
  first_status_ = completion.status;
  first_vendor_error_ = completion.vendor_err;
}

std::string Connection::failure() {
  // The peer may have disconnected over an error that nobody has polled for yet.
  for (ibv_wc completion; first_status_ == IBV_WC_SUCCESS && ibv_poll_cq(queue_.get(), 1, &completion) > 0;) {
    if (completion.status != IBV_WC_SUCCESS) note_failure(completion);
  }
  if (first_status_ == IBV_WC_SUCCESS) return {};
  return fmt::format(R"(the RDMA device reports "{}" (status {}, vendor error {:#x}); {})",
                     ibv_wc_status_str(first_status_), static_cast<int>(first_status_), first_vendor_error_,
                     cure_for(first_status_));
}

void Connection::await_mark() noexcept {
  ibv_recv_wr request{};
  ibv_recv_wr* refused = nullptr;
  if (ibv_post_recv(id_->qp, &request, &refused) != 0) is_broken_ = true;
}

}  // namespace tau0::rdma
