// Reads a recording's table row by row, through all of its files.
#pragma once

#include <fitsio.h>
#include <fmt/format.h>

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace soak {

class Table {
 public:
  /// The name has a field for the file's number, if there can be several.
  Table(std::filesystem::path folder, std::string name, std::vector<std::string> columns)
      : folder_(std::move(folder)), name_(std::move(name)), names_(std::move(columns)), columns_(names_.size()) {}

  /// Goes to the next row, or at first to the first. False if there is none.
  bool next() {
    if (++row_ < rows_) return true;
    while (rows_read_ == file_rows_) {
      if (!open_next_file()) return false;
    }
    read_rows();
    return true;
  }

  // By their places in the constructor's list. A double holds any f32, and any count.
  [[nodiscard]] std::span<const double> values(std::size_t column) const {
    const Column& cells = columns_[column];
    return std::span(cells.values).subspan(row_ * cells.width, cells.width);
  }
  [[nodiscard]] std::uint64_t number(std::size_t column) const { return static_cast<std::uint64_t>(values(column)[0]); }
  [[nodiscard]] std::string_view text(std::size_t column) const {
    const Column& cells = columns_[column];
    const std::string_view padded = std::string_view(cells.text).substr(row_ * cells.width, cells.width);
    return padded.substr(0, padded.find_first_of(std::string_view(" \0", 2)));
  }

 private:
  struct Column {
    int number = 0;
    int type = 0;
    std::size_t width = 0;
    std::vector<double> values;
    std::string text;
  };
  struct Closer {
    void operator()(fitsfile* file) const {
      int ignored = 0;
      fits_close_file(file, &ignored);
    }
  };

  bool open_next_file() {
    const std::filesystem::path path = folder_ / fmt::format(fmt::runtime(name_), files_++);
    if (path == path_ || !exists(path)) return false;
    path_ = path;
    fitsfile* file = nullptr;
    fits_open_diskfile(&file, path.c_str(), READONLY, &status_);
    file_.reset(file);
    require_success();
    fits_movabs_hdu(file, 2, nullptr, &status_);
    fits_get_num_rows(file, &file_rows_, &status_);
    fits_get_rowsize(file, &batch_rows_, &status_);
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      long width = 0;
      fits_get_colnum(file, CASESEN, names_[i].data(), &columns_[i].number, &status_);
      fits_get_coltype(file, columns_[i].number, &columns_[i].type, &width, nullptr, &status_);
      columns_[i].width = static_cast<std::size_t>(width);
    }
    require_success();
    rows_read_ = 0;
    return true;
  }

  void read_rows() {
    const long rows = std::min(batch_rows_, file_rows_ - rows_read_);
    rows_ = static_cast<std::size_t>(rows);
    for (Column& column : columns_) {
      const bool is_text = column.type == TSTRING;
      const std::size_t count = rows_ * column.width;
      is_text ? column.text.resize(count) : column.values.resize(count);
      fits_read_col(file_.get(), is_text ? TBYTE : TDOUBLE, column.number, rows_read_ + 1, 1,
                    static_cast<LONGLONG>(count), nullptr,
                    is_text ? static_cast<void*>(column.text.data()) : column.values.data(), nullptr, &status_);
    }
    require_success();
    rows_read_ += rows;
    row_ = 0;
  }

  void require_success() const {
    if (status_ != 0) throw std::runtime_error(fmt::format("{}: CFITSIO's error {}", path_.string(), status_));
  }

  std::filesystem::path folder_;
  std::string name_;
  std::vector<std::string> names_;
  std::vector<Column> columns_;
  std::filesystem::path path_;
  std::unique_ptr<fitsfile, Closer> file_;
  int status_ = 0;
  std::size_t files_ = 0;
  long file_rows_ = 0;
  long batch_rows_ = 0;
  long rows_read_ = 0;
  std::size_t rows_ = 0;
  std::size_t row_ = 0;
};

}  // namespace soak
