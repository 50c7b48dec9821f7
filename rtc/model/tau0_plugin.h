/* The interface of a plug-in: a shared library that replaces one stage of tau0's CPU engine. See docs/plugins.md.
 *
 * The library defines `tau0_describe_plugin`, and links nothing of tau0. All calls of one instance come one at a time.
 * `measure`, `filter` and `advance` are on the real-time thread: they must not allocate, lock, print or throw. No
 * pointer that they are given lasts beyond the call. */
#ifndef TAU0_PLUGIN_H
#define TAU0_PLUGIN_H

#include <stddef.h> /* NOLINT(modernize-*) */
#include <stdint.h> /* NOLINT(modernize-*) */

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*,readability-*,performance-enum-size,*-macro-*,*-c-arrays): this is C. */

/* It grows with any change of these structs. tau0 refuses a version that it does not know. */
#define TAU0_PLUGIN_VERSION 1

/* For a parameter's rows or columns, where they depend on the system. */
enum { TAU0_SLOPES = -1, TAU0_OUTPUTS = -2, TAU0_SUBAPERTURES = -3, TAU0_WINDOW = -4 };
enum { TAU0_SHACK_HARTMANN, TAU0_PYRAMID, TAU0_PIXELS, TAU0_SLOPES_SENSOR };
enum { TAU0_PIXEL_U8, TAU0_PIXEL_U16, TAU0_PIXEL_I16, TAU0_PIXEL_F32 };

/* It becomes the live key plugins.PLUGIN.parameters.NAME. */
typedef struct tau0_parameter {
  const char* name; /* Up to 24 lower-case letters, digits and underscores. */
  double standard;  /* A number's default, and its range. */
  double least;
  double most;
  int32_t rows;    /* 0 for a number. Otherwise it is an array of finite f32, which is null until it is set. */
  int32_t columns; /* 0 for one axis. */
} tau0_parameter;

/* A parameter's value in the set that is in force. */
typedef struct tau0_value {
  double number;
  const float* array; /* Row by row. */
} tau0_value;

/* What stays fixed. It lasts as long as the instance does. */
typedef struct tau0_setup {
  const char* argument; /* The configuration's, or "". */
  const char* folder;   /* That of the configuration. */
  double rate_hz;
  double deadline_us;
  uint32_t slopes;  /* For `measure` the sensor's, and for `filter` all. */
  uint32_t outputs; /* The control matrix's rows: the modes, or else the actuators. */
  /* Only for `measure`. */
  uint32_t sensor_type;
  uint32_t pixel_type;
  uint32_t width;
  uint32_t height;
  uint32_t window; /* The side of a Shack-Hartmann subaperture; 1 for the other types. */
  uint32_t subapertures;
  int32_t pupil_shift[4]; /* In pixels, from a pyramid's pupil A to the same place in A, B, C and D. */
} tau0_setup;

/* Some subapertures of one frame, whose pixels have all arrived. The rest of the frame may not have. */
typedef struct tau0_measure_work {
  const tau0_value* parameters; /* In the order of their declaration. */
  uint32_t frame;
  uint32_t count;
  const uint32_t* subaperture; /* Each one's place in slope order, */
  const uint32_t* first_pixel; /* and its first pixel, as y * width + x. */
  const void* pixels;          /* These three are whole frames. */
  const float* dark;
  const float* flat;
  float threshold;
  /* To be filled, with `count` values each. tau0 then subtracts the references, and finds what is dark by the flux.
   * A Shack-Hartmann's slopes are in pixels from the window's centre. Those of a pyramid or a `pixels` sensor are yet
   * to be divided by the mean flux. With one slope for each subaperture, `y` is not read. */
  float* x;
  float* y;
  float* flux;
} tau0_measure_work;

/* One frame of a closed loop. Each array but `slopes` has a value for each output. */
typedef struct tau0_filter_work {
  const tau0_value* parameters;
  uint32_t frame;
  uint32_t closed_frames; /* Commands since the loop closed. At 0, forget the past. */
  const float* slopes;    /* Null without `needs_slopes`. */
  const float* residual;  /* The control matrix times the slopes. */
  const float* state;     /* The last command less its base, after the limits; or the modes' coefficients. */
  /* The integrator would want retention * state - gain * residual. */
  const float* gain;
  const float* retention;
  float* wanted; /* To be filled with the next state. */
} tau0_filter_work;

typedef struct tau0_plugin {
  uint32_t version; /* TAU0_PLUGIN_VERSION */
  uint32_t parameter_count;
  const tau0_parameter* parameters;
  /* Both may be null. To refuse the setup, `create` points `error` at a sentence that lasts. */
  void* (*create)(const tau0_setup* setup, const char** error);
  void (*destroy)(void* instance);
  /* Exactly one of these two. Any result but 0 holds the frame. */
  int (*measure)(void* instance, const tau0_setup* setup, const tau0_measure_work* work);
  int (*filter)(void* instance, const tau0_setup* setup, const tau0_filter_work* work);
  /* For a filter, or null: its command has left, and `state` is the new one. Here is the place for all that the next
   * frame has no part in. It is not called for a frame that was held. */
  void (*advance)(void* instance, const tau0_setup* setup, const tau0_filter_work* work);
  int needs_slopes; /* For a filter. Putting them in order adds to the latency. */
} tau0_plugin;

/* The result must last as long as the library is loaded. */
__attribute__((visibility("default"))) const tau0_plugin* tau0_describe_plugin(void);

/* NOLINTEND(modernize-*,readability-*,performance-enum-size,*-macro-*,*-c-arrays) */

#ifdef __cplusplus
}
#endif

#endif
