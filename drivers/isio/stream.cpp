#include "drivers/isio/stream.hpp"

#include "rtc/base/error.hpp"

#ifndef TAU0_LINKS_ISIO

namespace tau0::isio {

std::filesystem::path path_of(const std::string& /*name*/) {
  throw InputError("isio:// needs ImageStreamIO, but this tau0 was built without it",
                   "put the folder of your ImageStreamIO.pc into PKG_CONFIG_PATH, and run scripts/build");
}

std::unique_ptr<Stream> open_stream(const std::string& name) {
  path_of(name);
  return nullptr;
}

void create_stream(const std::string& name, const Layout& /*layout*/, std::string_view /*origin*/,
                   Existing /*existing*/) {
  path_of(name);
}

}  // namespace tau0::isio

#else

#include <ImageStreamIO/ImageStreamIO.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <atomic>
#include <cerrno>
#include <cstring>

#include "drivers/isio/truncation_guard.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/base/file_descriptor.hpp"
#include "rtc/base/host_memory.hpp"

namespace {
thread_local bool is_creating_stream = false;
}  // namespace

// The library clears the umask when it creates a stream. Restoring it afterwards would still expose the files that
// other threads create meanwhile, so this takes the place of the C library's function.
extern "C" mode_t umask(mode_t mask) noexcept {  // NOLINT(readability-inconsistent-declaration-parameter-name)
  return is_creating_stream ? 0 : static_cast<mode_t>(syscall(SYS_umask, mask));
}

namespace tau0::isio {
namespace {

constexpr std::string_view origin_keyword = "ORIGIN";
/// In the order of PixelType.
constexpr std::array<std::uint8_t, 4> datatypes{_DATATYPE_UINT8, _DATATYPE_UINT16, _DATATYPE_INT16, _DATATYPE_FLOAT};

template <class Word>
Word load(Word& word) noexcept {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}

template <class Word>
void store(Word& word, Word value) noexcept {
  std::atomic_ref(word).store(value, std::memory_order_release);
}

std::int64_t load_ns(timespec& time) noexcept {
  // Unsigned, since another program may have left any value.
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(load(time.tv_sec)) * ns_per_s +
                                   static_cast<std::uint64_t>(load(time.tv_nsec)));
}

std::string_view text_of(std::span<const char> field) noexcept {
  return {field.data(), strnlen(field.data(), field.size())};
}

std::filesystem::path find_folder() {
  // The library would print a warning and use another folder, or exit.
  const char* chosen = std::getenv("MILK_SHM_DIR");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  const char* needed = chosen != nullptr ? chosen : "/tmp";
  if (!FileDescriptor(open(needed, O_RDONLY | O_DIRECTORY | O_CLOEXEC))) {
    throw InputError(fmt::format("cannot open \"{}\", the folder of the streams: {}", needed, system_message(errno)),
                     "set MILK_SHM_DIR as the site's other programs have it");
  }
  ImageStreamIO_set_printError(nullptr);
  std::array<char, STRINGMAXLEN_DIR_NAME + STRINGMAXLEN_IMAGE_NAME> file{};
  ImageStreamIO_filename(file.data(), file.size(), "any");
  return std::filesystem::path(file.data()).parent_path();
}

/// The library trusts the header, and prints some of its complaints whatever it is told. So it is checked first.
Layout layout_in(const IMAGE_METADATA& header, const std::string& path) {
  const std::string_view version = text_of(header.version);
  if (version.empty() || version.find_first_not_of("0123456789.") != std::string_view::npos)
    throw Error(path + " is no whole ImageStreamIO stream", "restart the program that creates it");
  if (version != IMAGESTRUCT_VERSION) {
    throw Error(fmt::format("{} has layout version {}, but tau0's library has {}", path, version, IMAGESTRUCT_VERSION),
                "build tau0 and the stream's program with the same ImageStreamIO");
  }
  if (header.location != -1) throw Error(path + " is in a GPU's memory", "create it in the host's memory");
  const auto* type = std::ranges::find(datatypes, header.datatype);
  if (type == datatypes.end()) {
    throw Error(fmt::format("{} holds {}, but tau0 takes only u8, u16, i16 and f32", path,
                            ImageStreamIO_typename(header.datatype)));
  }
  const Layout layout{static_cast<PixelType>(type - datatypes.begin()), header.size[0],
                      header.naxis > 1 ? header.size[1] : 1, header.naxis > 2 ? header.size[2] : 1};
  if (header.shared != 1 || layout.cells() == 0 || layout.slices == 0 || header.nelement > UINT32_MAX ||
      header.nelement / layout.slices != layout.cells() ||
      header.imdatamemsize != header.nelement * size_of(layout.type))
    throw Error(path + " has a damaged header", "restart the program that creates it");
  return layout;
}

struct CloseImage {
  void operator()(IMAGE* image) const noexcept { ImageStreamIO_closeIm(image); }
};

class MappedStream final : public Stream {
 public:
  MappedStream(const std::string& name, std::string path, FileDescriptor file)
      : path_(std::move(path)), file_(std::move(file)) {
    IMAGE_METADATA header{};
    if (fstat(file_.get(), &status_) != 0 || pread(file_.get(), &header, sizeof header, 0) < 0)
      throw Error(fmt::format("cannot read {}: {}", path_, system_message(errno)));
    layout_ = layout_in(header, path_);
    created_ns_ = load_ns(header.creationtime);
    image_.shmfd = -1;  // The library closes this when it refuses a stream.
    if (ImageStreamIO_openIm(&image_, name.c_str()) == IMAGESTREAMIO_SUCCESS) {
      open_image_.reset(&image_);
      guard_.emplace(image_.md, image_.memsize);
    }
    if (!open_image_ || image_.memsize != static_cast<std::uint64_t>(status_.st_size) || !is_intact()) {
      throw Error(path_ + " is not of the size that its header gives",
                  "build tau0 and the stream's program with the same ImageStreamIO, and the same DAO_COMPAT");
    }
    has_trace_ = header.NBproctrace > 0;
    keywords_ = {image_.kw, header.NBkw};
  }

  [[nodiscard]] const Layout& layout() const noexcept override { return layout_; }
  [[nodiscard]] int descriptor() const noexcept override { return file_.get(); }

  [[nodiscard]] std::string origin() const override {
    for (const IMAGE_KEYWORD& keyword : keywords_) {
      if (keyword.type == 'S' && text_of(keyword.name) == origin_keyword)
        return std::string(text_of(keyword.value.valstr));
    }
    return {};
  }

  [[nodiscard]] bool is_current() const override {
    struct stat named {};
    return stat(path_.c_str(), &named) == 0 && named.st_ino == status_.st_ino && named.st_dev == status_.st_dev &&
           named.st_size == status_.st_size && is_intact();
  }

  [[nodiscard]] std::uint64_t count() const noexcept override { return load(image_.md->cnt0); }

  [[nodiscard]] std::optional<Update> newest() const noexcept override {
    const std::uint64_t before = count();
    const std::uint64_t index = layout_.slices > 1 ? load(image_.md->cnt1) : 0;
    const std::uint64_t frame = has_trace_ ? load(image_.streamproctrace->cnt0) : 0;
    const std::int64_t written_ns = load_ns(image_.md->writetime);
    if (load(image_.md->write) != 0 || count() != before || index >= layout_.slices || !is_intact())
      return std::nullopt;
    return Update{before, static_cast<std::uint32_t>(index), static_cast<std::uint32_t>(frame),
                  read_clock_ns(CLOCK_ISIO) - std::max<std::int64_t>(written_ns, 0)};
  }

  [[nodiscard]] std::span<const std::byte> slice(std::uint32_t index) const noexcept override {
    return bytes_of(index);
  }
  [[nodiscard]] std::uint32_t last_slice() const noexcept override {
    return static_cast<std::uint32_t>(load(image_.md->cnt1) % layout_.slices);
  }

  [[nodiscard]] bool has_kept(const Update& update) const noexcept override {
    HostMemory::fence_reads();
    const std::uint64_t unfinished = load(image_.md->write) != 0 ? 1 : 0;  // First, as the writer clears it last.
    return count() - update.count < layout_.slices - unfinished && is_intact();
  }

  std::span<std::byte> begin_write() noexcept override {
    if (!is_intact()) return {};
    store<std::uint8_t>(image_.md->write, 1);
    HostMemory::fence_writes();
    written_slice_ = (last_slice() + 1) % layout_.slices;
    return bytes_of(written_slice_);
  }

  bool end_write(std::uint32_t frame, std::optional<std::uint64_t> count) noexcept override {
    if (!is_intact()) return false;
    if (has_trace_) {
      store(image_.streamproctrace->procwrite_PID, process_);
      store<std::uint64_t>(image_.streamproctrace->cnt0, frame);
    }
    if (layout_.slices > 1) store<std::uint64_t>(image_.md->cnt1, written_slice_);
    if (count) store(image_.md->cnt0, *count - 1);
    HostMemory::fence_writes();  // The library has none.
    ImageStreamIO_UpdateIm(&image_);
    return true;
  }

 private:
  /// Libraries before layout 2 truncate a stream's file to create it anew.
  [[nodiscard]] bool is_intact() const noexcept { return load_ns(image_.md->creationtime) == created_ns_; }

  [[nodiscard]] std::span<std::byte> bytes_of(std::uint32_t index) const noexcept {
    const std::size_t bytes = layout_.cells() * size_of(layout_.type);
    return {static_cast<std::byte*>(image_.array.raw) + index * bytes, bytes};
  }

  std::string path_;
  FileDescriptor file_;
  struct stat status_ {};
  Layout layout_;
  std::int64_t created_ns_ = 0;
  IMAGE image_{};
  std::unique_ptr<IMAGE, CloseImage> open_image_;
  std::optional<TruncationGuard> guard_;
  std::span<const IMAGE_KEYWORD> keywords_;
  bool has_trace_ = false;
  pid_t process_ = getpid();
  std::uint32_t written_slice_ = 0;
};

/// 0, or the errno. The stream's file is `draft`, but it calls itself `name`.
int create_draft(const std::string& draft, const std::string& name, const Layout& layout, std::string_view origin) {
  // The library's first write to a full folder would be a SIGBUS.
  constexpr std::size_t spare_bytes = 1 << 16;
  std::error_code failure;
  if (space(path_of(draft).parent_path(), failure).available <
      layout.cells() * layout.slices * size_of(layout.type) + spare_bytes)
    return ENOSPC;
  IMAGE image{};
  std::array size{layout.width, layout.height, layout.slices};
  is_creating_stream = true;
  const errno_t status = ImageStreamIO_createIm(&image, draft.c_str(), layout.slices > 1 ? 3 : 2, size.data(),
                                                datatypes.at(static_cast<std::size_t>(layout.type)), 1, 1, 0);
  is_creating_stream = false;
  if (status != IMAGESTREAMIO_SUCCESS) return errno != 0 ? errno : EIO;
  std::ranges::fill(image.md->name, '\0');
  name.copy(image.md->name, sizeof image.md->name - 1);
  origin_keyword.copy(image.kw->name, sizeof image.kw->name - 1);
  origin.copy(image.kw->value.valstr, sizeof image.kw->value.valstr - 1);
  image.kw->type = 'S';
  ImageStreamIO_closeIm(&image);
  return 0;
}

}  // namespace

std::filesystem::path path_of(const std::string& name) {
  static const std::filesystem::path folder = find_folder();
  const auto is_plain = [](unsigned char letter) { return letter > ' ' && letter < 127 && letter != '/'; };
  if (name.empty() || name.size() >= STRINGMAXLEN_IMAGE_NAME || !std::ranges::all_of(name, is_plain)) {
    throw InputError(fmt::format("found the name \"{}\", but a stream's has 1 to {} ASCII characters, and no slash or "
                                 "space",
                                 name, STRINGMAXLEN_IMAGE_NAME - 1),
                     "MILK_SHM_DIR sets the folder");
  }
  if (name.ends_with(".im.shm"))
    throw InputError(fmt::format("\"{}\" is the name of a stream's file", name), "leave out \".im.shm\"");
  std::filesystem::path path = folder / (name + ".im.shm");
  if (path.native().size() >= STRINGMAXLEN_FILE_NAME) {
    throw InputError(fmt::format("{} is too long a path for ImageStreamIO", path.string()),
                     "shorten MILK_SHM_DIR or the name");
  }
  return path;
}

std::unique_ptr<Stream> open_stream(const std::string& name) {
  const std::string path = path_of(name);
  FileDescriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (file) return std::make_unique<MappedStream>(name, path, std::move(file));
  if (errno == ENOENT) return nullptr;
  throw Error(fmt::format("cannot open {}: {}", path, system_message(errno)),
              "ImageStreamIO needs to write to a stream's file, even to read it");
}

// The library removes whatever has the name. So it is given another, and the file is then renamed.
void create_stream(const std::string& name, const Layout& layout, std::string_view origin, Existing existing) {
  const std::string draft = fmt::format(".tau0-{}", gettid());
  const std::string from = path_of(draft);
  const std::string to = path_of(name);
  int failure = create_draft(draft, name, layout, origin);
  const auto give_name = existing == Existing::keep ? link : rename;
  if (failure == 0 && give_name(from.c_str(), to.c_str()) != 0 && errno != EEXIST) failure = errno;
  unlink(from.c_str());
  if (failure == 0) return;
  throw InputError(fmt::format("cannot create {}: {}", to, system_message(failure)),
                   "see to that folder, or set MILK_SHM_DIR");
}

}  // namespace tau0::isio

#endif
