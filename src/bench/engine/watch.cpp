#include "bench/engine/watch.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "bench/model/method.hpp"
#include "bench/model/recording.hpp"
#include "bench/stats/interval.hpp"

namespace perclock::internal {
namespace {

constexpr int tries = 4;

void take_least(CallCost& least, const Timing& timing) {
  least = {std::min(least.time_s, timing.elapsed_s),
           std::min(least.cycles, timing.cycles.value_or(INFINITY))};
}

CallCost least_cost(Device& device, const WindowPlan& plan) {
  const EnqueueWindow window = device.prepare(plan);
  for (int i = 0; i < tries; ++i) window();
  CallCost least{INFINITY, INFINITY};
  for (const Timing& timing : device.collect()) take_least(least, timing);
  return least;
}

// In both time and cycles, since a change of clock moves only one of them.
bool exceeds(const CallCost& larger, const CallCost& smaller, double factor, double slack_s) {
  const double clock_hz = larger.cycles / larger.time_s;
  return larger.time_s > factor * smaller.time_s + slack_s &&
         larger.cycles > factor * smaller.cycles + slack_s * clock_hz;
}

// A sleep or escaped work shows in every call, and host noise only in some. So take the minimum.
EagerPass watch_plain_calls(Device& device, Workload& workload) {
  EagerPass least{.host_s = INFINITY, .overrun_s = INFINITY};
  for (int i = 0; i < 3; ++i) {
    const CallTimes call = device.run_once(workload, i % workload.description().copies);
    least.host_s = std::min(least.host_s, call.host_s);
    least.overrun_s = std::min(least.overrun_s, call.overrun_s);
  }
  return least;
}

// A call that waits for the GPU cannot return behind a blocking kernel, which then times out.
// Returns the shorter window's length.
double watch_while_blocked(Device& device, Workload& workload, EagerPass& pass) {
  constexpr double longest_blocking_s = 1;
  const double timeout_s = short_blocking_timeout_s(pass.host_s);
  const EnqueueWindow window =
      device.prepare({.workload = &workload,
                      .launch = Launch::gated,
                      .blocking_timeout_s = std::min(timeout_s, longest_blocking_s)});
  window();
  window();
  const std::vector<Timing> timings = device.collect();
  pass.waits =
      std::ranges::all_of(timings, &Timing::gate_timed_out) && timeout_s <= longest_blocking_s;
  pass.host_s = std::min(pass.host_s, timings[1].host_s.value_or(INFINITY));
  return std::min(timings[0].elapsed_s, timings[1].elapsed_s);
}

// Calls in a row give the host's time in a loop: a host that has just waited is several times
// slower. If no trace saw the work, every second window spans the whole device. A side stream that
// fills the GPU holds up the measured one, so the host alone cannot see it overrun.
CallCost watch_in_a_row(Session& session, std::size_t index) {
  constexpr double least_escape_s = 4e-6;
  Device& device = session.device();
  Case& each = session.recording().cases[index];
  EagerPass pass = *each.eager;
  const bool is_gated = !outlasts_blocking(each);
  const bool needs_device = is_gated && !saw_work(each) && !session.recording().other_work;
  const WindowPlan on_stream{.workload = &session.workload(index),
                             .launch = is_gated ? Launch::gated : Launch::direct,
                             .blocking_timeout_s = short_blocking_timeout_s(pass.host_s)};
  WindowPlan on_device = on_stream;
  if (needs_device) on_device.timed = Timed::device;

  const auto is_on_device = [](int turn) { return turn % 4 == 1 || turn % 4 == 2; };
  for (int turn = 0; turn < 2 * tries; ++turn) {
    device.prepare(is_on_device(turn) ? on_device : on_stream)();
  }
  CallCost stream_cost{INFINITY, INFINITY};
  CallCost device_cost = stream_cost;
  for (int turn = 0; const Timing& timing : device.collect()) {
    take_least(is_on_device(turn++) ? device_cost : stream_cost, timing);
    pass.host_s = std::min(pass.host_s, timing.host_s.value_or(INFINITY));
  }
  if (needs_device) {
    const double fence_s =
        least_cost(device, {.launch = Launch::gated, .calls = 0, .timed = Timed::device}).time_s;
    if (exceeds(device_cost, stream_cost, 1.05, fence_s + least_escape_s))
      pass.escaped_s = device_cost.time_s - stream_cost.time_s - fence_s;
  }
  each.eager = pass;
  return stream_cost;
}

}  // namespace

double watch_for_waits(Session& session, std::size_t index) {
  EagerPass pass = watch_plain_calls(session.device(), session.workload(index));
  const double call_s = watch_while_blocked(session.device(), session.workload(index), pass);
  session.recording().cases[index].eager = pass;
  return std::max(call_s, pass.host_s);
}

std::optional<CallCost> watch_case(Session& session, std::size_t index) {
  Recording& recording = session.recording();
  Case& each = recording.cases[index];
  const bool is_short = watch_for_waits(session, index) < longest_shared_call_s;
  each.trace = trace_case(session, index);
  if (!recording.settings.calls && (!is_short || outlasts_blocking(each))) return std::nullopt;
  return watch_in_a_row(session, index);
}

void compare_host_times(Session& session, std::vector<std::size_t> watched) {
  std::vector<Case>& cases = session.recording().cases;
  if (watched.empty() || session.recording().settings.calls) return;
  const auto host_s = [&](std::size_t index) { return cases[index].eager->host_s; };
  const auto [quickest, slowest] = std::ranges::minmax(watched, {}, host_s);
  if (host_s(slowest) <= clear_host_gap * host_s(quickest)) return;

  Device& device = session.device();
  std::vector<std::size_t> turns;
  for (int round = 0; round < 2 * tries; ++round, std::ranges::reverse(watched))
    turns.insert(turns.end(), watched.begin(), watched.end());
  for (const std::size_t index : turns) {
    device.prepare({.workload = &session.workload(index),
                    .launch = Launch::gated,
                    .blocking_timeout_s = short_blocking_timeout_s(host_s(index))})();
  }
  std::map<std::size_t, std::vector<double>> taken_s;
  for (std::size_t turn = 0; const Timing& timing : device.collect()) {
    const std::size_t index = turns[turn++];
    taken_s[index].push_back(timing.host_s.value_or(host_s(index)));
  }
  for (const auto& [index, seconds] : taken_s) {
    EagerPass pass = *cases[index].eager;
    pass.host_s = median(seconds);
    cases[index].eager = pass;
  }
}

Known<Trace> trace_case(Session& session, std::size_t index) {
  const Recording& recording = session.recording();
  const Case& each = recording.cases[index];
  const Cache cache = cache_state(recording, each.description, recording.regimes.back().regime);
  Known<Trace> trace =
      session.device().trace({.workload = &session.workload(index),
                              .launch = outlasts_blocking(each) ? Launch::direct : Launch::gated,
                              .flush = cache == Cache::cold});
  if (recording.other_work) return Unknown{"another thread's work would pass for the case's"};
  return trace;
}

bool outlasts_blocking(const Case& each) {
  return each.eager && (each.eager->waits || each.eager->host_s > usual_blocking_timeout_s / 2);
}

void check_replay(Session& session, std::size_t index, const CallCost& plain, int nodes) {
  constexpr double factor = 1.25;
  constexpr double widest_gap_s = 4e-6;  // that a stream leaves between two operations
  const CallCost replayed =
      least_cost(session.device(), {.workload = &session.workload(index), .launch = Launch::graph});
  const double slack_s = (nodes + 1) * widest_gap_s;
  if (exceeds(plain, replayed, factor, slack_s) || exceeds(replayed, plain, factor, slack_s))
    throw NotReplayable("a replay does not take as long as a plain call");
}

}  // namespace perclock::internal
