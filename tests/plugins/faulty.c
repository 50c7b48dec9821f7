/* The integrator, or with -DMEASURES the stage of a `slopes` sensor, until its parameter asks for a fault. */
#include <math.h>
#include <tau0_plugin.h>
#include <unistd.h>

enum { no_fault, not_a_number, unwritten, refusal, huge_value, overflow, slowness, hang };

static int end_with_fault(const tau0_value* parameters, float* results, float first) {
  const int fault = (int)parameters[0].number;
  if (fault != unwritten) *results = first;
  switch (fault) {
    case not_a_number: *results = NAN; break;
    case refusal: return 1;
    case huge_value: *results = 3e38F; break;
    case overflow:
      for (volatile float* result = results;; ++result) *result = 1e9F;
    case slowness: usleep(2000); break;
    case hang:
      for (;;) pause();
    default: break;
  }
  return 0;
}

#ifdef MEASURES
static int measure(void* instance, const tau0_setup* setup, const tau0_measure_work* work) {
  (void)instance, (void)setup;
  const float* slopes = work->pixels;
  for (uint32_t i = 1; i < work->count; ++i) work->x[i] = slopes[work->first_pixel[i]];
  return end_with_fault(work->parameters, work->x, slopes[work->first_pixel[0]]);
}
#define STAGE .measure = measure
#else
static float integrated(const tau0_filter_work* work, size_t i) {
  return work->retention[i] * work->state[i] - work->gain[i] * work->residual[i];
}

static int filter(void* instance, const tau0_setup* setup, const tau0_filter_work* work) {
  (void)instance;
  for (size_t i = 1; i < setup->outputs; ++i) work->wanted[i] = integrated(work, i);
  return end_with_fault(work->parameters, work->wanted, integrated(work, 0));
}
#define STAGE .filter = filter
#endif

const tau0_plugin* tau0_describe_plugin(void) {
  static const tau0_parameter fault = {.name = "fault", .most = hang};
  static const tau0_plugin plugin = {.version = TAU0_PLUGIN_VERSION, .parameter_count = 1, .parameters = &fault, STAGE};
  return &plugin;
}
