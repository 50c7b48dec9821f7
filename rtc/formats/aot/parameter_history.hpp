// The parameters of each epoch of an export, and where they changed. All failures are InputErrors.
#pragma once

#include "rtc/formats/aot/scan.hpp"
#include "rtc/formats/arrays/fits_table.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0::aot {

/// From −R·s to a command less its offset, with one frame of delay; in rising powers of z. The denominator has one
/// coefficient more than the numerator. A modal loop has such a row for each mode, to its coefficient.
struct Filter {
  std::vector<float> numerator;
  std::vector<float> denominator;
};

using ValueSink = std::function<void(std::span<const float>)>;

class ParameterHistory {
 public:
  /// The system and the epochs must outlive this.
  ParameterHistory(std::filesystem::path folder, const System& system, const std::vector<Epoch>& epochs);

  /// A recorder whose disk has failed may have lost a set. Then its arrays and its ramp must not be asked for.
  [[nodiscard]] bool is_known(std::size_t epoch) const { return rows_.at(epoch).has_value(); }
  /// The epochs in which the key is not that of the one before, and the first.
  [[nodiscard]] std::vector<std::size_t> changes_of(const std::function<std::string(std::size_t)>& key) const;
  /// Whether the column differs among the sets that are known.
  bool has_changed(const std::string& column);

  /// An array's name, which tells its content. Empty if there is none, or if the set is not known.
  std::string name(const std::string& column, std::size_t epoch);
  std::vector<float> array(const std::string& column, std::size_t epoch, std::size_t size);
  /// Of those of the columns that have an array; the first must.
  std::vector<float> sum(const std::vector<std::string>& columns, std::size_t epoch, std::size_t size);
  /// The scalars, the filters and the modes' arrays of a set that is known. It is valid until the next call.
  const Parameters& control_law(std::size_t epoch);
  /// The basis without the pistons that mirrors remove, actuators × modes. It is valid until the next call.
  std::span<const float> projection(std::size_t epoch);
  /// The filter that acted, but for the ramp: with the loop open or held, its gain is 0. NaN if that is not known,
  /// or if a predictor or a plug-in had the loop.
  Filter filter(std::size_t epoch, std::size_t mirror, std::size_t order);
  /// For a set that is known.
  bool has_predictor(std::size_t epoch);
  /// The highest order of a mirror's filters; 0 if it had the plain integrator throughout, with the loop's gain.
  std::size_t filter_order(std::size_t mirror);
  /// Whether a command was sent before the gain had its full value.
  bool has_ramp(std::size_t epoch);
  /// Gives the sensor's part of these rows of the matrix, each in turn, times its gain.
  void read_matrix(std::size_t epoch, std::size_t first_row, std::size_t rows, std::size_t sensor,
                   const ValueSink& sink);
  /// Likewise, from the sensor's slopes to each of the mirror's actuators. For a modal loop, that is B·R.
  void read_control_matrix(std::size_t epoch, std::size_t mirror, std::size_t sensor, const ValueSink& sink);

 private:
  void read_filter(std::size_t epoch, std::size_t mirror, MirrorLaw& law);
  const SharedArray& basis(std::size_t epoch);
  [[nodiscard]] std::size_t row_of(std::size_t epoch) const { return rows_.at(epoch).value(); }
  [[nodiscard]] std::string where(const std::string& column, std::size_t epoch) const;

  std::filesystem::path folder_;
  const System& system_;
  const std::vector<Epoch>& epochs_;
  FitsTable table_;
  std::vector<std::optional<std::size_t>> rows_;
  // The last that were read, with the epoch or the name that they are of.
  std::pair<std::optional<std::size_t>, Parameters> control_law_;
  std::pair<std::string, SharedArray> basis_;
  std::pair<std::string, std::vector<float>> projection_;
};

}  // namespace tau0::aot
