// Works out the matched filter of each window from its spot, as docs/laws.md defines it. Off the loop.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include "rtc/model/parameters.hpp"

namespace tau0 {

/// One sensor's, with what they follow from.
struct SensorFilters {
  double read_noise = 0;
  double counts_per_electron = 1;
  std::vector<float> spots;    ///< With their masked pixels marked.
  std::vector<float> weights;  ///< Three images for each window: for x, for y and for the signal.
};

/// Each parameter set is packed anew, so this keeps the filters of the last set that was staged, and of the last that
/// was prepared. One thread may prepare while another stages.
class MatchedFilters {
 public:
  void prepare(const System& system, const Parameters& parameters);
  /// For a sensor that has this centroider.
  std::shared_ptr<const SensorFilters> stage(const System& system, const Parameters& parameters, std::size_t sensor);

 private:
  struct Kept {
    std::shared_ptr<const SensorFilters> staged;
    std::shared_ptr<const SensorFilters> prepared;
  };

  std::shared_ptr<const SensorFilters> provide(const System& system, const Parameters& parameters, std::size_t sensor,
                                               std::shared_ptr<const SensorFilters> Kept::*place);

  std::mutex mutex_;
  std::array<Kept, max_sensors> kept_;
};

}  // namespace tau0
