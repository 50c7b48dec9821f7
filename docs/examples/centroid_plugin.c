/* A plug-in for the measure stage: the centre of gravity, with a ceiling against hot pixels and cosmic rays.
 *   cc -O3 -march=native -shared -fPIC centroid_plugin.c $(pkg-config --cflags tau0) -o centroid.so
 *   "plugins": [{"name": "centroid", "library": "centroid.so", "parameters": {"ceiling": 3000}}] */
#include <tau0_plugin.h>

enum { largest_window = 32 };

static const tau0_parameter parameters[] = {{.name = "ceiling", .standard = 1e9, .least = 1, .most = 1e9}};

static void* create(const tau0_setup* setup, const char** error) {
  if (setup->sensor_type != TAU0_SHACK_HARTMANN || setup->pixel_type != TAU0_PIXEL_U16 ||
      setup->window > largest_window)
    *error = "it needs a Shack-Hartmann with u16 pixels, and windows of up to 32";
  return NULL;
}

static inline void measure_windows(const tau0_measure_work* work, size_t width, int window) {
  const uint16_t* raw = work->pixels;
  const float ceiling = (float)work->parameters[0].number;
  const float centre = (float)(window - 1) / 2;
  for (uint32_t i = 0; i < work->count; ++i) {
    /* A sum for each column, so that the compiler can take a row at once. */
    float sums[largest_window];
    float moments[largest_window];
    for (int x = 0; x < window; ++x) sums[x] = moments[x] = 0;
    for (int y = 0; y < window; ++y) {
      const size_t row = work->first_pixel[i] + (size_t)y * width;
#pragma GCC unroll 1
      for (int x = 0; x < window; ++x) {
        float value = ((float)raw[row + x] - work->dark[row + x]) * work->flat[row + x] - work->threshold;
        value = value > 0 ? value : 0;
        value = value < ceiling ? value : ceiling;
        sums[x] += value;
        moments[x] += value * ((float)y - centre);
      }
    }
    float flux = 0;
    float along_x = 0;
    float along_y = 0;
    for (int x = 0; x < window; ++x) {
      flux += sums[x];
      along_x += sums[x] * ((float)x - centre);
      along_y += moments[x];
    }
    /* A window without flux is dark, and tau0 does not read its x and y. */
    work->flux[i] = flux;
    work->x[i] = along_x / flux;
    work->y[i] = along_y / flux;
  }
}

static int measure(void* instance, const tau0_setup* setup, const tau0_measure_work* work) {
  (void)instance;
  switch (setup->window) { /* A constant size gives much faster code. */
    case 6: measure_windows(work, setup->width, 6); break;
    case 8: measure_windows(work, setup->width, 8); break;
    default: measure_windows(work, setup->width, (int)setup->window);
  }
  return 0;
}

const tau0_plugin* tau0_describe_plugin(void) {
  static const tau0_plugin plugin = {.version = TAU0_PLUGIN_VERSION,
                                     .parameter_count = 1,
                                     .parameters = parameters,
                                     .create = create,
                                     .measure = measure};
  return &plugin;
}
