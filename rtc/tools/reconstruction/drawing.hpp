// Draws an interaction matrix, and what its inversion keeps.
#pragma once

#include "rtc/formats/report/picture.hpp"
#include "rtc/tools/reconstruction/modal_inversion.hpp"

namespace tau0::reconstruction {

/// A panel for each mirror: a map if it has a grid. Without mirrors, or if they do not fit, the values count as one's.
/// `fault` says what those that are crossed out are.
void draw_actuators(html::Picture& picture, const std::string& title, const std::string& fault,
                    std::span<const Mirror> mirrors, std::span<const double> values,
                    std::span<const std::size_t> crossed_out, double least_scale = 0);

void draw_interaction(html::Picture& picture, const Interaction& interaction);
/// The length of each column.
void draw_responses(html::Picture& picture, const Interaction& interaction, std::span<const Mirror> mirrors,
                    std::span<const std::size_t> dead);
/// `noise_floor` is 0 if it is not known.
void draw_singular_values(html::Picture& picture, const Reconstructor& result, double noise_floor);
void draw_modal_response(html::Picture& picture, const ModalResponse& response, std::span<const std::size_t> kept);
/// The first few, on the mirrors' grids.
void draw_modes(html::Picture& picture, const algebra::Dense& modes, std::span<const Mirror> mirrors);

}  // namespace tau0::reconstruction
