// Draws what a calibration finds with the mirrors at rest.
#pragma once

#include "rtc/formats/report/picture.hpp"
#include "rtc/model/system.hpp"

namespace tau0::calibration {

/// A few hot pixels do not set its scale.
void draw_frame(html::Picture& picture, const std::string& title, std::vector<float> frame, std::size_t width);
/// The frame less its dark, and for a Shack-Hartmann each window's flux. Those up to `least_flux` are crossed out.
void draw_light(html::Picture& picture, const Sensor& sensor, std::span<const float> light,
                std::span<const double> fluxes, double least_flux);
/// As arrows, if the sensor has x and y.
void draw_reference(html::Picture& picture, const Sensor& sensor, std::span<const float> slopes);

}  // namespace tau0::calibration
