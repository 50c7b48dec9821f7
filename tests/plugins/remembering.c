/* A filter with a past of its own: `matrix` times the slopes, and `echo` times the sum of all states since closing. */
#include <stdlib.h>
#include <tau0_plugin.h>

static void* create(const tau0_setup* setup, const char** error) {
  if (setup->argument[0] != '\0') *error = setup->argument;
  return *error != NULL ? NULL : calloc(setup->outputs, sizeof(float));
}

static int filter(void* instance, const tau0_setup* setup, const tau0_filter_work* work) {
  const float* sums = instance;
  const float* matrix = work->parameters[1].array;
  for (size_t i = 0; i < setup->outputs; ++i) {
    work->wanted[i] = work->closed_frames == 0 ? 0 : (float)work->parameters[0].number * sums[i];
    for (size_t j = 0; matrix != NULL && j < setup->slopes; ++j)
      work->wanted[i] += matrix[i * setup->slopes + j] * work->slopes[j];
  }
  return 0;
}

static void advance(void* instance, const tau0_setup* setup, const tau0_filter_work* work) {
  float* sums = instance;
  for (size_t i = 0; i < setup->outputs; ++i) sums[i] = (work->closed_frames == 0 ? 0 : sums[i]) + work->state[i];
}

const tau0_plugin* tau0_describe_plugin(void) {
  static const tau0_parameter parameters[] = {{.name = "echo", .standard = -0.25, .least = -1, .most = 1},
                                              {.name = "matrix", .rows = TAU0_OUTPUTS, .columns = TAU0_SLOPES}};
  static const tau0_plugin plugin = {.version = TAU0_PLUGIN_VERSION,
                                     .parameter_count = 2,
                                     .parameters = parameters,
                                     .create = create,
                                     .destroy = free,
                                     .filter = filter,
                                     .advance = advance,
                                     .needs_slopes = 1};
  return &plugin;
}
