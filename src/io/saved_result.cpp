#include "io/saved_result.hpp"

#include "io/input_file.hpp"
#include "io/listing_json.hpp"
#include "io/nvbench_file.hpp"
#include "io/study_json.hpp"

namespace perclock::internal {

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
    throw refusal("it is nvbench's, which does not say which card or machine ran; report it alone");
  const auto* const study = std::get_if<Study>(&result);
  if (study == nullptr)
    throw refusal("it times no cases; give a result of measure, compare, audit, sweep or run");
  if (study->job == Job::tune)
    throw refusal("a tuning times other cases in each run; measure its pick");
  return *study;
}

}  // namespace perclock::internal
