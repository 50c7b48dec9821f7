// The plots of report.html, with a series for each run that measured latency.
#pragma once

#include "rtc/formats/report/report_page.hpp"

namespace tau0::html {

std::string histogram_plots(std::span<const StoredRun> runs);
std::string tail_plots(std::span<const StoredRun> runs);
std::string time_plots(std::span<const StoredRun> runs);
/// The loop's delay beyond its fastest frame, beside the noise floor.
std::string noise_plot(const StoredRun& run, std::size_t series);

}  // namespace tau0::html
