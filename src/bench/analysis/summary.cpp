#include "bench/analysis/summary.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/analysis/comparison.hpp"
#include "bench/model/method.hpp"
#include "bench/model/result.hpp"
#include "bench/model/wording.hpp"

namespace perclock::internal {
namespace {

using Sentences = std::vector<std::string>;

bool gets(const Result& result, std::size_t case_index, FindingCode code) {
  return std::ranges::any_of(result.findings, [&](const Finding& finding) {
    return finding.code == code && finding.subject == result.recording.cases[case_index].name;
  });
}

bool is_direct_on_gpu(const Recording& recording, std::size_t case_index) {
  return recording.environment.device.kind == DeviceKind::cuda &&
         recording.cases[case_index].launch == Launch::direct;
}

std::string name_in_quotes(const Result& result, std::size_t case_index) {
  return in_quotes(result.recording.cases[case_index].name);
}

std::string verdict_sentence(const Result& result, const Comparison& c) {
  const std::string candidate = name_in_quotes(result, c.candidate);
  const std::string baseline = name_in_quotes(result, 0);
  const std::string gap = speed_gap(c.speedup->value);
  const std::string interval = gap_interval(*c.speedup);
  switch (c.verdict) {
    case Verdict::faster:
    case Verdict::slower:
      return formatted("{} is {} than {} {} ({}).", candidate, gap, baseline, when(c.regime),
                       interval);
    case Verdict::same:
      return formatted("{} is as fast as {} {}, within {} ({}; {}).", candidate, baseline,
                       when(c.regime), the_margin(result.recording.settings.margin), gap, interval);
    case Verdict::invalid: {
      const auto either_gets = [&](FindingCode code) {
        return gets(result, 0, code) || gets(result, c.candidate, code);
      };
      const bool no_work = either_gets(FindingCode::no_work);
      if (no_work || either_gets(FindingCode::wrong_output)) {
        return formatted("{} and {} cannot be compared: {}.", candidate, baseline,
                         no_work ? "one did no work" : "an output is wrong");
      }
      return formatted(
          "No verdict, as a diagnostic leaves out work: {} measured {} than {} {} ({}).", candidate,
          gap, baseline, when(c.regime), interval);
    }
    case Verdict::unresolved: break;
  }
  if (is_direct_on_gpu(result.recording, 0) != is_direct_on_gpu(result.recording, c.candidate)) {
    return formatted("No winner: only the time of {} includes the host's part.",
                     is_direct_on_gpu(result.recording, 0) ? baseline : candidate);
  }
  if (result.recording.settings.calls.value_or(2 * min_blocks) < 2 * min_blocks) {
    return formatted("Unresolved, as a verdict takes {} calls: {} measured {} than {}.",
                     2 * min_blocks, candidate, gap, baseline);
  }
  if (c.sharing != ClockSharing::shared) {
    return formatted("No winner by time: {} and {} did not share a clock {}.", candidate, baseline,
                     when(c.regime));
  }
  const char* advice = result.recording.settings.calls
                           ? " More calls or a larger margin may decide it."
                           : " A larger budget or margin may decide it.";
  if (result.recording.stop || has_finding(result, FindingCode::host_bound)) advice = "";
  return formatted("Unresolved at {}: {} measured {} than {} {} ({}).{}",
                   the_margin(result.recording.settings.margin), candidate, gap, baseline,
                   when(c.regime), interval, advice);
}

std::string reversal_sentence(const Result& result, const Comparison& c) {
  return formatted("Host time reverses the verdict on {}: in a plain loop it is about {} than {}.",
                   name_in_quotes(result, c.candidate), speed_gap(*c.loop_speedup),
                   name_in_quotes(result, 0));
}

void add_split(const Result& result, const Comparison& c, Sentences& sentences) {
  if (!c.cycle_speedup || is_invalid(result.recording, c)) return;
  // At a flat clock the cycles only repeat the time.
  if (result.recording.unthrottled && !names_a_winner(verdict_of(*c.clock_ratio, 0.01))) return;
  sentences.push_back(formatted("It needs {} cycles, and holds a {} clock.",
                                ratio_gap(1 / c.cycle_speedup->value, "more", "fewer"),
                                ratio_gap(c.clock_ratio->value, "higher", "lower")));
}

bool read_separate_buffers(const Description& a, const Description& b) {
  // A script makes its own for each case, whether or not it names them.
  if (a.workload.starts_with("py,") || b.workload.starts_with("py,")) return true;
  const auto buffer = [](const OperandRecord& operand) {
    return std::tie(operand.contents.fingerprint, operand.address);
  };
  return !a.operands.empty() && !b.operands.empty() &&
         !std::ranges::equal(a.operands, b.operands, {}, buffer, buffer);
}

void add_placement_caveat(const Result& result, const Comparison& c, Sentences& sentences) {
  const std::vector<Case>& cases = result.recording.cases;
  const std::optional<std::string> caveat = placement_caveat(result, cases[0], cases[c.candidate]);
  if (caveat && names_a_winner(c.verdict)) sentences.push_back(*caveat);
}

std::vector<const Comparison*> comparisons_in(const Result& result, Regime regime) {
  std::vector<const Comparison*> found;
  for (const Comparison& c : result.comparisons) {
    if (c.regime == regime) found.push_back(&c);
  }
  return found;
}

// The candidate with the most to show: the fastest clear winner, else the slowest clear loser.
const Comparison* most_notable(const std::vector<const Comparison*>& comparisons) {
  const auto notability = [](const Comparison* c) {
    return std::tuple(c->verdict == Verdict::faster, c->verdict == Verdict::slower,
                      std::abs(std::log(c->speedup->value)));
  };
  const Comparison* const best = std::ranges::max(comparisons, {}, notability);
  return names_a_winner(best->verdict) ? best : nullptr;
}

std::string verdict_counts(const Result& result, const std::vector<const Comparison*>& all) {
  std::vector<std::string> counts;
  for (const Verdict verdict :
       {Verdict::faster, Verdict::slower, Verdict::same, Verdict::unresolved, Verdict::invalid}) {
    const auto count = std::ranges::count(all, verdict, &Comparison::verdict);
    if (count == 0) continue;
    counts.push_back(how_many_are(count, name_of(verdict)));
  }
  return formatted("Of {} candidates against {} {}, {}, at {}.", all.size(),
                   name_in_quotes(result, 0), when(all.front()->regime), listed(counts),
                   the_margin(result.recording.settings.margin));
}

// An amount that the user did not give is unknown, not different.
bool amounts_differ(const Description& a, const Description& b) {
  if (a.flops && b.flops) return a.flops != b.flops;
  if (a.flops || b.flops) return !a.user_code && !b.user_code;
  return a.bytes && b.bytes && a.bytes != b.bytes;
}

void summarise_compare(const Result& result, Regime regime, Sentences& sentences) {
  const std::vector<const Comparison*> all = comparisons_in(result, regime);
  const auto is_diagnostic = [&](const Comparison* c) {
    return gets(result, c->candidate, FindingCode::diagnostic);
  };
  if (all.size() > 1 && std::ranges::all_of(all, is_diagnostic)) {
    sentences.push_back(
        formatted("All {} candidates are diagnostics: what each gains over {} is the cost of the "
                  "work that it leaves out.",
                  all.size(), name_in_quotes(result, 0)));
  } else if (all.size() > 1) {
    sentences.push_back(verdict_counts(result, all));
  }
  const Comparison* const shown = all.size() == 1 ? all.front() : most_notable(all);
  if (shown == nullptr) return;
  sentences.push_back(verdict_sentence(result, *shown));
  if (host_reverses(*shown)) {
    sentences.back().pop_back();
    sentences.back() +=
        formatted(" on the GPU, but host time reverses that: in a plain loop it is about {}.",
                  speed_gap(*shown->loop_speedup));
  }
  for (const Comparison* const c : all) {
    if (c != shown && host_reverses(*c)) sentences.push_back(reversal_sentence(result, *c));
  }
  add_split(result, *shown, sentences);
  add_placement_caveat(result, *shown, sentences);
  const Description& ours = result.recording.cases[shown->candidate].description;
  const Description& theirs = result.recording.cases[0].description;
  if (amounts_differ(ours, theirs)) {
    sentences.emplace_back(
        "They do different amounts of work, and this compares one call of each.");
  }

  const Comparison* const other = find_comparison(result, shown->candidate, Regime::interleaved);
  if (other != nullptr && other != shown && other->verdict != shown->verdict &&
      other->verdict != Verdict::unresolved) {
    sentences.push_back(verdict_sentence(result, *other));
  }
}

void add_cycles(const Measurement& m, Sentences& sentences) {
  if (!m.cycles) return;
  const std::string efficiency = m.efficiency ? formatted(", which is {} of the peak per cycle",
                                                          format_percent(m.efficiency->value))
                                              : "";
  sentences.push_back(formatted("A call needs {} at {}{}.", format_si(m.cycles->value, "cycles"),
                                format_mhz(m.clock_hz->value), efficiency));
}

void summarise_measure(const Result& result, Regime regime, Sentences& sentences) {
  const Measurement& m = *find_measurement(result, 0, regime);
  if (result.recording.cases[0].check.wrong > 0) {
    sentences.push_back(name_in_quotes(result, 0) + " gave a wrong output, so its speed is void.");
    return;
  }
  if (gets(result, 0, FindingCode::no_work)) {
    sentences.push_back(name_in_quotes(result, 0) +
                        " did no work on the GPU, so its speed is void.");
    return;
  }
  if (gets(result, 0, FindingCode::diagnostic))
    sentences.emplace_back("This is a diagnostic, which leaves out work.");
  const std::string throughput = format_throughput(m);
  const std::string interval = has_interval(*m.time_s)
                                   ? formatted(" (95%: {} to {})", format_si(m.time_s->low, "s"),
                                               format_si(m.time_s->high, "s"))
                                   : "";
  sentences.push_back(formatted("{} takes {} a call{}{}{}.", name_in_quotes(result, 0),
                                format_si(m.time_s->value, "s"),
                                regime != Regime::interleaved ? " " + when(regime) : "", interval,
                                throughput.empty() ? "" : ": " + throughput));
  if (m.overlapped_s) {
    sentences.push_back(formatted("That is its latency. Left to overlap, a call ends every {}.",
                                  format_si(*m.overlapped_s, "s", 3)));
  }
  add_cycles(m, sentences);
  if (m.cycles_per_unit) {
    sentences.push_back(
        formatted("A unit of its work takes {:.4g} SM cycles{}.", m.cycles_per_unit->value,
                  m.dram_floor_per_unit
                      ? formatted(", and DRAM sets a floor of {:.4g}", *m.dram_floor_per_unit)
                      : ""));
  }
  if (!m.clock_sensitivity) return;
  const double sensitivity = m.clock_sensitivity->value;
  const char* bound = "the clock decides part of its speed";
  if (sensitivity > sm_bound_sensitivity)
    bound = "its speed follows the clock, so compare it by cycles";
  if (sensitivity < 0.4) bound = "memory bounds it, so compare it by time, not by cycles";
  sentences.push_back(formatted("Its clock sensitivity is {:.2f}: {}.", sensitivity, bound));
}

std::string format_speed(const Measurement& m) {
  const std::string throughput = format_throughput(m);
  return throughput.empty() ? format_si(m.time_s->value, "s") + " a call" : throughput;
}

void summarise_audit(const Result& result, Regime regime, Sentences& sentences) {
  const Recording& recording = result.recording;
  if (has_finding(result, FindingCode::wrong_output)) {
    sentences.emplace_back("The audit failed: an output is wrong.");
    return;
  }
  const Measurement& base = *find_measurement(result, 0, regime);
  const Description& work = recording.cases[0].description;
  sentences.push_back(formatted(
      "{}{} {} {} on this {} with {} operands.",
      recording.environment.device.kind == DeviceKind::host ? "On the CPU, one thread of " : "",
      recording.environment.device.name, regime == Regime::sustained ? "sustains" : "delivers",
      format_speed(base),
      work.arithmetic && !work.user_code ? uppercase(name_of(work.arithmetic->dtype)) + " GEMM"
                                         : "workload",
      name_in_quotes(result, 0)));
  add_cycles(base, sentences);

  const std::vector<const Comparison*> all = comparisons_in(result, regime);
  const Comparison* const c = most_notable(all);
  if (c == nullptr) {
    const bool same = std::ranges::all_of(
        all, [](const Comparison* each) { return each->verdict == Verdict::same; });
    sentences.emplace_back(same ? "Operand values make no difference to it."
                                : "This run shows no clear effect of operand values.");
    return;
  }
  const std::string& name = recording.cases[c->candidate].name;
  sentences.push_back(formatted("With {} operands it shows {}, which is {} ({}).", in_quotes(name),
                                format_speed(*find_measurement(result, c->candidate, regime)),
                                speed_gap(c->speedup->value), gap_interval(*c->speedup)));
  if (!gets(result, c->candidate, FindingCode::clock_explains_gap)) {
    add_split(result, *c, sentences);
    add_placement_caveat(result, *c, sentences);
    return;
  }
  sentences.push_back(formatted(
      "The clock is the cause: the cycles differ by {}, but those operands hold a {} clock.",
      format_percent(std::abs(c->cycle_speedup->value - 1)),
      ratio_gap(c->clock_ratio->value, "higher", "lower")));
}

}  // namespace

std::string format_throughput(const Measurement& measurement) {
  if (measurement.flops_per_s) return format_si(measurement.flops_per_s->value, "FLOPS");
  return measurement.bytes_per_s ? format_si(measurement.bytes_per_s->value, "B/s") : "";
}

std::string gap_interval(const Estimate& speedup) {
  if (!has_interval(speedup)) return "no interval from one block";
  const Estimate gap = speedup.value >= 1 ? speedup : 1 / speedup;
  if (gap.low < 1)
    return formatted("95%: {} to {}", speed_gap(speedup.low), speed_gap(speedup.high));
  if (gap.value >= large_gap) {
    return formatted("95%: {} to {}", format_factor(gap.low), format_factor(gap.high));
  }
  const int decimals = gap.high - gap.low < 0.004 || gap.value < 1.01 ? 2 : 1;
  return formatted("95%: {:.{}f} to {:.{}f}", (gap.low - 1) * 100, decimals, (gap.high - 1) * 100,
                   decimals);
}

std::optional<std::string> placement_caveat(const Result& result, const Case& a, const Case& b) {
  if (result.recording.environment.device.kind != DeviceKind::host ||
      !read_separate_buffers(a.description, b.description))
    return std::nullopt;
  return "They read separate buffers. On a CPU, where a buffer lies can move a memory-bound case "
         "by tens of percent, and no interval covers that.";
}

std::optional<std::string> differing_outputs(const std::vector<Finding>& findings) {
  std::vector<std::string> names;
  for (const Finding& each : findings) {
    const std::string name = in_quotes(each.subject);
    if (each.code == FindingCode::outputs_differ && std::ranges::count(names, name) == 0)
      names.push_back(name);
  }
  if (names.empty()) return std::nullopt;
  return formatted("The outputs differ: {} {} not return what the first case does.",
                   names.size() > 3 ? counted(names.size(), "case") : listed(names),
                   names.size() == 1 ? "does" : "do");
}

Sentences describe_run(const Result& result) {
  const std::optional<Regime> regime = deciding_regime(result);
  Sentences sentences;
  if (!regime) return sentences;
  if (const auto differing = differing_outputs(result.findings)) sentences.push_back(*differing);
  if (result.recording.job == Job::audit) {
    summarise_audit(result, *regime, sentences);
  } else if (result.recording.cases.size() == 1) {
    summarise_measure(result, *regime, sentences);
  } else {
    summarise_compare(result, *regime, sentences);
  }
  return sentences;
}

Sentences summarise(const Result& result) {
  Sentences sentences = describe_run(result);
  if (const std::optional<Stop>& stop = result.recording.stop) {
    sentences.insert(
        sentences.begin(),
        formatted("Incomplete: the run {}{}.",
                  stop->cause == Stop::Cause::interrupted ? "was interrupted" : "failed",
                  sentences.empty() ? " before it had an answer" : ""));
  }
  return sentences;
}

}  // namespace perclock::internal
