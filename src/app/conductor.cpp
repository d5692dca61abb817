#include "app/conductor.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "analysis/analyse.hpp"
#include "analysis/comparison.hpp"
#include "app/expand.hpp"
#include "app/grouping.hpp"
#include "app/tune.hpp"
#include "core/format.hpp"
#include "io/study_json.hpp"
#include "workloads/user/script.hpp"

namespace perclock::internal {
namespace {

using Members = std::vector<const StudyCase*>;

std::string why_void(const Result& result, std::size_t index) {
  const Case& each = result.recording.cases[index];
  return each.check.first_wrong ? "its output was wrong: " + *each.check.first_wrong
                                : "it did no work";
}

Recording first_case_of(Recording recording) {
  recording.cases.resize(1);
  std::erase_if(recording.windows, [](const Window& each) { return each.case_index != 0; });
  return recording;
}

// When a run of several cases fails, each candidate goes through these steps, until the fault has
// one suspect. The last clears the candidate: if the pair fails again, the baseline is at fault.
enum Inquiry : std::uint8_t { unsuspected, with_the_baseline, alone, cleared };

std::string what_changed(const Experiment& now, const Experiment& before) {
  if (!std::ranges::equal(now.cases, before.cases, {}, &StudyCase::workload,
                          &StudyCase::workload)) {
    return "its cases have";
  }
  const bool same_files = std::ranges::equal(
      now.cases, before.cases, {}, &StudyCase::file_fingerprint, &StudyCase::file_fingerprint);
  return same_files ? "its settings or flags have" : "a plug-in or script of it has";
}

// In the words of perclock, of CUDA and the frameworks on it, of Python, and of C++.
bool is_lack_of_memory(const std::string& message) {
  const std::string text = lowercase(message);
  return std::ranges::any_of(
      std::array{"too little memory", "out of memory", "memoryerror", "bad_alloc"},
      [&](const char* words) { return text.find(words) != std::string::npos; });
}

class Conductor {
 public:
  Conductor(const StudyRequest& request, Progress& progress, const Observer& observer,
            const std::function<void(const Event&)>& on_event)
      : request_(request), progress_(progress), observer_(observer), on_event_(on_event) {}

  void run() {
    begin();
    try {
      for (index_ = 0; index_ < study().experiments.size(); ++index_) {
        for (Members members = next_group(); !members.empty(); members = next_group())
          attempt(members);
        if (study().job == Job::tune && index_ + 1 == study().experiments.size())
          add(next_stage(request_, study()));
      }
      emit(Parting{});
    } catch (const Interrupted& interrupt) {
      emit(Parting{Stop{Stop::Cause::interrupted, interrupt.what()}});
    } catch (const DeviceError& error) {
      if (study().groups.empty() && study().failures.empty() && progress_.suspicions.empty()) throw;
      emit(Parting{Stop{Stop::Cause::failed, error.what()}});
      observer_.on_failure(std::current_exception());
    }
  }

 private:
  const Study& study() const { return progress_.study; }
  const Experiment& experiment() const { return study().experiments[index_]; }

  void emit(Event event) {
    on_event_(event);
    apply_event(progress_, std::move(event));
  }

  void add(const Study& more) {
    for (const Experiment& each : more.experiments) emit(each);
    for (const std::string& note : more.notes) emit(Note{note});
  }

  void begin() {
    Study planned = plan_study(request_);
    const std::size_t known = std::min(planned.experiments.size(), study().experiments.size());
    for (std::size_t i = 0; i < known; ++i) {
      if (event_to_json(planned.experiments[i]) == event_to_json(study().experiments[i])) continue;
      throw InputError(
          formatted("since the study began, {} changed; undo that, or delete its progress",
                    what_changed(planned.experiments[i], study().experiments[i])));
    }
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

  int inquiry_of(const StudyCase* subject) const {
    const auto found = progress_.suspicions.find({index_, subject->name});
    return found == progress_.suspicions.end() ? unsuspected : found->second;
  }

  // The baseline and the next candidates, up to the first suspect.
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
    const auto is_suspect = [&](const StudyCase* each) { return inquiry_of(each) != unsuspected; };
    if (is_suspect(members[0]) && !done.contains(members[0]->name)) return {members[0]};
    members.resize(1 + next_group_candidates(experiment(), members.size() - 1));
    const auto suspect = std::find_if(members.begin() + 1, members.end(), is_suspect);
    members.erase(
        suspect == members.begin() + 1 && suspect != members.end() ? suspect + 1 : suspect,
        members.end());
    return members;
  }

  Request group_request(const Members& members) {
    Request request = request_.common;
    request.settings = group_settings(experiment(), members.size(), kind_of(request.device));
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
  void record_failure(const Attempt& failed, const std::string& message, std::size_t members) {
    const bool crowded = members > 2 && is_lack_of_memory(message);
    emit(crowded ? Suspicion{failed} : blame(failed, message));
    request_.require_device(request_.common.device);  // after a GPU fault, all would be blamed
  }

  void attempt(Members members) {
    const int inquiry = members.size() == 2 ? inquiry_of(members[1]) : unsuspected;
    if (inquiry == alone) members = {members[1]};
    Attempt together{index_};
    for (const StudyCase* const each : members) together.suspects.push_back(each->name);
    if (inquiry >= cleared) together.suspects.resize(1);
    const Observer observer{.on_progress = observer_.on_progress,
                            .stop_requested = observer_.stop_requested,
                            .on_case = [&](std::optional<std::size_t> i) {
                              emit(i ? Attempt{index_, {members[*i]->name}} : together);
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
      if (!progress_.attempt || progress_.attempt->suspects.empty()) throw;
      record_failure(*progress_.attempt, error.what(), members.size());
    }
    if (!result) return;
    const std::optional<Stop>& stop = result->recording.stop;
    if (stop && stop->cause == Stop::Cause::failed) {
      record_failure(progress_.attempt.value_or(together), stop->message, members.size());
    } else if (inquiry != alone) {
      conclude(std::move(*result));
    } else if (!stop) {
      emit(Suspicion{together});  // without the baseline, its figures are of no use
    }
  }

  void conclude(Result result) {
    const bool stop = result.recording.stop.has_value();
    std::vector<Failure> failures;
    for (std::size_t i = 0; i < result.recording.cases.size() && !stop; ++i) {
      if (is_void(result.recording, i))
        failures.push_back({index_, result.recording.cases[i].name, why_void(result, i)});
    }
    // Against a void baseline nothing was learnt of the others, but its own findings must stay.
    if (!stop && is_void(result.recording, 0))
      result = analyse(first_case_of(std::move(result.recording)));
    const bool keep = !result.recording.cases.empty();
    for (Failure& failure : failures) emit(std::move(failure));
    if (keep) emit(Group{index_, std::move(result)});
    if (stop) throw Interrupted();
  }

  const StudyRequest& request_;
  Progress& progress_;
  const Observer& observer_;
  const std::function<void(const Event&)>& on_event_;
  std::size_t index_ = 0;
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

Event blame(const Attempt& attempt, const std::string& message) {
  if (attempt.suspects.size() == 1)
    return Failure{attempt.experiment, attempt.suspects[0], message};
  return Suspicion{attempt};
}

void conduct(const StudyRequest& request, Progress& progress, const Observer& observer,
             const std::function<void(const Event&)>& on_event) {
  Conductor(request, progress, observer, on_event).run();
}

Study run_study(const StudyRequest& request, const Observer& observer) {
  Progress progress{.study = empty_study(request)};
  conduct(request, progress, observer, [](const Event& /*event*/) {});
  return std::move(progress.study);
}

}  // namespace perclock::internal
