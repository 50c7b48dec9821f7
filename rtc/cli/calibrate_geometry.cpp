// tau0 calibrate geometry: a sensor's entry for a configuration, from one of its frames.
#include "rtc/cli/commands.hpp"
#include "rtc/tools/geometry/sensor_files.hpp"

namespace tau0::cli {
namespace {

struct GeometryOptions {
  std::string type;
  std::optional<std::string> pixel_type;
  geometry::SensorRequest request;
};

int calibrate_geometry(const GeometryOptions& options) {
  geometry::SensorRequest request = options.request;
  request.type = kind_named<SensorType>(sensor_type_names, options.type);
  if (options.pixel_type) request.pixel_type = kind_named<PixelType>(pixel_type_names, *options.pixel_type);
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
      [](Arguments& command, GeometryOptions& options) {
        geometry::SensorRequest& request = options.request;
        command.text("frame", request.frame, "A FITS, .npy or text file: a lit frame, or a cube to average").required();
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
        command.number("--pitch", request.pitch, 3.0, 65535.0, "Look only for spots about this many pixels apart");
        command.text("--pixel-type", options.pixel_type, "What the camera sends; by default as in the file")
            .one_of({pixel_type_names.begin(), pixel_type_names.end()});
        command.text("--name", request.name, "The sensor's name; wfs by default");
        command.text("--source", request.source, "The sensor's source, such as udp://0.0.0.0:5000").shown_as("ADDRESS");
      });
}

}  // namespace tau0::cli
