#include "engine/admission.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <string>

#include "core/cache_state.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "engine/calibration.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

// Poisons the outputs, calls `run` on each copy that has code of its own, and checks the last.
Check run_and_check(Workload& workload, const std::string& name, int last_copy,
                    const std::function<void(int)>& run) {
  try {
    workload.poison_outputs();
    const int calls = distinct_calls(workload.description());
    for (int copy = last_copy + 1 - calls; copy <= last_copy; ++copy) run(copy);
    return workload.check_outputs(last_copy);
  } catch (const DeviceError& error) {
    throw DeviceError(name + ": " + error.what());
  }
}

// A sleep or an escape is in every call, while the host can be held up in any. So the least count.
EagerPass watch_plain_calls(Device& device, Workload& workload) {
  EagerPass least{.host_s = INFINITY, .overrun_s = INFINITY};
  for (int i = 0; i < 3; ++i) {
    const CallTimes call = device.run_once(workload, i % workload.description().copies);
    least.host_s = std::min(least.host_s, call.host_s);
    least.overrun_s = std::min(least.overrun_s, call.overrun_s);
  }
  return least;
}

EagerPass watch(Device& device, Workload& workload) {
  constexpr double longest_gate_s = 1;
  EagerPass pass = watch_plain_calls(device, workload);
  const double timeout_s = 0.02 + 2 * pass.host_s;
  const EnqueueWindow window =
      device.prepare({.workload = &workload,
                      .launch = Launch::gated,
                      .gate_timeout_s = std::min(timeout_s, longest_gate_s)});
  // A host that has just waited for the GPU is several times slower than one that keeps launching.
  window();
  const double start_s = device.now_s();
  window();
  pass.host_s = std::min(pass.host_s, device.now_s() - start_s);
  // A call that waits for the GPU cannot return while a gate holds it, and so outlasts the gate.
  pass.waits =
      std::ranges::all_of(device.collect(), &Timing::gate_timed_out) && timeout_s <= longest_gate_s;
  return pass;
}

bool defeats_a_gate(const Case& each) {
  return each.eager && (each.eager->waits || each.eager->host_s > usual_gate_timeout_s / 2);
}

Known<Trace> trace_case(Session& session, std::size_t index) {
  const Recording& recording = session.recording();
  const Case& each = recording.cases[index];
  const Cache cache = cache_state(recording, each.description, recording.regimes.back().regime);
  return session.device().trace({.workload = &session.workload(index),
                                 .launch = defeats_a_gate(each) ? Launch::direct : Launch::gated,
                                 .flush = cache == Cache::cold});
}

bool may_try_capture(const Case& each, const Settings& settings) {
  if (settings.launch == Launch::gated || each.description.has_setup) return false;
  // These are sure to fail, and some code answers any CUDA error by ending the process. A call
  // that fills the driver's queue only seems to wait.
  if (each.trace && each.trace->on_default_stream) return false;
  const bool fills_the_queue = each.trace && operations_in(*each.trace) > most_gated_launches;
  if (!each.eager || fills_the_queue) return true;
  // How many calls an attempt makes depends on how it goes.
  if (settings.calls && !settings.launch) return false;
  return !each.eager->waits;
}

Launch best_launch(Session& session, std::size_t index) {
  Case& each = session.recording().cases[index];
  if (escapes(each)) return Launch::direct;
  const int operations = each.trace ? std::max(1, operations_in(*each.trace)) : 1;
  if (may_try_capture(each, session.recording().settings) &&
      session.device().can_capture(session.workload(index), operations)) {
    if (each.eager) each.eager = EagerPass{each.eager->host_s, each.eager->overrun_s, false};
    return Launch::graph;
  }
  return defeats_a_gate(each) ? Launch::direct : Launch::gated;
}

void admit_to_gpu(Session& session, std::size_t index) {
  Recording& recording = session.recording();
  Case& each = recording.cases[index];
  if (each.description.user_code) {
    each.eager = watch(session.device(), session.workload(index));
    each.trace = trace_case(session, index);
  }
  each.launch = best_launch(session, index);
  if (recording.settings.launch == Launch::graph && each.launch != Launch::graph) {
    recording.notes.push_back(in_quotes(each.name) + " cannot be replayed from a graph.");
  }
}

// A gate leaves longer gaps between calls than a graph, so if one case needs it, all take it.
void level_launches(std::vector<Case>& cases) {
  if (std::ranges::count(cases, Launch::gated, &Case::launch) == 0) return;
  for (Case& each : cases) {
    if (each.launch == Launch::graph) each.launch = Launch::gated;
  }
}

}  // namespace

void admit_cases(Session& session) {
  Device& device = session.device();
  std::vector<Case>& cases = session.recording().cases;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    Workload& workload = session.workload(i);
    session.observer().on_case(i);
    cases[i].eager = Unknown{"only the user's code on a GPU is watched"};
    cases[i].check +=
        run_and_check(workload, cases[i].name, distinct_calls(cases[i].description) - 1,
                      [&](int copy) { device.run_once(workload, copy); });
    if (device.info().kind == DeviceKind::cuda) admit_to_gpu(session, i);
    if (cases[i].description.user_code) session.collect();  // it may have compiled for minutes
  }
  session.observer().on_case(std::nullopt);
  level_launches(cases);

  std::map<Launch, double> stamp_costs_s;
  for (Case& each : cases) {
    if (!stamp_costs_s.contains(each.launch)) {
      stamp_costs_s[each.launch] = measure_stamp_cost_s(device, each.launch);
    }
    each.stamp_cost_s = stamp_costs_s[each.launch];
  }
}

void check_outputs_again(Session& session) {
  Device& device = session.device();
  Recording& recording = session.recording();
  for (std::size_t i = 0; i < session.case_count(); ++i) {
    Case& each = recording.cases[i];
    // After an interrupt nobody should wait for a long call, nor have their own code called again.
    if (recording.stop && (session.pace_s(i) > longest_queue_s || each.description.user_code)) {
      continue;
    }
    if (each.check.elements == 0) continue;  // it has no check

    Workload& workload = session.workload(i);
    Check again = run_and_check(workload, each.name, each.description.copies - 1, [&](int copy) {
      const EnqueueWindow window =
          device.prepare({.workload = &workload, .launch = each.launch, .first_copy = copy});
      window();
      device.collect();
    });
    if (again.first_wrong) again.first_wrong = "after a good first call, " + *again.first_wrong;
    each.check += again;
  }
}

void reread_operands(Session& session) {
  Recording& recording = session.recording();
  for (std::size_t i = 0; i < session.case_count(); ++i) {
    Case& each = recording.cases[i];
    std::vector<std::string> changed;
    for (std::size_t j = 0; const OperandContents& now : session.workload(i).reread_operands()) {
      OperandRecord& operand = each.description.operands.at(j++);
      if (operand.contents.fingerprint != now.fingerprint) changed.push_back(operand.name);
      operand.contents = now;
    }
    if (changed.empty()) continue;
    recording.notes.push_back(
        formatted("The operands of {} changed during the run ({}), and are described as they "
                  "ended. A set-up can restore them before each call.",
                  in_quotes(each.name), listed(changed)));
  }
}

void trace_built_in_cases(Session& session) {
  const bool on_gpu = session.device().info().kind == DeviceKind::cuda;
  for (std::size_t i = 0; i < session.case_count(); ++i) {
    Case& each = session.recording().cases[i];
    if (each.description.user_code && on_gpu) continue;
    try {
      each.trace = trace_case(session, i);
    } catch (const DeviceError& error) {
      each.trace = Unknown{error.what()};  // a flush buffer may not fit beside a large workload
    }
  }
}

}  // namespace perclock::internal
