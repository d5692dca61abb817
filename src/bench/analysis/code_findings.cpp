// Findings about what a case's code does: where its work goes, and what the host adds.

#include <algorithm>
#include <optional>
#include <tuple>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/analysis/blocks.hpp"
#include "bench/analysis/comparison.hpp"
#include "bench/analysis/findings.hpp"
#include "bench/model/wording.hpp"

namespace perclock::internal {
namespace {

std::string seconds(double value) { return format_si(value, "s", 3); }

// Whether the host spends more on a call than launching explains, and enough to matter. Python
// takes tens of microseconds for a launch, so a tiny kernel alone is no finding.
bool has_host_overhead(const Case& each, double gpu_s) {
  constexpr double per_call_s = 100e-6;
  constexpr double per_launch_s = 50e-6;
  const double host_s = each.eager->host_s;
  const std::optional<int> launches =
      each.trace ? operations_in(*each.trace) : each.eager->graph_nodes;
  // A model's step often keeps the host about as busy as the GPU.
  if (!launches) return host_s > std::max(per_call_s + per_launch_s, 2 * gpu_s);
  // A slow host takes twice as long to launch, which is no fault while it about keeps up.
  const double launching_s = (per_call_s + per_launch_s * *launches) * (host_s > 2 * gpu_s ? 1 : 2);
  return host_s > std::max(launching_s, gpu_s / 10);
}

std::optional<Finding> host_in_the_call(const Result& result, std::size_t index) {
  const Case& each = result.recording.cases[index];
  if (!each.eager) return std::nullopt;
  const double host_s = each.eager->host_s;
  Finding finding{
      .code = FindingCode::host_bound, .subject = each.name, .evidence = {{"host_s", host_s}}};
  if (each.eager->waits) {
    finding.message =
        formatted("{} waits for the GPU inside each call, so its time includes the host's part.",
                  in_quotes(each.name));
    finding.advice =
        "Take synchronize(), .item() and copies to or from the host out of the call, or move them "
        "to its set-up.";
    return finding;
  }

  const Measurement& m = *find_measurement(result, index, result.recording.regimes.front().regime);
  if (!m.time_s) return std::nullopt;
  if (each.launch == Launch::direct && !escapes(each)) {
    finding.message = formatted("The host spends {} in a call of {}, and its time includes that.",
                                seconds(host_s), in_quotes(each.name));
  } else if (each.launch != Launch::direct && has_host_overhead(each, m.time_s->value)) {
    finding.message = formatted(
        "The host spends {} in a call of {}, and the GPU {}. The figures are the GPU's alone.",
        seconds(host_s), in_quotes(each.name), seconds(m.time_s->value));
  } else {
    return std::nullopt;
  }
  finding.advice = "Look for a sleep or other host work in the call: a real program pays for it.";
  finding.evidence["time_s"] = m.time_s->value;
  return finding;
}

std::optional<Finding> host_in_the_windows(const Recording& recording, const Measurement& m) {
  const std::string& name = recording.cases[m.case_index].name;
  const int late = late_windows(recording, m.case_index, m.regime);
  const std::vector<BlockMean> blocks = blocks_of(recording, m.case_index, m.regime);
  // A flush between two windows keeps the GPU busy too.
  const bool flushes = !blocks.empty() && blocks[0].windows[0].flushed;
  const double duty = m.regime == Regime::sustained && !flushes ? duty_of(blocks) : 1;
  if (late == 0 && duty >= least_sustained_duty) return std::nullopt;
  return Finding{
      .code = FindingCode::host_bound,
      .subject = name,
      .message = late > 0
                     ? formatted("The blocking kernel timed out in {} {} windows of {}, so their "
                                 "time may include waits for the host.",
                                 late, name_of(m.regime), in_quotes(name))
                     : formatted("{} kept the GPU busy for only {} of the time, so it may have "
                                 "held a higher clock than it can sustain.",
                                 in_quotes(name), format_percent(duty)),
      .advice = late > 0
                    ? "Some calls wait for the GPU, as .item() does, or the host was held up."
                    : "The host launches too slowly. Use graph replay, or make each call longer.",
      .evidence = {{"late_windows", late}, {"duty", duty}}};
}

// A candidate is reported for one regime only.
std::optional<Finding> host_in_the_ranking(const Result& result, std::size_t candidate) {
  const std::vector<Case>& cases = result.recording.cases;
  const auto c = std::ranges::find_if(result.comparisons, [&](const Comparison& each) {
    return each.candidate == candidate && host_reverses(each);
  });
  if (c == result.comparisons.end()) return std::nullopt;
  const Case& winner = cases[c->verdict == Verdict::faster ? candidate : 0];
  const Case& loser = cases[c->verdict == Verdict::faster ? 0 : candidate];
  return Finding{
      .code = FindingCode::host_bound,
      .subject = winner.name,
      .message = formatted("{} beats {} on the GPU, but loses in a plain loop: the host spends {} "
                           "in its call, against {}.",
                           in_quotes(winner.name), in_quotes(loser.name),
                           seconds(winner.eager->host_s), seconds(loser.eager->host_s)),
      .advice =
          "The verdict holds in a CUDA graph, or where other work keeps the GPU behind the host.",
      .evidence = {{"host_s", winner.eager->host_s}, {"loop_speedup", *c->loop_speedup}}};
}

bool same_launch(const Kernel& a, const Kernel& b) {
  return std::tie(a.name, a.grid, a.block, a.registers) ==
         std::tie(b.name, b.grid, b.block, b.registers);
}

std::string first_difference(const std::vector<Kernel>& ours, const std::vector<Kernel>& theirs) {
  const auto [a, b] = std::ranges::mismatch(ours, theirs, same_launch);
  if (a == ours.end() || b == theirs.end()) {
    return formatted("{} launches against {}", ours.size(), theirs.size());
  }
  return formatted("{} against {}", describe_launch(*a), describe_launch(*b));
}

}  // namespace

Findings find_no_work(const Result& result) {
  Findings findings;
  for (std::size_t i = 0; i < result.recording.cases.size(); ++i) {
    if (!does_no_work(result.recording, i)) continue;
    const Case& each = result.recording.cases[i];
    findings.push_back(
        {.code = FindingCode::no_work,
         .subject = each.name,
         .message = in_quotes(each.name) + " put no work on the measured stream when it was timed.",
         .advice =
             "Does it return a cached result, or use another stream or GPU? To time code that "
             "runs on the CPU, choose the host as the device.",
         .evidence = {{"host_s", each.eager->host_s}}});
  }
  return findings;
}

Findings find_escaped_stream(const Result& result) {
  Findings findings;
  for (const Case& each : result.recording.cases) {
    if (!escapes(each) || (each.own_stream && each.launch == Launch::traced)) continue;
    const bool traced = each.trace && each.trace->escaped > 0;
    const double escaped_s =
        traced ? each.trace->escaped_s : each.eager->escaped_s.value_or(each.eager->overrun_s);
    findings.push_back(
        {.code = FindingCode::escaped_stream,
         .subject = each.name,
         .message = formatted("{} ran {} of work on another stream, out of step with the measured "
                              "one. So it was timed by {}.",
                              in_quotes(each.name), seconds(escaped_s),
                              each.launch == Launch::traced
                                  ? "its kernels' own durations"
                                  : "waiting for the whole GPU, host time included"),
         .advice =
             "Make that stream wait for the measured one before the work, and the measured one "
             "for it afterwards. Or measure on that stream.",
         .evidence = {{"escaped_s", escaped_s}}});
  }
  return findings;
}

Findings find_host_bound(const Result& result) {
  Findings findings;
  for (std::size_t i = 0; i < result.recording.cases.size(); ++i) {
    if (const auto finding = host_in_the_call(result, i)) findings.push_back(*finding);
  }
  for (std::size_t i = 1; i < result.recording.cases.size(); ++i) {
    if (const auto finding = host_in_the_ranking(result, i)) findings.push_back(*finding);
  }
  for (const Measurement& m : result.measurements) {
    if (const auto finding = host_in_the_windows(result.recording, m)) findings.push_back(*finding);
  }
  return findings;
}

Findings find_calls_overlap(const Result& result) {
  Findings findings;
  for (const Measurement& m : result.measurements) {
    if (!m.overlapped_s || !m.time_s || m.regime != result.recording.regimes.back().regime)
      continue;
    const std::string& name = result.recording.cases[m.case_index].name;
    findings.push_back(
        {.code = FindingCode::calls_overlap,
         .subject = name,
         .message = formatted("Repeats of {} overlap, and one ends every {}. They were kept apart, "
                              "so its time of {} is a call's latency.",
                              in_quotes(name), seconds(*m.overlapped_s), seconds(m.time_s->value)),
         .advice = "Expect the overlapped rate only where no call needs the result of the one "
                   "before. To time a real chain, make the whole of it one call.",
         .evidence = {{"overlapped_s", *m.overlapped_s}, {"time_s", m.time_s->value}}});
  }
  return findings;
}

// A trace comes from another moment, with its own clock and cache, so only a wide gap counts.
Findings find_kernels_take_longer(const Result& result) {
  constexpr double tracing_cost_s = 3e-6;
  Findings findings;
  for (const Measurement& m : result.measurements) {
    const Case& each = result.recording.cases[m.case_index];
    if (m.regime != result.recording.regimes.back().regime) continue;
    if (!m.time_s || !m.kernel_s || is_invalid(result.recording, m.case_index)) continue;
    const Kernel longest = std::ranges::max(each.trace->kernels, {}, &Kernel::duration_s);
    if (longest.duration_s < 2 * m.time_s->value + tracing_cost_s) continue;
    findings.push_back(
        {.code = FindingCode::kernels_take_longer,
         .subject = each.name,
         .message = formatted("A call of {} was timed at {}, yet in a traced one {} alone took {}.",
                              in_quotes(each.name), seconds(m.time_s->value),
                              describe_launch(longest), seconds(longest.duration_s)),
         .advice = "Its calls do not all do the same work. If they change their inputs, restore "
                   "those in a set-up.",
         .evidence = {{"time_s", m.time_s->value}, {"kernel_s", longest.duration_s}}});
  }
  return findings;
}

Findings find_kernels_differ(const Result& result) {
  const std::vector<Case>& cases = result.recording.cases;
  Findings findings;
  for (const Case& ours : cases) {
    if (!ours.description.code_id || !ours.trace) continue;
    const Case& first = *std::ranges::find_if(cases, [&](const Case& each) {
      return each.trace && each.description.code_id == ours.description.code_id;
    });
    const std::vector<Kernel>& theirs = first.trace->kernels;
    if (std::ranges::equal(ours.trace->kernels, theirs, same_launch)) continue;
    findings.push_back(
        {.code = FindingCode::kernels_differ,
         .subject = ours.name,
         .message =
             formatted("{} and {} differ only in their operands, but ran different kernels: {}.",
                       in_quotes(ours.name), in_quotes(first.name),
                       first_difference(ours.trace->kernels, theirs)),
         .advice = "So a gap between them is not the values' doing alone. Check the operands' "
                   "alignment, and any choice that the code makes from their values.",
         .evidence = {{"launches", static_cast<double>(ours.trace->kernels.size())},
                      {"other_launches", static_cast<double>(theirs.size())}}});
  }
  return findings;
}

}  // namespace perclock::internal
