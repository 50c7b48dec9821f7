// The predictor's states: linear-quadratic-Gaussian (LQG) control of the low orders, and the law that has nothing else
// beside the integrator.
#pragma once

#include <functional>

#include "rtc/tools/prediction/kalman.hpp"
#include "rtc/tools/prediction/linear_predictor.hpp"
#include "rtc/tools/prediction/loop_model.hpp"

namespace tau0::prediction {

constexpr std::size_t most_low_orders = 8;

class LowOrders {
 public:
  struct Order {
    std::size_t number = 0;     ///< In a modal loop, the mode's.
    std::vector<double> row;    ///< From the signal to its coefficient,
    std::vector<double> shape;  ///< and from that to the state.
    KalmanFilter filter;
  };

  /// With no `count`, those of the lowest orders that vibrate. `best_gain` gives the integrator's for what a signal has
  /// beside them.
  LowOrders(const LoopModel& model, const Runs& signals, std::optional<std::size_t> count,
            const std::function<double(const LowOrders&)>& best_gain);

  [[nodiscard]] Series without_orders(Series signal) const;
  [[nodiscard]] double gain() const noexcept { return gain_; }
  [[nodiscard]] const std::vector<Order>& orders() const noexcept { return orders_; }
  [[nodiscard]] const StateFilter& states() const noexcept { return states_; }
  enum class Rest : std::uint8_t { integrator, integrator_without_leak, newest_signal };
  /// The Kalman filters on their orders, and another law on the rest, cut off after so many frames. Each output's
  /// sources are itself, and then the visible states that it needs.
  [[nodiscard]] LinearPredictor law(std::size_t frames, Rest rest) const;

 private:
  /// That law's answer to one frame's signal, from that frame on.
  [[nodiscard]] std::vector<double> response(std::size_t output, std::size_t frames, Rest rest) const;
  [[nodiscard]] double newest_weight(const Order& order) const;
  void build_states(const algebra::Dense& global_rows);

  const LoopModel& model_;
  double gain_ = 0;
  std::vector<Order> orders_;
  StateFilter states_;
};

}  // namespace tau0::prediction
