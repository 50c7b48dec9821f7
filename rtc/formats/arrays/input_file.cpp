#include "rtc/formats/arrays/input_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <vector>

#include "rtc/base/error.hpp"

namespace tau0 {
namespace {

struct ForeignFormat {
  std::string_view signature;
  const char* name;
  const char* hint;
};

constexpr const char* unpack_it = "unpack it; of packed files, tau0 reads only arrays in gzip, packed once";
constexpr const char* convert_it = "an array in it can be saved as FITS, or with numpy.save";
constexpr const char* name_it = "it holds arrays, which a configuration can name";
constexpr const char* download_it = "download the raw file, not the page that shows it";
constexpr std::array<ForeignFormat, 18> foreign_formats{{
    {"version https://git-lfs", "a Git LFS pointer", "fetch the file itself with: git lfs pull"},
    {"/annex/objects/", "a git-annex pointer", "fetch the file itself with: git annex get"},
    {"<!doctype html", "a web page", download_it},
    {"<html", "a web page", download_it},
    {"pk\3\4", "a zip archive, such as .npz or .xlsx",
     "unzip a .npz, which holds a .npy file for each array; save a spreadsheet as CSV"},
    {"\xd0\xcf\x11\xe0", "an Office document", "save a spreadsheet as CSV"},
    {"\x1f\x8b", "packed with gzip", unpack_it},
    {"\x1f\x9d", "packed with compress", unpack_it},
    {"bzh91ay", "packed with bzip2", unpack_it},
    {"\3757zxz", "packed with xz", unpack_it},
    {"(\xb5/\xfd", "packed with zstd", unpack_it},
    {"\x89hdf", "an HDF5 file", name_it},
    {"matlab 5.0 mat", "a MATLAB file", name_it},
    {"matlab 7.3 mat", "a MATLAB file", name_it},
    {"\x80\4\x95", "a Python pickle", convert_it},
    {"\x80\5\x95", "a Python pickle", convert_it},
    {"\x89png", "a PNG image", name_it},
    {{"ii*\0", 4}, "a TIFF image", name_it},
}};

/// For a name that was written on Windows or macOS.
std::string hint_for_missing(const std::string& name, const std::filesystem::path& path) {
  if (name.find('\\') != std::string::npos) return "write / between folders";
  const std::string wanted = lower_case(path.filename().string());
  std::error_code failure;
  std::filesystem::directory_iterator entry(path.has_parent_path() ? path.parent_path() : ".", failure);
  for (; !failure && entry != std::filesystem::directory_iterator(); entry.increment(failure)) {
    const std::string other = entry->path().filename();
    if (other != path.filename() && lower_case(other) == wanted) return "letter case counts, and there is a " + other;
  }
  return path == name ? "" : "looked for " + path.string();
}

/// Gives each run of unpacked bytes to `take`, and returns their count.
template <class Take>
std::size_t inflate_all(const std::string& name, int descriptor, Take take) {
  lseek(descriptor, 0, SEEK_SET);
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> stream(gzdopen(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "rb"),
                                                          gzclose);
  if (!stream) throw InputError(fmt::format("cannot unpack {}: {}", name, system_message(errno)));
  std::vector<char> run(std::size_t{1} << 18);
  std::size_t total = 0;
  for (int size = 0; (size = gzread(stream.get(), run.data(), static_cast<unsigned>(run.size()))) > 0;) {
    total += static_cast<std::size_t>(size);
    if (total > max_unpacked_bytes)
      throw InputError(name + " unpacks to over 1 GiB, the most for a gzip file", "unpack it first, with gunzip");
    take(std::string_view(run.data(), static_cast<std::size_t>(size)));
  }
  int status = Z_OK;
  gzerror(stream.get(), &status);
  if (status == Z_OK) return total;
  throw InputError(
      name + (status == Z_BUF_ERROR ? " is truncated: its gzip stream has no end" : " is a damaged gzip file"),
      "copy the file again");
}

}  // namespace

InputFile::InputFile(std::string name, std::filesystem::path path) : name_(std::move(name)), path_(std::move(path)) {
  std::error_code failure;
  const auto status = std::filesystem::status(path_, failure);
  if (failure)
    throw InputError(fmt::format("cannot open {}: {}", name_, failure.message()), hint_for_missing(name_, path_));
  if (!is_regular_file(status)) throw InputError(name_ + " is not a regular file, but needs to be one with an array");
  file_ = FileDescriptor(::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  const off_t end = file_ ? lseek(file_.get(), 0, SEEK_END) : -1;
  if (end < 0) throw InputError(fmt::format("cannot open {}: {}", name_, system_message(errno)));
  size_ = static_cast<std::size_t>(end);
  if (bytes_at(0, 2) == "\x1f\x8b") unpack();
}

void InputFile::unpack() {
  // A first pass keeps nothing, so that a file past the limit costs no memory.
  inflate_all(name_, file_.get(), [](std::string_view) {});
  FileDescriptor unpacked(memfd_create("tau0-unpacked", MFD_CLOEXEC));
  size_ = inflate_all(name_, file_.get(), [&](std::string_view run) {
    if (!unpacked || write(unpacked.get(), run.data(), run.size()) != std::ssize(run))
      throw InputError("there is no room in memory to unpack " + name_, "unpack it first, with gunzip");
  });
  file_ = std::move(unpacked);
}

void InputFile::read(std::size_t offset, std::span<std::byte> bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t size = pread(file_.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (size <= 0) {
      throw InputError(
          fmt::format("cannot read {}: {}", name_, size < 0 ? system_message(errno) : "it has become shorter"));
    }
    done += static_cast<std::size_t>(size);
  }
}

std::string InputFile::bytes_at(std::size_t offset, std::size_t most) const {
  std::string bytes(offset < size_ ? std::min(most, size_ - offset) : 0, '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void InputFile::require_size(std::size_t bytes, const std::string& what) const {
  if (size_ >= bytes) return;
  throw InputError(fmt::format("{} is truncated: it has {} bytes, but needs {} for {}", name_, size_, bytes, what),
                   "copy the file again");
}

void refuse_foreign_format(const std::string& name, std::string_view start, const std::string& need) {
  const std::string lowered = lower_case(trimmed(start.substr(0, 256)));
  for (const ForeignFormat& format : foreign_formats) {
    if (lowered.starts_with(format.signature))
      throw InputError(fmt::format("{} is {}, but needs to be {}", name, format.name, need), format.hint);
  }
}

std::string excerpt(std::string_view text, std::size_t longest) {
  std::string shown(text.substr(0, longest));
  for (char& letter : shown) letter = letter >= ' ' && letter <= '~' ? letter : '?';
  return text.size() > longest ? shown + "..." : shown;
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return lowered;
}

std::string_view trimmed(std::string_view text) {
  const auto is_blank = [](char letter) { return letter == ' ' || (letter >= '\t' && letter <= '\r'); };
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

}  // namespace tau0
