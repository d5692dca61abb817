#include "bench/engine/preflight.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bench/engine/watch.hpp"
#include "bench/stats/interval.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

// Long enough to meet a thread that keeps the GPU busy.
constexpr double idle_watch_s = 5e-3;

Check run_check(Session& session, std::size_t index, int copy, std::function<void(int)> call) {
  try {
    const bool fixed_count = session.recording().settings.calls.has_value();
    return session.workload(index).check_calls(copy, {std::move(call), fixed_count});
  } catch (const DeviceError& error) {
    rethrow_for(session.recording().cases[index].name, error);
  }
}

// Why a capture must not even be tried, if it must not.
std::optional<std::string> bar_to_capture(const Recording& recording, const Case& each) {
  if (each.description.has_setup) return "it has a set-up";
  // If that thread waited for the GPU during a capture, it would fail.
  if (recording.other_work) return "another thread is using the GPU";
  if (each.trace && each.trace->on_default_stream) return "it launches on the default stream";
  if (each.trace && each.trace->host_transfers > 0) return "it copies to or from the host's memory";
  // A call that fills the driver's queue only seems to wait.
  const bool fills_the_queue = each.trace && operations_in(*each.trace) > most_gated_launches;
  if (each.eager && each.eager->waits && !fills_the_queue) return "it waits for the GPU";
  return std::nullopt;
}

std::optional<std::string> why_not_replayed(Session& session, std::size_t index,
                                            const std::optional<CallCost>& plain) {
  Case& each = session.recording().cases[index];
  if (escapes(each)) return "its work escapes its stream";
  if (auto bar = bar_to_capture(session.recording(), each)) return bar;
  std::optional<int> operations;
  if (each.trace || !each.description.user_code)
    operations = each.trace ? std::max(1, operations_in(*each.trace)) : 1;
  try {
    const int nodes = session.device().try_capture(session.workload(index), operations);
    if (plain && !outlasts_blocking(each)) check_replay(session, index, *plain, nodes);
    if (each.eager) {
      each.eager = EagerPass{
          .host_s = each.eager->host_s, .overrun_s = each.eager->overrun_s, .graph_nodes = nodes};
    }
  } catch (const NotReplayable& reason) {
    return reason.what();
  }
  return std::nullopt;
}

Launch plain_launch(const Case& each) {
  // Where no work is on the measured stream, stamps there would time only the host.
  if (saw_work(each) && each.trace->escaped == operations_in(*each.trace)) return Launch::traced;
  return escapes(each) || outlasts_blocking(each) ? Launch::direct : Launch::gated;
}

// `plain` is the cost of a gated call, if that is short.
void choose_launch(Session& session, std::size_t index, const std::optional<CallCost>& plain) {
  Recording& recording = session.recording();
  Case& each = recording.cases[index];
  each.launch = plain_launch(each);
  // A capture attempt makes a varying number of calls.
  const bool counts_calls = recording.settings.calls && each.description.user_code;
  if (recording.settings.launch.value_or(counts_calls ? Launch::gated : Launch::graph) !=
      Launch::graph) {
    return;
  }
  if (const auto reason = why_not_replayed(session, index, plain)) {
    if (recording.settings.launch) {
      recording.notes.push_back(
          formatted("{} cannot be replayed from a graph: {}.", in_quotes(each.name), *reason));
    }
    return;
  }
  each.launch = Launch::graph;
}

// Returns whether the case's calls are short, and take the host longer than the GPU.
bool preflight_on_gpu(Session& session, std::size_t index) {
  const Case& each = session.recording().cases[index];
  const std::optional<CallCost> plain =
      each.description.user_code ? watch_case(session, index) : std::nullopt;
  choose_launch(session, index, plain);
  return plain && is_queued(each.launch) && each.eager->host_s > plain->time_s;
}

void measure_stamp_costs(Session& session) {
  std::map<Launch, double> costs_s{{Launch::traced, 0}};
  for (Case& each : session.recording().cases) {
    if (!costs_s.contains(each.launch))
      costs_s[each.launch] = measure_stamp_cost_s(session.device(), each.launch);
    each.stamp_cost_s = costs_s[each.launch];
  }
}

void note_unpoisoned_checks(Recording& recording) {
  if (std::ranges::count(recording.cases, Checked::unpoisoned, outputs_checked) == 0) return;
  recording.notes.emplace_back(
      "A check has no outputs to poison, so it may pass on what an earlier call wrote. Name the "
      "arrays that it looks at as outputs.");
}

}  // namespace

void run_preflight(Session& session, bool lean) {
  Device& device = session.device();
  std::vector<Case>& cases = session.recording().cases;
  if (!lean) watch_for_other_work(session);
  std::vector<std::size_t> host_bound;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    session.observer().on_case(i);
    cases[i].eager = Unknown{"only the user's code on a GPU is watched"};
    cases[i].check +=
        run_check(session, i, 0, [&](int copy) { device.run_once(session.workload(i), copy); });
    cases[i].own_stream = session.workload(i).keeps_own_stream();
    if (device.info().kind == DeviceKind::cuda && lean) {
      watch_for_waits(session, i);
      cases[i].trace = Unknown{"an autotuner's candidates are not traced"};
      cases[i].launch = outlasts_blocking(cases[i]) ? Launch::direct : Launch::gated;
    } else if (device.info().kind == DeviceKind::cuda) {
      if (preflight_on_gpu(session, i)) host_bound.push_back(i);
    }
    if (cases[i].description.user_code) session.collect();  // it may have compiled for minutes
  }
  session.observer().on_case(std::nullopt);
  compare_host_times(session, host_bound);
  note_unpoisoned_checks(session.recording());
  // Kernels' own durations leave out the gaps between them, so if one case needs those, all do.
  if (std::ranges::count(cases, Launch::traced, &Case::launch) > 0) {
    for (Case& each : cases) {
      if (is_queued(each.launch)) each.launch = Launch::traced;
    }
  }
  // Gated launches leave longer gaps than a graph, so if one case needs them, all use them.
  if (std::ranges::count(cases, Launch::gated, &Case::launch) > 0) {
    give_up_graphs(session);
  } else {
    measure_stamp_costs(session);
  }
}

void give_up_graphs(Session& session) {
  for (Case& each : session.recording().cases) {
    if (each.launch == Launch::graph) each.launch = plain_launch(each);
  }
  measure_stamp_costs(session);
}

void watch_for_other_work(Session& session) {
  std::optional<OtherWork>& work = session.recording().other_work;
  if (!work) work = session.device().watch_idle(idle_watch_s);
  if (!work && session.is_crowded()) work.emplace();
}

void check_outputs_again(Session& session) {
  Device& device = session.device();
  Recording& recording = session.recording();
  for (std::size_t i = 0; i < session.case_count(); ++i) {
    Case& each = recording.cases[i];
    // After an interrupt nobody should wait for a long call, nor have their own code called again.
    if (recording.stop && (session.call_s(i) > longest_queue_s || each.description.user_code)) {
      continue;
    }
    if (each.check.elements == 0) continue;  // it has no check

    Check again = run_check(session, i, each.description.copies - 1, [&](int copy) {
      WindowPlan plan{.workload = &session.workload(i), .launch = each.launch, .first_copy = copy};
      EnqueueWindow window;
      try {
        window = device.prepare(plan);
      } catch (const NotReplayable&) {
        plan.launch = Launch::direct;
        window = device.prepare(plan);
      }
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

double measure_stamp_cost_s(Device& device, Launch launch) {
  // Each graph has a fixed cost of its own, which would be in every figure of the run.
  std::vector<EnqueueWindow> empty(32);
  for (EnqueueWindow& each : empty) each = device.prepare({.launch = launch, .calls = 0});
  const int windows = device.info().timer_step_s > 200e-9 ? 512 : 128;  // a coarse timer is noisier
  for (int i = 0; i < windows; ++i) empty[i % empty.size()]();

  std::vector<double> lengths_s;
  for (const Timing& timing : device.collect()) lengths_s.push_back(timing.elapsed_s);
  // A mean, because a timer's step can be as long as the cost; trimmed, because a window that was
  // pre-empted says nothing about stamps.
  return trimmed_mean(std::move(lengths_s));
}

}  // namespace perclock::internal
