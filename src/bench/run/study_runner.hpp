#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/model/study.hpp"
#include "bench/run/job.hpp"
#include "bench/store/journal.hpp"

namespace perclock::internal {

/// A sweep, a study file or a tuning.
struct StudyRequest {
  Request common;  ///< its job, device and so on; the cases and settings come from the designs
  std::string name;
  std::vector<Design> designs;
  std::optional<Objective> objective;

  /// For designs without workloads. It is asked once for each group that the case is in.
  std::function<std::variant<std::string, Callable>(const StudyCase&)> make_case;

  // In tests, these stand in for the device.
  std::function<Result(const Request&, const Observer&)> run = run_job;
  std::function<void(const DeviceChoice&)> require_device = [](const DeviceChoice& choice) {
    open_device(choice);
  };
};

bool needs_python(const StudyRequest& request);

/// The study before anything has happened.
Study empty_study(const StudyRequest& request);

/// The experiments that it starts with, and the notes on them. It opens the device only if they
/// depend on it. Throws InputError or DeviceError.
Study plan_study(const StudyRequest& request);

inline constexpr const char* no_memory_message = "too little memory on the host";

/// The event for a failed attempt: a Failure if it had one suspect, or else an UnattributedFailure.
Event attribute_failure(const Attempt& attempt, const std::string& message);

/// Runs all that is left of a study, and tells `on_event` of each step. A case that fails is
/// recorded, and the rest go on. If the device fails, or the disk or perclock's own memory runs
/// out, the study stops, and the observer is told. Until a case has been tried, a failure throws.
/// So does whatever `on_event` throws, after which no more events come. `on_plan` sees the plan
/// before anything runs.
void continue_study(const StudyRequest& request, Progress& progress, const Observer& observer,
                    const std::function<void(const Event&)>& on_event,
                    const std::function<void(const Study&)>& on_plan = {});

/// Runs a whole study in this process.
Study run_study(const StudyRequest& request, const Observer& observer = {});

}  // namespace perclock::internal
