// The program's commands. Each has a file that declares its arguments, calls one function and prints.
#pragma once

#include "rtc/base/exit_status.hpp"

namespace tau0::cli {

class Arguments;
void declare_demo(Arguments& program);
void declare_init(Arguments& program);
void declare_run(Arguments& program);
void declare_sim(Arguments& program);
void declare_process(Arguments& program);
void declare_bench(Arguments& program);
void declare_doctor(Arguments& program);
void declare_ctl(Arguments& program);
void declare_replay(Arguments& program);
void declare_export(Arguments& program);
void declare_analyze(Arguments& program);
void declare_optimize(Arguments& program);
void declare_report(Arguments& program);
void declare_calibrate(Arguments& program);
void declare_calibrate_geometry(Arguments& calibrate);
void declare_calibrate_modes(Arguments& calibrate);
void declare_calibrate_reconstructor(Arguments& calibrate);

}  // namespace tau0::cli
