#include "analysis/case_diff.hpp"

#include <cmath>

#include "analysis/comparison.hpp"
#include "analysis/operand_differences.hpp"
#include "analysis/telemetry.hpp"
#include "core/format.hpp"
#include "core/method.hpp"
#include "core/wording.hpp"

namespace perclock::internal {
namespace {

// How far separate runs of one code may lie apart, beyond their own intervals.
constexpr double cycle_spread = 0.003;
constexpr double one_card_spread = 0.01;
constexpr double any_clock_spread = 0.03;
constexpr double host_spread = 0.05;

const Recording& recording_of(const Row& row) { return row.result->recording; }
const DeviceInfo& device_of(const Row& row) { return recording_of(row).environment.device; }
bool is_on_gpu(const Row& row) { return device_of(row).kind == DeviceKind::cuda; }

bool has_one_chip(const DeviceInfo& a, const DeviceInfo& b) {
  return a.kind == b.kind && a.sm_count.optional() == b.sm_count.optional() &&
         a.compute_capability.optional() == b.compute_capability.optional();
}

// Why the two did not do the same work on the same kind of device.
std::optional<std::string> unlikeness(const Row& before, const Row& after) {
  const DeviceInfo& a = device_of(before);
  const DeviceInfo& b = device_of(after);
  if (a.name != b.name) return formatted("It ran on {}, and now on {}", a.name, b.name);
  if (!has_one_chip(a, b)) return "It ran on another number of SMs";
  if (before.measurement->cache != after.measurement->cache) {
    return formatted("Its cache was {}, and is now {}", name_of(before.measurement->cache),
                     name_of(after.measurement->cache));
  }
  const std::optional<double>& old_flops = before.its_case->description.flops;
  const std::optional<double>& new_flops = after.its_case->description.flops;
  if (old_flops && new_flops && std::abs(*old_flops - *new_flops) > 1e-9 * *old_flops)
    return formatted("A call had {}, and now has {}", format_si(*old_flops, "FLOP"),
                     format_si(*new_flops, "FLOP"));
  return std::nullopt;
}

// Why the clock may differ for reasons other than the code and its operands.
std::optional<std::string> why_clocks_may_differ(const Row& before, const Row& after) {
  const DeviceInfo& a = device_of(before);
  const DeviceInfo& b = device_of(after);
  if (!a.uuid || !b.uuid) return "the card is not known to be the same";
  if (*a.uuid != *b.uuid) return "it ran on another card";
  if (a.power_limit_w.optional() != b.power_limit_w.optional()) return "the power limit changed";
  if (recording_of(before).settings.expect_clock_hz != recording_of(after).settings.expect_clock_hz)
    return "the clock was locked otherwise";
  if (is_slowed_by_heat(recording_of(before)) || is_slowed_by_heat(recording_of(after)))
    return "heat or the board slowed the card in one run";
  if (after.measurement->regime != Regime::sustained) return "short runs do not settle the clock";
  return std::nullopt;
}

// As far as it is known, and it is known for one at least.
bool is_sm_bound(const Row& before, const Row& after) {
  bool is_known = false;
  for (const Row* const row : {&before, &after}) {
    const Known<Estimate>& sensitivity = row->measurement->clock_sensitivity;
    if (sensitivity && sensitivity->value <= sm_bound_sensitivity) return false;
    is_known |= static_cast<bool>(sensitivity);
  }
  return is_known;
}

// The runs are not paired, so their errors are independent of each other and of the spread.
Known<Estimate> unpaired_ratio(const Known<Estimate>& before, const Known<Estimate>& after,
                               double spread) {
  if (!before || !after) return Unknown{(before ? after : before).reason()};
  const double reach = has_interval(*before) && has_interval(*after)
                           ? std::hypot(relative_half_width(*before), relative_half_width(*after),
                                        std::log1p(spread))
                           : INFINITY;
  const double middle = std::log(before->value / after->value);
  return exp({middle, middle - reach, middle + reach});
}

Change change_of(Verdict verdict) {
  if (verdict == Verdict::same) return Change::same;
  if (!names_a_winner(verdict)) return Change::unresolved;
  return verdict == Verdict::faster ? Change::faster : Change::slower;
}

class Judge {
 public:
  Judge(const Row& before, const Row& after, const DiffRules& rules)
      : margin_(rules.margin),
        on_gpu_(is_on_gpu(before) && is_on_gpu(after)),
        other_clock_(on_gpu_ ? why_clocks_may_differ(before, after) : std::nullopt),
        other_operands_(
            first_operand_difference(after.its_case->description, before.its_case->description)),
        sm_bound_(on_gpu_ && has_one_chip(device_of(before), device_of(after)) &&
                  is_sm_bound(before, after)) {
    const Measurement& a = *before.measurement;
    const Measurement& b = *after.measurement;
    const double usual_on_gpu = other_clock_ ? any_clock_spread : one_card_spread;
    diff_ = {.regime = b.regime, .old_time_s = a.time_s, .new_time_s = b.time_s};
    diff_.speedup = unpaired_ratio(a.time_s, b.time_s,
                                   rules.spread.value_or(on_gpu_ ? usual_on_gpu : host_spread));
    diff_.cycle_speedup = Unknown{"the host's cycles leave out the time that a thread waits"};
    if (on_gpu_)
      diff_.cycle_speedup =
          unpaired_ratio(a.cycles, b.cycles, std::min(rules.spread.value_or(1), cycle_spread));
    diff_.clock_ratio = diff_.cycle_speedup.transform(
        [&](const Estimate& cycles) { return diff_.speedup->value / cycles.value; });
    if (!diff_.cycle_speedup) sm_bound_ = false;
  }

  CaseDiff decide() && {
    diff_.judged_by = basis();
    const Verdict verdict = basis() == Basis::cycles ? by_cycles() : by_time();
    diff_.change = change_of(verdict);
    diff_.fails = diff_.change == Change::slower;
    if (names_a_winner(verdict)) {
      diff_.cause = Cause::code;
    } else if (time_moved()) {
      diff_.cause = other_operands_ ? Cause::operands : Cause::clock;
    }
    diff_.explanation = explanation();
    return std::move(diff_);
  }

 private:
  Basis basis() const {
    return sm_bound_ && (other_clock_ || other_operands_) ? Basis::cycles : Basis::time;
  }

  bool is_past_margin(double ratio) const {
    return std::abs(std::log(ratio)) > std::log1p(margin_);
  }

  // An interval that allows for the spread is seldom within the margin. So this says `same` of a
  // figure that is itself within it.
  Verdict verdict_on(const Estimate& speedup) const {
    if (!has_interval(speedup)) return Verdict::unresolved;
    return is_past_margin(speedup.value) ? verdict_of(speedup, margin_) : Verdict::same;
  }

  Verdict by_cycles() const {
    return diff_.cycle_speedup ? verdict_on(*diff_.cycle_speedup) : Verdict::unresolved;
  }

  Verdict by_time() const {
    const Verdict verdict = verdict_on(*diff_.speedup);
    // Cycles are the more precise, and so can confirm a time that leans their way.
    const Verdict leaning = diff_.speedup->value > 1 ? Verdict::faster : Verdict::slower;
    if (verdict == Verdict::unresolved && sm_bound_ && by_cycles() == leaning) return leaning;
    // On one card, values that change the time and not the cycles have changed the clock.
    const bool operands_did_it =
        other_operands_ && !other_clock_ && diff_.cycle_speedup && by_cycles() == Verdict::same;
    return operands_did_it ? Verdict::same : verdict;
  }

  // Where cycles have cleared the code, any gap in time past the margin is the clock's.
  bool time_moved() const {
    return diff_.cycle_speedup && by_cycles() == Verdict::same && (sm_bound_ || other_operands_) &&
           is_past_margin(diff_.speedup->value);
  }

  std::string what_moved() const {
    const std::string time = "It is " + speed_gap(diff_.speedup->value);
    if (!diff_.cycle_speedup) return time + ".";
    return formatted("{}: it needs {} cycles, at a {} clock.", time,
                     ratio_gap(1 / diff_.cycle_speedup->value, "more", "fewer"),
                     ratio_gap(*diff_.clock_ratio, "higher", "lower"));
  }

  std::string explanation() const {
    std::vector<std::string> sentences;
    if (diff_.cause) sentences.push_back(what_moved());
    if (other_operands_)
      sentences.push_back(formatted("Its operands changed: {}.", *other_operands_));
    if (diff_.cause && other_clock_) {
      sentences.push_back(formatted("It is judged by {}, as {}{}.", name_of(basis()), *other_clock_,
                                    sm_bound_ ? "" : ", and it is not known to be SM-bound"));
    } else if (diff_.cause == Cause::code && by_cycles() == Verdict::same) {
      sentences.push_back(
          formatted("On one card and equal operands, that is code that draws {} power.",
                    diff_.speedup->value > 1 ? "less" : "more"));
    }
    return joined(sentences, " ");
  }

  double margin_;
  bool on_gpu_;
  std::optional<std::string> other_clock_;
  std::optional<std::string> other_operands_;
  bool sm_bound_;
  CaseDiff diff_;
};

}  // namespace

CaseDiff diff_case(const Row& before, const Row& after, const DiffRules& rules) {
  CaseDiff diff = Judge(before, after, rules).decide();
  const auto remark = [&](const std::string& sentence) {
    diff.explanation += (diff.explanation.empty() ? "" : " ") + sentence + ".";
  };
  if (const auto why = unlikeness(before, after)) {
    if (!rules.allows(Allowance::unlike)) {
      diff.change = Change::unlike;
      diff.fails = true;
      diff.cause = std::nullopt;
      diff.judged_by = std::nullopt;
      diff.explanation.clear();
    }
    remark(*why);
  }
  for (const auto& [row, run] : {std::pair(&before, "old"), {&after, "new"}}) {
    if (diff.cause && has_finding(*row->result, FindingCode::shared_device))
      remark(formatted("Another process used the GPU in the {} run", run));
  }
  return diff;
}

}  // namespace perclock::internal
