// Both ends of rdma:// for frames. The camera keeps a ring of its own, and repeats each change in the controller's.
#include <sched.h>

#include <cstring>
#include <utility>

#include "drivers/rdma/connector.hpp"
#include "drivers/rdma/listener.hpp"
#include "drivers/rdma/rdma.hpp"
#include "rtc/base/console.hpp"
#include "rtc/realtime/rings/frame_writer.hpp"
#include "rtc/realtime/transport/periodic_thread.hpp"

namespace tau0::rdma {
namespace {

constexpr std::uint32_t waiting_marks = 2048;
constexpr std::uint32_t camera_depth = 256;
constexpr std::int64_t camera_timeout_ns = 10 * ns_per_s;
constexpr std::chrono::milliseconds serve_interval{10};

class RdmaSource final : public Source {
 public:
  RdmaSource(const Endpoint& endpoint, const Sensor& sensor, GpuAccess* gpu)
      : listener_(endpoint.address, StreamShape::of(sensor), waiting_marks) {
    receiver_.emplace(sensor, gpu, listener_.domain(), endpoint.gpu_direct);
  }

  void start() override {
    listener_.listen(receiver_->grant());
    thread_.start(serve_interval, [this] { listener_.serve(thread_.notices()); });
  }

  [[nodiscard]] FrameRing ring() const noexcept override { return receiver_->ring(); }
  [[nodiscard]] std::uint64_t activity() const noexcept override { return receiver_->frames_begun(); }

  // A mark came after the last poll that found the queue empty, and that is taken as its time.
  void poll() noexcept override {
    const std::int64_t looked_ns = now_ns();
    bool is_empty = true;
    listener_.writer().use([&](Connection& connection) {
      std::array<Mark, 32> room;
      for (std::size_t taken = 0; taken < waiting_marks; taken += room.size()) {
        const std::span<const Mark> marks = connection.take_marks(room);
        if (!marks.empty()) {
          receiver_->take(marks, empty_ns_);
          listener_.note_activity(looked_ns);
        }
        is_empty = marks.size() < room.size();
        if (is_empty) return;
      }
    });
    if (is_empty) empty_ns_ = looked_ns;
  }

  [[nodiscard]] std::string_view timing_method() const noexcept override {
    return "the last look at the card's completion queue before the pixels came";
  }
  [[nodiscard]] bool is_stamped_in_ring() const noexcept override { return false; }
  Arrival arrival_of(std::uint32_t number) noexcept override {
    poll();
    return receiver_->arrival_of(number);
  }

  [[nodiscard]] std::string path() const override { return receiver_->path(); }
  std::vector<std::string> take_notices() override { return thread_.notices().take(); }
  [[nodiscard]] FrameRingHeader final_header() const override { return receiver_->header(); }
  [[nodiscard]] Counters counters() const override {
    return {{"reconnections", std::max<std::uint64_t>(listener_.connections(), 1) - 1},
            {"failed_flushes", receiver_->failed_flushes()}};
  }

 private:
  std::optional<ReceiveRing> receiver_;  // Before the listener, so that the card lets go of the memory first.
  Listener listener_;
  std::int64_t empty_ns_ = now_ns();
  PeriodicThread thread_;
};

class RdmaCamera final : public CameraLink {
 public:
  RdmaCamera(const Endpoint& endpoint, const Sensor& sensor, double rate_hz)
      : address_(endpoint.address),
        memory_(FrameRing::bytes_for(sensor.raw_bytes())),
        ring_(memory_.bytes().data(), sensor.raw_bytes(), sensor.raw_rows()),
        rate_hz_(rate_hz),
        connector_(endpoint.address, StreamShape::of(sensor), memory_.bytes(), camera_depth, [this] {
          writer_.reset();
          is_in_frame_ = false;
        }) {}
  RdmaCamera(const RdmaCamera&) = delete;
  RdmaCamera& operator=(const RdmaCamera&) = delete;
  ~RdmaCamera() override {
    if (writer_) has_finished(connector_.connection().posted());
  }

  // The controller's header says how the epochs and counts go on.
  bool connect() override {
    if (connector_.step() == Connector::State::fresh) {
      Connection& connection = connector_.connection();
      if (connection.post_read(ring_.header_memory(), connector_.grant().header) && has_finished(connection.posted())) {
        writer_.emplace(ring_, rate_hz_);
        last_write_of_slot_ = {};
      } else {
        connector_.drop();
      }
    }
    if (const std::string failure = connector_.take_failure(); !failure.empty()) tell(address_ + ": " + failure);
    return writer_.has_value();
  }

  bool is_streaming() override { return connect(); }

  void begin(std::uint32_t number, std::span<const std::byte> pixels) override {
    is_in_frame_ = false;
    if (!connect()) return;
    if (!has_finished(last_write_of_slot_.at(number % frame_slots))) return connector_.drop();
    const FrameRingHeader& header = ring_.header();
    const std::uint16_t epoch = writer_->current().epoch;
    if (!writer_->begin(number, now_ns())) return post({word(header.ignored)});
    is_in_frame_ = true;
    pixels_ = pixels;
    written_ = 0;
    if (writer_->current().epoch != epoch) post({word(header.restarts), word(header.origin)});
    post({word(header.begun, mark()), word(ring_.slot(number).progress), word(header.head)});
  }

  void advance(std::size_t bytes) override {
    if (!is_in_frame_) return;
    const std::uint16_t rows = writer_->current().rows;
    writer_->publish(bytes, now_ns());
    if (writer_->current().rows == rows) return;
    const std::span<std::byte> band = writer_->pixels().subspan(written_, bytes - written_);
    std::memcpy(band.data(), &pixels_[std::exchange(written_, bytes)], band.size());

    const std::uint32_t number = writer_->current().number;
    Write write{band, remote(band.data())};
    if (connector_.grant().host_publishes || bytes == ring_.frame_bytes()) write.mark = mark();
    if (connector_.grant().host_publishes) {
      post({write});
    } else {
      post({write, word(ring_.slot(number).progress)});
    }
    if (writer_) last_write_of_slot_.at(number % frame_slots) = connector_.connection().posted();
  }

 private:
  [[nodiscard]] Region remote(const void* local) const noexcept {
    return connector_.remote(local, sizeof(FrameRingHeader));
  }
  [[nodiscard]] Write word(const std::uint64_t& local, std::optional<Mark> with = {}) const noexcept {
    return {std::as_bytes(std::span(&local, 1)), remote(&local), with};
  }
  [[nodiscard]] Mark mark() const noexcept {
    const Progress progress = writer_ ? writer_->current() : Progress{};
    return {static_cast<std::uint16_t>(progress.number), progress.rows};
  }

  /// A slow link slows the simulator down, and loses nothing.
  template <class Condition>
  bool wait_for(Condition is_met) noexcept {
    for (const std::int64_t deadline_ns = now_ns() + camera_timeout_ns; !is_met(); sched_yield()) {
      if (connector_.connection().is_broken()) return false;
      if (now_ns() > deadline_ns) return is_met();  // This thread may have been paused since it looked.
    }
    return true;
  }
  bool has_finished(std::uint64_t count) noexcept {
    return wait_for([&] { return connector_.connection().completed() >= count; });
  }
  void post(std::initializer_list<Write> writes) {
    if (writer_ && !wait_for([&] { return connector_.connection().post(writes); })) connector_.drop();
  }

  std::string address_;
  Pages memory_;
  FrameRing ring_;
  double rate_hz_;
  std::optional<FrameWriter> writer_;  ///< While it is connected.
  bool is_in_frame_ = false;
  std::span<const std::byte> pixels_;
  std::size_t written_ = 0;
  std::array<std::uint64_t, frame_slots> last_write_of_slot_{};
  Connector connector_;
};

}  // namespace

std::unique_ptr<Source> make_source(const Endpoint& endpoint, const Sensor& sensor, GpuAccess* gpu) {
  return std::make_unique<RdmaSource>(endpoint, sensor, gpu);
}

std::unique_ptr<CameraLink> make_camera(const Endpoint& endpoint, const Sensor& sensor, double rate_hz) {
  return std::make_unique<RdmaCamera>(endpoint, sensor, rate_hz);
}

}  // namespace tau0::rdma
