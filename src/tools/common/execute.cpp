// A GPU fault leaves a process unusable, and a user's kernel can crash one. So a study runs in a
// worker, which is this same command started again. The two share a journal. When a worker dies,
// the next resumes from the journal.

#include "tools/common/execute.hpp"

#include <filesystem>

#include "base/format.hpp"
#include "bench/report/terminal.hpp"
#include "bench/run/grouping.hpp"
#include "tools/common/console.hpp"
#include "tools/common/output_writer.hpp"
#include "tools/common/resource_limits.hpp"
#include "tools/common/study_inputs.hpp"
#include "tools/common/worker.hpp"

namespace perclock::internal {
namespace {

Result run_with_progress(const Request& request) {
  ProgressLine progress;
  return run_job(request, {.on_progress = [&](const Recording& so_far) { progress.update(so_far); },
                           .stop_requested = stop_signal_caught});
}

namespace fs = std::filesystem;

Page plan_page(const Invocation& invocation) {
  const Study study = plan_study(invocation.study);
  Page page;
  if (!study.name.empty()) page.prose(study.name);
  if (!invocation.description.empty()) page.prose(invocation.description);
  std::size_t cases = 0;
  std::optional<double> total_s = 0;
  for (std::size_t i = 0; i < study.experiments.size(); ++i) {
    const Experiment& experiment = study.experiments[i];
    const std::optional<double> length_s =
        expected_length_s(experiment, kind_of(invocation.request.device));
    total_s = total_s && length_s ? std::optional(*total_s + *length_s) : std::nullopt;
    cases += experiment.cases.size();
    page.heading(title_of(study, i));
    page.table(
        {column(
             "case", experiment.cases, [](const StudyCase& each) { return each.name; }, true),
         column(
             "workload", experiment.cases,
             [](const StudyCase& each) { return each.workload.value_or(""); }, true)});
  }
  page.paragraph();
  for (const std::string& note : study.notes) page.prose("Note: " + note);
  page.prose(total_s ? formatted("{} cases. Measuring them takes up to about {:.{}f} s; making "
                                 "their operands comes on top.",
                                 cases, *total_s, *total_s < 10 ? 1 : 0)
                     : formatted("{} cases. How long their calls take is not yet known.", cases));
  if (study.job == Job::tune) {
    page.prose(invocation.request.settings.budget_s
                   ? "That is the screening. Deciding and confirming take the rest of the budget."
                   : "That is the screening. On a GPU, deciding and confirming take up to about 75 "
                     "s more.");
  }
  return page;
}

std::string cases_done(const Study& study) {
  std::size_t done = study.failures.size();
  std::size_t all = 0;
  for (const Experiment& each : study.experiments) all += each.cases.size() - 1;
  for (const Group& each : study.groups) done += each.result.recording.cases.size() - 1;
  return formatted("{} of {} candidates done; ", std::min(done, all), all);
}

void require_same_kind_of_device(const StudyRequest& request, const Study& so_far) {
  if (so_far.groups.empty()) return;
  const std::string& before = so_far.groups[0].result.recording.environment.device.name;
  if (open_device(request.common.device)->info().name != before) {
    throw InputError(formatted("the study began on {}; resume it there", before));
  }
}

// What the journal cannot take is thrown, and reaches the parent as this worker's own error.
ExitCode work(const Invocation& invocation, const Journal& journal) {
  const StudyRequest& request = invocation.study;
  catch_stop_signals();
  try {
    Progress progress = journal.replay(empty_study(request));
    require_same_kind_of_device(request, progress.study);
    const auto watch_inputs = [&](const Study& plan) {
      if (!invocation.progress_path) return;
      const Fingerprints now = fingerprint_inputs(plan, invocation.peak_path);
      if (progress.inputs) {
        require_same_inputs(*progress.inputs, now);
      } else {
        journal.append(now);
      }
    };
    ProgressLine line;
    continue_study(
        request, progress,
        {.on_progress =
             [&](const Recording& so_far) {
               line.update(so_far, [&] { return cases_done(progress.study); });
             },
         .stop_requested = stop_signal_caught},
        [&](const Event& event) { journal.append(event); }, watch_inputs);
  } catch (const JournalError&) {
    throw;
  } catch (const std::exception& error) {
    if (lack_of_memory_in(std::current_exception()) != nullptr) throw;
    const bool refused = dynamic_cast<const InputError*>(&error) != nullptr;
    journal.append(StudyEnd{Stop{Stop::Cause::failed, error.what()}, refused});
  }
  return ExitCode::done;
}

std::size_t steps_made(const Progress& progress) {
  const Study& study = progress.study;
  const auto whole = std::ranges::count_if(
      study.groups, [](const Group& each) { return !each.result.recording.stop; });
  std::size_t steps = whole + study.failures.size();
  for (const auto& [suspect, count] : progress.retries) steps += count;
  return steps;
}

// Records how a worker ended, unless it did so itself. Returns whether another may get further.
bool record_end(const WorkerEnd& end, Progress& progress, const Journal& journal) {
  const auto add = [&](const Event& event) {
    journal.append(event);
    apply_event(progress, event);
  };
  if (!progress.ending && stop_signal_caught())
    add(StudyEnd{Stop{Stop::Cause::interrupted, "interrupted"}});
  if (progress.attempt && !progress.attempt->suspects.empty()) {
    add(attribute_failure(*progress.attempt, "the process that ran it " + end.how));
  } else if (!progress.ending) {
    add(StudyEnd{Stop{Stop::Cause::failed, "the study's process " + end.how}});
  }
  const std::optional<Stop>& stop = progress.study.stop;
  return !progress.ending ||
         (stop && stop->cause == Stop::Cause::failed && !progress.ending->refused);
}

// Starts workers for as long as each gets further than the last. A failure of perclock's own stops
// the study, and is not recorded: a resume goes on as if it had not happened.
Progress supervise(const StudyRequest& request, const Journal& journal, Progress progress) {
  const auto stopped = [&](const std::string& why) {
    apply_event(progress, StudyEnd{Stop{Stop::Cause::failed, why}});
    return std::move(progress);
  };
  try {
    for (;;) {
      const std::size_t steps = steps_made(progress);
      journal.append(Attempt{});  // the previous worker's last event does not apply to this one
      const WorkerEnd end = run_worker(journal.descriptor());
      progress = journal.replay(empty_study(request));
      if (!end.error.empty()) return stopped(end.error);
      if (!record_end(end, progress, journal) || steps_made(progress) == steps) return progress;
    }
  } catch (const JournalError& error) {
    return stopped(error.what());
  }
}

}  // namespace

ExitCode execute(const Invocation& invocation) {
  const OutputWriter writer(invocation.outputs, invocation.inputs);
  catch_stop_signals();
  const Study study = study_of(run_with_progress(invocation.request));
  writer.write(study, invocation.details);
  return exit_code_of(study);
}

ExitCode execute_study(const Invocation& invocation) {
  const StudyRequest& request = invocation.study;
  if (const std::optional<int> descriptor = become_worker())
    return work(invocation, Journal(invocation.progress_path, *descriptor));
  invocation.check_study();
  if (invocation.dry_run) {
    show(stdout, render_for_terminal(plan_page(invocation), terminal_width(stdout)));
    return ExitCode::done;
  }

  const OutputWriter writer(invocation.outputs, invocation.inputs);
  invocation.before_study();
  const Journal journal(invocation.progress_path);
  const auto remove_journal = [&] {
    if (invocation.progress_path) fs::remove(*invocation.progress_path);
  };
  Progress progress = journal.replay(empty_study(request));
  const std::size_t earlier_steps = steps_made(progress);
  if (earlier_steps > 0 && !invocation.resume) {
    throw InputError(
        formatted("{} holds an unfinished run of this study; pass --resume, or delete it",
                  in_quotes(invocation.progress_path.value_or(""))));
  }
  if (earlier_steps == 0) {
    journal.clear();
    progress = {.study = empty_study(request)};
  }
  catch_stop_signals();
  progress = supervise(request, journal, std::move(progress));

  Study& study = progress.study;
  const bool can_resume = invocation.progress_path && study.stop && steps_made(progress) > 0;
  if (!can_resume && study.stop) remove_journal();
  if (study.stop && progress.ending.value_or(StudyEnd{}).refused &&
      steps_made(progress) == earlier_steps)
    throw InputError(study.stop->message);
  if (study.stop && study.stop->cause == Stop::Cause::failed && steps_made(progress) == 0)
    throw DeviceError(study.stop->message);

  if (invocation.resume) {
    study.notes.emplace_back(earlier_steps > 0
                                 ? "The study was resumed. No ratio spans the gap: each group "
                                   "measured the baseline anew."
                                 : "There was nothing to resume, so the study ran from its start.");
  }
  if (can_resume) study.notes.emplace_back("To go on, run it again with --resume.");
  // The result must not be lost to a table that can no longer be written.
  std::optional<std::string> table_fault;
  try {
    invocation.after_study(study);
  } catch (const std::exception& error) {
    table_fault = error.what();
  }
  writer.write(study, invocation.details);
  if (table_fault) throw DeviceError("the pick was not entered: " + *table_fault);
  if (!can_resume) remove_journal();
  return exit_code_of(study);
}

}  // namespace perclock::internal
