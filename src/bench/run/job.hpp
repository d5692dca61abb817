#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "bench/engine/observer.hpp"
#include "bench/engine/plan.hpp"
#include "bench/model/recording.hpp"
#include "bench/model/result.hpp"
#include "bench/model/settings.hpp"
#include "bench/run/device_choice.hpp"
#include "bench/workloads/user/callable.hpp"
#include "bench/workloads/user/script.hpp"

namespace perclock::internal {

struct CaseRequest {
  std::variant<std::string, Callable> work;
  std::optional<std::string> name;
  std::optional<double> window_s;  ///< all of a run's cases have one, or none has
};

struct Request {
  Job job = Job::measure;
  std::vector<CaseRequest> cases;  ///< the first is the baseline
  DeviceChoice device;
  std::optional<Stream> stream;
  Settings settings;
  bool cache_given = false;
  Shortcuts shortcuts;
  std::optional<int> candidates;  ///< as Recording::candidates
  std::optional<MeasuredPeaks> peaks;
  ScriptLoader load_script;
  std::vector<std::string> command;  ///< for the record
  std::vector<std::string> notes;    ///< choices already made for the user
};

/// Needs no device, so a mistake is refused (InputError) before any work.
Recipe recipe_of(const CaseRequest& wanted, const Request& request);

/// Whether a case is a `py` workload, which needs Python in the process.
bool needs_python(const Request& request);

/// From a request to an analysed result. Jobs run one at a time if several threads start them.
/// Until measuring starts, a failure throws InputError or DeviceError. After that, as after an
/// interrupt, the result comes back marked incomplete.
Result run_job(const Request& request, const Observer& observer = {});

}  // namespace perclock::internal
