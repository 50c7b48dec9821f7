#include "rtc/formats/aot/aot_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <limits>

#include "rtc/base/error.hpp"
#include "rtc/formats/aot/exporter.hpp"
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

/// A recorder may be writing to the same disk, so that is not filled just to find out.
void require_disk_space(const PendingFile& file, const std::string& name, std::size_t bytes) {
  std::error_code failure;
  const std::uintmax_t available = space(file.path(), failure).available;
  if (failure || bytes <= available) return;
  fail_to_write(
      file.destination(),
      fmt::format("{} needs {} MB, but the disk has {} MB left", name, bytes / 1'000'000 + 1, available / 1'000'000),
      "export a part, with --first-frame and --frames");
}

void require_filled(const auto& streams) {
  for (const auto& [name, stream] : streams) {
    if (stream.written != stream.size)
      throw Error(fmt::format("{} got {} of its {} values", name, stream.written, stream.size));
  }
}

}  // namespace

template <class Function, class... Arguments>
void AotFile::call(Function function, Arguments... arguments) const {
  int status = 0;
  errno = 0;
  function(arguments..., &status);
  if (status != 0) fail_to_write(pending_.destination(), errno != 0 ? system_message(errno) : fits_message(status));
}

AotFile::AotFile(const std::filesystem::path& path, const std::vector<std::pair<std::string, std::string>>& keywords)
    : pending_(path) {
  fitsfile* file = nullptr;
  call(fits_create_diskfile, &file, pending_.path().c_str());
  file_.reset(file);
  // The cards are written one by one, because `fits_create_img` adds comments, to which aotpy's verifier objects.
  call(fits_write_key_log, file, "SIMPLE", 1, "");
  call(fits_write_key_lng, file, "BITPIX", BYTE_IMG, "");
  call(fits_write_key_lng, file, "NAXIS", 0, "");
  call(fits_write_key_log, file, "EXTEND", 1, "");
  for (const auto& [key, text] : keywords) call(fits_write_key_longstr, file, key.c_str(), text.c_str(), "");
}

AotFile::~AotFile() {
  // Closing would first pad an unfinished image to its full size.
  int status = 0;
  if (is_making_room_) fits_modify_key_lng(file_.get(), "NAXIS1", 0, "", &status);
}

void AotFile::begin_part() {
  ++parts_;
  call(fits_write_key_lng, file_.get(), "TAU0FMT", recording::format, "version of tau0's format");
}

void AotFile::write_cell(int column, LONGLONG row, const Cell& cell) {
  if (const auto* text = std::get_if<std::string>(&cell)) {
    char* start = const_cast<char*>(text->c_str());
    call(fits_write_col_str, file_.get(), column, row, 1, 1, &start);
  } else if (const auto* whole = std::get_if<std::int64_t>(&cell)) {
    LONGLONG value = *whole;
    call(fits_write_col_lnglng, file_.get(), column, row, 1, 1, &value);
  } else if (const auto* list = std::get_if<DeferredList>(&cell)) {
    double last = 0;  // Writing the last value makes room for all.
    call(fits_write_col_dbl, file_.get(), column, row, wide(list->size), 1, &last);
    lists_[list->name] = {parts_, list->size, column, row};
  } else {
    const auto* number = std::get_if<double>(&cell);
    std::vector<double> values = number != nullptr ? std::vector{*number} : std::get<std::vector<double>>(cell);
    if (!values.empty()) call(fits_write_col_dbl, file_.get(), column, row, 1, wide(values.size()), values.data());
  }
}

void AotFile::add(const TableSchema& schema, const std::vector<Row>& rows) {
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
      write_cell(static_cast<int>(f + 1), wide(r + 1), cell_of(rows[r], schema.fields[f]));
    }
  }
}

void AotFile::add(const Image& image) {
  const std::size_t size = size_of(image.shape);
  require_disk_space(pending_, image.name, size * sizeof(float));
  std::vector<LONGLONG> lengths(image.shape.rbegin(), image.shape.rend());
  call(fits_create_imgll, file_.get(), image.is_whole ? LONG_IMG : FLOAT_IMG, static_cast<int>(lengths.size()),
       lengths.data());
  is_making_room_ = true;
  call(fits_write_key_str, file_.get(), "EXTNAME", image.name.c_str(), "");
  begin_part();
  if (!image.unit.empty()) call(fits_write_key_str, file_.get(), "BUNIT", image.unit.c_str(), "");
  if (!image.time.empty()) call(fits_write_key_str, file_.get(), "TIME_UID", row_reference(image.time).c_str(), "");
  call(fits_write_key_longstr, file_.get(), "CONTENT", image.meaning.c_str(), "");
  // CFITSIO would fill the room by itself, but in one go that cannot be interrupted.
  std::vector<float> zeros(std::min(size, batch_values));
  for (std::size_t first = 0; first < size; first += zeros.size()) {
    throw_if_interrupted();
    call(fits_write_img, file_.get(), TFLOAT, wide(first + 1), wide(std::min(zeros.size(), size - first)),
         zeros.data());
  }
  is_making_room_ = false;
  images_[image.name] = {parts_, size};
}

template <class Value, class Write>
void AotFile::append(Stream<Value>& stream, std::span<const Value> values, Write write) {
  stream.waiting.insert(stream.waiting.end(), values.begin(), values.end());
  const std::size_t end = stream.written + stream.waiting.size();
  if (stream.waiting.size() < batch_values && end < stream.size) return;
  throw_if_interrupted();
  call(fits_movabs_hdu, file_.get(), stream.part, nullptr);
  write(wide(stream.written + 1), wide(stream.waiting.size()), stream.waiting.data());
  stream.written = end;
  stream.waiting.clear();
  if (end == stream.size) stream.waiting.shrink_to_fit();
}

void AotFile::append(const std::string& image, std::span<const float> values) {
  append(images_.at(image), values, [&](LONGLONG first, LONGLONG count, float* waiting) {
    call(fits_write_img, file_.get(), TFLOAT, first, count, waiting);
  });
}

void AotFile::append_nulls(const std::string& image, std::size_t count) {
  const std::vector<float> nulls(std::min(count, batch_values), null_value);
  for (std::size_t done = 0; done < count; done += nulls.size())
    append(image, std::span(nulls).first(std::min(nulls.size(), count - done)));
}

void AotFile::append(const std::string& list, double value) {
  Stream<double>& stream = lists_.at(list);
  append(stream, std::span<const double>(&value, 1), [&](LONGLONG first, LONGLONG count, double* waiting) {
    // CFITSIO ends a list with the last value that was written, so its length is put back.
    LONGLONG length = 0;
    LONGLONG offset = 0;
    call(fits_read_descriptll, file_.get(), stream.column, stream.row, &length, &offset);
    call(fits_write_col_dbl, file_.get(), stream.column, stream.row, first, count, waiting);
    call(fits_write_descript, file_.get(), stream.column, stream.row, length, offset);
  });
}

void AotFile::commit() {
  require_filled(images_);
  require_filled(lists_);
  call(fits_close_file, file_.release());
  pending_.commit();
}

}  // namespace tau0::aot
