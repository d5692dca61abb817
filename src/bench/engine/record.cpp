#include "bench/engine/record.hpp"

#include <exception>
#include <functional>
#include <optional>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/engine/burst.hpp"
#include "bench/engine/from_idle.hpp"
#include "bench/engine/interleaved.hpp"
#include "bench/engine/preflight.hpp"
#include "bench/engine/probes.hpp"
#include "bench/engine/session.hpp"
#include "bench/engine/sustained.hpp"
#include "bench/engine/write_back.hpp"
#include "bench/model/method.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

// Why a case cannot keep the GPU busy, if it cannot. One that only does so poorly is still run
// sustained if the user named that regime.
std::optional<std::string> why_not_sustained(Session& session, std::size_t index) {
  constexpr double shortest_window_s = 100e-6;
  const Case& each = session.recording().cases[index];
  if (session.is_crowded()) return "shares the GPU with work that fills it";
  if (!each.description.user_code) return std::nullopt;
  if (each.description.has_setup) return "has a set-up between its calls";
  const double call_s = session.call_s(index);
  if (call_s * session.most_calls(index, Regime::sustained) < shortest_window_s ||
      call_s < shortest_real_call_s) {
    return "gives the GPU too little to do";
  }
  const bool outrun = each.launch == Launch::gated &&
                      (each.eager->host_s > 0.8 * call_s || session.waits_at_times(index));
  if (!session.recording().settings.regime && (outrun || each.launch == Launch::direct)) {
    return "makes the GPU wait for the host";
  }
  return std::nullopt;
}

void give_up_sustained_if_need_be(Session& session, Plan& plan) {
  Recording& recording = session.recording();
  for (std::size_t i = 0; plan.sustained && i < session.case_count(); ++i) {
    const std::optional<std::string> why = why_not_sustained(session, i);
    if (!why) continue;
    plan = {.interleaved = true};
    recording.regimes = {{Regime::interleaved}};
    for (Window& probe : recording.windows) probe.regime = Regime::interleaved;
    recording.heater = Unknown{"it is measured with the sustained regime"};
    recording.notes.push_back(formatted("{} {}, so only the interleaved regime ran.",
                                        in_quotes(recording.cases[i].name), *why));
  }
}

void run_regimes(Session& session, const Plan& plan) {
  Recording& recording = session.recording();
  const std::optional<double> budget_s = recording.settings.budget_s;
  const Device& device = session.device();

  // Graphs are built before the budget starts, and before the device is at its working clock.
  std::optional<SensitivityProbe> probe;
  std::optional<Interleaved> interleaved;
  std::optional<Sustained> sustained;
  try {
    if (recording.heater) probe.emplace(session);
  } catch (const DeviceError& error) {
    // The flush buffer may not fit beside a large workload. The run then goes on without it.
    recording.heater = Unknown{error.what()};
  }
  if (plan.interleaved) interleaved.emplace(session);
  if (plan.sustained) sustained.emplace(session);

  const double start_s = device.now_s();
  const auto spent_s = [&] { return device.now_s() - start_s; };
  if (probe) probe->run_rested();
  if (interleaved) {
    recording.regimes.front().ending =
        interleaved->run(interleaved_budget_s(plan, recording.settings));
  }
  if (probe) probe->run_heated();
  if (sustained) {
    recording.regimes.back().ending =
        sustained->run(budget_s ? std::optional(*budget_s - spent_s()) : std::nullopt);
  }

  if (budget_s && spent_s() > *budget_s * 1.25) {
    recording.notes.push_back(
        is_study(recording.job)
            ? formatted(
                  "Some groups took more than their share of the budget: each needs {} blocks.",
                  min_blocks)
            : formatted("The run took {}, over its budget: it needs {} blocks.",
                        format_si(spent_s(), "s", 2), min_blocks));
  }
}

void run_after_preflight(Session& session, Plan plan) {
  Recording& recording = session.recording();
  const bool on_gpu = session.device().info().kind == DeviceKind::cuda;
  session.run_pilots(recording.regimes.front().regime);
  measure_dirty_shares(session, recording.regimes.front().regime);
  if (plan.burst) {
    recording.regimes.front().ending = run_burst(session, *plan.burst);
    return;
  }
  if (on_gpu) probe_overlap(session);
  give_up_sustained_if_need_be(session, plan);
  if (on_gpu && !recording.settings.calls)
    probe_cache_residence(session, recording.regimes.back().regime);
  if (plan.from_idle) {
    recording.regimes.front().ending = run_from_idle(session);
  } else {
    run_regimes(session, plan);
  }
  trace_built_in_cases(session);
  reread_operands(session);
}

// Every graph is captured before anything is measured, so starting again loses little.
void run_plan(Session& session, const Plan& plan) {
  run_preflight(session);
  Recording& recording = session.recording();
  for (;;) {
    Recording after_preflight = recording;
    try {
      run_after_preflight(session, plan);
      break;
    } catch (const LaunchChanged& change) {
      session.salvage();
      recording = std::move(after_preflight);
      if (change.note) recording.notes.push_back(*change.note);
      if (change.give_up_graphs) give_up_graphs(session);
    }
  }
  watch_for_other_work(session);
}

// Runs a step, and keeps its windows however it ends.
void record_step(Session& session, const Observer& observer, const std::function<void()>& step) {
  std::optional<Stop>& stop = session.recording().stop;
  try {
    step();
    return;
  } catch (const Interrupted& interrupt) {
    stop = {Stop::Cause::interrupted, interrupt.what()};
  } catch (const std::exception& error) {
    stop = {Stop::Cause::failed, error.what()};
    observer.on_failure(std::current_exception());
  } catch (...) {
    stop = {Stop::Cause::failed, "a callable threw something that is not a std::exception"};
    observer.on_failure(std::current_exception());
  }
  session.salvage();
}

}  // namespace

void record(Device& device, Plan plan, const std::vector<NamedWorkload>& cases,
            const Known<Workload*>& heater, const Observer& observer, Recording& recording) {
  std::vector<Workload*> workloads;
  for (const auto& [name, workload, window_s] : cases) {
    observer.on_case(workloads.size());
    if (workload->description().has_setup && plan.sustained && recording.settings.regime) {
      throw InputError(in_quotes(name) +
                       " has a set-up between its calls, so it cannot be sustained; choose the "
                       "interleaved regime");
    }
    recording.cases.push_back(
        {.name = name, .description = workload->description(), .window_s = window_s});
    workloads.push_back(workload);
  }
  if (plan.interleaved) recording.regimes.push_back({Regime::interleaved});
  if (plan.sustained) recording.regimes.push_back({Regime::sustained});
  if (plan.from_idle) recording.regimes.push_back({Regime::from_idle});
  if (plan.note) recording.notes.push_back(*plan.note);
  recording.heater =
      plan.sustained
          ? heater.transform([](const Workload* each) { return each->description().workload; })
          : Unknown{"it is measured with the sustained regime, on a GPU"};

  Session session(device, workloads, recording.heater ? *heater : nullptr, recording, observer);
  device.start_telemetry();
  record_step(session, observer, [&] { run_plan(session, plan); });
  if (!recording.stop || recording.stop->cause == Stop::Cause::interrupted) {
    record_step(session, observer, [&] { check_outputs_again(session); });
  }
  recording.telemetry = device.stop_telemetry();
}

}  // namespace perclock::internal
