// tau0 calibrate geometry: a sensor's entry for a configuration, from its frames.
#include "rtc/cli/commands.hpp"
#include "rtc/cli/progress_display.hpp"
#include "rtc/tools/calibration/geometry_step.hpp"

namespace tau0::cli {
namespace {

struct GeometryArguments : calibration::GeometryOptions {
  std::string type;
  std::optional<std::string> pixel_type;
};

int calibrate_geometry(const GeometryArguments& given) {
  calibration::GeometryOptions options = given;
  geometry::SensorRequest& request = options.request;
  request.type = kind_named<SensorType>(sensor_type_names, given.type);
  if (request.frame.empty() || options.applies) {
    if (given.pixel_type || request.source)
      throw InputError("--pixel-type and --source are for a file alone, since a controller has its own");
    ProgressDisplay display;
    run_geometry_step(options, display);
    return done;
  }
  if (given.pixel_type) request.pixel_type = kind_named<PixelType>(pixel_type_names, *given.pixel_type);
  request.name = options.sensor.value_or(request.name);
  const auto [text, warnings] = write_sensor_files(request);
  const std::filesystem::path out = request.out;
  print(fmt::format("{}wrote {} and its arrays; check {}\n", text, (out / "sensor.json").string(),
                    (out / "overlay.png").string()));
  for (const std::string& warning : warnings) tell("warning: " + warning);
  return done;
}

}  // namespace

void declare_calibrate_geometry(Arguments& calibrate) {
  calibrate.command(
      "geometry", "Find a sensor's spots or pupils in a frame", calibrate_geometry,
      [](Arguments& command, GeometryArguments& options) {
        geometry::SensorRequest& request = options.request;
        command.text("frame", request.frame,
                     "A file with a lit frame, or a cube to average (default: the controller's frames)");
        command.text("--type", options.type, "The kind of sensor")
            .one_of({"shack-hartmann", "pyramid", "pixels"})
            .required();
        command.folder("--out", request.out, "Write sensor.json, its arrays and overlay.png into this folder")
            .required();
        command.file("--dark", request.dark, "A dark frame, or a cube to average");
        command.number("--least-light", request.least_light, 0.01, 1.0,
                       "The share of the typical light that makes a spot or pixel valid; 0.4 by default");
        command.number("--window", request.window, 2, 65535,
                       "A window's side in pixels; by default the largest that does not overlap the next");
        command.number("--pitch", request.pitch, 2.0, 65535.0,
                       "Look only for spots about this many pixels apart; 2 for quad cells without guard pixels");
        command.text("--pixel-type", options.pixel_type, "What the camera sends; by default as in the file")
            .one_of({pixel_type_names.begin(), pixel_type_names.end()});
        command.text("--name", options.sensor, "The sensor's name; by default wfs, or the controller's only one");
        command.text("--source", request.source, "The sensor's source, such as udp://0.0.0.0:5000").shown_as("ADDRESS");
        command.flag("--apply", options.applies, "Give the controller this geometry");
        add_connection(command, options.connection);
      });
}

}  // namespace tau0::cli
