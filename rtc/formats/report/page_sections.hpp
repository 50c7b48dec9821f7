// The sections of report.html. page_facts.cpp has the words and tables, and page_plots.cpp the plots of latency.
#pragma once

#include "rtc/formats/report/markup.hpp"
#include "rtc/formats/report/report_page.hpp"

namespace tau0::html {

/// Escaped. It may be empty.
std::string text_of(const JsonNode& text);
std::string summary_of(const JsonNode& report);

/// A table for each run that had several ranks, or nothing.
std::string rank_tables(std::span<const StoredRun> runs, const Row& titles);

/// For each actuator and window, with a plot for each mirror and sensor that had any.
std::string saturation_and_darkness(const StoredRun& run, std::size_t series);

// These have a column for each run.
std::string outcome_table(std::span<const StoredRun> runs, const Row& titles);
std::string host_table(std::span<const StoredRun> runs, const Row& titles);

// These have a series for each run that measured latency.
std::string histogram_plots(std::span<const StoredRun> runs);
std::string tail_plots(std::span<const StoredRun> runs);
std::string time_plots(std::span<const StoredRun> runs);
/// The loop's delay beyond its fastest frame, beside the noise floor.
std::string noise_plot(const StoredRun& run, std::size_t series);

}  // namespace tau0::html
