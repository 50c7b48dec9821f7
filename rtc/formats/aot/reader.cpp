#include "rtc/formats/aot/reader.hpp"

#include <fmt/format.h>

#include <cmath>
#include <fstream>

#include "rtc/base/error.hpp"
#include "rtc/formats/aot/aot_file.hpp"
#include "rtc/formats/arrays/input_file.hpp"

namespace tau0::aot {

struct OpenFile {
  explicit OpenFile(std::filesystem::path name);

  void check(int status) const {
    if (status == 0) return;
    const std::string cause = fits_message(status);
    if (status == END_OF_FILE || status == READ_ERROR || status == NO_END) refuse_as_truncated();
    throw InputError(fmt::format("cannot read {}: {}", path.string(), cause));
  }

  [[noreturn]] void refuse_as_truncated() const {
    throw InputError(path.string() + " is truncated", "copy the file again");
  }

  /// The primary header is 0.
  void move_to(int extension) const {
    int status = 0;
    fits_movabs_hdu(handle.get(), extension + 1, nullptr, &status);
    check(status);
  }

  /// Empty if there is none.
  [[nodiscard]] std::string keyword(int extension, const char* key) const {
    move_to(extension);
    int status = 0;
    char* value = nullptr;
    fits_read_key_longstr(handle.get(), key, &value, nullptr, &status);
    std::string text = status == 0 && value != nullptr ? value : "";
    status = 0;
    if (value != nullptr) fits_free_memory(value, &status);
    return text;
  }

  std::filesystem::path path;
  FitsHandle handle;
  std::map<std::string, int> extensions;  ///< By their names, in lower case.
};

OpenFile::OpenFile(std::filesystem::path name) : path(std::move(name)) {
  // CFITSIO would unpack a compressed file in memory, whatever its size.
  std::string start(6, ' ');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  if (start != "SIMPLE") {
    throw InputError(path.string() + " is no AOT file: it does not begin as a FITS file does",
                     "unpack it if it is compressed; give plain arrays with --slopes and --commands");
  }
  fitsfile* file = nullptr;
  int status = 0;
  fits_open_diskfile(&file, absolute(path).c_str(), READONLY, &status);
  handle.reset(file);
  check(status);
  for (int extension = 0;; ++extension) {
    extensions.emplace(lower_case(keyword(extension, "EXTNAME")), extension);
    LONGLONG end = 0;
    fits_get_hduaddrll(file, nullptr, nullptr, &end, &status);
    check(status);
    if (static_cast<std::uintmax_t>(end) > file_size(path)) refuse_as_truncated();
    if (static_cast<std::uintmax_t>(end) == file_size(path)) return;
    if (static_cast<std::size_t>(extension) == most_extensions)
      throw InputError(fmt::format("{} has over {} extensions, the most for a file", path.string(), most_extensions));
  }
}

namespace {

constexpr LONGLONG longest_text = 65'536;

/// A cell that is a variable-length array.
class StoredList final : public ArrayFile {
 public:
  struct Cell {
    int extension;
    int column;
    LONGLONG row;
  };

  StoredList(std::shared_ptr<OpenFile> file, const std::string& field, Cell cell, std::size_t size)
      : ArrayFile(file->path.string() + ": " + field, file->path), file_(std::move(file)), cell_(cell) {
    set_shape({size}, false);
  }

 private:
  void read_stored(std::size_t first, std::span<double> values) override {
    file_->move_to(cell_.extension);
    int status = 0;
    fits_read_col(file_->handle.get(), TDOUBLE, cell_.column, cell_.row, static_cast<LONGLONG>(first) + 1,
                  std::ssize(values), nullptr, values.data(), nullptr, &status);
    file_->check(status);
  }

  std::shared_ptr<OpenFile> file_;
  Cell cell_;
};

StoredImage image_in(const OpenFile& file, int extension) {
  return {ArrayFile::open(fmt::format("{}[{}]", file.path.string(), extension)), file.keyword(extension, "BUNIT"),
          file.keyword(extension, "TIME_UID")};
}

/// `index` is the extension's number, or empty for the first that has an image.
StoredImage image_beside(const OpenFile& own, const std::string& name, const std::string& index) {
  const std::filesystem::path folder = canonical(absolute(own.path).parent_path());
  std::error_code failure;
  const std::filesystem::path path = weakly_canonical(folder / name, failure);
  if (failure || path.parent_path() != folder) {
    throw InputError(fmt::format(R"(it refers to "{}", which is outside the file's folder)", excerpt(name, 80)),
                     "tau0 reads only files beside it: write the AOT file again, with that image inside");
  }
  if (!is_regular_file(path, failure))
    throw InputError(fmt::format(R"(it refers to "{}", which is not beside it)", excerpt(name, 80)), "copy that too");
  const OpenFile file(path);
  if (index.empty()) return image_in(file, file.keyword(0, "NAXIS") == "0" ? 1 : 0);
  if (index.size() > 4 || index.find_first_not_of("0123456789") != std::string::npos)
    throw InputError(fmt::format(R"("{}" is no extension's number)", excerpt(index)));
  return image_in(file, std::stoi(index));
}

}  // namespace

int StoredRow::column(std::string field) const {
  if (!file_) return 0;
  file_->move_to(extension_);
  int number = 0;
  int status = 0;
  fits_get_colnum(file_->handle.get(), CASEINSEN, field.data(), &number, &status);
  if (status == COL_NOT_FOUND) return 0;
  file_->check(status);
  return number;
}

std::string StoredRow::text(const std::string& field) const {
  const int number = column(field);
  if (number == 0) return "";
  int type = 0;
  int status = 0;
  LONGLONG length = 0;
  fits_get_coltypell(file_->handle.get(), number, &type, &length, nullptr, &status);
  file_->check(status);
  if (length == 0) return "";
  if (type != TSTRING || length > longest_text)
    throw InputError(fmt::format("{}: {} needs to be a text of up to {}", file_->path.string(), field, longest_text));
  std::string room(static_cast<std::size_t>(length) + FLEN_VALUE, '\0');
  char* start = room.data();
  fits_read_col(file_->handle.get(), TSTRING, number, static_cast<LONGLONG>(row_) + 1, 1, 1, nullptr,
                static_cast<void*>(&start), nullptr, &status);
  file_->check(status);
  return std::string(trimmed(start));
}

std::optional<double> StoredRow::number(const std::string& field) const {
  const int index = column(field);
  if (index == 0) return std::nullopt;
  double null = NAN;
  double value = 0;
  int has_null = 0;
  int status = 0;
  fits_read_col(file_->handle.get(), TDOUBLE, index, static_cast<LONGLONG>(row_) + 1, 1, 1, &null, &value, &has_null,
                &status);
  file_->check(status);
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

std::shared_ptr<ArrayFile> StoredRow::list(const std::string& field) const {
  const StoredList::Cell cell{extension_, column(field), static_cast<LONGLONG>(row_) + 1};
  if (cell.column == 0) return nullptr;
  LONGLONG size = 0;
  int status = 0;
  fits_read_descriptll(file_->handle.get(), cell.column, cell.row, &size, nullptr, &status);
  file_->check(status);
  return size > 0 ? std::make_shared<StoredList>(file_, field, cell, static_cast<std::size_t>(size)) : nullptr;
}

StoredImage StoredRow::image(const std::string& field) const {
  const std::string reference = text(field);
  if (reference.empty()) return {};
  return with_context(file_->path.string() + ": " + field, [&] {
    const std::size_t opening = reference.find('<');
    const std::size_t closing = reference.rfind('>');
    const std::string kind = closing != std::string::npos && opening < closing ? reference.substr(0, opening) : "";
    const std::string name = reference.substr(opening + 1, closing - opening - 1);
    if (kind == "FILEREF") return image_beside(*file_, name, reference.substr(closing + 1));
    if (kind == "URLREF") {
      throw InputError(fmt::format(R"(it refers to the URL "{}", which tau0 does not fetch)", excerpt(name, 80)),
                       "write the AOT file again, with that image inside or beside it");
    }
    if (kind != "INTREF") throw InputError(fmt::format(R"("{}" is no reference to an image)", excerpt(reference)));
    const auto found = file_->extensions.find(lower_case(trimmed(name)));
    if (found == file_->extensions.end())
      throw InputError(fmt::format(R"(there is no image "{}", so the file may be truncated)", excerpt(name)));
    return image_in(*file_, found->second);
  });
}

AotReader::AotReader(const std::filesystem::path& path) : file_(std::make_shared<OpenFile>(path)) {
  if (file_->keyword(0, "AOT-VERS").empty()) {
    throw InputError(path.string() + " is no AOT file: it has no keyword AOT-VERS",
                     "give plain arrays with --slopes and --commands");
  }
  if (!file_->extensions.contains("aot_loops")) file_->refuse_as_truncated();
}

bool AotReader::is_export() const {
  return file_->keyword(0, "CONFIG").starts_with("TAU0FMT");
}

std::vector<StoredRow> AotReader::rows(const std::string& table) const {
  const auto found = file_->extensions.find(lower_case(table));
  if (found == file_->extensions.end()) return {};
  file_->move_to(found->second);
  LONGLONG count = 0;
  int status = 0;
  fits_get_num_rowsll(file_->handle.get(), &count, &status);
  file_->check(status);
  if (static_cast<std::size_t>(count) > most_table_rows)
    throw InputError(
        fmt::format("{}: {} has {} rows, but may have {}", file_->path.string(), table, count, most_table_rows));
  std::vector<StoredRow> all;
  while (std::ssize(all) < count) all.emplace_back(file_, found->second, all.size());
  return all;
}

StoredRow AotReader::row(const std::string& table, const std::string& uid) const {
  if (uid.empty()) return {};
  for (const StoredRow& row : rows(table)) {
    if (const std::string own = row.text("UID"); uid == own || uid == row_reference(own)) return row;
  }
  return {};
}

}  // namespace tau0::aot
