#include "rtc/formats/aot/parameter_history.hpp"

#include <fmt/core.h>

#include <limits>

#include "rtc/base/error.hpp"
#include "rtc/formats/aot/exporter.hpp"
#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/recording/array_store.hpp"
#include "rtc/formats/recording/description.hpp"

namespace tau0::aot {

ParameterHistory::ParameterHistory(std::filesystem::path folder, const std::vector<Epoch>& epochs)
    : folder_(std::move(folder)), epochs_(epochs), table_(folder_ / recording::changes_name) {
  std::size_t row = 0;
  const auto version = [&] { return static_cast<std::uint64_t>(table_.whole("VERSION", row)); };
  for (const Epoch& epoch : epochs) {
    while (row < table_.rows() && version() < epoch.version) ++row;
    rows_.emplace_back();
    if (row < table_.rows() && version() == epoch.version) rows_.back() = row;
  }
}

std::vector<std::size_t> ParameterHistory::changes_of(const std::function<std::string(std::size_t)>& key) const {
  std::vector<std::size_t> changes;
  std::string latest;
  for (std::size_t epoch = 0; epoch < epochs_.size(); ++epoch) {
    throw_if_interrupted();
    std::string next = key(epoch);
    if (epoch == 0 || next != latest) changes.push_back(epoch);
    latest = std::move(next);
  }
  return changes;
}

bool ParameterHistory::has_changed(const std::string& column) {
  if (!table_.has(column)) return false;
  std::optional<std::string> first;
  for (const auto& row : rows_) {
    if (!row) continue;
    const std::string text = table_.text(column, *row);
    if (first && text != *first) return true;
    first = text;
  }
  return false;
}

std::string ParameterHistory::where(const std::string& column, std::size_t epoch) const {
  return fmt::format("{}: version {}: {}", table_.path().string(), epochs_[epoch].version, column);
}

std::string ParameterHistory::name(const std::string& column, std::size_t epoch) {
  return is_known(epoch) && table_.has(column) ? table_.text(column, row_of(epoch)) : "";
}

std::vector<float> ParameterHistory::array(const std::string& column, std::size_t epoch, std::size_t size) {
  const std::string file = name(column, epoch);
  return with_context(where(column, epoch), [&] { return recording::load_array(folder_, file, size); });
}

std::vector<float> ParameterHistory::offset(std::size_t epoch, std::size_t actuators) {
  std::vector<float> sum = array("OFFSET", epoch, actuators);
  if (name("USER_OFFSET", epoch).empty()) return sum;
  const std::vector<float> users = array("USER_OFFSET", epoch, actuators);
  for (std::size_t a = 0; a < actuators; ++a) sum[a] += users[a];
  return sum;
}

MirrorLaw ParameterHistory::law(std::size_t epoch, std::size_t mirror) {
  const auto side = [&](const char* stem) {
    const std::string column = fmt::format("{}_{}", stem, mirror);
    const auto size = [&] { return size_of(recording::open_stored(folder_, name(column, epoch))->shape()); };
    return array(column, epoch, std::min<std::size_t>(with_context(where(column, epoch), size), history_depth + 1));
  };
  if (name(fmt::format("NUMERATOR_{}", mirror), epoch).empty()) return {};
  return {{}, side("NUMERATOR"), side("DENOMINATOR")};
}

std::size_t ParameterHistory::filter_order(std::size_t mirror) {
  std::size_t order = 0;
  for (std::size_t epoch = 0; epoch < epochs_.size(); ++epoch) {
    if (const MirrorLaw own = law(epoch, mirror); !own.is_integrator())
      order = std::max({order, own.numerator.size(), own.denominator.size() - 1});
  }
  return order;
}

Filter ParameterHistory::filter(std::size_t epoch, std::size_t mirror, std::size_t order) {
  const LoopMode mode = epochs_[epoch].mode;
  double gain = 0;
  double leak = mode == LoopMode::hold ? 0 : 1;
  if (mode == LoopMode::closed && !is_known(epoch)) {
    gain = leak = std::numeric_limits<double>::quiet_NaN();
  } else if (mode == LoopMode::closed) {
    gain = table_.number("GAIN", row_of(epoch));
    leak = table_.number("LEAK", row_of(epoch));
    if (!(gain >= 0 && gain <= std::numeric_limits<float>::max() && leak >= 0 && leak <= 1)) {
      throw InputError(fmt::format("{}: found {} and {}, but needs a finite gain from 0 and a leak from 0 to 1",
                                   where("GAIN and LEAK", epoch), gain, leak));
    }
  }
  MirrorLaw own = mode == LoopMode::closed ? law(epoch, mirror) : MirrorLaw{};
  own.numerator.resize(order);
  own.denominator.resize(order + 1);
  Filter result;
  for (std::size_t k = order; k > 0; --k) {
    result.numerator.push_back(static_cast<float>(gain * own.numerator[k - 1]));
    result.denominator.push_back(static_cast<float>(0 + (1 - leak) * own.denominator[k]));
  }
  result.denominator.push_back(1);
  return result;
}

bool ParameterHistory::has_ramp(std::size_t epoch) {
  const auto least = epochs_[epoch].least_closed_frames;
  return epochs_[epoch].mode == LoopMode::closed && least &&
         std::int64_t{*least} + 1 < table_.whole("RAMP_FRAMES", row_of(epoch));
}

void ParameterHistory::read_matrix(std::size_t epoch, const System& system, std::size_t mirror, std::size_t sensor,
                                   const ValueSink& sink) {
  const std::string file_name = name("MATRIX", epoch);
  const std::size_t slopes = system.slope_count();
  with_context(where("MATRIX", epoch), [&] {
    const auto file = recording::open_stored(folder_, file_name);
    const WantedShape wanted{{system.actuator_count(), slopes}, "actuators × slopes"};
    if (!has_shape(*file, wanted.shape)) refuse_shape(*file, wanted);
    std::vector<float> row(system.sensors[sensor].slope_count());
    for (std::size_t a = system.first_actuator(mirror); a < system.first_actuator(mirror + 1); ++a) {
      read_finite(*file, row, a * slopes + system.first_slope(sensor));
      sink(row);
    }
  });
}

}  // namespace tau0::aot
