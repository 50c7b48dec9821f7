#include "rtc/cli/cli.hpp"

#include <csignal>

#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/cli/arguments.hpp"
#include "rtc/cli/launched.hpp"

namespace tau0::cli {
namespace {

void declare_commands(Arguments& program, GpuOpener open_gpu) {
  declare_demo(program, open_gpu);
  declare_init(program);
  declare_run(program, open_gpu);
  declare_sim(program);
  declare_process(program, open_gpu);
  declare_bench(program, open_gpu);
  declare_doctor(program, open_gpu);
  declare_ctl(program);
  declare_replay(program, open_gpu);
  declare_export(program);
  declare_analyze(program);
  declare_optimize(program);
  declare_report(program);
  declare_calibrate(program);
}

int complain(const std::string& message, const std::string& hint, ExitStatus status) {
  // A launcher ends all ranks when one fails, so only the root may.
  if (pass_on_to_root(Error(message, hint), status == bad_input)) return done;
  tell("error: " + message);
  if (!hint.empty()) tell("hint: " + hint);
  return status;
}

int perform(int argc, char** argv, GpuOpener open_gpu) {
  try {
    return Arguments::perform(argc, argv, [&](Arguments& program) { declare_commands(program, open_gpu); });
  } catch (const cluster::Dismissed&) {
    return done;
  } catch (const InputError& error) {
    return complain(error.what(), error.hint(), bad_input);
  } catch (const Error& error) {
    return complain(error.what(), error.hint(), failed);
  } catch (const std::bad_alloc&) {
    return complain("this system is too big for the memory that is available", "", bad_input);
  } catch (const std::exception& error) {
    return complain(error.what(), "", failed);
  }
}

}  // namespace

int run_cli(int argc, char** argv, GpuOpener open_gpu) {
  secure_standard_streams();
  // A closed pipe must not cost the report, nor leave shared memory behind.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));  // Nor must a limit on the size of files end a loop.
  return leave_ranks(perform(argc, argv, open_gpu));
}

}  // namespace tau0::cli
