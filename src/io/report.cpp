#include "io/report.hpp"

#include "core/format.hpp"
#include "io/input_file.hpp"
#include "io/listing_json.hpp"
#include "io/nvbench_file.hpp"
#include "io/output_file.hpp"
#include "io/study_json.hpp"

namespace perclock::internal {
namespace {

std::string title_of(const Study& study) {
  constexpr auto jobs = name_list("Audit", "Measurement", "Comparison", "Sweep", "Study", "Tuning");
  std::string title =
      study.name.empty() ? std::string(jobs.at(static_cast<std::size_t>(study.job))) : study.name;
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

SavedResult load_result(const std::filesystem::path& path) {
  const std::string text = read_input(path, most_result_bytes);
  try {
    if (std::optional<Listing> listing = listing_from_json(text)) return *std::move(listing);
    if (std::optional<NvbenchRun> run = nvbench_from_json(text)) return *std::move(run);
    return study_from_json(text);
  } catch (const InputError& error) {
    throw InputError(path.string() + ": " + error.what());
  }
}

const Study& repeatable_study(const SavedResult& result, const std::filesystem::path& path) {
  const auto refusal = [&](const char* why) { return InputError(path.string() + ": " + why); };
  if (std::holds_alternative<NvbenchRun>(result))
    throw refusal("it is nvbench's, which does not say which card or machine ran");
  const auto* const study = std::get_if<Study>(&result);
  if (study == nullptr)
    throw refusal("it times no cases; give a result of measure, compare, audit, sweep or run");
  if (study->job == Job::tune)
    throw refusal("a tuning times other cases in each run; measure its pick");
  return *study;
}

std::string title_of(const Reported& result) {
  const std::string title =
      result.listing != nullptr ? result.listing->title : title_of(*result.study);
  return result.source.empty() ? title : formatted("{} ({})", title, result.source);
}

}  // namespace perclock::internal
