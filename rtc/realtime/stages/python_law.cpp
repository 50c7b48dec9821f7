#include "rtc/realtime/stages/python_law.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "rtc/base/clock.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/realtime/transport/frame_ack.hpp"

namespace tau0 {
namespace {

constexpr std::size_t longest_law_argument = 40;  // So that the socket's name fits.
constexpr std::int64_t stop_check_ns = 20 * ns_per_ms;

/// The slopes follow it, and then the residual, the state, the gain and the retention.
struct LawRequest {
  std::uint64_t serial;
  std::uint32_t frame;
  std::uint32_t closed_frames;
  std::uint32_t slopes;
  std::uint32_t outputs;
};

/// A value for each output follows it, even if the frame is to be held.
struct LawAnswer {
  std::uint64_t serial;
  std::uint32_t outputs;
  std::uint32_t holds;
};

/// Only one request is ever open. So a slow process builds up no queue, and its late answer is known as such.
class PythonLaw {
 public:
  PythonLaw(const tau0_setup& setup, FileDescriptor listener)
      : setup_(setup),
        listener_(std::move(listener)),
        request_(sizeof(LawRequest) + (setup.slopes + std::size_t{4} * setup.outputs) * sizeof(float)),
        answer_(sizeof(LawAnswer) + setup.outputs * sizeof(float)) {}

  /// Whether `work.wanted` has been filled.
  bool filter(const tau0_filter_work& work) noexcept {
    const std::int64_t deadline_ns = now_ns() + static_cast<std::int64_t>(setup_.deadline_us * ns_per_us);
    // A process that has restarted is next in line behind the connection of its forerunner.
    while (now_ns() < deadline_ns && !is_stop_requested() && (client_ || accept_client())) {
      if (!exchange(deadline_ns)) continue;  // For an earlier frame, whose answer is dropped.
      write_request(work);
      if (!exchange(deadline_ns)) continue;
      std::memcpy(work.wanted, &answer_[sizeof(LawAnswer)], setup_.outputs * sizeof(float));
      return answer_head().holds == 0;
    }
    return false;
  }

 private:
  bool accept_client() noexcept {
    client_ = FileDescriptor(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (client_ && !is_own_user(client_)) client_ = {};
    unsent_ = unreceived_ = {};
    return static_cast<bool>(client_);
  }

  void write_request(const tau0_filter_work& work) noexcept {
    const LawRequest head{++serial_, work.frame, work.closed_frames, setup_.slopes, setup_.outputs};
    std::byte* end = std::ranges::copy(std::as_bytes(std::span(&head, 1)), request_.data()).out;
    end = std::ranges::copy(std::as_bytes(std::span(work.slopes, setup_.slopes)), end).out;
    for (const float* values : {work.residual, work.state, work.gain, work.retention})
      end = std::ranges::copy(std::as_bytes(std::span(values, setup_.outputs)), end).out;
    unsent_ = request_;
    unreceived_ = answer_;
  }

  [[nodiscard]] LawAnswer answer_head() const noexcept {
    LawAnswer head{};
    std::memcpy(&head, answer_.data(), sizeof head);
    return head;
  }

  [[nodiscard]] bool has_wrong_answer() const noexcept {
    return answer_.size() - unreceived_.size() >= sizeof(LawAnswer) &&
           (answer_head().serial != serial_ || answer_head().outputs != setup_.outputs);
  }

  /// Goes on with the open request, and tells whether its answer is in. It drops a process that breaks the protocol.
  bool exchange(std::int64_t deadline_ns) noexcept {
    while (!unreceived_.empty()) {
      const bool is_sending = !unsent_.empty();
      std::span<std::byte>& rest = is_sending ? unsent_ : unreceived_;
      const ssize_t size = is_sending ? send(client_.get(), rest.data(), rest.size(), MSG_NOSIGNAL)
                                      : recv(client_.get(), rest.data(), rest.size(), 0);
      if (size < 0 && errno == EAGAIN) {
        if (!wait_for(is_sending ? POLLOUT : POLLIN, deadline_ns)) return false;
        continue;
      }
      if (size > 0) rest = rest.subspan(static_cast<std::size_t>(size));
      if (size <= 0 || has_wrong_answer()) {
        client_ = {};
        return false;
      }
    }
    return true;
  }

  /// Whether there was time left. It sleeps, so that Python can run on this very core.
  [[nodiscard]] bool wait_for(short event, std::int64_t deadline_ns) const noexcept {
    const std::int64_t left_ns = deadline_ns - now_ns();
    if (left_ns <= 0 || is_stop_requested()) return false;
    pollfd watched{.fd = client_.get(), .events = event};
    const timespec longest = to_timespec(std::min(left_ns, stop_check_ns));
    ppoll(&watched, 1, &longest, nullptr);
    return true;
  }

  const tau0_setup& setup_;
  FileDescriptor listener_;
  FileDescriptor client_;
  std::uint64_t serial_ = 0;
  std::vector<std::byte> request_;
  std::vector<std::byte> answer_;
  std::span<std::byte> unsent_;  ///< What is left of those two, while a request is open.
  std::span<std::byte> unreceived_;
};

/// In the abstract namespace, so a crash leaves nothing behind. The name holds for any spelling of the folder.
FileDescriptor listen_for_law(const tau0_setup& setup) {
  struct stat folder {};
  stat(setup.folder, &folder);
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format("tau0-law-1-{:x}-{:x}-{}", folder.st_dev, folder.st_ino, setup.argument)
      .copy(&address.sun_path[1], sizeof address.sun_path - 1);
  FileDescriptor file(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const bool is_bound = file && bind(file.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  return is_bound && listen(file.get(), SOMAXCONN) == 0 ? std::move(file) : FileDescriptor();
}

void* create_python_law(const tau0_setup* setup, const char** error) {
  if (std::strlen(setup->argument) > longest_law_argument) {
    *error = "its argument may have up to 40 bytes";
    return nullptr;
  }
  FileDescriptor listener = listen_for_law(*setup);
  if (listener) return std::make_unique<PythonLaw>(*setup, std::move(listener)).release();
  *error = R"(another controller in this folder has a Python control law; give each its own "argument")";
  return nullptr;
}

}  // namespace

const tau0_plugin& python_law() noexcept {
  static constexpr tau0_plugin plugin{
      .version = TAU0_PLUGIN_VERSION,
      .create = create_python_law,
      .destroy = [](void* law) { delete static_cast<PythonLaw*>(law); },
      .filter = [](void* law, const tau0_setup* /*setup*/,
                   const tau0_filter_work* work) { return static_cast<PythonLaw*>(law)->filter(*work) ? 0 : 1; },
      .needs_slopes = 1};
  return plugin;
}

}  // namespace tau0
