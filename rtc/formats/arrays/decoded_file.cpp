#include "rtc/formats/arrays/decoded_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/matlab_maps.hpp"

namespace tau0 {
namespace {

constexpr std::size_t max_answer_bytes = 1 << 20;
constexpr const char* reinstall_it = "it is built and installed with tau0, and must stay in the same folder";

/// Version 4 has no signature, but starts with five small numbers and a name.
bool is_matlab4(std::string_view start) {
  std::array<std::uint32_t, 5> header{};
  if (start.size() < sizeof header) return false;
  std::memcpy(header.data(), start.data(), sizeof header);
  if (header[0] > 52) {  // 1000 is added for big-endian numbers.
    for (std::uint32_t& word : header) word = __builtin_bswap32(word);
    header[0] -= 1000;
  }
  const auto [type, rows, columns, is_complex, name_bytes] = header;
  return type <= 52 && type % 10 <= 2 && is_complex <= 1 && name_bytes > 1 &&
         start.find('\0', sizeof header) == sizeof header + name_bytes - 1;
}

/// The process, which ends with this object.
class DecoderProcess {
 public:
  DecoderProcess(const InputFile& file, std::string array) : name_(file.name()) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_to_start(errno);
    socket_ = FileDescriptor(ends[0]);
    const FileDescriptor far_end(ends[1]);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, file.descriptor(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, far_end.get(), STDOUT_FILENO);
    // Else a request to stop that goes to the whole job would pass for a damaged file.
    sigset_t blocked;
    sigemptyset(&blocked);
    for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) sigaddset(&blocked, signal);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &blocked);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    const std::array<char*, 4> arguments{program_.data(), name_.data(), array.data(), nullptr};
    const int failure = posix_spawn(&id_, program_.c_str(), &actions, &attributes, arguments.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (failure != 0) fail_to_start(failure);
  }
  DecoderProcess(const DecoderProcess&) = delete;
  DecoderProcess& operator=(const DecoderProcess&) = delete;
  ~DecoderProcess() { stop(); }

  void ask(const DecoderRequest& request) {
    if (!send_whole(socket_.get(), std::as_bytes(std::span(&request, 1)))) fail();
  }

  /// Throws what it refuses.
  std::string_view answer() {
    DecoderAnswer head;
    if (!receive_whole(socket_.get(), std::as_writable_bytes(std::span(&head, 1))) || head.bytes > max_answer_bytes)
      fail();
    answer_.resize(head.bytes);
    if (!receive_whole(socket_.get(), std::as_writable_bytes(std::span(answer_)))) fail();
    if (head.is_refusal == 0) return answer_;
    const std::size_t end = answer_.find('\0');
    throw InputError(answer_.substr(0, end), answer_.substr(end + 1));
  }

  [[noreturn]] void fail() {
    const int state = stop();
    if (WIFEXITED(state) && WEXITSTATUS(state) == 127)
      throw Error(fmt::format("cannot read {}: {} cannot load its libraries", name_, program_), reinstall_it);
    const bool has_hung = WIFSIGNALED(state) && WTERMSIG(state) == SIGPROF;
    throw InputError(fmt::format("{} is damaged: its format's library {} on it", name_, has_hung ? "hung" : "crashed"),
                     "copy the file again");
  }

 private:
  [[noreturn]] void fail_to_start(int cause) const {
    throw Error(fmt::format("cannot start {} to read {}: {}", program_, name_, system_message(cause)), reinstall_it);
  }

  /// Gives waitpid's state.
  int stop() noexcept {
    if (id_ > 0) kill(id_, SIGKILL);
    while (id_ > 0 && waitpid(id_, &state_, 0) < 0 && errno == EINTR) continue;
    id_ = 0;
    return state_;
  }

  std::string name_;
  std::string program_ = std::filesystem::read_symlink("/proc/self/exe").replace_filename("tau0-decode");
  FileDescriptor socket_;
  pid_t id_ = 0;
  int state_ = 0;
  std::string answer_;
};

class DecodedFile final : public ArrayFile {
 public:
  DecodedFile(const InputFile& file, const std::string& array)
      : ArrayFile(file.name(), file.path()), decoder_(file, array), format_(decoded_format_of(file)) {
    take_description();
  }

  [[nodiscard]] std::optional<PixelType> camera_type() const override { return camera_type_; }
  [[nodiscard]] bool is_matlab() const {
    return format_ == DecodedFormat::matlab4 || format_ == DecodedFormat::matlab5 ||
           format_ == DecodedFormat::matlab_hdf5;
  }

  void expect_frames(const Shape& frame) override {
    decoder_.ask({.kind = DecoderRequest::Kind::frames,
                  .height = frame.size() > 1 ? frame.front() : 0,
                  .width = frame.empty() ? 0 : frame.back()});
    take_description();
  }

 private:
  void take_description() {
    const std::string_view answer = decoder_.answer();
    Shape numbers(answer.size() / sizeof(std::size_t));
    if (numbers.empty()) decoder_.fail();
    std::memcpy(numbers.data(), answer.data(), numbers.size() * sizeof(std::size_t));
    if (numbers[0] > 0) camera_type_ = static_cast<PixelType>(numbers[0] - 1);
    set_shape({numbers.begin() + 1, numbers.end()}, false);
  }

  void read_stored(std::size_t first, std::span<double> values) override {
    decoder_.ask({.first = first, .count = values.size()});
    const std::string_view answer = decoder_.answer();
    if (answer.size() != values.size_bytes()) decoder_.fail();
    std::memcpy(values.data(), answer.data(), answer.size());
  }

  DecoderProcess decoder_;
  std::optional<DecodedFormat> format_;
  std::optional<PixelType> camera_type_;
};

/// Calls `move` on the bytes that are left, until none are.
template <class Byte, class Move>
bool move_whole(std::span<Byte> bytes, Move move) {
  while (!bytes.empty()) {
    const ssize_t moved = move(bytes);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    bytes = bytes.subspan(static_cast<std::size_t>(moved));
  }
  return true;
}

}  // namespace

bool send_whole(int socket, std::span<const std::byte> bytes) noexcept {
  return move_whole(bytes, [&](auto left) { return send(socket, left.data(), left.size(), MSG_NOSIGNAL); });
}

bool receive_whole(int socket, std::span<std::byte> bytes) noexcept {
  return move_whole(bytes, [&](auto left) { return recv(socket, left.data(), left.size(), 0); });
}

std::optional<DecodedFormat> decoded_format_of(const InputFile& file) {
  using namespace std::string_view_literals;
  const std::string start = file.bytes_at(0, 256);
  for (const std::string_view signature : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (start.starts_with(signature)) return DecodedFormat::tiff;
  }
  if (start.starts_with("\x89PNG")) return DecodedFormat::png;
  // Text may start with these letters too, but has no zero byte.
  if (start.starts_with("BM") && start.find('\0') < 18) return DecodedFormat::bmp;
  if (start.starts_with("MATLAB 5.0 MAT")) return DecodedFormat::matlab5;
  if (start.starts_with("MATLAB 7.3 MAT")) return DecodedFormat::matlab_hdf5;
  // A block of the user's own may come first.
  for (std::size_t offset = 0; offset < file.size(); offset = std::max<std::size_t>(512, 2 * offset)) {
    if (file.bytes_at(offset, 8) == "\x89HDF\r\n\x1a\n") return DecodedFormat::hdf5;
  }
  return is_matlab4(start) ? std::optional(DecodedFormat::matlab4) : std::nullopt;
}

std::unique_ptr<ArrayFile> open_decoded(const InputFile& file, const std::string& array) {
  return std::make_unique<DecodedFile>(file, array);
}

bool is_matlab(const ArrayFile& file) {
  const auto* decoded = dynamic_cast<const DecodedFile*>(&file);
  return decoded != nullptr && decoded->is_matlab();
}

void refuse_flattened(const std::string& name, const Shape& shape, const std::string& map, const std::string& cure) {
  throw InputError(
      fmt::format("{} is ambiguous: it is {}, and {} could have been flattened by rows or, as MATLAB does, by columns",
                  name, describe(shape), map),
      cure);
}

}  // namespace tau0
