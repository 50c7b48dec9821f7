// Which of tau0's processes use a stream. They show it by locks on its file, which end with their holder and which
// ImageStreamIO ignores.
#pragma once

#include "drivers/isio/stream.hpp"

namespace tau0::isio {

/// For as long as the stream is open.
void show_controller(const Stream& stream) noexcept;
bool has_controller(const Stream& stream) noexcept;

/// A stream that only the caller writes. It must be absent, or have been left by an earlier writer of this `origin`;
/// one of another layout is replaced in any case. Throws Error.
std::unique_ptr<Stream> own_stream(const std::string& name, const Layout& layout, std::string_view origin,
                                   Existing existing);

}  // namespace tau0::isio
