#include "rtc/tools/offline/stored_runs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "rtc/base/console.hpp"
#include "rtc/base/exit_status.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/formats/report/report_page.hpp"
#include "rtc/formats/report/timing_file.hpp"

namespace tau0::offline {
namespace {

constexpr FileKind csv_kind{"a table of tau0's timings", "frame,frames,outcome,"};
constexpr FileKind page_kind{"a page of tau0's reports", "<title>tau0: "};

/// A user may name the folder, or the report in it.
std::filesystem::path report_in(const std::filesystem::path& named) {
  std::error_code failure;
  if (!exists(named, failure)) throw InputError(named.string() + ": there is no such folder");
  return is_directory(named) ? named / report_name : named;
}

std::vector<std::filesystem::path> stored_files(const ReportOptions& options) {
  std::vector<std::filesystem::path> files;
  for (const std::string& folder : options.folders) {
    const std::filesystem::path timings = report_in(folder).replace_filename(timings_name);
    files.insert(files.end(), {report_in(folder), timings, timings.string() + ".partial"});
  }
  return files;
}

ResultFiles prepare_file(const char* option, const std::filesystem::path& file, const FileKind& kind,
                         const ReportOptions& options) {
  return with_context(option, [&] {
    ResultFiles result(file, kind, stored_files(options));
    prepare_folder(absolute(file).parent_path());
    return result;
  });
}

void write_csv(const ReportOptions& options) {
  if (options.folders.size() > 1) throw InputError("--csv takes one run at a time");
  std::filesystem::path timings = report_in(options.folders[0]).replace_filename(timings_name);
  if (const std::filesystem::path partial = timings.string() + ".partial"; exists(partial)) {
    tell("note: " + (timings = partial).string() + " is of a run that has not ended, or was killed");
  } else if (!exists(timings)) {
    throw InputError(timings.string() + ": there is no such file",
                     "tau0 run --out DIR keeps it, unless --keep-timings is 0");
  }
  with_context("--csv", [&] { refuse_to_replace(*options.csv, std::array{timings.parent_path() / report_page_name}); });
  TimingExport result;
  prepare_file("--csv", *options.csv, csv_kind, options).replace([&] {
    result = export_timings(timings, *options.csv);
  });
  if (result.overwritten > 0)
    tell(fmt::format("note: the run's first {} records are gone; --keep-timings keeps more", result.overwritten));
  if (result.missed > 0) tell(fmt::format("note: {} records are missing, since the disk fell behind", result.missed));
  print(fmt::format("wrote {}: {} frames\n", *options.csv, result.frames));
}

std::filesystem::path page_path(const ReportOptions& options) {
  const bool is_comparison = options.folders.size() > 1;
  const char* name = is_comparison ? "comparison.html" : report_page_name;
  if (!options.out) return is_comparison ? name : report_in(options.folders[0]).replace_filename(name);
  return options.out->ends_with(".html") ? std::filesystem::path(*options.out)
                                         : std::filesystem::path(*options.out) / name;
}

void write_page(const std::filesystem::path& path, const std::string& page, const ReportOptions& options) {
  const std::filesystem::path neighbour = path.parent_path() / report_name;
  std::error_code ignored;
  if (path.filename() == report_page_name && exists(neighbour, ignored) &&
      (options.folders.size() > 1 || !equivalent(neighbour, report_in(options.folders[0]), ignored))) {
    throw InputError(fmt::format("--out: {} would pass for the page of {}", path.string(), neighbour.string()),
                     "pick another folder, or name another .html file");
  }
  ResultFiles result = prepare_file("--out", path, page_kind, options);
  std::ifstream earlier(path, std::ios::binary);
  if (std::string(std::istreambuf_iterator(earlier), {}) != page) result.replace([&] { write_text(path, page); });
}

std::string figure_text(const JsonNode& figure) {
  return figure.is_null() ? "-" : fmt::format("{:.1f}", figure.number());
}

std::string runs_table(const std::vector<StoredRun>& runs) {
  const auto row = [](const auto&... cells) {
    return fmt::format("{:>8}{:>13}{:>10}{:>10}{:>10}{:>10}{:>8}  {}\n", cells...);
  };
  std::string text = row("budget", "from", "p50, µs", "p99.9", "max", "jitter", "late", "run");
  for (const StoredRun& run : runs) {
    const std::string origin = run.report.at("budget").at("from").text();
    const JsonNode latency = run.report.at("latency_us").at(origin);
    const char* verdict = run.is_met() ? "met" : "missed";
    text +=
        row(run.is_lock_step() ? "-" : verdict, origin, figure_text(latency.at("p50")),
            figure_text(latency.at("p99.9")), figure_text(latency.at("max")), figure_text(run.report.at("jitter_us")),
            run.report.at("frames").at("late").whole(0, std::int64_t{1} << 62), run.name);
  }
  return text;
}

}  // namespace

int report_runs(const ReportOptions& options) {
  if (options.folders.size() > most_compared_runs)
    throw InputError(
        fmt::format("found {} runs, but a page has room for {}", options.folders.size(), most_compared_runs));
  if (options.csv) write_csv(options);
  if (options.csv && !options.out && !options.check) return done;

  std::vector<StoredRun> runs;
  for (const std::string& folder : options.folders) {
    if (!exists(report_in(folder)))
      throw InputError(folder + ": it has no report.json", "tau0 run --out DIR writes one when it ends");
    runs.push_back(StoredRun::open(report_in(folder), folder));
  }
  const std::string page = to_page(runs);
  const std::string table = runs_table(runs);
  const std::filesystem::path path = page_path(options);
  write_page(path, page, options);
  print(fmt::format("{}wrote {}\n", table, path.string()));
  return options.check && !std::ranges::all_of(runs, &StoredRun::is_met) ? budget_missed : done;
}

}  // namespace tau0::offline
