#include "rtc/formats/aot/aot_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <limits>

#include "rtc/formats/aot/interruption.hpp"
#include "rtc/formats/arrays/fits_handle.hpp"
#include "rtc/formats/recording/description.hpp"

namespace tau0::aot {
namespace {

constexpr std::size_t batch_values = 1 << 16;  // CFITSIO parses a header anew each time that it turns to another part.
constexpr LONGLONG null_whole = -32768;
constexpr float null_value = std::numeric_limits<float>::quiet_NaN();

LONGLONG wide(std::size_t count) {
  return static_cast<LONGLONG>(count);
}

Cell cell_of(const Row& row, const Field& field) {
  if (const auto cell = row.find(field.name); cell != row.end()) return cell->second;
  if (field.type == FieldType::whole) return std::int64_t{null_whole};
  if (field.type == FieldType::number) return double{null_value};
  return field.type == FieldType::list ? Cell(std::vector<double>()) : Cell(std::string());
}

/// Without a count of 1 in front, which aotpy takes for another format.
std::string form_of(const Field& field, const std::vector<Row>& rows) {
  if (field.type == FieldType::whole) return "K";
  if (field.type == FieldType::number) return "D";
  if (field.type == FieldType::list) return "QD(0)";  // CFITSIO puts the greatest length in.
  std::size_t width = 1;
  for (const Row& row : rows) width = std::max(width, std::get<std::string>(cell_of(row, field)).size());
  return fmt::format("{}A", width);
}

}  // namespace

/// Room in the file, and the values that wait to go there.
template <class Value>
struct Stream {  // NOLINT(misc-use-internal-linkage): Writer has members of this type.
  int part = 0;
  std::size_t size = 0;
  int column = 0;  ///< Of a list.
  LONGLONG row = 0;
  std::size_t written = 0;
  std::vector<Value> waiting;
};

class AotFile::Writer {
 public:
  explicit Writer(const PendingFile& pending) : pending_(pending) {
    fitsfile* file = nullptr;
    call(fits_create_diskfile, &file, pending.path().c_str());
    file_.reset(file);
  }
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  ~Writer() {
    // Closing would first pad an unfinished image to its full size.
    int status = 0;
    if (is_making_room_) fits_modify_key_lng(file_.get(), "NAXIS1", 0, "", &status);
  }

  /// The cards are written one by one, because `fits_create_img` adds comments, to which aotpy's verifier objects.
  void add_primary(const std::vector<std::pair<std::string, std::string>>& keywords) {
    call(fits_write_key_log, file_.get(), "SIMPLE", 1, "");
    call(fits_write_key_lng, file_.get(), "BITPIX", BYTE_IMG, "");
    call(fits_write_key_lng, file_.get(), "NAXIS", 0, "");
    call(fits_write_key_log, file_.get(), "EXTEND", 1, "");
    for (const auto& [key, text] : keywords) call(fits_write_key_longstr, file_.get(), key.c_str(), text.c_str(), "");
  }

  void add(const TableSchema& schema, const std::vector<Row>& rows) {
    std::vector<std::string> forms;
    forms.reserve(schema.fields.size());
    std::array<std::vector<char*>, 3> texts;
    for (const Field& field : schema.fields) {
      texts[0].push_back(const_cast<char*>(field.name.c_str()));
      texts[1].push_back(forms.emplace_back(form_of(field, rows)).data());
      texts[2].push_back(const_cast<char*>(field.unit.c_str()));
    }
    call(fits_create_tbl, file_.get(), BINARY_TBL, wide(rows.size()), static_cast<int>(forms.size()), texts[0].data(),
         texts[1].data(), texts[2].data(), schema.name.c_str());
    begin_part();
    for (std::size_t f = 0; f < schema.fields.size(); ++f) {
      if (schema.fields[f].type == FieldType::whole)
        call(fits_write_key_lng, file_.get(), fmt::format("TNULL{}", f + 1).c_str(), null_whole, "");
    }
    for (std::size_t r = 0; r < rows.size(); ++r) {
      for (std::size_t f = 0; f < schema.fields.size(); ++f) {
        std::visit([&](const auto& value) { write_cell(static_cast<int>(f + 1), wide(r + 1), value); },
                   cell_of(rows[r], schema.fields[f]));
      }
    }
  }

  void add(const Image& image) {
    const std::size_t size = size_of(image.shape);
    require_room(image.name, size * sizeof(float));
    std::vector<LONGLONG> lengths(image.shape.rbegin(), image.shape.rend());
    call(fits_create_imgll, file_.get(), image.is_whole ? LONG_IMG : FLOAT_IMG, static_cast<int>(lengths.size()),
         lengths.data());
    is_making_room_ = true;
    write_text("EXTNAME", image.name);
    begin_part();
    if (!image.unit.empty()) write_text("BUNIT", image.unit);
    if (!image.time.empty()) write_text("TIME_UID", row_reference(image.time));
    call(fits_write_key_longstr, file_.get(), "CONTENT", image.meaning.c_str(), "");
    // CFITSIO would fill the room by itself, but in one go that cannot be interrupted.
    std::vector<float> zeros(std::min(size, batch_values));
    for (std::size_t first = 0; first < size; first += zeros.size()) {
      stop_if_asked();
      call(fits_write_img, file_.get(), TFLOAT, wide(first + 1), wide(std::min(zeros.size(), size - first)),
           zeros.data());
    }
    is_making_room_ = false;
    images_[image.name] = {parts_, size};
  }

  void append(const std::string& image, std::span<const float> values) { append(images_.at(image), values); }
  void append(const std::string& list, double value) { append(lists_.at(list), std::span<const double>(&value, 1)); }

  void close() {
    require_filled(images_);
    require_filled(lists_);
    call(fits_close_file, file_.release());
  }

 private:
  template <class Function, class... Arguments>
  void call(Function function, Arguments... arguments) const {
    int status = 0;
    errno = 0;
    function(arguments..., &status);
    if (status == 0) return;
    const int cause = errno;
    throw Error(fmt::format("cannot write {}: {}", pending_.destination().string(),
                            cause != 0 ? system_message(cause) : fits_message(status)));
  }

  /// A recorder may be writing to the same disk, so that is not filled just to find out.
  void require_room(const std::string& name, std::size_t bytes) const {
    std::error_code failure;
    const std::uintmax_t available = space(pending_.path(), failure).available;
    if (failure || bytes <= available) return;
    throw Error(fmt::format("cannot write {}: {} needs {} MB, but the disk has {} MB left",
                            pending_.destination().string(), name, bytes / 1'000'000 + 1, available / 1'000'000),
                "export a part, with --first-frame and --frames");
  }

  template <class Streams>
  static void require_filled(const Streams& streams) {
    for (const auto& [name, stream] : streams) {
      if (stream.written != stream.size)
        throw Error(fmt::format("{} got {} of its {} values", name, stream.written, stream.size));
    }
  }

  void begin_part() {
    ++parts_;
    call(fits_write_key_lng, file_.get(), "TAU0FMT", recording::format, "version of tau0's format");
  }

  void write_text(const char* key, const std::string& text) {
    call(fits_write_key_str, file_.get(), key, text.c_str(), "");
  }

  void write_cell(int column, LONGLONG row, std::string text) {
    char* start = text.data();
    call(fits_write_col_str, file_.get(), column, row, 1, 1, &start);
  }
  void write_cell(int column, LONGLONG row, std::int64_t value) {
    LONGLONG whole = value;
    call(fits_write_col_lnglng, file_.get(), column, row, 1, 1, &whole);
  }
  void write_cell(int column, LONGLONG row, double value) { write_cell(column, row, std::vector{value}); }
  void write_cell(int column, LONGLONG row, std::vector<double> values) {
    if (!values.empty()) call(fits_write_col_dbl, file_.get(), column, row, 1, wide(values.size()), values.data());
  }
  /// Writing the last value makes room for all.
  void write_cell(int column, LONGLONG row, const LongList& list) {
    double last = 0;
    call(fits_write_col_dbl, file_.get(), column, row, wide(list.size), 1, &last);
    lists_[list.name] = {parts_, list.size, column, row};
  }

  template <class Value>
  void append(Stream<Value>& stream, std::span<const Value> values) {
    stream.waiting.insert(stream.waiting.end(), values.begin(), values.end());
    const std::size_t end = stream.written + stream.waiting.size();
    if (stream.waiting.size() < batch_values && end < stream.size) return;
    stop_if_asked();
    call(fits_movabs_hdu, file_.get(), stream.part, nullptr);
    write_waiting(stream);
    stream.written = end;
    stream.waiting.clear();
    if (end == stream.size) stream.waiting.shrink_to_fit();
  }

  void write_waiting(Stream<float>& image) {
    call(fits_write_img, file_.get(), TFLOAT, wide(image.written + 1), wide(image.waiting.size()),
         image.waiting.data());
  }

  /// CFITSIO ends a list with the last value that was written, so its length is put back.
  void write_waiting(Stream<double>& list) {
    LONGLONG length = 0;
    LONGLONG place = 0;
    call(fits_read_descriptll, file_.get(), list.column, list.row, &length, &place);
    call(fits_write_col_dbl, file_.get(), list.column, list.row, wide(list.written + 1), wide(list.waiting.size()),
         list.waiting.data());
    call(fits_write_descript, file_.get(), list.column, list.row, length, place);
  }

  const PendingFile& pending_;
  FitsHandle file_;
  int parts_ = 1;
  bool is_making_room_ = false;
  std::map<std::string, Stream<float>> images_;
  std::map<std::string, Stream<double>> lists_;
};

AotFile::AotFile(const std::filesystem::path& path, const std::vector<std::pair<std::string, std::string>>& keywords)
    : pending_(path), writer_(std::make_unique<Writer>(pending_)) {
  writer_->add_primary(keywords);
}

AotFile::~AotFile() = default;

void AotFile::add(const TableSchema& schema, const std::vector<Row>& rows) {
  writer_->add(schema, rows);
}

void AotFile::add(const Image& image) {
  writer_->add(image);
}

void AotFile::append(const std::string& image, std::span<const float> values) {
  writer_->append(image, values);
}

void AotFile::append_nulls(const std::string& image, std::size_t count) {
  const std::vector<float> nulls(std::min(count, batch_values), null_value);
  for (std::size_t done = 0; done < count; done += nulls.size())
    append(image, std::span(nulls).first(std::min(nulls.size(), count - done)));
}

void AotFile::append(const std::string& list, double value) {
  writer_->append(list, value);
}

void AotFile::commit() {
  writer_->close();
  pending_.commit();
}

}  // namespace tau0::aot
