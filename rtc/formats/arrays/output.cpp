#include "rtc/formats/arrays/output.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>

#include "rtc/base/error.hpp"

namespace tau0 {
namespace {

/// Renaming onto a pipe, a device or a link such as /dev/stdout would put a file in its place.
void refuse_special(const std::filesystem::path& output) {
  std::error_code ignored;
  if (is_other(output, ignored) || (is_symlink(output, ignored) && output.parent_path() == "/dev"))
    throw InputError(output.string() + " is not a regular file",
                     "name a file, which is then written whole or not at all");
}

}  // namespace

void fail_to_write(const std::filesystem::path& path, const std::string& cause, const std::string& hint) {
  throw Error(fmt::format("cannot write {}: {}", path.string(), cause), hint);
}

FileDescriptor create_new_file(const std::filesystem::path& path) {
  return FileDescriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
}

int write_at(const FileDescriptor& file, std::size_t offset, std::span<const std::byte> bytes) noexcept {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t size = pwrite(file.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (size < 0 && errno != EINTR) return errno;
    done += size > 0 ? static_cast<std::size_t>(size) : 0;
  }
  return 0;
}

void prepare_folder(const std::filesystem::path& folder) {
  std::error_code failure;
  create_directories(folder, failure);
  if (failure) throw InputError(fmt::format("cannot make the folder {}: {}", folder.string(), failure.message()));
  const PendingFile probe(folder / "tau0");
  if (!std::ofstream(probe.path())) {
    throw InputError(fmt::format("cannot write in the folder {}: {}", folder.string(), system_message(errno)));
  }
}

void refuse_to_replace(const std::filesystem::path& output, std::span<const std::filesystem::path> inputs) {
  std::error_code ignored;
  if (is_directory(output, ignored)) throw InputError(output.string() + " is a folder", "pick another place");
  refuse_special(output);
  for (const auto& input : inputs) {
    if (equivalent(output, input, ignored))
      throw InputError(output.string() + " is one of the inputs", "pick another folder");
  }
}

PendingFile::PendingFile(std::filesystem::path destination)
    : destination_(std::move(destination)), path_(absolute(destination_).concat(fmt::format(".{}.partial", getpid()))) {
  refuse_special(destination_);
  std::error_code ignored;
  remove(path_, ignored);
}

PendingFile::~PendingFile() {
  std::error_code ignored;
  remove(path_, ignored);
}

void PendingFile::commit() {
  std::error_code failure;
  rename(path_, destination_, failure);
  if (failure) fail_to_write(destination_, failure.message());
}

void PendingFile::commit_as_new() {
  if (!create_new_file(destination_)) fail_to_write(destination_, system_message(errno));
  try {
    commit();
  } catch (const Error&) {
    unlink(destination_.c_str());
    throw;
  }
}

void write_stream(const std::filesystem::path& path, const std::function<void(std::ostream&)>& fill) {
  PendingFile pending(path);
  std::ofstream file(pending.path(), std::ios::binary);
  fill(file);
  file.close();
  if (!file) fail_to_write(path, system_message(errno));
  pending.commit();
}

void write_text(const std::filesystem::path& path, std::string_view text) {
  write_stream(path, [&](std::ostream& file) { file << text; });
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "tau0-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    throw Error(fmt::format("cannot make a temporary folder {}: {}", pattern, system_message(errno)), "set TMPDIR");
  }
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  remove_all(path_, ignored);
}

}  // namespace tau0
