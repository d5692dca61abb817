#include "bench/report/report.hpp"

#include "base/files.hpp"
#include "base/format.hpp"
#include "bench/store/study_json.hpp"

namespace perclock::internal {
namespace {

std::string title_of(const Study& study) {
  constexpr auto jobs = names_by_value<Job>({{Job::audit, "Audit"},
                                             {Job::measure, "Measurement"},
                                             {Job::compare, "Comparison"},
                                             {Job::sweep, "Sweep"},
                                             {Job::run, "Study"},
                                             {Job::tune, "Tuning"}});
  std::string title =
      study.name.empty() ? std::string(jobs.at(static_cast<std::size_t>(study.job))) : study.name;
  if (is_over_sizes(study))
    title = study.experiments[0].cases.size() > 1 ? "Comparison by size" : "Measurement by size";
  if (!study.groups.empty())
    title += " on " + study.groups[0].result.recording.environment.device.name;
  return title;
}

}  // namespace

Format format_of(const std::filesystem::path& path) {
  const std::string ending = lowercase(path.extension().string());
  if (ending == ".html" || ending == ".htm") return Format::html;
  if (ending == ".md" || ending == ".markdown") return Format::markdown;
  return ending == ".csv" ? Format::csv : Format::json;
}

std::string render(std::span<const Reported> results, Format format) {
  switch (format) {
    case Format::html: return render_html(results);
    case Format::csv: return render_csv(results);
    case Format::markdown: return render_markdown(results);
    case Format::json: break;
  }
  const Reported& only = results.front();
  return only.listing != nullptr ? only.listing->json : study_to_json(*only.study);
}

std::string render(const Study& study, Format format) {
  const Reported one{&study};
  return render({&one, 1}, format);
}

void save_study(const Study& study, const std::filesystem::path& path) {
  check_writable(path);
  write_atomically(path, render(study, format_of(path)));
}

std::string title_of(const Reported& result) {
  const std::string title =
      result.listing != nullptr ? result.listing->title : title_of(*result.study);
  return result.source.empty() ? title : formatted("{} ({})", title, result.source);
}

}  // namespace perclock::internal
