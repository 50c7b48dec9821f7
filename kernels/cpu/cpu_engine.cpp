#include "kernels/cpu/cpu_engine.hpp"

#include <optional>
#include <string>

#include "kernels/cpu/cpu_processor.hpp"

namespace tau0 {
namespace {

class CpuEngine final : public Engine {
 public:
  CpuEngine(const System& geometry, unsigned threads, const cpu::Routines& routines)
      : Engine(geometry), plan_(geometry, BandPolicy{}), routines_(routines), threads_(threads) {}
  ~CpuEngine() override { halt(); }

  [[nodiscard]] EngineInfo info() const override {
    return {"cpu",
            std::string(routines_.name) + ", " + std::to_string(threads_.size()) +
                (threads_.size() == 1 ? " thread" : " threads"),
            routines_.name};
  }

 private:
  void fill_matrix(std::uint32_t bank, const Parameters& parameters) override {
    cpu::MatrixBank& matrix = banks_.matrices.at(bank);
    const bool is_new = matrix.notes().bias.empty();
    matrix.fill(plan_, system().precision, parameters, static_cast<unsigned>(threads_.size()));
    if (is_new) house(matrix);
  }

  void fill_tables(std::uint32_t bank, std::uint32_t matrix, const Parameters& parameters) override {
    Pages& tables = banks_.tables.at(bank);
    if (tables.bytes().empty()) tables = Pages(plan_.tables.size * sizeof(float));
    pack_tables(system(), plan_, parameters, banks_.matrices.at(matrix).notes(),
                {tables.as<float>(), plan_.tables.size});
  }

  void house(const cpu::MatrixBank& bank) const {
    for (unsigned member = 0; house_ && member < threads_.size(); ++member) {
      if (!bank.memory_of(member).empty()) house_(member, bank.memory_of(member));
    }
  }

  void launch(Wiring& wiring, const ThreadPlan& plan, const LoopSettings& settings) override {
    house_ = plan.house;
    for (const cpu::MatrixBank& bank : banks_.matrices) house(bank);
    settings_ = settings;
    settings_.bands = plan_.bands;
    const auto count = static_cast<unsigned>(threads_.size());
    cpu::CpuProcessor& processor = processor_.emplace(
        wiring, cpu::CpuProcessor::Setup{plan_, banks_, routines_, system().precision, count, plan.dedicated});
    for (unsigned member = 1; member < count; ++member) {
      threads_[member] = RealTimeThread(plan, member, [&processor, member] { processor.serve(member); });
    }
    threads_[0] =
        RealTimeThread(plan, 0, [this, &processor] { FrameLoop(processor, processor.tracks(), settings_).run(); });
  }

  void join() override {
    house_ = {};
    threads_[0].join();
    if (processor_) processor_->dismiss();
    for (RealTimeThread& thread : threads_) thread.join();
  }

  std::optional<cpu::CpuProcessor> processor_;
  BandPlan plan_;
  const cpu::Routines& routines_;
  cpu::Banks banks_;
  LoopSettings settings_;
  decltype(ThreadPlan::house) house_;
  std::vector<RealTimeThread> threads_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(const System& system, unsigned threads, const cpu::Routines* routines) {
  if (routines == nullptr) routines = cpu::supported_routines().front();
  return std::make_unique<CpuEngine>(system, std::max(threads, 1U), *routines);
}

}  // namespace tau0
