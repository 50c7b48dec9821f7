#include "drivers/doorbell/doorbell.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "drivers/doorbell/window.hpp"
#include "rtc/base/device_writes.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/host_memory.hpp"
#include "rtc/realtime/rings/mailbox_ends.hpp"

namespace tau0::doorbell {
namespace {

/// The register and the mailbox, as both ends see them.
struct Card {
  Card(const Endpoint& endpoint, const Mirror& mirror)
      : path(endpoint.address.substr(std::string_view("doorbell://").size())),
        bell_register(path, endpoint.doorbell.offset, sizeof(std::uint32_t)),
        buffer(endpoint.doorbell.buffer.empty() ? path : endpoint.doorbell.buffer, endpoint.doorbell.buffer_offset,
               Mailbox::bytes_for(mirror.actuators)),
        bell{.mailbox = Mailbox(buffer.bytes().data(), mirror.actuators),
             .target = reinterpret_cast<std::uint32_t*>(bell_register.bytes().data()),
             .constant = endpoint.doorbell.value.value_or(0),
             .counts = !endpoint.doorbell.value,
             .names_slot = endpoint.doorbell.names_slot} {
    const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
    const bool is_buffer_taken =
        buffer.is_plain_file() && !is_signed() && !std::ranges::all_of(buffer.bytes(), is_zero);
    if (is_buffer_taken || bell_register.looks_like_data_file()) {
      throw InputError((is_buffer_taken ? buffer : bell_register).describe() +
                           " hold something else, which commands would overwrite",
                       "check the path; a file that stands in for a card starts as zeros");
    }
  }

  [[nodiscard]] bool is_signed() const noexcept {
    return HostMemory::load_acquire(bell.mailbox.header().signature) == mailbox_signature;
  }

  std::string path;
  Window bell_register;
  Window buffer;
  Bell bell;
};

/// Like `post`, for memory that may be a device's: a card may take no wider store, and each step must have left before
/// the next.
void post_to_device(const Mailbox& mailbox, std::uint64_t serial, std::uint32_t frame,
                    std::span<const float> command) noexcept {
  const auto step = [](std::uint64_t& word, std::uint64_t value) {
    push_writes();
    HostMemory::store_release(word, value);
  };
  MailboxSlot& slot = mailbox.slot(serial);
  HostMemory::store_release(slot.serial, 0);
  step(slot.frame, frame);
  volatile float* place = mailbox.values(serial).data();
  for (std::size_t a = 0; a < command.size(); ++a) place[a] = command[a];
  step(slot.serial, serial);
  step(mailbox.header().published, serial);
  push_writes();
}

std::byte* as_the_kernel_sees(GpuAccess& gpu, const Window& window) {
  return gpu.map_window(window.pages()) + (window.bytes().data() - window.pages().data());
}

class DoorbellSink final : public Sink {
 public:
  DoorbellSink(const Endpoint& endpoint, const Mirror& mirror, GpuAccess* gpu) : card_(endpoint, mirror) {
    card_.buffer.claim();
    card_.bell_register.claim();
    choose_writer(endpoint.doorbell.rung_by, gpu);
    const Mailbox& mailbox = card_.bell.mailbox;
    HostMemory::store_release(mailbox.header().published, 0);
    for (std::uint32_t slot = 0; slot < mailbox_slots; ++slot) HostMemory::store_release(mailbox.slot(slot).serial, 0);
    HostMemory::store_release(mailbox.header().signature, mailbox_signature);
    push_writes();
    if (!card_.is_signed()) {
      throw InputError(card_.buffer.describe() + " do not keep what is written to them",
                       "check the offset, and that the card is enabled and takes 64-bit accesses");
    }
  }

  [[nodiscard]] std::string path() const override { return path_; }
  [[nodiscard]] std::optional<Bell> kernel_bell() const override { return kernel_bell_; }

  // An IOMMU or a root complex may drop the GPU's writes to a card without a word. Reading a card is slow, so this
  // stops once one has been seen. `serial_` is the last that the CPU wrote.
  bool is_kernel_heard() noexcept override {
    return is_heard_ = is_heard_ || HostMemory::load_acquire(card_.bell.mailbox.header().published) != serial_;
  }

  bool send(std::uint32_t frame, std::span<const float> command) noexcept override {
    // The supervisor goes on from where the kernel has got to.
    if (kernel_bell_) serial_ = HostMemory::load_acquire(card_.bell.mailbox.header().published);
    post_to_device(card_.bell.mailbox, ++serial_, frame, command);
    std::atomic_ref(*card_.bell.target).store(card_.bell.value_for(serial_), std::memory_order_release);
    push_writes();
    return true;
  }

 private:
  void choose_writer(DoorbellWriter rung_by, GpuAccess* gpu) {
    const std::string cure = R"(set "doorbell.rung_by" to "auto")";
    if (gpu == nullptr && rung_by == DoorbellWriter::kernel) {
      throw InputError("the kernel is to ring the doorbell, but the engine is not on a GPU",
                       "use --engine cuda, or " + cure);
    }
    path_ =
        gpu == nullptr ? "rung by the engine's thread" : "rung by a CPU thread that the kernel notifies, as configured";
    if (gpu == nullptr || rung_by == DoorbellWriter::cpu) return;
    try {
      Bell bell = card_.bell;
      bell.target = reinterpret_cast<std::uint32_t*>(as_the_kernel_sees(*gpu, card_.bell_register));
      bell.mailbox = Mailbox(as_the_kernel_sees(*gpu, card_.buffer), bell.mailbox.actuators());
      kernel_bell_ = bell;
      path_ = "rung by the GPU kernel itself";
    } catch (const Error& error) {
      const std::string cause = fmt::format("the GPU cannot reach the window ({})", error.what());
      if (rung_by == DoorbellWriter::kernel) throw InputError(cause, fmt::format("{}; or {}", error.hint(), cure));
      path_ = "rung by a CPU thread that the kernel notifies, since " + cause;
    }
  }

  Card card_;
  std::optional<Bell> kernel_bell_;
  std::string path_;
  std::uint64_t serial_ = 0;
  bool is_heard_ = false;
};

/// A file cannot tell a write of the value that it holds, so the card puts another one back after each.
class SimulatedCard final : public MirrorLink {
 public:
  SimulatedCard(const Endpoint& endpoint, const Mirror& mirror)
      : card_(endpoint, mirror), idle_value_(card_.bell.counts ? 0 : ~card_.bell.constant) {
    if (!card_.bell_register.is_plain_file() || !card_.buffer.is_plain_file()) {
      throw InputError("the simulator plays a card only on plain files, and leaves a real one alone",
                       R"(give it a configuration without this "sink")");
    }
    bell_register().store(idle_value_);
    reader_.emplace(card_.bell.mailbox);
  }

  bool connect() override { return card_.bell_register.is_claimed() && card_.is_signed(); }

  std::optional<std::uint32_t> receive(std::span<float> command) override {
    if (const std::uint32_t rung = bell_register().load(); rung != idle_value_) {
      // The register may name a slot before the count, which this card follows, has come.
      const std::uint64_t count = HostMemory::load_acquire(card_.bell.mailbox.header().published);
      if (card_.bell.names_slot && rung == static_cast<std::uint32_t>(count + 1)) return std::nullopt;
      std::uint32_t expected = rung;
      bell_register().compare_exchange_strong(expected, idle_value_);
      is_fetching_ = true;
    }
    if (!is_fetching_) return std::nullopt;
    const std::optional<std::uint32_t> frame = reader_->receive(command);
    is_fetching_ = frame.has_value();
    return frame;
  }

 private:
  [[nodiscard]] std::atomic_ref<std::uint32_t> bell_register() const noexcept {
    return std::atomic_ref(*card_.bell.target);
  }

  Card card_;
  std::uint32_t idle_value_;
  std::optional<MailboxReader> reader_;
  bool is_fetching_ = false;
};

}  // namespace

std::unique_ptr<Sink> make_sink(const Endpoint& endpoint, const Mirror& mirror, GpuAccess* gpu) {
  return std::make_unique<DoorbellSink>(endpoint, mirror, gpu);
}

std::unique_ptr<MirrorLink> make_card(const Endpoint& endpoint, const Mirror& mirror) {
  return std::make_unique<SimulatedCard>(endpoint, mirror);
}

}  // namespace tau0::doorbell
