// The parameter table's rows for a sensor.
#include "rtc/model/endpoint.hpp"
#include "rtc/model/table/builder.hpp"

namespace tau0::table {
namespace {

constexpr std::array<Text, 5> source_schemes{"shm://", "udp://", "gige://", "rdma://", "isio://"};

Axes frame_axes(const System& system, std::size_t sensor, std::size_t /*size*/) {
  return {system.sensors[sensor].height, system.sensors[sensor].width};
}
Axes slope_axes(const System& system, std::size_t sensor, std::size_t /*size*/) {
  return {system.sensors[sensor].slope_count()};
}
Axes spot_axes(const System& system, std::size_t sensor, std::size_t size) {
  return system.sensors[sensor].spot_shape(size);
}
Axes subaperture_axes(const System& system, std::size_t sensor, std::size_t /*size*/) {
  return {system.sensors[sensor].subapertures.size()};
}

void add_sensor_source(TableBuilder& table) {
  table.fixed(Key::text("name", "The sensor's name, which no other sensor has.").required());
  table.structural(
      Key::choice("type", sensor_type_names, "The kind of WFS. It decides which other keys there are.").required());
  table.fixed(Key{"source",
                  ValueType::address,
                  "Where frames come from: shm://NAME, udp://HOST:PORT, gige://HOST, rdma://HOST:PORT or isio://NAME. "
                  "tau0 run and tau0 sim need it.",
                  {},
                  source_schemes});
  table.fixed(
      Key::whole("topic", {0, UINT32_MAX}, "The only topic to accept.").for_transport("udp://").by_default("any"));
  table.fixed(Key::text("interface", "The network interface of a multicast group.")
                  .for_transport("udp://")
                  .by_default("that of the routing table"));
  table.fixed(Key::text("sender", "The only host whose frames are taken. With \"any\", several may send at once.")
                  .for_transport("udp://")
                  .by_default("whoever sends first, until it falls silent"));
  table.fixed(choice_key("assembled_by", packet_path_names, PacketPath::cpu,
                         "What turns packets into frames. With gpu, they reach the CUDA kernel by a raw-packet queue "
                         "pair if the network card has one, and else by a socket.")
                  .for_transport("udp://"));
  table.fixed(
      choice_key("gpudirect", gpu_direct_names, GpuDirect::automatic,
                 "With the CUDA engine: flush has a host thread publish each band, and off receives into host memory.")
          .for_transport("rdma://"));
  table.fixed(Key::whole("frame_offset", {INT32_MIN, UINT32_MAX},
                         "Subtracted from the camera's frame numbers, to match them with the other sensors'.")
                  .by_default(0));
  table.fixed(Key::number("rate_hz", {0.001, 1e7}, "Its own frame rate, which must be a whole fraction of the loop's.")
                  .by_default("the loop's"));
  table.structural(Key::flag("optional", "The loop goes on while this sensor is dark or silent."));
  table.fixed(Key::whole("rank", {0, max_sensors - 1},
                         "Under mpirun, the rank that receives its frames. Give it for all sensors, or for none.")
                  .by_default("dealt evenly"));

  table.fixed(
      Key::object("camera", "How a GigE Vision camera is set up.").for_types(has_pixels).for_transport("gige://"));
  table.fixed(Key::choice("camera.pixel_format", pixel_format_names,
                          "Mono8 needs a pixel_type of u8, and the others u16. A packed one sets readout.packing.")
                  .by_default("Mono8 or Mono16"));
  table.fixed(Key::whole("camera.origin", {0, UINT16_MAX}, "The frame's first pixel on the detector.")
                  .as(Multiplicity::pair)
                  .by_default("[0, 0]"));
  table.fixed(
      Key::number("camera.exposure_us", Range::positive(), "The exposure time.").by_default("the camera's own"));
  table.fixed(Key::whole("camera.packet_bytes", {576, UINT16_MAX}, "The size of an IP packet, with its headers.")
                  .by_default("the camera's own, up to the MTU"));
  table.fixed(Key::text("camera.features", "Further GenICam features to set, as in \"BinningVertical=2 Gain=3\"."));
  table.fixed(Key::text("camera.trigger", "The source that starts each frame, such as Line1. No rate is set then.")
                  .by_default("none: the camera runs at rate_hz"));
  table.fixed(choice_key("camera.assembled_by", packet_path_names, PacketPath::cpu,
                         "What turns packets into frames, as assembled_by says for udp://."));
  table.fixed(Key::flag("camera.big_endian", "The camera sends the high byte of a pixel first, whatever it is told."));
}

void add_static_sender(TableBuilder& table) {
  table.fixed(Key::object("static", "A sender that does not connect but is configured beforehand, such as an FPGA.")
                  .for_transport("rdma://"));
  table.fixed(Key::text("static.sender", "Its IPv4 address.").required());
  table.fixed(
      Key::text("static.settings_file", "Where tau0 writes the numbers that it must be configured with.").required());
  table.fixed(Key::whole("static.payload_bytes", {128, 4096}, "The pixel bytes in a packet: a multiple of 128.")
                  .with(&Key::alignment, 128U)
                  .by_default(1408));
  table.fixed(Key::whole("static.page_bits", {8, 12}, "The bits of the immediate data that name the page: 8 or 12.")
                  .with(&Key::alignment, 4U)
                  .by_default(12));
}

void add_sensor_geometry(TableBuilder& table) {
  constexpr auto is_shack_hartmann = is_type<SensorType::shack_hartmann>;
  table.fixed(Key::whole("width", {1, max_frame_side}, "The frame's columns.").for_types(has_pixels).required());
  table.fixed(Key::whole("height", {1, max_frame_side}, "The frame's rows. A frame may have 2²⁶ pixels.")
                  .for_types(has_pixels)
                  .required());
  table.fixed(choice_key("pixel_type", pixel_type_names, Sensor{}.pixel_type,
                         "The type of a raw pixel. Slopes are always f32."));
  table.structural(Key::whole("window", {1, max_frame_side}, "The side of a subaperture.")
                       .in("pixels")
                       .for_types(is_shack_hartmann)
                       .required()
                       .own_reader());
  table.structural(Key::object("grid", "Subapertures on a regular grid.").for_types(is_shack_hartmann).required());
  table.structural(Key::whole("grid.count", {1, max_frame_side}, "The subapertures across and down.")
                       .as(Multiplicity::pair)
                       .required()
                       .own_reader());
  table.structural(Key::number("grid.origin", {}, "The first subaperture's first pixel.")
                       .as(Multiplicity::pair)
                       .by_default("[0, 0]"));
  table.structural(
      Key::number("grid.pitch", Range::positive(), "From one subaperture to the next. It need not be whole.")
          .in("pixels")
          .as(Multiplicity::one_or_pair)
          .by_default("the window"));
  table.structural(
      Key::array("grid.valid", "y × x", "A mask or index map of the valid subapertures.").by_default("all"));
  table.structural(Key::array("corners", "N × 2", "The x and y of each subaperture's first pixel, in slope order.")
                       .for_types(is_shack_hartmann)
                       .in_place_of("grid"));
  table.structural(
      Key::whole("pupils", {-max_frame_side, max_frame_side},
                 "The first pixel of the pupil images A (low y, low x), B (low y, high x), C (high y, low x) and D.")
          .as(Multiplicity::four_pairs)
          .for_types(is_type<SensorType::pyramid>)
          .required());
  table.structural(
      Key::array(
          "valid", "y × x",
          "A mask or index map of the valid pixels: of one pupil image of a pyramid, or else of the whole frame.")
          .for_types(is_type<SensorType::pyramid, SensorType::pixels>)
          .required());
  table.fixed(Key::whole("count", {1, max_frame_pixels}, "How many f32 values a frame has.")
                  .for_types(is_type<SensorType::slopes>)
                  .required());
  table.structural(
      choice_key("centroider", centroider_names, Sensor{}.centroider, "How a subaperture's slopes are measured.")
          .for_types(is_shack_hartmann));
  table.structural(Key::whole("max_shift", {1, (max_held_window - 1) >> 1U},
                              "The farthest shift that is tried; less than half the window.")
                       .in("pixels")
                       .for_centroiders(is_centroider<Centroider::correlation>)
                       .by_default("a quarter of the window")
                       .own_reader());
}

void add_readout(TableBuilder& table) {
  table.fixed(Key::object("readout", "How the camera's raw frame holds the image, if it is not the image itself.")
                  .for_types(has_pixels));
  table.fixed(
      Key::whole("readout.width", {1, max_frame_side}, "The raw frame's columns.").in("pixels").by_default("width"));
  table.fixed(Key::whole("readout.height", {1, max_frame_side}, "The raw frame's rows.")
                  .by_default("what the header and the image need"));
  table.fixed(choice_key("readout.packing", packing_names, Packing::none,
                         "Pixels of 10 or 12 bits that share bytes. It needs a pixel_type of u16."));
  table.fixed(
      Key::whole("readout.header_rows", {0, max_frame_side}, "Raw rows that come before the image.").by_default(0));
  table.fixed(Key::whole("readout.header_pixels", {0, max_frame_pixels},
                         "Raw pixels that come after those rows, and before the image.")
                  .by_default(0));
  table.fixed(Key::array("readout.pixel_map", "height × width, or one list",
                         "For each pixel of the image, its number in the raw frame, from 0.")
                  .by_default("in order"));
}

void add_sensor_calibration(TableBuilder& table) {
  table.structural(Key::object("background", "Subtracts from each frame the mean of its unlit pixels. {} turns it on.")
                       .for_types(has_pixels));
  table.structural(Key::array("background.pixels", "height × width",
                              "A mask of the unlit pixels. No slope is measured before they have all arrived.")
                       .by_default("those far from all in use, in the first eighth of the readout"));
  table.array(in_sensor(&SensorCalibration::dark), frame_axes,
              Key::array("dark", "height × width", "The dark frame, which is subtracted from the raw pixels.")
                  .or_number()
                  .for_types(has_pixels)
                  .by_default(0));
  table.array(in_sensor(&SensorCalibration::flat), frame_axes,
              Key::array("flat", "height × width", "The flat field, which multiplies the pixels after the dark.")
                  .or_number()
                  .for_types(has_pixels)
                  .by_default(1));
  table.array(in_sensor(&SensorCalibration::bad_pixels), frame_axes,
              Key::array("bad_pixels", "height × width",
                         "A mask of hot pixels and frame counters, whose flat field then counts as 0. A value of 0.5 "
                         "lasts until tau0 calibrate measures a dark.")
                  .or_null()
                  .for_types(has_pixels));
  table.array(in_sensor(&SensorCalibration::window_thresholds), subaperture_axes,
              Key::array("window_thresholds", "this sensor's subapertures",
                         "A threshold for each window, in slope order, on top of threshold.")
                  .in("counts")
                  .or_null()
                  .for_types(is_type<SensorType::shack_hartmann>));
  table.live_scalars();
  table
      .array(in_sensor(&SensorCalibration::spot), spot_axes,
             Key::array("spot", "window × window, or one such for each subaperture",
                        "The weights, the correlation's template, or the matched filter's mean calibrated image. A "
                        "matched filter may start without, as a centre of gravity.")
                 .for_centroiders(uses_spot)
                 .required()
                 .own_reader())
      .may_be_empty = true;
  table.scalar(in_sensor(&SensorCalibration::spot_frames),
               Key::whole("spot_frames", Range::count(),
                          "While the loop is closed, the spot is renewed from the mean of so many frames; 0 for never.")
                   .for_centroiders(is_centroider<Centroider::matched_filter>));
  table.array(in_sensor(&SensorCalibration::floors), subaperture_axes,
              Key::array("floors", {}, {}).or_null().internal());
  table.array(in_sensor(&SensorCalibration::ncpa_slopes), slope_axes, Key::array("ncpa_slopes", {}, {}).derived());
  table.live(Key::number("spot_fwhm", {0.5, 1000}, "The FWHM of a centred Gaussian spot.")
                 .in("pixels")
                 .for_centroiders(uses_spot)
                 .in_place_of("spot"));
  table.array(
      in_sensor(&SensorCalibration::reference), slope_axes,
      Key::array("reference", "this sensor's slopes",
                 "The reference slopes, all x and then all y, which are subtracted. An array of 2 × N will do too.")
          .by_default(0)
          .own_reader());
  for (const Key& key :
       {Key::flag("reference_interleaved", "The stored reference has x and y slopes in turn."),
        Key::flag("reference_side_by_side",
                  "The stored reference is a map with x in its left half and y in its right."),
        Key::array("reference_valid_slopes", {}, "A mask or index map that picks the stored reference's slopes.")
            .or_null()})
    table.live(key.describes("reference"));
}

void add_sensor_law(TableBuilder& table) {
  constexpr auto has_filter = [](const Sensor& sensor) { return sensor.has_filter(); };
  KeyRow& gain = table.scalar(
      in_sensor(&SensorCalibration::gain),
      Key::number("gain", Range::from(0), "Multiplies its slopes before the matrix.").recorded_as("SENSOR_GAIN"));
  gain.default_number.reset();
  gain.default_text = "its rate over the loop's";
  table.array(in_sensor(&SensorCalibration::numerator), filter_axes,
              filter_key("numerator", "The numerator of a slow sensor's IIR filter on its slopes, at its own rate.")
                  .for_types(is_type<SensorType::shack_hartmann, SensorType::slopes>)
                  .for_sensors(has_filter)
                  .by_default("[1]")
                  .recorded_as("SENSOR_NUMERATOR"));
  table.array(in_sensor(&SensorCalibration::denominator), filter_axes,
              filter_key("denominator", "That filter's denominator. It starts with 1.")
                  .for_types(is_type<SensorType::shack_hartmann, SensorType::slopes>)
                  .for_sensors(has_filter)
                  .by_default("[1]")
                  .recorded_as("SENSOR_DENOMINATOR"));
  // A recording has the matrix in force.
  table.shared(
      [](auto& set, std::size_t sensor) -> auto& { return set.sensors.at(sensor).without.values; },
      [](const System& system, std::size_t /*sensor*/, std::size_t /*size*/) {
        return Axes{system.output_count(), system.slope_count()};
      },
      Key::array("matrix_without", "actuators × slopes, or with modes of modes × slopes",
                 "The control matrix while this optional sensor is lost. It is stored like "
                 "reconstructor.matrix, and a new one of those removes it.")
          .or_null()
          .for_sensors([](const Sensor& sensor) { return sensor.is_optional; })
          .with(&Key::is_recorded, false)
          .own_reader());
}

template <class Value>
auto in_truth(Value TruthLaw::*member) {
  return [member](auto& set, std::size_t sensor) -> auto& {
    return set.sensors.at(sensor).truth.*member;
  };
}

Axes truth_axes(const System& system, std::size_t sensor, std::size_t /*size*/) {
  return {system.slope_count(), system.sensors[sensor].slope_count()};
}

void add_truth(TableBuilder& table) {
  constexpr auto is_truth = [](const Sensor& sensor) { return sensor.is_truth; };
  table.structural(Key::object("truth",
                               "Makes it a truth sensor, whose mean slopes move the other sensors' references while "
                               "the loop is closed. It is then optional by default."));
  table.shared(in_truth(&TruthLaw::matrix), truth_axes,
               Key::array("truth.matrix", "all sensors' slopes × this sensor's",
                          "What the other sensors would see of the shape that gives this one's slopes. Without it, "
                          "nothing moves.")
                   .or_null()
                   .for_sensors(is_truth)
                   .recorded_as("TRUTH_MATRIX"));
  table.scalar(in_truth(&TruthLaw::gain),
               Key::number("truth.gain", {0, 1}, "The share of the mean error that each update takes out; 0 pauses.")
                   .for_sensors(is_truth)
                   .recorded_as("TRUTH_GAIN"));
  table
      .scalar(in_truth(&TruthLaw::frames),
              Key::whole("truth.frames", {1, INT32_MAX}, "How many of its own frames are averaged for each update.")
                  .for_sensors(is_truth)
                  .recorded_as("TRUTH_FRAMES"))
      .default_text = "those of 10 s";
  table.scalar(in_truth(&TruthLaw::max_slope),
               Key::number("truth.max_slope", Range::positive(), "The most that it moves any reference slope by.")
                   .for_sensors(is_truth)
                   .recorded_as("TRUTH_MAX_SLOPE"));
  table.scalar(in_truth(&TruthLaw::max_share),
               Key::number("truth.max_share", {0.0001, 1},
                           "The most that it moves any actuator by, as a share of half its range.")
                   .for_sensors(is_truth)
                   .recorded_as("TRUTH_MAX_SHARE"));
  table.array(in_sensor(&SensorCalibration::truth_offset), slope_axes,
              Key::array("truth_offset", "this sensor's slopes",
                         "What truth sensors have added to the reference. Null clears it.")
                  .or_null());
}

}  // namespace

void add_sensor_rows(TableBuilder& table) {
  add_sensor_source(table);
  add_static_sender(table);
  add_sensor_geometry(table);
  add_readout(table);
  add_sensor_calibration(table);
  add_sensor_law(table);
  add_truth(table);
}

}  // namespace tau0::table
