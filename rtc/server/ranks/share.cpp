#include "rtc/server/ranks/share.hpp"

#include <fmt/format.h>

#include "rtc/base/error.hpp"

namespace tau0::cluster {
namespace {

std::vector<unsigned> ranks_of_sensors(const Config& config, unsigned ranks) {
  const std::size_t count = config.system.sensors.size();
  const std::string file = config.path.string();
  if (ranks > count) {
    throw InputError(
        fmt::format("{}: sensors: found {}, but {} ranks were started, and each needs one", file, count, ranks),
        count == 1 ? "start it without mpirun" : fmt::format("use mpirun -n {} or fewer", count));
  }
  std::vector<unsigned> owners = config.sensor_ranks;
  // The root gets the fewest, since it has the control law too.
  for (unsigned rank = 0; config.sensor_ranks.empty() && rank < ranks; ++rank)
    owners.resize((rank + 1) * count / ranks, rank);
  const std::string hint =
      fmt::format(R"(use mpirun -n {}, or change or remove the sensors' "rank")", std::ranges::max(owners) + 1);
  for (std::size_t s = 0; s < count; ++s) {
    if (owners[s] < ranks) continue;
    throw InputError(fmt::format("{}: sensors[{}].rank: found {}, but only ranks 0 to {} were started", file, s,
                                 owners[s], ranks - 1),
                     hint);
  }
  for (unsigned rank = 0; rank < ranks; ++rank) {
    if (std::ranges::count(owners, rank) == 0)
      throw InputError(fmt::format("{}: sensors: none has rank {}, but each rank needs one", file, rank), hint);
  }
  return owners;
}

}  // namespace

std::vector<Share> share_out(const Config& config, unsigned ranks) {
  if (!config.system.plugins.empty())
    throw InputError(config.path.string() + ": plugins: a plug-in runs in one process only", "start it without mpirun");
  if (config.system.has_slow_or_optional_sensor()) {
    throw InputError(config.path.string() + ": sensors: a slow or optional sensor needs a loop in one process",
                     "start it without mpirun");
  }
  System common = config.system.as_zonal();
  common.sensors.clear();
  common.max_disturbance_rows = 0;
  common.allows_polc = common.allows_predictor = false;
  for (Mirror& mirror : common.mirrors) mirror.offloaded_mirror.reset();
  const std::vector<unsigned> owners = ranks_of_sensors(config, ranks);
  std::vector<Share> shares(ranks, Share{.system = common});
  for (std::size_t s = 0, slope = 0; s < owners.size(); ++s) {
    Share& share = shares[owners[s]];
    share.sensors.push_back(s);
    share.system.sensors.push_back(config.system.sensors[s]);
    for (std::size_t i = 0; i < config.system.sensors[s].slope_count(); ++i) share.slopes.push_back(slope++);
  }
  return shares;
}

std::shared_ptr<const Matrix> Share::view_of(const std::shared_ptr<const Matrix>& whole) const {
  return std::make_shared<Matrix>(
      whole->outputs(), slopes.size(),
      Matrix::RowReader([whole, columns = slopes](std::size_t first, std::span<float> rows) {
        std::vector<float> room(whole->slopes());
        for (std::size_t done = 0; done < rows.size(); done += columns.size()) {
          const std::span<const float> row = whole->rows(first++, room);
          std::ranges::transform(columns, &rows[done], [&](std::size_t column) { return row[column]; });
        }
      }));
}

Parameters Share::parameters_of(const Parameters& whole, std::shared_ptr<const Matrix> matrix) const {
  const std::size_t outputs = system.output_count();  // They have no limit and no base, but must be valid.
  Parameters own{.matrix = std::move(matrix),
                 .limit = std::vector(outputs, 1.0F),
                 .offset = std::vector(outputs, 0.0F),
                 .mode = LoopMode::reconstruct};
  for (const std::size_t sensor : sensors) own.sensors.push_back(whole.sensors.at(sensor));
  return own;
}

}  // namespace tau0::cluster
