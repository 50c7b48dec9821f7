#include "kernels/cpu/cpu_engine.hpp"

#include <optional>
#include <string>

#include "kernels/cpu/cpu_processor.hpp"
#include "rtc/model/compression/form_banks.hpp"

namespace tau0 {
namespace {

class CpuEngine final : public Engine {
 public:
  CpuEngine(const System& geometry, unsigned threads, const cpu::Routines& routines)
      : Engine(geometry),
        tables_(geometry, threads),
        folds_(tables_, routines, geometry),
        routines_(routines),
        threads_(threads) {
    for (std::size_t p = 0; p < geometry.plugins.size(); ++p) plugins_.emplace_back(system(), tables_.plan(), p);
  }
  ~CpuEngine() override { halt(); }

  [[nodiscard]] EngineInfo info() const override {
    return {"cpu",
            std::string(routines_.name) + ", " + std::to_string(threads_.size()) +
                (threads_.size() == 1 ? " thread" : " threads"),
            routines_.name};
  }

  [[nodiscard]] std::shared_ptr<const CompressedMatrix> compressed() const override { return forms_.at(matrix_bank()); }

 private:
  void fill_matrix(std::uint32_t bank, const Parameters& parameters) override {
    cpu::MatrixBank& matrix = matrices_.at(bank);
    const CompressedMatrix* form = forms_.fill(bank, system(), parameters).get();
    const bool is_new = matrix.constants().biases.empty() || form != nullptr;  // Whose size changes.
    matrix.fill(tables_.plan(), system().precision, form, parameters, static_cast<unsigned>(threads_.size()));
    if (is_new) bind_memory(matrix);
    tables_.fill_matrices(bank, system(), parameters);
    folds_.take_matrix(bank, *parameters.matrix);
  }

  void prepare_extra(std::uint32_t matrix, const Parameters& parameters) override {
    folds_.provide(matrix, system(), parameters);
    tables_.prepare(system(), parameters);
  }

  void fill_tables(std::uint32_t bank, std::uint32_t matrix, const Parameters& parameters) override {
    tables_.fill_tables(bank, system(), parameters, matrices_.at(matrix).constants());
    folds_.use(bank, folds_.provide(matrix, system(), parameters));
    for (cpu::PluginInstance& plugin : plugins_) plugin.fill(bank, parameters);
  }

  void bind_memory(const cpu::MatrixBank& bank) const {
    for (unsigned worker = 0; bind_memory_ && worker < threads_.size(); ++worker) {
      if (!bank.memory_of(worker).empty()) bind_memory_(worker, bank.memory_of(worker));
    }
  }

  void launch(Wiring& wiring, const ThreadPlan& plan, const LoopSettings& settings) override {
    bind_memory_ = plan.bind_memory;
    for (const cpu::MatrixBank& bank : matrices_) bind_memory(bank);
    const auto count = static_cast<unsigned>(threads_.size());
    cpu::CpuProcessor& processor = processor_.emplace(
        wiring, cpu::CpuProcessor::Setup{tables_, matrices_, folds_, routines_, plugins_, count, plan.dedicated});
    for (unsigned worker = 1; worker < count; ++worker) {
      threads_[worker] = RealTimeThread(plan, worker, [&processor, worker] { processor.serve(worker); });
    }
    threads_[0] = start_frame_loop(processor, plan, settings, tables_.plan().bands);
  }

  void join() override {
    bind_memory_ = {};
    threads_[0].join();
    if (processor_) processor_->dismiss();
    for (RealTimeThread& thread : threads_) thread.join();
  }

  std::optional<cpu::CpuProcessor> processor_;
  cpu::TableBanks tables_;
  cpu::FoldBanks folds_;
  const cpu::Routines& routines_;
  FormBanks forms_;
  std::array<cpu::MatrixBank, 2> matrices_;
  std::deque<cpu::PluginInstance> plugins_;
  decltype(ThreadPlan::bind_memory) bind_memory_;
  std::vector<RealTimeThread> threads_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(const System& system, unsigned threads, const cpu::Routines* routines) {
  if (routines == nullptr) routines = cpu::supported_routines().front();
  return std::make_unique<CpuEngine>(system, std::max(threads, 1U), *routines);
}

}  // namespace tau0
