#include "bench/run/study_runner.hpp"

#include <algorithm>
#include <exception>
#include <new>
#include <set>

#include "base/format.hpp"
#include "bench/analysis/analyse.hpp"
#include "bench/analysis/comparison.hpp"
#include "bench/run/expand.hpp"
#include "bench/run/grouping.hpp"
#include "bench/run/tune.hpp"
#include "bench/store/study_json.hpp"
#include "bench/workloads/user/script.hpp"

namespace perclock::internal {
namespace {

using Members = std::vector<const StudyCase*>;

std::string why_invalid(const Result& result, std::size_t index) {
  const Case& each = result.recording.cases[index];
  return each.check.first_wrong ? "its output was wrong: " + *each.check.first_wrong
                                : "it did no work";
}

std::vector<Failure> invalid_cases(std::size_t experiment, const Result& result) {
  std::vector<Failure> failures;
  for (std::size_t i = 0; i < result.recording.cases.size() && !result.recording.stop; ++i) {
    if (is_invalid(result.recording, i))
      failures.push_back({experiment, result.recording.cases[i].name, why_invalid(result, i)});
  }
  return failures;
}

Recording first_case_of(Recording recording) {
  recording.cases.resize(1);
  std::erase_if(recording.windows, [](const Window& each) { return each.case_index != 0; });
  return recording;
}

// When a run of several cases fails, each candidate is retried in these steps to isolate the
// failure. At `cleared` it has passed alone, so if the pair fails again, the baseline is at fault.
enum RetryStep : std::uint8_t { not_retried, with_the_baseline, alone, cleared };

std::string what_changed(const Experiment& now, const Experiment& before) {
  if (!std::ranges::equal(now.cases, before.cases, {}, &StudyCase::workload,
                          &StudyCase::workload)) {
    return "its cases have changed";
  }
  const auto other =
      std::ranges::mismatch(now.cases, before.cases, {}, &StudyCase::file_fingerprint,
                            &StudyCase::file_fingerprint)
          .in1;
  if (other == now.cases.end()) return "its settings or flags have changed";
  return formatted("a plug-in or script of it has changed ({})",
                   in_quotes(code_file_of(other->workload.value_or("")).value_or("")));
}

class StudyRunner {
 public:
  StudyRunner(const StudyRequest& request, Progress& progress, const Observer& observer,
              const std::function<void(const Event&)>& on_event)
      : request_(request), progress_(progress), observer_(observer), on_event_(on_event) {}

  void run(const std::function<void(const Study&)>& on_plan) {
    begin(on_plan);
    try {
      complete_last_group();
      for (index_ = 0; index_ < study().experiments.size(); ++index_) {
        for (Members members = next_group(); !members.empty(); members = next_group())
          attempt(members);
        if (study().job == Job::tune && index_ + 1 == study().experiments.size())
          add(next_stage(request_, study()));
      }
      emit(StudyEnd{});
    } catch (const Interrupted& interrupt) {
      emit(StudyEnd{Stop{Stop::Cause::interrupted, interrupt.what()}});
    } catch (const DeviceError& error) {
      stop_or_rethrow(error.what());
    } catch (const std::bad_alloc&) {
      stop_or_rethrow(no_memory_message);
    }
  }

 private:
  const Study& study() const { return progress_.study; }
  const Experiment& experiment() const { return study().experiments[index_]; }

  // Some events are emitted inside a run, which would attribute any exception to a case. So a
  // failure to record one is rethrown for every later event, and no case is recorded as failed.
  void emit(Event event) {
    if (unrecorded_) std::rethrow_exception(unrecorded_);
    try {
      on_event_(event);
    } catch (...) {
      unrecorded_ = std::current_exception();
      throw;
    }
    apply_event(progress_, std::move(event));
  }

  void stop_or_rethrow(const std::string& message) {
    if (study().groups.empty() && study().failures.empty() && progress_.retries.empty()) throw;
    emit(StudyEnd{Stop{Stop::Cause::failed, message}});
    observer_.on_failure(std::current_exception());
  }

  void add(const Study& more) {
    for (const Experiment& each : more.experiments) emit(each);
    for (const std::string& note : more.notes) emit(Note{note});
  }

  void begin(const std::function<void(const Study&)>& on_plan) {
    Study planned = plan_study(request_);
    const std::size_t known = std::min(planned.experiments.size(), study().experiments.size());
    for (std::size_t i = 0; i < known; ++i) {
      if (event_to_json(planned.experiments[i]) == event_to_json(study().experiments[i])) continue;
      throw InputError(formatted("since the study began, {}; undo that, or delete its progress",
                                 what_changed(planned.experiments[i], study().experiments[i])));
    }
    if (on_plan) on_plan(planned);
    planned.experiments.erase(planned.experiments.begin(),
                              planned.experiments.begin() + static_cast<std::ptrdiff_t>(known));
    if (known > 0) planned.notes.clear();
    add(planned);
  }

  std::set<std::string> finished() const {
    std::set<std::string> names;
    for (const auto& [experiment, result] : study().groups) {
      if (experiment != index_ || result.recording.stop) continue;
      for (const Case& each : result.recording.cases) names.insert(each.name);
    }
    return names;
  }

  int retry_step(const StudyCase* subject) const {
    const auto found = progress_.retries.find({index_, subject->name});
    return found == progress_.retries.end() ? not_retried : found->second;
  }

  // The baseline and the next candidates, up to the first that is being retried.
  Members next_group() const {
    std::set<std::string> failed;
    for (const Failure& each : study().failures) {
      if (each.experiment == index_) failed.insert(each.name);
    }
    const std::set<std::string> done = finished();
    Members members;
    for (const StudyCase& each : experiment().cases) {
      if (!failed.contains(each.name) && (members.empty() || !done.contains(each.name)))
        members.push_back(&each);
    }
    if (members.empty() || (members.size() == 1 && done.contains(members[0]->name))) return {};
    const auto is_retried = [&](const StudyCase* each) { return retry_step(each) != not_retried; };
    if (is_retried(members[0]) && !done.contains(members[0]->name)) return {members[0]};
    members.resize(1 + next_group_candidates(experiment(), members.size() - 1));
    const auto retried = std::find_if(members.begin() + 1, members.end(), is_retried);
    members.erase(
        retried == members.begin() + 1 && retried != members.end() ? retried + 1 : retried,
        members.end());
    return members;
  }

  Request group_request(const Members& members) {
    Request request = request_.common;
    request.settings = group_settings(experiment(), members.size(), kind_of(request.device));
    // A tuning gives its later stages a budget of their own, which is what hot kernels need.
    request.shortcuts.budget_is_a_limit = study().job == Job::tune &&
                                          !request_.designs[0].settings.budget_s &&
                                          request_.objective != Objective::energy;
    request.cache_given = experiment().cache_given;
    request.candidates = static_cast<int>(std::max<std::size_t>(experiment().cases.size(), 2) - 1);
    for (const StudyCase* const each : members) {
      emit(Attempt{index_, {each->name}});
      CaseRequest& wanted = request.cases.emplace_back(
          CaseRequest{each->workload.value_or(""), each->name, each->window_s});
      if (!each->workload) wanted.work = request_.make_case(*each);
      recipe_of(wanted, request);
    }
    return request;
  }

  // A case that does not fit beside many others may fit beside the baseline.
  void record_failure(const Attempt& failed, const std::string& message,
                      const std::exception_ptr& cause, const Members& members) {
    if (unrecorded_) std::rethrow_exception(unrecorded_);
    if (is_error_of<LackOfSpace>(cause)) throw DeviceError(message);
    const auto is_failed_plugin = [&](const StudyCase* each) {  // its errors have no type
      return each->workload && Spec(*each->workload).kind() == "so" &&
             std::ranges::count(failed.suspects, each->name) > 0;
    };
    const bool crowded = members.size() > 2 &&
                         (is_error_of<LackOfMemory>(cause) || is_error_of<std::bad_alloc>(cause) ||
                          std::ranges::any_of(members, is_failed_plugin));
    emit(crowded ? UnattributedFailure{failed} : attribute_failure(failed, message));
    request_.require_device(request_.common.device);  // after a GPU fault, all would fail
  }

  void attempt(Members members) {
    const int step = members.size() == 2 ? retry_step(members[1]) : not_retried;
    if (step == alone) members = {members[1]};
    Attempt together{index_};
    for (const StudyCase* const each : members) together.suspects.push_back(each->name);
    if (step >= cleared) together.suspects.resize(1);
    // Once every case has been built and called, the memory that grows is perclock's own record.
    bool is_timing = false;
    bool record_is_too_large = false;
    std::exception_ptr cause;
    const Observer observer{.on_progress = observer_.on_progress,
                            .stop_requested = observer_.stop_requested,
                            .on_case =
                                [&](std::optional<std::size_t> i) {
                                  is_timing = !i;
                                  emit(i ? Attempt{index_, {members[*i]->name}} : together);
                                },
                            .on_failure =
                                [&](const std::exception_ptr& failure) {
                                  cause = failure;
                                  record_is_too_large |=
                                      is_timing && is_error_of<std::bad_alloc>(failure);
                                }};

    std::optional<Result> result;
    try {
      if (observer_.stop_requested()) throw Interrupted();
      const Request request = group_request(members);
      emit(Attempt{index_, {}});  // until the device is open, no case is at fault
      result = request_.run(request, observer);
    } catch (const Interrupted&) {
      throw;
    } catch (const std::exception& error) {
      const bool lacks_memory = is_error_of<std::bad_alloc>(std::current_exception());
      if (!progress_.attempt || progress_.attempt->suspects.empty() || (is_timing && lacks_memory))
        throw;
      record_failure(*progress_.attempt, lacks_memory ? no_memory_message : error.what(),
                     std::current_exception(), members);
    }
    if (record_is_too_large) throw std::bad_alloc();
    if (!result) return;
    const std::optional<Stop>& stop = result->recording.stop;
    if (stop && stop->cause == Stop::Cause::failed) {
      record_failure(progress_.attempt.value_or(together), stop->message, cause, members);
    } else if (step != alone) {
      conclude(std::move(*result));
    } else if (!stop) {
      emit(UnattributedFailure{together});  // without the baseline, its figures are of no use
    }
  }

  void conclude(Result result) {
    const bool stop = result.recording.stop.has_value();
    std::vector<Failure> failures = invalid_cases(index_, result);
    // An invalid baseline says nothing about the others, but its own findings must stay.
    if (!stop && is_invalid(result.recording, 0))
      result = analyse(first_case_of(std::move(result.recording)));
    const bool keep = !result.recording.cases.empty();
    if (keep) emit(Group{index_, std::move(result)});
    for (Failure& failure : failures) emit(std::move(failure));
    if (stop) throw Interrupted();
  }

  // The study may have stopped between a group and the failures that follow from it.
  void complete_last_group() {
    if (study().groups.empty()) return;
    for (Failure& each :
         invalid_cases(study().groups.back().experiment, study().groups.back().result)) {
      const auto is_same = [&](const Failure& known) {
        return known.experiment == each.experiment && known.name == each.name;
      };
      if (std::ranges::none_of(study().failures, is_same)) emit(std::move(each));
    }
  }

  const StudyRequest& request_;
  Progress& progress_;
  const Observer& observer_;
  const std::function<void(const Event&)>& on_event_;
  std::size_t index_ = 0;
  std::exception_ptr unrecorded_;
};

}  // namespace

bool needs_python(const StudyRequest& request) {
  return std::ranges::any_of(request.designs, [](const Design& each) {
    return std::ranges::any_of(each.workloads, is_script);
  });
}

Study empty_study(const StudyRequest& request) {
  return {.job = request.common.job, .name = request.name, .objective = request.objective};
}

Study plan_study(const StudyRequest& request) {
  const Request& common = request.common;
  Study study = empty_study(request);
  std::optional<std::uint64_t> memory;
  for (const Design& design : request.designs) {
    if (design.min_gpu_memory != Design().min_gpu_memory ||
        design.max_gpu_memory != Design().max_gpu_memory) {
      if (!memory) memory = common.device.gpu ? open_device(common.device)->info().memory_bytes : 0;
      if (*memory < design.min_gpu_memory || *memory > design.max_gpu_memory) continue;
    }
    Experiment experiment =
        common.job == Job::tune ? plan_screening(request, design) : expand(design, common);
    try {
      settle_settings(experiment, kind_of(common.device), study.notes);
    } catch (const InputError& error) {
      throw InputError(design.own_origin + error.what());
    }
    study.experiments.push_back(std::move(experiment));
  }
  if (study.experiments.empty())
    throw InputError("none of the study's experiments is for this device");
  return study;
}

Event attribute_failure(const Attempt& attempt, const std::string& message) {
  if (attempt.suspects.size() == 1)
    return Failure{attempt.experiment, attempt.suspects[0], message};
  return UnattributedFailure{attempt};
}

void continue_study(const StudyRequest& request, Progress& progress, const Observer& observer,
                    const std::function<void(const Event&)>& on_event,
                    const std::function<void(const Study&)>& on_plan) {
  StudyRunner(request, progress, observer, on_event).run(on_plan);
}

Study run_study(const StudyRequest& request, const Observer& observer) {
  Progress progress{.study = empty_study(request)};
  continue_study(request, progress, observer, [](const Event& /*event*/) {});
  return std::move(progress.study);
}

}  // namespace perclock::internal
