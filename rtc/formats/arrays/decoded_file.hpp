// The formats that the program tau0-decode reads for tau0, and what the two say to each other.
//
// Their libraries crash or loop for ever on some damaged files, print their errors, and need not be thread-safe, and a
// running controller reads uploads. So each file gets a process of its own. Its arguments are the file's name and the
// array's, its standard input is the file, and its standard output is a socket. There it answers first with the array's
// description, and then once for each request.
#pragma once

#include "rtc/formats/arrays/array_formats.hpp"

namespace tau0 {

enum class DecodedFormat { tiff, png, bmp, matlab4, matlab5, matlab_hdf5, hdf5 };

std::optional<DecodedFormat> decoded_format_of(const InputFile& file);
std::unique_ptr<ArrayFile> open_decoded(const InputFile& file, const std::string& array);

struct DecoderRequest {
  enum class Kind : std::size_t {
    values,  ///< The answer is `count` doubles from element `first` on.
    frames,  ///< For ArrayFile::expect_frames, with 0 for an axis that the frame lacks. The answer is a description.
  };
  Kind kind = Kind::values;
  std::size_t first = 0;
  std::size_t count = 0;
  std::size_t height = 0;
  std::size_t width = 0;
};

/// What comes before each answer. A refusal is a message, a zero byte and a hint. A description is numbers of this
/// type: the camera's pixel type counted from 1, or 0, and then the shape.
struct DecoderAnswer {
  std::size_t is_refusal = 0;
  std::size_t bytes = 0;
};

/// Both give false if the other process has ended.
bool send_whole(int socket, std::span<const std::byte> bytes) noexcept;
bool receive_whole(int socket, std::span<std::byte> bytes) noexcept;

}  // namespace tau0
