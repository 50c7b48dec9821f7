// Where a command's picture goes: beside its result, or under a name of its own if the result was refused.
#pragma once

#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/formats/report/picture.hpp"

namespace tau0::html {

constexpr FileKind picture_kind{"a picture of tau0's", picture_signature};

/// "matrix.fits" gives "matrix.fits.svg".
std::filesystem::path picture_of(const std::filesystem::path& result);

/// Runs the action. If that throws an Error, and no signal has stopped it, what it has drawn goes into
/// "matrix-refused.svg" for a result "matrix.fits". An earlier such picture is kept.
void drawing_refusal(Picture& picture, const std::filesystem::path& result, const std::function<void()>& action);

}  // namespace tau0::html
