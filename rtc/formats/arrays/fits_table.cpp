#include "rtc/formats/arrays/fits_table.hpp"

#include <fmt/format.h>

#include <map>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/fits_handle.hpp"

namespace tau0 {

struct FitsTable::Handle {
  struct Field {
    int number = 0;
    LONGLONG count = 0;
  };

  Field find(const FitsTable& table, std::string column) {
    if (const auto known = fields.find(column); known != fields.end()) return known->second;
    Field field;
    int status = 0;
    fits_get_colnum(file.get(), CASEINSEN, column.data(), &field.number, &status);
    fits_get_coltypell(file.get(), field.number, nullptr, &field.count, nullptr, &status);
    table.check(status, column);
    return fields[column] = field;
  }

  FitsHandle file;
  std::map<std::string, Field> fields;
};

FitsTable::FitsTable(std::filesystem::path path) : path_(std::move(path)), handle_(std::make_unique<Handle>()) {
  fitsfile* file = nullptr;
  int status = 0;
  fits_open_diskfile(&file, absolute(path_).c_str(), READONLY, &status);
  handle_->file.reset(file);
  check(status);
  LONGLONG rows = 0;
  fits_movabs_hdu(file, 2, nullptr, &status);
  fits_get_num_rowsll(file, &rows, &status);
  check(status);
  rows_ = static_cast<std::size_t>(rows);
}

FitsTable::~FitsTable() = default;

void FitsTable::check(int status, const std::string& column) const {
  if (status == 0) return;
  const std::string cause = fits_message(status);
  throw InputError(fmt::format("cannot read {}{}: {}", path_.string(), column.empty() ? "" : ", column " + column,
                               status == END_OF_FILE || status == READ_ERROR ? "it is truncated" : cause));
}

bool FitsTable::has(const std::string& column) {
  std::string name = column;
  int number = 0;
  int status = 0;
  fits_get_colnum(handle_->file.get(), CASEINSEN, name.data(), &number, &status);
  if (status != COL_NOT_FOUND) check(status, column);
  return status == 0;
}

void FitsTable::read_cell(const std::string& column, std::size_t row, int type, std::size_t count, void* to) {
  const Handle::Field field = handle_->find(*this, column);
  if (type != TSTRING && field.count != static_cast<LONGLONG>(count)) {
    throw InputError(
        fmt::format("{}: column {} has {} values a row, but needs {}", path_.string(), column, field.count, count));
  }
  int status = 0;
  fits_read_col(handle_->file.get(), type, field.number, static_cast<LONGLONG>(row) + 1, 1,
                static_cast<LONGLONG>(count), nullptr, to, nullptr, &status);
  check(status, column);
}

std::int64_t FitsTable::whole(const std::string& column, std::size_t row) {
  LONGLONG value = 0;
  read_cell(column, row, TLONGLONG, 1, &value);
  return value;
}

double FitsTable::number(const std::string& column, std::size_t row) {
  double value = 0;
  read_cell(column, row, TDOUBLE, 1, &value);
  return value;
}

std::string FitsTable::text(const std::string& column, std::size_t row) {
  // A column of numbers would be read as their text, so there is room for that too.
  std::string room(static_cast<std::size_t>(handle_->find(*this, column).count) + FLEN_VALUE, '\0');
  char* start = room.data();
  read_cell(column, row, TSTRING, 1, static_cast<void*>(&start));
  const std::string_view text = start;
  return std::string(text.substr(0, text.find_last_not_of(' ') + 1));
}

void FitsTable::read(const std::string& column, std::size_t row, char type, std::span<std::byte> values) {
  if (type == 'B') return read_cell(column, row, TBYTE, values.size(), values.data());
  if (type == 'E') return read_cell(column, row, TFLOAT, values.size() / sizeof(float), values.data());
  read_cell(column, row, type == 'U' ? TUSHORT : TSHORT, values.size() / sizeof(short), values.data());
}

}  // namespace tau0
