#include "bench/run/options.hpp"

#include <fstream>
#include <string>
#include <vector>

#include "base/format.hpp"
#include "bench/workloads/extensions.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

template <class Value, class Check>
auto checked(const char* option, const Value& value, Check check) {
  try {
    return check(value);
  } catch (const InputError& error) {
    if constexpr (NamedEnum<Value>) {
      throw;  // it names the option
    } else {
      throw InputError(formatted("{}={}: {}", option, value, error.what()));
    }
  }
}

}  // namespace

std::vector<std::string> this_command() {
  std::vector<std::string> words;
  std::ifstream file("/proc/self/cmdline");
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

Request request_from(Job job, const Options& options) {
  Settings settings;
  for_each_setting(
      [&](const SettingNames& names, auto field, auto option, auto /*parse*/, auto check) {
        if constexpr (!std::is_null_pointer_v<decltype(option)>) {
          if (const std::optional given{options.*option})
            settings.*field = checked(names.keyword, *given, check);
        }
      });
  return {.job = job,
          .device = checked("device", options.device, parse_device),
          .stream = options.stream,
          .settings = settings,
          .cache_given = options.cache.has_value(),
          .peaks = options.peak_file ? std::optional(load_peaks(*options.peak_file)) : std::nullopt,
          .command = this_command()};
}

StudyRequest study_request_from(
    Job job, const Options& options, const std::optional<std::string>& workload,
    const std::vector<std::pair<std::string, std::vector<std::string>>>& over) {
  if (over.empty() && (job == Job::sweep || !workload))
    throw InputError("over: there is nothing to vary");
  StudyRequest request{.common = request_from(job, options)};
  Design design{.settings = request.common.settings, .cache_given = request.common.cache_given};
  if (workload) design.workloads = {*workload};
  for (const auto& [key, values] : over) design.axes.push_back({key, values});
  request.designs = {design};
  return request;
}

}  // namespace perclock::internal
