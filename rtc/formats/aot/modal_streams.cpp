#include "rtc/formats/aot/modal_streams.hpp"

#include "rtc/base/algebra/dense.hpp"

namespace tau0::aot {

void ModalStreams::append(const recording::RecordedFrame& frame) {
  constexpr std::size_t frames_together = 256;
  if (system_.modes == 0) return;
  if (scan_.epochs[epoch_].ends_before(frame.head)) {
    flush();
    epoch_ = std::min(epoch_ + 1, scan_.epochs.size() - 1);
  }
  are_sent_.push_back(frame.head.outcome == Outcome::sent);
  if (are_sent_.back())
    file_.append(streams_.modal_commands, frame.modal_command);
  else
    file_.append_nulls(streams_.modal_commands, system_.modes);
  residuals_.insert(residuals_.end(), frame.modal_residual.begin(), frame.modal_residual.end());
  if (are_sent_.size() == frames_together) flush();
}

void ModalStreams::flush() {
  if (are_sent_.empty()) return;
  const std::size_t actuators = system_.actuator_count();
  const bool is_known = history_.is_known(epoch_);
  std::vector<float> commands(are_sent_.size() * actuators);
  if (is_known) {
    algebra::add_product(commands, {residuals_, system_.modes},
                         algebra::View<float>(history_.projection(epoch_), system_.modes).transposed());
  }
  for (std::size_t row = 0; row < are_sent_.size(); ++row) {
    for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
      const std::span<const float> own = system_.part_of(m, std::span(commands).subspan(row * actuators, actuators));
      if (is_known && are_sent_[row])
        file_.append(streams_.residual_commands[m], own);
      else
        file_.append_nulls(streams_.residual_commands[m], own.size());
    }
  }
  residuals_.clear();
  are_sent_.clear();
}

}  // namespace tau0::aot
