// tau0 doctor: whether this machine is fit for a loop.
#include "rtc/tools/doctor/doctor.hpp"

#include "rtc/cli/commands.hpp"

namespace tau0::cli {
namespace {

struct DoctorOptions {
  std::optional<std::string> config;
  bool is_json = false;
  bool check = false;
  EngineOptions engine;
};

int run_doctor(const DoctorOptions& options) {
  const doctor::Diagnosis diagnosis = doctor::examine_machine(options.config, options.engine);
  print(options.is_json ? to_json(diagnosis) : to_text(diagnosis));
  return options.check && diagnosis.count(doctor::Status::problem) > 0 ? budget_missed : done;
}

}  // namespace

void declare_doctor(Arguments& program) {
  program.command("doctor", "Check this machine, and name the cure for what is amiss; changes nothing", run_doctor,
                  [](Arguments& command, DoctorOptions& options) {
                    command.text("config", options.config, "Also check the memory and the bandwidth that this needs");
                    command.flag("--json", options.is_json, "Print the findings as JSON");
                    command.flag("--check", options.check, "Exit with status 3 if there is a problem");
                    add_engine(command, options.engine);
                  });
}

}  // namespace tau0::cli
