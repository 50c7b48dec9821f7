// Both ends of isio:// for commands. What a DM's stream holds is the mirror's shape, whoever wrote it.
#include <cmath>
#include <utility>

#include "drivers/isio/actuator_map.hpp"
#include "drivers/isio/attachment.hpp"
#include "drivers/isio/isio.hpp"
#include "drivers/isio/ownership.hpp"

namespace tau0::isio {
namespace {

class StreamSink final : public Sink {
 public:
  StreamSink(const std::string& name, const Mirror& mirror, bool resumes)
      : map_(mirror), attachment_(name, [this](const Layout& found) { map_.check(found); }) {
    if (std::error_code ignored; !exists(path_of(name), ignored))
      create_stream(name, map_.own_layout(), "tau0 sink", Existing::keep);
    attachment_.refresh();
    std::vector<float> held(mirror.actuators);
    attachment_.use([&](Attached& attached) {
      read(*attached.stream, held);
      attached.is_new = resumes || std::ranges::any_of(held, [](float value) { return value != 0; });
    });
  }

  void start() override { attachment_.start(); }
  std::vector<std::string> take_notices() override { return attachment_.take_notices(); }
  std::string alarm() override { return attachment_.alarm(); }

  bool send(std::uint32_t frame, std::span<const float> command) noexcept override {
    bool is_sent = false;
    attachment_.use([&](Attached& attached) {
      Stream& stream = *attached.stream;
      const std::span<std::byte> slice = attached.is_new ? std::span<std::byte>() : stream.begin_write();
      if (slice.empty()) return;
      map_.write(std::as_bytes(command), stream.layout(), slice);
      is_sent = stream.end_write(frame, std::nullopt);
    });
    return is_sent;
  }

  bool roll_back(std::span<float> held) noexcept override {
    bool is_new = false;
    attachment_.use([&](Attached& attached) {
      is_new = std::exchange(attached.is_new, false);
      if (is_new) read(*attached.stream, held);
    });
    return is_new;
  }

 private:
  void read(const Stream& stream, std::span<float> held) const noexcept {
    map_.read(stream.slice(stream.last_slice()), stream.layout(), held);
    std::ranges::replace_if(
        held, [](float value) { return !std::isfinite(value); }, 0.0F);
  }

  ActuatorMap map_;
  Attachment attachment_;
};

class StreamMirror final : public MirrorLink {
 public:
  StreamMirror(std::string name, const Mirror& mirror)
      : name_(std::move(name)), map_(mirror), unchecked_(mirror.actuators) {}

  bool connect() override {
    if (stream_ && stream_->is_current()) return has_controller(*stream_);
    std::unique_ptr<Stream> stream = open_stream(name_);
    if (!stream) return false;
    map_.check(stream->layout());
    stream_ = std::move(stream);
    count_ = stream_->count();
    return has_controller(*stream_);
  }

  std::optional<std::uint32_t> receive(std::span<float> command) override {
    if (!stream_ || stream_->count() == count_) return std::nullopt;
    const std::optional<Update> update = stream_->newest();
    if (!update) return std::nullopt;
    map_.read(stream_->slice(update->slice), stream_->layout(), unchecked_);
    if (!stream_->has_kept(*update)) return std::nullopt;
    count_ = update->count;
    std::ranges::copy(unchecked_, command.begin());
    return update->frame;
  }

 private:
  std::string name_;
  ActuatorMap map_;
  std::vector<float> unchecked_;
  std::unique_ptr<Stream> stream_;
  std::uint64_t count_ = 0;
};

}  // namespace

std::unique_ptr<Sink> make_sink(const std::string& name, const Mirror& mirror, bool resumes) {
  return std::make_unique<StreamSink>(name, mirror, resumes);
}

std::unique_ptr<MirrorLink> make_mirror(const std::string& name, const Mirror& mirror) {
  return std::make_unique<StreamMirror>(name, mirror);
}

}  // namespace tau0::isio
