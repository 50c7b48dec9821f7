#include "rtc/cli/cli.hpp"

#include <csignal>

#include "rtc/cli/commands.hpp"
#include "rtc/server/controller/this_rank.hpp"
#include "rtc/server/controller/transports.hpp"
#include "rtc/server/guardian/parking.hpp"

namespace tau0::cli {
namespace {

void declare_commands(Arguments& program) {
  for (const auto declare : {declare_demo, declare_init, declare_run, declare_sim, declare_process, declare_bench,
                             declare_doctor, declare_ctl, declare_replay, declare_export, declare_analyze,
                             declare_optimize, declare_report, declare_calibrate})
    declare(program);
}

int report_error(const std::string& message, const std::string& hint, ExitStatus status) {
  // A launcher ends all ranks when one fails, so only the root may.
  if (report_failure_to_root(Error(message, hint), status == bad_input)) return done;
  tell("error: " + message);
  if (!hint.empty()) tell("hint: " + hint);
  return status;
}

int perform(int argc, char** argv) {
  try {
    if (argc > 0 && std::string_view(argv[0]) == guardian::process_name)
      return guardian::park_after_controller(guardian::Orders::from_arguments({argv, argv + argc}), open_sink);
    return Arguments::perform(argc, argv, declare_commands);
  } catch (const cluster::RootEnded&) {
    return done;
  } catch (const InputError& error) {
    return report_error(error.what(), error.hint(), bad_input);
  } catch (const Error& error) {
    return report_error(error.what(), error.hint(), failed);
  } catch (const std::bad_alloc&) {
    return report_error("this system is too big for the memory that is available", "", bad_input);
  } catch (const std::exception& error) {
    return report_error(error.what(), "", failed);
  }
}

}  // namespace

int run_cli(int argc, char** argv, GpuOpener opener) {
  open_gpu = opener;
  secure_standard_streams();
  // A closed pipe must not cost the report, nor leave shared memory behind.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));  // Nor must a limit on the size of files end a loop.
  return leave_ranks(perform(argc, argv));
}

}  // namespace tau0::cli
