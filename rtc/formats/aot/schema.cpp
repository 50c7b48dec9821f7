// The tables of AOT 2.0.0.
#include <fmt/format.h>

#include "rtc/formats/aot/aot_file.hpp"

namespace tau0::aot {

std::span<const TableSchema> table_schemas() {
  using enum FieldType;
  constexpr bool mandatory = true;
  constexpr bool optional = false;
  // LAYERS_LO ends in a letter, though it stands for L0.
  // clang-format off
  static const std::vector<TableSchema> schemas{
      {"AOT_TIME", mandatory, {
        {"UID"}, {"TIMESTAMPS", list, "s"}, {"FRAME_NUMBERS", list, "count"}}},
      {"AOT_ATMOSPHERIC_PARAMETERS", mandatory, {
        {"UID"}, {"WAVELENGTH", number, "m"}, {"TIME_UID"}, {"R0", list, "m"}, {"SEEING", list, "arcsec"},
        {"TAU0", list, "s"}, {"THETA0", list, "rad"}, {"LAYERS_REL_WEIGHT"}, {"LAYERS_HEIGHT"}, {"LAYERS_LO"},
        {"LAYERS_WIND_SPEED"}, {"LAYERS_WIND_DIRECTION"}, {"TRANSFORMATION_MATRIX"}}},
      {"AOT_ABERRATIONS", mandatory, {
        {"UID"}, {"MODES"}, {"COEFFICIENTS"}, {"X_OFFSETS", list, "rad"}, {"Y_OFFSETS", list, "rad"}}},
      {"AOT_TELESCOPES", mandatory, {
        {"UID"}, {"TYPE"}, {"LATITUDE", number, "deg"}, {"LONGITUDE", number, "deg"}, {"ELEVATION", number, "deg"},
        {"AZIMUTH", number, "deg"}, {"PARALLACTIC", number, "deg"}, {"PUPIL_MASK"}, {"PUPIL_ANGLE", number, "rad"},
        {"ENCLOSING_D", number, "m"}, {"INSCRIBED_D", number, "m"}, {"OBSTRUCTION_D", number, "m"}, {"SEGMENT_TYPE"},
        {"SEGMENT_SIZE", number, "m"}, {"SEGMENTS_X", list, "m"}, {"SEGMENTS_Y", list, "m"}, {"TRANSFORMATION_MATRIX"},
        {"ABERRATION_UID"}}},
      {"AOT_SOURCES", mandatory, {
        {"UID"}, {"TYPE"}, {"RIGHT_ASCENSION", number, "deg"}, {"DECLINATION", number, "deg"},
        {"ELEVATION_OFFSET", number, "deg"}, {"AZIMUTH_OFFSET", number, "deg"}, {"FWHM", number, "rad"}}},
      {"AOT_DETECTORS", mandatory, {
        {"UID"}, {"TYPE"}, {"SAMPLING_TECHNIQUE"}, {"SHUTTER_TYPE"}, {"FLAT_FIELD"},
        {"READOUT_NOISE", number, "electron*s^-1*pix^-1"}, {"PIXEL_INTENSITIES"}, {"FIELD_CENTRE_X", number, "pix"},
        {"FIELD_CENTRE_Y", number, "pix"}, {"INTEGRATION_TIME", number, "s"}, {"COADDS", whole, "count"}, {"DARK"},
        {"WEIGHT_MAP"}, {"QUANTUM_EFFICIENCY", number}, {"PIXEL_SCALE", number, "rad*pix^-1"},
        {"BINNING", whole, "count"}, {"BANDWIDTH", number, "m"}, {"TRANSMISSION_WAVELENGTH", list, "m"},
        {"TRANSMISSION", list}, {"SKY_BACKGROUND"}, {"GAIN", number, "electron"}, {"EXCESS_NOISE", number, "electron"},
        {"FILTER"}, {"BAD_PIXEL_MAP"}, {"DYNAMIC_RANGE", number, "dB"}, {"READOUT_RATE", number, "pix*s^-1"},
        {"FRAME_RATE", number, "frame*s^-1"}, {"TRANSFORMATION_MATRIX"}}},
      {"AOT_SCORING_CAMERAS", mandatory, {
        {"UID"}, {"PUPIL_MASK"}, {"WAVELENGTH", number, "m"}, {"TRANSFORMATION_MATRIX"}, {"DETECTOR_UID"},
        {"ABERRATION_UID"}}},
      {"AOT_WAVEFRONT_SENSORS", mandatory, {
        {"UID"}, {"TYPE"}, {"SOURCE_UID"}, {"DIMENSIONS", whole, "count"}, {"N_VALID_SUBAPERTURES", whole, "count"},
        {"MEASUREMENTS"}, {"REF_MEASUREMENTS"}, {"SUBAPERTURE_MASK"}, {"MASK_X_OFFSETS", list, "pix"},
        {"MASK_Y_OFFSETS", list, "pix"}, {"SUBAPERTURE_SIZE", number, "pix"}, {"SUBAPERTURE_INTENSITIES"},
        {"WAVELENGTH", number, "m"}, {"OPTICAL_GAIN"}, {"TRANSFORMATION_MATRIX"}, {"DETECTOR_UID"}, {"ABERRATION_UID"},
        {"NCPA_UID"}}},
      {"AOT_WAVEFRONT_SENSORS_SHACK_HARTMANN", optional, {
        {"UID"}, {"CENTROIDING_ALGORITHM"}, {"CENTROID_GAINS"}, {"SPOT_FWHM"}}},
      {"AOT_WAVEFRONT_SENSORS_PYRAMID", optional, {
        {"UID"}, {"N_SIDES", whole, "count"}, {"MODULATION", number, "m"}}},
      {"AOT_WAVEFRONT_CORRECTORS", mandatory, {
        {"UID"}, {"TYPE"}, {"TELESCOPE_UID"}, {"N_VALID_ACTUATORS", whole, "count"}, {"PUPIL_MASK"}, {"TFZ_NUM", list},
        {"TFZ_DEN", list}, {"TRANSFORMATION_MATRIX"}, {"ABERRATION_UID"}}},
      {"AOT_WAVEFRONT_CORRECTORS_DM", optional, {
        {"UID"}, {"ACTUATORS_X", list, "m"}, {"ACTUATORS_Y", list, "m"}, {"INFLUENCE_FUNCTION"},
        {"STROKE", number, "m"}}},
      {"AOT_LOOPS", mandatory, {
        {"UID"}, {"TYPE"}, {"COMMANDED_UID"}, {"TIME_UID"}, {"STATUS"}, {"COMMANDS"}, {"REF_COMMANDS"},
        {"FRAMERATE", number, "Hz"}, {"DELAY", number, "frame"}, {"TIME_FILTER_NUM"}, {"TIME_FILTER_DEN"}}},
      {"AOT_LOOPS_CONTROL", optional, {
        {"UID"}, {"INPUT_SENSOR_UID"}, {"MODES"}, {"MODAL_COEFFICIENTS"}, {"CONTROL_MATRIX"}, {"MEASUREMENTS_TO_MODES"},
        {"MODES_TO_COMMANDS"}, {"INTERACTION_MATRIX"}, {"COMMANDS_TO_MODES"}, {"MODES_TO_MEASUREMENTS"},
        {"RESIDUAL_COMMANDS"}}},
  };
  // clang-format on
  return schemas;
}

std::string escaped(std::string_view text) {
  constexpr std::string_view reserved = "%<>'&";
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const bool is_padding = byte == ' ' && (i == 0 || i + 1 == text.size());
    const bool is_plain = byte >= ' ' && byte <= '~' && !is_padding && reserved.find(text[i]) == std::string_view::npos;
    result += is_plain ? std::string(1, text[i]) : fmt::format("%{:02X}", byte);
  }
  return result.empty() ? "%" : result;
}

}  // namespace tau0::aot
