// `report` reads what every tool writes, so it stands above them.

#include <cstdio>
#include <deque>
#include <filesystem>
#include <memory>
#include <variant>

#include "base/files.hpp"
#include "tools/common/command.hpp"
#include "tools/common/output_writer.hpp"
#include "tools/common/stored.hpp"
#include "tools/diff/nvbench.hpp"
#include "tools/fleet/files.hpp"

namespace perclock::internal {
namespace {

struct ReportFlags {
  std::vector<std::string> files;
  std::string output;
  bool details = false;
};

using SavedResult = std::variant<Study, Listing>;

SavedResult read_any(JsonNode file) {
  if (is_from_nvbench(file)) return listing_of(read_nvbench_run(file));
  if (std::optional<Listing> listing = read_tool_file(file)) return *std::move(listing);
  return read_study_file(file);
}

void refuse_to_replace(const std::filesystem::path& file, const std::string& output) {
  if (std::error_code error; std::filesystem::equivalent(file, output, error))
    throw InputError("-o " + output + " would replace the result that it reads");
}

void report_fleet(const ReportFlags& flags) {
  const std::vector<std::filesystem::path> files = result_files_in(flags.files);
  if (!flags.output.empty()) {
    check_writable(flags.output);
    for (const std::filesystem::path& file : files) refuse_to_replace(file, flags.output);
  }
  const Listing listing = listing_of(survey_files(files, joined(flags.files, ", ")));
  const Reported result{.listing = &listing};
  if (flags.output.empty()) {
    show(stdout, text_for(stdout, result));
  } else {
    save_or_rescue(flags.output, render({&result, 1}, format_of(flags.output)));
  }
}

void report(const ReportFlags& flags) {
  const auto is_folder = [](const std::string& path) {
    std::error_code error;
    return std::filesystem::is_directory(path, error);
  };
  if (std::ranges::any_of(flags.files, is_folder)) {
    report_fleet(flags);
    return;
  }
  if (flags.files.empty()) throw InputError("report takes result files, which --json writes");
  if (!flags.output.empty()) {
    if (format_of(flags.output) == Format::json)
      throw InputError("-o " + flags.output + ": end the name in .html, .md or .csv");
    check_writable(flags.output);
  }
  std::deque<SavedResult> loaded;
  std::vector<Reported> results;
  for (const std::string& file : flags.files) {
    refuse_to_replace(file, flags.output);
    read_result_file(file, [&](JsonNode json) { loaded.push_back(read_any(json)); });
    const SavedResult* const result = &loaded.back();
    results.push_back({std::get_if<Study>(result), flags.files.size() > 1 ? file : "",
                       std::get_if<Listing>(result), flags.details});
  }
  if (!flags.output.empty()) {
    save_or_rescue(flags.output, render(results, format_of(flags.output)));
    return;
  }
  std::vector<std::string> texts;
  for (const Reported& each : results)
    texts.push_back((each.source.empty() ? "" : printable(each.source) + ":\n") +
                    text_for(stdout, each));
  show(stdout, joined(texts, "\n"));
}

void add_report_command(CLI::App& app, Invocation& invocation) {
  const auto flags = std::make_shared<ReportFlags>();
  CLI::App& command = add_command(
      app, "report", "Read saved results: as HTML, Markdown or CSV, or on the terminal");
  add_words(command, "files", flags->files,
            "Result files, perclock's or nvbench's; or a folder, to rank its devices");
  add_flag(command, "-o,--output", "FILE",
           "Its ending picks the format: .html, .md or .csv; for a folder, .json too",
           [flags](const std::string& path) { flags->output = path; });
  add_details_switch(command, flags->details);
  set_footer(command, R"(Examples:
  perclock report result.json
  perclock report result.json -o report.html
  perclock report old.json new.json -o summary.md
  perclock report out/)");
  set_action(command, invocation, [flags] {
    report(*flags);
    return ExitCode::done;
  });
}

}  // namespace

Tool report_tool() { return {add_report_command}; }

}  // namespace perclock::internal
