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
#include "bench/engine/race.hpp"
#include "bench/engine/session.hpp"
#include "bench/engine/sustained.hpp"
#include "bench/engine/unthrottled.hpp"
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
  if (each.description.has_setup) {
    return each.description.cloned ? "needs its inputs restored, or a set-up, before each call"
                                   : "has a set-up between its calls";
  }
  if (each.launch == Launch::traced) return "is timed by its kernels' own durations";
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

// A call may read only part of its inputs, as a gather does. Rotating them then does not empty the
// cache, so it gets flushes instead.
void doubt_counted_bytes(Session& session) {
  const Known<double>& peak = session.device().info().dram_bytes_per_s;
  Recording& recording = session.recording();
  if (!peak || recording.settings.cache == Cache::warm) return;
  for (std::size_t i = 0; i < session.case_count(); ++i) {
    Description& work = recording.cases[i].description;
    if (!work.bytes_counted ||
        static_cast<double>(work.bytes.value_or(0)) < 1.5 * *peak * session.call_s(i))
      continue;
    work.bytes.reset();
    recording.notes.push_back(formatted(
        "{} is too quick to have moved all of its inputs' bytes, so it has no throughput.",
        in_quotes(recording.cases[i].name)));
  }
}

// The flush buffer or the hot GEMM may not fit beside a large workload. The run then goes on
// without clock sensitivity.
void try_sensitivity(Recording& recording, std::optional<SensitivityProbe>& probe,
                     const std::function<void()>& step) {
  try {
    step();
  } catch (const DeviceError& error) {
    recording.heater = Unknown{error.what()};
    probe.reset();
  }
}

void note_overrun(Recording& recording, double spent_s) {
  const std::optional<double> budget_s = recording.settings.budget_s;
  if (!budget_s || spent_s <= *budget_s * 1.25) return;
  recording.notes.push_back(
      is_study(recording.job)
          ? formatted("Some groups took more than their share of the budget: each needs {} blocks.",
                      min_blocks)
          : formatted("The run took {}, over its budget: it needs {} blocks.",
                      format_si(spent_s, "s", 2), min_blocks));
}

void run_regimes(Session& session, const Plan& plan, const BuildHeater& build_heater) {
  Recording& recording = session.recording();
  const std::optional<double> budget_s = recording.settings.budget_s;
  const Device& device = session.device();

  // Graphs are built before the budget starts, and before the device is at its working clock.
  std::optional<SensitivityProbe> probe;
  std::optional<Interleaved> interleaved;
  std::optional<Unthrottled> unthrottled;
  std::optional<Sustained> sustained;
  const auto prepare_to_settle = [&] {
    sustained.emplace(session);
    if (!probe) return;
    try_sensitivity(recording, probe, [&] {
      const Known<Workload*> heater = build_heater();
      if (!heater) throw DeviceError(heater.reason());
      recording.heater = (*heater)->description().workload;
      probe->prepare_heater(**heater);
    });
  };
  if (plan.sustained) try_sensitivity(recording, probe, [&] { probe.emplace(session); });
  if (plan.interleaved) interleaved.emplace(session);
  const bool may_end_early = !budget_s || plan.shortcuts.budget_is_a_limit;
  if (plan.sustained && may_end_early && device.info().power_limit_w) {
    unthrottled.emplace(session);
  } else if (plan.sustained) {
    prepare_to_settle();
  }

  const double start_s = device.now_s();
  const auto spent_s = [&] { return device.now_s() - start_s; };
  if (probe) probe->run_rested();
  const bool is_below_limit = unthrottled && unthrottled->all_stay_below_the_limit();
  if (interleaved) {
    recording.regimes.front().ending =
        interleaved->run(interleaved_budget_s(plan, recording.settings), is_below_limit);
  }
  if (const std::optional<Ending> ending = is_below_limit ? unthrottled->run() : std::nullopt) {
    recording.regimes.back().ending = *ending;
    recording.settings.budget_s.reset();
    recording.heater = Unknown{"the clock stayed flat, so it was not needed; a budget measures it"};
    return;
  }
  if (unthrottled) prepare_to_settle();
  // The heater lowers the clock most once the controller has settled, but a budget ends on time.
  if (probe && budget_s) probe->run_heated();
  if (sustained) {
    recording.regimes.back().ending =
        sustained->run(budget_s ? std::optional(*budget_s - spent_s()) : std::nullopt);
  }
  if (probe && !budget_s) probe->run_heated();

  note_overrun(recording, spent_s());
}

void run_after_preflight(Session& session, Plan plan, const BuildHeater& build_heater) {
  Recording& recording = session.recording();
  const bool on_gpu = session.device().info().kind == DeviceKind::cuda;
  session.run_pilots(recording.regimes.front().regime);
  doubt_counted_bytes(session);
  const Shortcuts& shortcuts = plan.shortcuts;
  if (!shortcuts.lean)
    measure_dirty_shares(session, recording.regimes.front().regime, shortcuts.burst ? 4 : 8);
  if (shortcuts.burst || shortcuts.race) {
    const Ending ending =
        shortcuts.burst ? run_burst(session, *shortcuts.burst) : run_race(session);
    recording.regimes.front().ending = ending;
    return;
  }
  if (on_gpu) probe_overlap(session);
  give_up_sustained_if_need_be(session, plan);
  if (on_gpu && !recording.settings.calls)
    probe_cache_residence(session, recording.regimes.back().regime);
  if (plan.from_idle) {
    recording.regimes.front().ending = run_from_idle(session);
  } else {
    run_regimes(session, plan, build_heater);
  }
  trace_built_in_cases(session);
  reread_operands(session);
}

// Nearly every graph is captured before anything is measured, so starting again loses little.
void run_plan(Session& session, const Plan& plan, const BuildHeater& build_heater) {
  run_preflight(session, plan.shortcuts.lean);
  Recording& recording = session.recording();
  for (;;) {
    Recording after_preflight = recording;
    try {
      run_after_preflight(session, plan, build_heater);
      break;
    } catch (const LaunchChanged& change) {
      session.salvage();
      recording = std::move(after_preflight);
      if (change.note) recording.notes.push_back(*change.note);
      if (change.give_up_graphs) give_up_graphs(session);
    }
  }
  if (!plan.shortcuts.lean && !plan.shortcuts.burst) watch_for_other_work(session);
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
            const BuildHeater& build_heater, const Observer& observer, Recording& recording) {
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
  recording.heater = Unknown{plan.sustained ? "the run ended before it was measured"
                                            : "it is measured with the sustained regime, on a GPU"};

  Session session(device, workloads, recording, observer);
  device.start_telemetry();
  record_step(session, observer, [&] { run_plan(session, plan, build_heater); });
  if (!recording.stop || recording.stop->cause == Stop::Cause::interrupted) {
    record_step(session, observer, [&] { check_outputs_again(session); });
  }
  recording.telemetry = device.stop_telemetry();
}

}  // namespace perclock::internal
