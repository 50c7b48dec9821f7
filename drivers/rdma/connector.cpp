#include "drivers/rdma/connector.hpp"

#include <fmt/format.h>

#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"

namespace tau0::rdma {
namespace {

constexpr int resolve_timeout_ms = 2000;
constexpr std::int64_t retry_ns = 100 * ns_per_ms;
constexpr unsigned most_busy_answers = 30;  // Far longer than a listener keeps a writer that has died.

}  // namespace

Connector::Connector(const std::string& address, const StreamShape& shape, std::span<std::byte> local,
                     std::uint32_t depth, std::function<void()> before_drop)
    : address_(address), shape_(shape), local_(local), depth_(depth), before_drop_(std::move(before_drop)) {}

Connector::State Connector::step() {
  if (state_ == State::fresh) state_ = State::unchanged;
  try {
    if (connection_ && connection_->is_broken()) drop();
    if (state_ == State::absent && now_ns() >= next_try_ns_) {
      id_ = channel_.make_id();
      state_ = State::connecting;
      if (rdma_resolve_addr(id_.get(), nullptr, const_cast<sockaddr*>(address_.get()), resolve_timeout_ms) != 0) {
        fail_to("reach " + address_.text());
      }
    }
    while (const std::optional<Event> event = channel_.next()) follow(*event);
  } catch (...) {
    drop();
    throw;
  }
  return state_;
}

void Connector::drop() {
  before_drop_();
  if (connection_) failure_ = connection_->failure();
  connection_.reset();
  id_.reset();
  state_ = State::absent;
  next_try_ns_ = now_ns() + retry_ns;
}

void Connector::follow(const Event& event) {
  if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
    if (rdma_resolve_route(id_.get(), resolve_timeout_ms) != 0) drop();
    return;
  }
  if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) return connect();
  if (event.type == RDMA_CM_EVENT_ADDR_ERROR && event.status == -ENODEV) {
    throw InputError(fmt::format("no RDMA device of this machine reaches {}", address_.text()),
                     "ip route get HOST must name an interface that rdma link lists");
  }
  if (event.message) check_answer(*event.message);
  if (event.type != RDMA_CM_EVENT_ESTABLISHED) return drop();
  if (!event.message || event.message->kind != Message::Kind::welcome) {
    throw InputError(fmt::format("what listens at {} is not tau0", address_.text()), "check the port");
  }
  grant_ = event.message->grant;
  state_ = State::fresh;
}

void Connector::connect() {
  if (id_->verbs != device_) {
    device_ = nullptr;
    local_key_ = domain_.emplace(id_->verbs).pin(local_);
    device_ = id_->verbs;
  }
  ibv_pd* domain = preferred_ != nullptr && preferred_->context == device_ ? preferred_ : domain_->get();
  connection_.emplace(std::move(id_), domain, Connection::Depths{.writes = depth_}, local_key_);
  const std::vector<std::byte> hello = encode({Message::Kind::hello, shape_});
  rdma_conn_param parameters = parameters_with(hello);
  if (rdma_connect(connection_->id(), &parameters) != 0) drop();
}

void Connector::check_answer(const Message& answer) {
  if (answer.version != protocol_version || answer.kind == Message::Kind::wrong_version) {
    throw InputError(fmt::format("{} speaks version {} of the protocol, but this side version {}", address_.text(),
                                 answer.version, protocol_version),
                     "use the same release of tau0 on both sides");
  }
  if (answer.shape != shape_) {
    throw InputError(
        fmt::format("{} is for {}, but this side has {}", address_.text(), answer.shape.describe(), shape_.describe()),
        "give both sides the same configuration");
  }
  busy_answers_ = answer.kind == Message::Kind::busy ? busy_answers_ + 1 : 0;
  if (busy_answers_ >= most_busy_answers) {
    throw InputError(fmt::format("{} has a writer already", address_.text()), "stop the other one first");
  }
}

Region Connector::remote(const void* local, std::size_t header_bytes) const noexcept {
  const auto offset = static_cast<std::size_t>(static_cast<const std::byte*>(local) - local_.data());
  if (offset < header_bytes) return {grant_.header.address + offset, grant_.header.key};
  return {grant_.body.address + (offset - header_bytes), grant_.body.key};
}

}  // namespace tau0::rdma
