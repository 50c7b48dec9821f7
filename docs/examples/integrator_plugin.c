/* A plug-in for the filter stage: the leaky integrator, with a dead band that keeps small residuals off the mirror.
 *   cc -O3 -march=native -shared -fPIC integrator_plugin.c $(pkg-config --cflags tau0) -o integrator.so
 *   "plugins": [{"name": "integrator", "library": "integrator.so", "parameters": {"dead_band": 0.001}}] */
#include <tau0_plugin.h>

static const tau0_parameter parameters[] = {{.name = "dead_band", .standard = 0, .least = 0, .most = 1e9}};

static int filter(void* instance, const tau0_setup* setup, const tau0_filter_work* work) {
  (void)instance;
  const float band = (float)work->parameters[0].number;
  for (size_t i = 0; i < setup->outputs; ++i) {
    const float residual = work->residual[i];
    float ignored = residual < band ? residual : band;
    ignored = ignored > -band ? ignored : -band;
    work->wanted[i] = work->retention[i] * work->state[i] - work->gain[i] * (residual - ignored);
  }
  return 0;
}

const tau0_plugin* tau0_describe_plugin(void) {
  static const tau0_plugin plugin = {
      .version = TAU0_PLUGIN_VERSION, .parameter_count = 1, .parameters = parameters, .filter = filter};
  return &plugin;
}
