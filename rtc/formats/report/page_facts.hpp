// What report.html says of each run in words and counts: the system, the outcomes and the host.
#pragma once

#include "rtc/formats/report/markup.hpp"
#include "rtc/formats/report/report_page.hpp"

namespace tau0::html {

/// Escaped. It may be empty.
std::string text_of(const JsonNode& text);
std::string summary_of(const JsonNode& report);

/// A table for each run that had several ranks, or nothing.
std::string rank_tables(std::span<const StoredRun> runs, const Row& titles);

// These have a column for each run.
std::string outcome_table(std::span<const StoredRun> runs, const Row& titles);
std::string host_table(std::span<const StoredRun> runs, const Row& titles);

}  // namespace tau0::html
