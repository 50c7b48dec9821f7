#include "kernels/reference/reference_engine.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "kernels/reference/reference_model.hpp"
#include "rtc/base/error.hpp"
#include "rtc/realtime/loop/host_processor.hpp"

namespace tau0 {
namespace {

using Banks = std::array<Parameters, 2>;

/// Band s is the whole frame of sensor s.
class ReferenceProcessor : public HostProcessor {
 public:
  ReferenceProcessor(Wiring& wiring, const System& system, const Banks& banks)
      : HostProcessor(wiring), banks_(banks), model_(system) {}

  static void idle() noexcept { relax(false); }
  void adopt(std::uint32_t bank, const LoopParameters& /*loop_parameters*/) noexcept { model_.adopt(banks_[bank]); }
  void begin(const FrameParameters& frame) noexcept { guard_ = frame.guard; }  // The model works out the rest.
  void measure(std::uint32_t frame, std::uint32_t first, std::uint32_t end) noexcept {
    frame_ = frame;
    for (std::uint32_t sensor = first; sensor < end; ++sensor)
      model_.measure(sensor, inputs().is_absent(sensor) ? nullptr : pixels(sensor, frame));
  }
  static void multiply(std::uint32_t /*first*/, std::uint32_t /*end*/) noexcept {}
  Verdict control(std::uint64_t entry) noexcept {
    const Verdict verdict = model_.control(frame_, guard_, inputs());
    narrow(model_.command(), commands().command(entry));
    return verdict;
  }
  void write_slopes(std::uint64_t entry) noexcept {
    narrow(model_.slopes(), commands().slopes(entry));
    narrow(model_.fluxes(), commands().fluxes(entry));
    narrow(model_.modal_residual(), commands().coefficients(entry));
    narrow(model_.modal_command(), commands().coefficients(entry).last(model_.modal_command().size()));
    narrow(model_.residual(), commands().residuals(entry));
    narrow(model_.seen(), commands().residuals(entry).last(model_.seen().size()));
  }
  // The frame's record has just been published.
  void abandon() noexcept {
    model_.miss(commands().record(Memory::load_acquire(commands().header().doorbell) - 1).count);
  }
  static void update_history(HistoryUpdate /*how*/) noexcept {}

 private:
  static void narrow(std::span<const double> from, std::span<float> to) noexcept {
    std::transform(from.begin(), from.end(), to.begin(), [](double value) { return static_cast<float>(value); });
  }

  const Banks& banks_;
  ReferenceModel model_;
  std::uint32_t frame_ = 0;
  GuardAction guard_;
};

class ReferenceEngine final : public Engine {
 public:
  explicit ReferenceEngine(const System& geometry) : Engine(geometry) {
    if (!geometry.plugins.empty()) throw InputError("the reference engine runs no plug-ins");
    for (std::uint32_t s = 0; s < geometry.sensors.size(); ++s) {
      bands_.push_back({.sensor = s, .rows = geometry.sensors[s].raw_rows()});
    }
  }
  ~ReferenceEngine() override { halt(); }

  [[nodiscard]] EngineInfo info() const override { return {"reference", "double precision"}; }

 private:
  void fill_matrix(std::uint32_t /*bank*/, const Parameters& /*parameters*/) override {}
  void fill_tables(std::uint32_t bank, std::uint32_t /*matrix*/, const Parameters& parameters) override {
    banks_.at(bank) = parameters;
  }

  void launch(Wiring& wiring, const ThreadPlan& threads, const LoopSettings& settings) override {
    thread_ = start_frame_loop(processor_.emplace(wiring, system(), banks_), threads, settings, bands_);
  }

  void join() override { thread_.join(); }

  std::vector<Band> bands_;
  Banks banks_;

  std::optional<ReferenceProcessor> processor_;
  RealTimeThread thread_;
};

}  // namespace

std::unique_ptr<Engine> make_reference_engine(const System& system) {
  return std::make_unique<ReferenceEngine>(system);
}

}  // namespace tau0
