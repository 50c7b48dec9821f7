// The parameter table's rows for the predictor.
#include "rtc/model/predictor.hpp"
#include "rtc/model/table/builder.hpp"

namespace tau0::table {

void add_predictor_rows(TableBuilder& table) {
  const auto add = [&](SharedArray Predictor::*member, Text column, const Key& key, AxesRule axes) {
    table.shared(in_set(&Parameters::predictor, member), std::move(axes), key.or_null().recorded_as(column));
  };
  table.fixed(Key::object("controller.predictor", "A linear predictor in the integrator's place."));
  add(&Predictor::weights, "PRED_WEIGHTS",
      Key::array(
          "controller.predictor.weights", "outputs × sources × up to 16 frames",
          "What each source's past is multiplied by, from the last frame back. With null, there is no predictor.")
          .own_reader(),
      [](const System& system, std::size_t, std::size_t size) {
        const std::size_t outputs = system.output_count();
        return Axes{outputs, predictor_size(outputs, size / predictor_depth, 0).sources, predictor_depth};
      });
  add(&Predictor::sources, "PRED_SOURCES",
      Key::array("controller.predictor.sources", "outputs × up to 320 sources",
                 "Each source's number: the outputs count from 0, and the states follow.")
          .own_reader(),
      [](const System& system, std::size_t, std::size_t size) {
        return Axes{system.output_count(), predictor_size(system.output_count(), size, 0).sources};
      });
  add(&Predictor::newest, "PRED_NEWEST",
      Key::array("controller.predictor.newest", "outputs",
                 "The weight of each output's own signal in the newest frame."),
      [](const System& system, std::size_t, std::size_t) { return Axes{system.output_count()}; });
  add(&Predictor::states, "PRED_STATES",
      Key::array("controller.predictor.states", "up to 128 states × (outputs + states)",
                 "A stable state-space filter, such as a Kalman filter: its gain, and then its transition matrix.")
          .own_reader(),
      [](const System& system, std::size_t, std::size_t size) {
        const std::size_t states = predictor_size(system.output_count(), 0, size).states;
        return Axes{states, system.output_count() + states};
      });
  add(&Predictor::interaction, "PRED_INTERACTION",
      Key::array("controller.predictor.interaction", "slopes × actuators", "The interaction matrix."),
      interaction_axes);
  add(&Predictor::start, "PRED_START", Key::array("controller.predictor.start", {}, {}).derived(),
      [](const System& system, std::size_t, std::size_t size) {
        return Axes{size / system.output_count(), system.output_count()};
      });
  add(&Predictor::product, "PRED_PRODUCT", Key::array("controller.predictor.product", {}, {}).derived(),
      [](const System& system, std::size_t, std::size_t) {
        return Axes{system.output_count(), system.actuator_count()};
      });
  table.scalar(
      in_set(&Parameters::predictor, &Predictor::delay_frames),
      Key::number("controller.predictor.delay_frames", {1, history_depth}, "The loop delay. It need not be whole.")
          .null_without("weights")
          .recorded_as("PRED_DELAY_FRAMES"));
  table.scalar(in_set(&Parameters::predictor, &Predictor::is_enabled),
               Key::flag("controller.predictor.enabled",
                         "With false, the integrator runs. The supervisor sets that if the predictor does worse.")
                   .null_without("weights")
                   .recorded_as("PRED_ENABLED"));
}

}  // namespace tau0::table
