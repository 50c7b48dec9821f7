// tau0-decode: reads one file for tau0, within limits on its memory and time. See decoded_file.hpp.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/time.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "rtc/base/error.hpp"
#include "rtc/base/system_files.hpp"
#include "rtc/formats/arrays/decoder/decoders.hpp"

namespace tau0 {
namespace {

constexpr std::size_t library_memory_bytes = std::size_t{1} << 28;
constexpr std::size_t least_seconds = 5;
constexpr std::size_t file_bytes_per_second = 1 << 18;

/// Gives the socket, and leaves this process neither tau0's ports and files nor anywhere to print.
int take_socket() {
  for (const std::string& name : SystemFiles().names("/proc/self/fd")) {
    if (const int file = std::stoi(name); file > STDERR_FILENO) close(file);
  }
  const int socket = dup(STDOUT_FILENO);
  const FileDescriptor nowhere(open("/dev/null", O_WRONLY));
  dup2(nowhere.get(), STDOUT_FILENO);
  dup2(nowhere.get(), STDERR_FILENO);
  return socket;
}

/// Processor time, so that neither a slow disk nor a busy machine counts. SIGPROF then ends the process.
void limit_time_from_now(std::size_t file_bytes) {
  const itimerval limit{
      .it_value = {.tv_sec = static_cast<time_t>(least_seconds + file_bytes / file_bytes_per_second)}};
  setitimer(ITIMER_PROF, &limit, nullptr);
}

std::unique_ptr<ArrayFile> open_by_library(InputFile file, const std::string& array) {
  const auto format = decoded_format_of(file);
  if (!format) throw InputError(file.name() + " changed while it was read");
  switch (*format) {
    case DecodedFormat::tiff: return open_tiff(std::move(file), array);
    case DecodedFormat::matlab4: return open_matlab(file, array, true);
    case DecodedFormat::matlab5: return open_matlab(file, array, false);
    case DecodedFormat::matlab_hdf5: return open_hdf5(file, array, true);
    case DecodedFormat::hdf5: return open_hdf5(file, array, false);
    case DecodedFormat::png:
    case DecodedFormat::bmp: break;
  }
  if (!array.empty()) throw InputError(file.name() + " names an array, but a picture has only one");
  return format == DecodedFormat::png ? open_png(std::move(file)) : open_bmp(std::move(file));
}

void answer(int socket, std::span<const std::byte> bytes, bool is_refusal = false) {
  const DecoderAnswer head{is_refusal ? 1U : 0U, bytes.size()};
  if (send_whole(socket, std::as_bytes(std::span(&head, 1)))) send_whole(socket, bytes);
}

void answer_with_description(int socket, const ArrayFile& file) {
  Shape numbers = file.shape();
  const auto type = file.camera_type();
  numbers.insert(numbers.begin(), type ? static_cast<std::size_t>(*type) + 1 : 0);
  answer(socket, std::as_bytes(std::span(numbers)));
}

/// Runs `action`, which answers unless it throws.
template <class Action>
void answer_or_refuse(int socket, const std::string& name, Action action) {
  std::string refusal;
  try {
    return action();
  } catch (const Error& error) {
    refusal = std::string(error.what()) + '\0' + error.hint();
  } catch (const std::bad_alloc&) {
    refusal = "there is no room in memory to unpack " + name + '\0' + "save it as FITS or .npy";
  }
  answer(socket, std::as_bytes(std::span(refusal)), true);
}

void serve(int socket, const std::string& name, const std::string& array) {
  std::unique_ptr<ArrayFile> file;
  std::size_t file_bytes = 0;
  answer_or_refuse(socket, name, [&] {
    InputFile input(name, "/proc/self/fd/0");
    file_bytes = input.size();
    limit_time_from_now(file_bytes);
    file = open_by_library(std::move(input), array);
    answer_with_description(socket, *file);
  });
  std::vector<double> values;
  for (DecoderRequest request; file && receive_whole(socket, std::as_writable_bytes(std::span(&request, 1)));) {
    limit_time_from_now(file_bytes);
    answer_or_refuse(socket, name, [&] {
      if (request.kind == DecoderRequest::Kind::frames) {
        Shape frame{request.height, request.width};
        std::erase(frame, 0);
        file->expect_frames(frame);
        return answer_with_description(socket, *file);
      }
      values.resize(request.count);
      file->read(request.first, std::span(values));
      answer(socket, std::as_bytes(std::span(values)));
    });
  }
}

}  // namespace

void allow_more_memory([[maybe_unused]] std::size_t bytes) {
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // Their own maps are far larger.
  static const rlimit given = [] {
    rlimit limit{};
    getrlimit(RLIMIT_DATA, &limit);
    return limit;
  }();
  static rlim_t allowed = 0;
  allowed += bytes;
  const rlimit limit{std::min(allowed, given.rlim_cur), given.rlim_max};
  setrlimit(RLIMIT_DATA, &limit);
#endif
}

}  // namespace tau0

int main(int count, char** arguments) {
  if (count != 3) {
    static_cast<void>(std::fputs("error: only tau0 starts this program, to read a file\n", stderr));
    return 2;
  }
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  tau0::allow_more_memory(tau0::library_memory_bytes);
  try {
    tau0::serve(tau0::take_socket(), arguments[1], arguments[2]);
  } catch (...) {
    std::_Exit(1);  // tau0 takes that for a crash, and refuses the file.
  }
  std::_Exit(0);  // HDF5's handler at exit may not end after a damaged file.
}
