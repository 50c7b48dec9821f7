/* Repeats the measure stage for every type of sensor and pixel. `gain` multiplies each subaperture's slopes. */
#include <tau0_plugin.h>

static float raw(const tau0_setup* setup, const void* pixels, size_t at) {
  switch (setup->pixel_type) {
    case TAU0_PIXEL_U8: return ((const uint8_t*)pixels)[at];
    case TAU0_PIXEL_U16: return ((const uint16_t*)pixels)[at];
    case TAU0_PIXEL_I16: return ((const int16_t*)pixels)[at];
    default: return ((const float*)pixels)[at];
  }
}

static float calibrated(const tau0_setup* setup, const tau0_measure_work* work, size_t at) {
  const float value = (raw(setup, work->pixels, at) - work->dark[at]) * work->flat[at] - work->threshold;
  return value < 0 ? 0 : value;
}

static void measure_window(const tau0_setup* setup, const tau0_measure_work* work, uint32_t i) {
  const float centre = (float)(setup->window - 1) / 2;
  for (size_t y = 0; y < setup->window; ++y) {
    for (size_t x = 0; x < setup->window; ++x) {
      const float value = calibrated(setup, work, work->first_pixel[i] + y * setup->width + x);
      work->flux[i] += value;
      work->x[i] += value * ((float)x - centre);
      work->y[i] += value * ((float)y - centre);
    }
  }
  work->x[i] /= work->flux[i];
  work->y[i] /= work->flux[i];
}

static void measure_pupils(const tau0_setup* setup, const tau0_measure_work* work, uint32_t i) {
  for (int pupil = 0; pupil < 4; ++pupil) {
    const float value = calibrated(setup, work, work->first_pixel[i] + setup->pupil_shift[pupil]);
    work->flux[i] += value;
    work->x[i] += pupil % 2 == 1 ? value : -value;
    work->y[i] += pupil / 2 == 1 ? value : -value;
  }
}

static int measure(void* instance, const tau0_setup* setup, const tau0_measure_work* work) {
  (void)instance;
  const float* weights = work->parameters[0].array;
  for (uint32_t i = 0; i < work->count; ++i) {
    work->x[i] = work->y[i] = work->flux[i] = 0;
    switch (setup->sensor_type) {
      case TAU0_SHACK_HARTMANN: measure_window(setup, work, i); break;
      case TAU0_PYRAMID: measure_pupils(setup, work, i); break;
      case TAU0_PIXELS: work->x[i] = work->flux[i] = calibrated(setup, work, work->first_pixel[i]); break;
      default: work->x[i] = raw(setup, work->pixels, work->first_pixel[i]);
    }
    if (weights == NULL) continue;
    work->x[i] *= weights[work->subaperture[i]];
    work->y[i] *= weights[work->subaperture[i]];
  }
  return 0;
}

const tau0_plugin* tau0_describe_plugin(void) {
  /* A calibration must not take these for the keys of the same names. */
  static const tau0_parameter parameters[] = {
      {.name = "gain", .rows = TAU0_SUBAPERTURES}, {.name = "range", .most = 9}, {.name = "limit", .most = 9}};
  static const tau0_plugin plugin = {
      .version = TAU0_PLUGIN_VERSION, .parameter_count = 3, .parameters = parameters, .measure = measure};
  return &plugin;
}
