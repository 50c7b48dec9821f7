#include "drivers/rdma/listener.hpp"

#include <fmt/format.h>

namespace tau0::rdma {
namespace {

constexpr std::int64_t writer_timeout_ns = ns_per_s;

}  // namespace

Id bound_id(const Channel& channel, const net::Address& address) {
  Id id = channel.make_id();
  const bool is_bound = rdma_bind_addr(id.get(), const_cast<sockaddr*>(address.get())) == 0;
  if (!is_bound && errno != ENODEV && errno != EADDRNOTAVAIL) fail_to("listen on " + address.text());
  if (!is_bound || id->verbs == nullptr) {
    throw InputError(fmt::format("no RDMA device of this machine has the address of {}", address.text()),
                     "use the address of an interface that rdma link lists");
  }
  return id;
}

Listener::Listener(const std::string& address, const StreamShape& shape, std::uint32_t marks)
    : address_(address), shape_(shape), marks_(marks), id_(bound_id(channel_, address_)), domain_(id_->verbs) {}

void Listener::listen(const Grant& grant) {
  grant_ = grant;
  if (rdma_listen(id_.get(), 8) != 0) fail_to("listen on " + address_.text());
}

void Listener::serve(Notices& notices, const std::function<void()>& on_new_writer) {
  const auto lose = [&] {
    borrowed_.recall();
    if (const std::string failure = connection_->failure(); !failure.empty()) notices.post(failure);
    drop();
    notices.post(std::string("the writer has gone; waiting for another"));
  };
  while (const std::optional<Event> event = channel_.next()) {
    if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      answer(Id(event->id), event->message, notices, on_new_writer);
    } else if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
      throw Error("the RDMA device was removed", "restart once it is back");
    } else if (connection_ && event->id == connection_->id() && event->type != RDMA_CM_EVENT_ESTABLISHED) {
      lose();
    }
  }
  if (connection_ && connection_->is_broken()) lose();
}

void Listener::answer(Id id, const std::optional<Message>& hello, Notices& notices,
                      const std::function<void()>& on_new_writer) {
  using Kind = Message::Kind;
  const std::string peer = net::Address(*rdma_get_peer_addr(id.get())).host_text();
  const auto refuse = [&](Kind kind, const std::string& reason) {
    const std::vector<std::byte> refusal = encode({kind, shape_});
    rdma_reject(id.get(), refusal.data(), static_cast<std::uint8_t>(refusal.size()));
    notices.post(fmt::format("refused {}: {}", peer, reason));
  };
  if (!hello || hello->version != protocol_version || hello->kind != Kind::hello) {
    return refuse(Kind::wrong_version,
                  fmt::format("it does not speak version {} of tau0's protocol", protocol_version));
  }
  if (hello->shape != shape_) {
    return refuse(Kind::wrong_shape, fmt::format("it has {}, but this side has {}; give both the same configuration",
                                                 hello->shape.describe(), shape_.describe()));
  }
  if (connection_ && now_ns() - active_ns_ < writer_timeout_ns) return refuse(Kind::busy, "another writer is at work");

  drop();
  if (on_new_writer) on_new_writer();
  borrowed_.lend(connection_.emplace(std::move(id), domain_, Connection::Depths{.marks = marks_}));
  note_activity(now_ns());
  if (!connection_->accept({Kind::welcome, shape_, grant_})) return drop();
  ++connections_;
  notices.post(peer + " has connected");
}

void Listener::drop() noexcept {
  borrowed_.recall();
  connection_.reset();
}

}  // namespace tau0::rdma
