// The levels that a detector adds to a frame by itself: overscan, amplifiers, columns, rows and pick-up.
#pragma once

#include <string>

#include "rtc/tools/geometry/image.hpp"

namespace tau0::geometry {

/// Brings strips of whole rows or columns, which sharp steps set apart from the frame, to its level. Returns 1 for
/// their pixels, and else 0.
Image level_overscan(Image& image, float noise);

/// Less a level for each row and each column, which may change once along it, between two amplifiers. That takes some
/// of any light too, so it only serves to tell whether there is some.
Image without_line_levels(const Image& image);

/// Whether the image shows more than the levels of lines, of blocks, and of one plane wave such as electrical pick-up.
bool exceeds_detector_levels(const Image& image, float noise);

/// Whether it only changes slowly from place to place, as the glow of an amplifier does, and no image of a pupil.
bool is_smooth(const Image& image, float noise);

/// What a frame without light has besides its level and its noise, as in "a pattern of columns".
std::vector<std::string> name_patterns(Image image, float noise);

/// How far the middle of a square stands above the rest of it, and how much of that no line or edge explains.
struct Peak {
  float height = 0;
  float above_sides = 0;  ///< Above its sides along the worse axis, which is 0 on a line or an edge.
  float above_lines = 0;  ///< Above the levels of its rows plus those of its columns, which is 0 where lines cross.
  float noise = 0;        ///< Of those two, for pixels with a noise of 1.
};
/// All 0 if too little of the square is on the image.
Peak measure_peak(const Image& image, Position centre, double side);

}  // namespace tau0::geometry
