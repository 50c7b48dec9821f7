#include "drivers/isio/attachment.hpp"

#include <fmt/format.h>

#include "drivers/isio/ownership.hpp"
#include "rtc/base/pages.hpp"

namespace tau0::isio {
namespace {

constexpr std::chrono::milliseconds refresh_interval{10};

void fault_in(const Stream& stream) noexcept {
  for (std::uint32_t index = 0; index < stream.layout().slices; ++index) {
    const std::span<const volatile std::byte> bytes = stream.slice(index);
    for (std::size_t at = 0; at < bytes.size() + small_page_bytes; at += small_page_bytes) {
      [[maybe_unused]] const std::byte touched = bytes[std::min(at, bytes.size() - 1)];
    }
  }
}

}  // namespace

Attachment::Attachment(const std::string& name, std::function<void(const Layout&)> check)
    : name_(name), path_(path_of(name)), check_(std::move(check)) {}

void Attachment::start() {
  refresh();
  thread_.start(refresh_interval, [this] { refresh(); });
}

void Attachment::refresh() {
  if (attached_.stream && attached_.stream->is_current()) return;
  handle_.recall();
  attached_ = {};
  std::string fault;
  try {
    attach();
  } catch (const Error& error) {
    fault = error.hint().empty() ? error.what() : error.what() + ("; " + error.hint());
  }
  const std::scoped_lock lock(mutex_);
  fault_ = fault;
}

void Attachment::attach() {
  std::unique_ptr<Stream> stream = open_stream(name_);
  if (!stream) throw Error(path_ + " is not there", "start the program that creates it, with the same MILK_SHM_DIR");
  check_(stream->layout());
  fault_in(*stream);
  attached_.count = stream->count();
  attached_.stream = std::move(stream);
  handle_.lend(attached_);
  show_controller(*attached_.stream);
  if (attachments_++ > 0)
    thread_.notices().post(fmt::format("the stream was replaced; this is its file number {}", attachments_));
}

std::string Attachment::alarm() {
  const std::scoped_lock lock(mutex_);
  return fault_;
}

}  // namespace tau0::isio
