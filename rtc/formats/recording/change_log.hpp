// changes.fits: a row for each parameter set, with a column for each live key of the parameter table: its number,
// or the name of its array.
#pragma once

#include "rtc/formats/arrays/fits_log.hpp"
#include "rtc/formats/arrays/fits_table.hpp"
#include "rtc/formats/recording/array_store.hpp"
#include "rtc/realtime/monitoring/history_sink.hpp"

namespace tau0 {
struct LiveKey;
}

namespace tau0::recording {

struct ChangeRow {
  std::uint64_t version = 0;
  Rows row;
  std::vector<std::string> arrays;
};

std::vector<Column> change_columns(const System& system);
/// Stores the arrays that are new. Throws Error.
ChangeRow make_row(const System& system, const Change& change, ArrayStore& store);

/// All failures are InputErrors.
class ChangeReader {
 public:
  /// The system must outlive this.
  ChangeReader(std::filesystem::path folder, const System& system);

  /// The sets are in the order of their versions.
  [[nodiscard]] std::size_t count() const noexcept { return table_.rows(); }
  std::uint64_t version(std::size_t index) { return static_cast<std::uint64_t>(table_.whole("VERSION", index)); }
  /// Sets that follow each other share their large arrays, if they had the same.
  Change read(std::size_t index);
  std::size_t max_disturbance_rows();
  /// Whether any set names one in this column.
  bool has_array(const std::string& column);

 private:
  Parameters read_parameters(std::size_t index);
  void read_key(const LiveKey& key, std::size_t index, Parameters& set);
  void read_matrices(std::size_t index, Parameters& set);
  /// Empty if the cell is. `validate` checks its size.
  std::vector<float> read_array(const std::string& column, std::size_t index);
  SharedArray read_shared(const std::string& column, std::size_t index);

  std::filesystem::path folder_;
  const System& system_;
  FitsTable table_;
  std::pair<std::string, std::shared_ptr<const Matrix>> matrix_;
  std::shared_ptr<const CompressedMatrix> compressed_;                 ///< Of that matrix.
  std::map<std::string, std::pair<std::string, SharedArray>> shared_;  ///< By column: the last name and its array.
};

/// The enumerator of this name. Throws InputError, naming the cell, if there is none.
std::size_t read_choice(FitsTable& table, const std::string& column, std::size_t row,
                        std::span<const std::string_view> names);

}  // namespace tau0::recording
