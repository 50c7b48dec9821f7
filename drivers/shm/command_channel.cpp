// Both ends of shm:// for commands. The segment's body is the mailbox.
#include <algorithm>
#include <utility>

#include "drivers/shm/segment.hpp"
#include "drivers/shm/shm.hpp"
#include "rtc/realtime/rings/mailbox_ends.hpp"

namespace tau0::shm {
namespace {

class ShmSink final : public Sink {
 public:
  ShmSink(const std::string& name, const Mirror& mirror)
      : segment_(name, StreamShape::of(mirror), Mailbox::bytes_for(mirror.actuators)),
        mailbox_(segment_.body(), mirror.actuators) {
    mailbox_.header().signature = mailbox_signature;
    segment_.open();
  }
  ShmSink(const std::string& name, const Mirror& mirror, FileDescriptor file)
      : segment_(name, std::move(file), Mailbox::bytes_for(mirror.actuators)),
        mailbox_(segment_.body(), mirror.actuators),
        serial_(HostMemory::load_acquire(mailbox_.header().published)) {}

  [[nodiscard]] int descriptor() const noexcept { return segment_.descriptor(); }

  bool send(std::uint32_t frame, std::span<const float> command) noexcept override {
    post(mailbox_, ++serial_, frame, command);
    return true;
  }
  void prefetch() noexcept override { prefetch_slot(mailbox_, serial_ + 1); }

  std::string alarm() override { return segment_.alarm(); }

 private:
  OwnedSegment segment_;
  Mailbox mailbox_;
  std::uint64_t serial_ = 0;
};

class ShmMirror final : public MirrorLink {
 public:
  ShmMirror(const std::string& name, const Mirror& mirror)
      : segment_(name, StreamShape::of(mirror), Mailbox::bytes_for(mirror.actuators)),
        final_command_(mirror.actuators) {}

  bool connect() override {
    if (segment_.has_controller()) return true;
    keep_final_command();  // Only now is it certain that no other follows.
    if (segment_.refresh() == AttachedSegment::State::absent) return false;
    reader_.emplace(Mailbox(segment_.body(), final_command_.size()));
    return true;
  }

  std::optional<std::uint32_t> receive(std::span<float> command) override {
    if (!final_frame_) return reader_ ? reader_->receive(command) : std::nullopt;
    std::ranges::copy(final_command_, command.begin());
    return std::exchange(final_frame_, std::nullopt);
  }

 private:
  /// A controller's last command is the safe shape, so it must not go with the segment.
  void keep_final_command() {
    if (!reader_) return;
    while (const auto frame = reader_->receive(final_command_)) final_frame_ = frame;
    reader_.reset();
  }

  AttachedSegment segment_;
  std::optional<MailboxReader> reader_;
  std::vector<float> final_command_;
  std::optional<std::uint32_t> final_frame_;  ///< While that command has not been taken.
};

}  // namespace

std::unique_ptr<Sink> make_sink(const std::string& name, const Mirror& mirror) {
  return std::make_unique<ShmSink>(name, mirror);
}

int descriptor_of(const Sink& sink) noexcept {
  const auto* own = dynamic_cast<const ShmSink*>(&sink);
  return own != nullptr ? own->descriptor() : -1;
}

std::unique_ptr<Sink> adopt_sink(const std::string& name, const Mirror& mirror, FileDescriptor file) {
  return std::make_unique<ShmSink>(name, mirror, std::move(file));
}

std::unique_ptr<MirrorLink> make_mirror(const std::string& name, const Mirror& mirror) {
  return std::make_unique<ShmMirror>(name, mirror);
}

}  // namespace tau0::shm
