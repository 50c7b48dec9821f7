#include "rtc/formats/report/picture_files.hpp"

#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/output.hpp"

namespace tau0::html {

std::filesystem::path picture_of(const std::filesystem::path& result) {
  return result.string() + ".svg";
}

void drawing_refusal(Picture& picture, const std::filesystem::path& result, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& refusal) {
    if (picture.is_empty() || result.empty() || is_stop_requested()) throw;
    const std::filesystem::path file = result.parent_path() / (result.stem().string() + "-refused.svg");
    try {
      prepare_folder(absolute(file).parent_path());
      ResultFiles(file, picture_kind).replace([&] { picture.write(file, refusal.what()); });
      tell("note: " + file.string() + " shows what was found");
    } catch (const Error& error) {
      tell(std::string("warning: there is no picture of what was found: ") + error.what());
    }
    throw;
  }
}

}  // namespace tau0::html
