#include "tools/diff/case_diff.hpp"

#include <cmath>

#include "base/format.hpp"
#include "bench/analysis/comparison.hpp"
#include "bench/analysis/operand_differences.hpp"
#include "bench/model/method.hpp"
#include "bench/model/wording.hpp"

namespace perclock::internal {
namespace {

// How far separate runs of one code may lie apart, beyond their own intervals.
constexpr double cycle_spread = 0.003;
constexpr double one_card_spread = 0.01;
constexpr double any_clock_spread = 0.03;
constexpr double host_spread = 0.05;

// The largest slowdown that noise may hide in a case that passes, beyond the margin and the spread.
constexpr double most_hidden_slowdown = 0.10;

bool is_on_gpu(const TimedCase& x) { return x.device.kind == DeviceKind::cuda; }

bool has_one_chip(const DeviceInfo& a, const DeviceInfo& b) {
  return a.kind == b.kind && a.sm_count.optional() == b.sm_count.optional() &&
         a.compute_capability.optional() == b.compute_capability.optional();
}

// A user's bytes are a claim, which better code may lower.
std::optional<std::string> other_amount(const Description& a, const Description& b) {
  const auto change = [](double old, double now, const char* unit) {
    return formatted("A call had {}, and now has {}", format_si(old, unit), format_si(now, unit));
  };
  if (a.flops && b.flops && std::abs(*a.flops - *b.flops) > 1e-9 * *a.flops)
    return change(*a.flops, *b.flops, "FLOP");
  if (a.flops || b.flops || a.user_code || b.user_code || !a.bytes || !b.bytes ||
      *a.bytes == *b.bytes)
    return std::nullopt;
  return change(static_cast<double>(*a.bytes), static_cast<double>(*b.bytes), "B");
}

// Why the two did not time the same work, in the same way, on the same kind of device.
std::optional<std::string> unlikeness(const TimedCase& a, const TimedCase& b) {
  if (is_nvbenchs(a) != is_nvbenchs(b))
    return "perclock timed it in one run and nvbench in the other, and their methods differ";
  if (a.device.name != b.device.name)
    return formatted("It ran on {}, and now on {}", a.device.name, b.device.name);
  if (!has_one_chip(a.device, b.device)) return "It ran on another number of SMs";
  if (a.cache != b.cache)
    return formatted("Its cache was {}, and is now {}", name_of(a.cache), name_of(b.cache));
  if (a.includes_host != b.includes_host) {
    return formatted("Only in the {} run does its time include the host's part",
                     a.includes_host ? "old" : "new");
  }
  if (a.is_traced != b.is_traced) {
    return formatted("Only in the {} run is its time that of its kernels alone",
                     a.is_traced ? "old" : "new");
  }
  return other_amount(a.work, b.work);
}

// Why the clock may differ for reasons other than the code and its operands.
std::optional<std::string> why_clocks_may_differ(const TimedCase& a, const TimedCase& b) {
  if (!a.device.uuid || !b.device.uuid) return "the card is not known to be the same";
  if (*a.device.uuid != *b.device.uuid) return "it ran on another card";
  if (a.device.power_limit_w.optional() != b.device.power_limit_w.optional())
    return "the power limit changed";
  if (a.locked_clock_hz != b.locked_clock_hz) return "the clock was locked otherwise";
  if (a.slowed_by_heat != b.slowed_by_heat) return "heat or the board slowed the card in one run";
  if (std::get<Regime>(b.way) != Regime::sustained) return "short runs do not settle the clock";
  return std::nullopt;
}

// The lower of those that are known.
std::optional<Estimate> sensitivity_of(const TimedCase& a, const TimedCase& b) {
  if (a.clock_sensitivity && b.clock_sensitivity)
    return std::ranges::min(*a.clock_sensitivity, *b.clock_sensitivity, {}, &Estimate::value);
  return (a.clock_sensitivity ? a : b).clock_sensitivity.optional();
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

class CaseComparer {
 public:
  CaseComparer(const TimedCase& before, const TimedCase& after, const DiffRules& rules)
      : margin_(rules.margin),
        must_conclude_(!rules.allows(Allowance::inconclusive)),
        other_operands_(first_operand_difference(after.work, before.work)),
        sensitivity_(sensitivity_of(before, after)),
        diff_{.old_time_s = before.time_s, .new_time_s = after.time_s} {
    for (const TimedCase* const each : {&before, &after}) {
      if (const auto* const regime = std::get_if<Regime>(&each->way)) diff_.regime = *regime;
      if (const auto* const time = std::get_if<NvbenchTime>(&each->way)) diff_.nvbench_time = *time;
    }
    diff_.cycle_speedup = Unknown{"the host's cycles leave out the time that a thread waits"};
    if (is_on_gpu(before) && is_on_gpu(after)) {
      other_clock_ = why_clocks_may_differ(before, after);
      spread_ = other_clock_ ? any_clock_spread : one_card_spread;
      diff_.cycle_speedup = unpaired_ratio(before.cycles, after.cycles,
                                           std::min(rules.spread.value_or(1), cycle_spread));
    }
    spread_ = rules.spread.value_or(spread_);
    diff_.speedup = unpaired_ratio(before.time_s, after.time_s, spread_);
    diff_.clock_ratio = diff_.cycle_speedup.transform(
        [&](const Estimate& cycles) { return diff_.speedup->value / cycles.value; });
    if (before.nvbench_clock_hz > 0 && after.nvbench_clock_hz > 0)
      diff_.clock_ratio = after.nvbench_clock_hz.value_or(1) / before.nvbench_clock_hz.value_or(1);
    sm_bound_ = diff_.cycle_speedup && has_one_chip(before.device, after.device) && sensitivity_ &&
                sensitivity_->value > sm_bound_sensitivity;
  }

  CaseDiff decide() && {
    diff_.judged_by = basis();
    const Verdict verdict = basis() == Basis::cycles ? by_cycles() : by_time();
    diff_.change = change_of(verdict);
    diff_.fails = diff_.change == Change::slower;
    diff_.cause = cause_of(verdict);
    diff_.explanation = explanation(verdict);
    if (!names_a_winner(verdict) && may_hide_a_regression()) {
      diff_.change = Change::inconclusive;
      diff_.fails = must_conclude_;
      diff_.cause = std::nullopt;
      const Estimate& speedup = deciding_speedup(diff_);
      diff_.explanation =
          has_interval(speedup)
              ? formatted("The runs are too noisy: it may be anything from {} to {}.",
                          speed_gap(speedup.low), speed_gap(speedup.high))
              : "Its cycles have no interval.";
    }
    return std::move(diff_);
  }

 private:
  Basis basis() const {
    return sm_bound_ && (other_clock_ || other_operands_) ? Basis::cycles : Basis::time;
  }

  bool is_past_margin(double ratio, double spread = 0) const {
    return std::abs(std::log(ratio)) > std::log1p(margin_) + std::log1p(spread);
  }

  bool may_hide_a_regression() const {
    const auto is_too_wide = [&](const Estimate& speedup) {
      return !has_interval(speedup) ||
             1 / speedup.low - 1 > margin_ + spread_ + most_hidden_slowdown;
    };
    if (!is_too_wide(deciding_speedup(diff_))) return false;
    // A time that wanders while the cycles hold steady follows the clock. Where the clock is not
    // the code's doing, the cycles then show what the code did.
    const bool follows_the_clock =
        other_clock_ && diff_.cycle_speedup &&
        relative_half_width(*diff_.cycle_speedup) < relative_half_width(*diff_.speedup) / 4;
    return !follows_the_clock || is_too_wide(*diff_.cycle_speedup);
  }

  // An interval that allows for the spread is seldom within the margin. So this says `same` of a
  // figure that is itself within it.
  Verdict verdict_on(const Estimate& speedup) const {
    if (!has_interval(speedup)) return Verdict::unresolved;
    return is_past_margin(speedup.value) ? verdict_of(speedup, margin_) : Verdict::same;
  }

  // Work that waits for memory at all needs fewer cycles at a lower clock. This takes out as much
  // of that as the sensitivity's interval makes certain.
  Verdict by_cycles() const {
    if (!diff_.cycle_speedup) return Verdict::unresolved;
    const double waiting = sm_bound_ && sensitivity_ ? std::max(0.0, 1 - sensitivity_->high) : 0;
    const double factor = std::pow(*diff_.clock_ratio, waiting);
    const Estimate& cycles = *diff_.cycle_speedup;
    return verdict_on({cycles.value * factor, cycles.low * factor, cycles.high * factor});
  }

  Verdict by_time() const {
    const Verdict verdict = verdict_on(*diff_.speedup);
    // Cycles are the more precise, and so can confirm a time that leans their way. Whatever the
    // sensitivity, the code's own effect lies between the two.
    const Verdict leaning = diff_.speedup->value > 1 ? Verdict::faster : Verdict::slower;
    if (verdict == Verdict::unresolved && by_cycles() == leaning &&
        (sm_bound_ || is_past_margin(diff_.speedup->value, spread_)))
      return leaning;
    // On one card, operand values that change the time through the clock are no regression.
    if (other_operands_ && !other_clock_ && clock_moved_the_time() && by_cycles() != leaning)
      return by_cycles() == Verdict::same ? Verdict::same : Verdict::unresolved;
    return verdict;
  }

  // The time is past the margin, and the clock accounts for most of that.
  bool clock_moved_the_time() const {
    constexpr double most = 0.8;
    if (!diff_.cycle_speedup || !is_past_margin(diff_.speedup->value)) return false;
    const double weight = sensitivity_ ? sensitivity_->value : 1;
    return weight * std::log(*diff_.clock_ratio) / std::log(diff_.speedup->value) > most;
  }

  std::optional<Cause> cause_of(Verdict verdict) const {
    if (diff_.nvbench_time) return std::nullopt;
    const Cause not_the_code = other_operands_ ? Cause::operands : Cause::clock;
    if (names_a_winner(verdict)) {
      const bool cycles_clear_it = basis() == Basis::time && other_clock_ &&
                                   clock_moved_the_time() && by_cycles() != verdict;
      return cycles_clear_it ? not_the_code : Cause::code;
    }
    const bool is_cleared =
        by_cycles() == Verdict::same && is_past_margin(diff_.speedup->value) && sm_bound_;
    const bool may_be_other = other_operands_ || (sm_bound_ && other_clock_);
    if (is_cleared || (may_be_other && clock_moved_the_time())) return not_the_code;
    return std::nullopt;
  }

  std::string what_moved() const {
    const std::string gap = speed_gap(diff_.speedup->value);
    const std::string clock =
        diff_.clock_ratio
            ? formatted(", at a {} clock", ratio_gap(*diff_.clock_ratio, "higher", "lower"))
            : "";
    if (diff_.nvbench_time)
      return formatted("By nvbench's {} time it is {}{}.", name_of(*diff_.nvbench_time), gap,
                       clock);
    if (!diff_.cycle_speedup) return formatted("It is {}.", gap);
    return formatted("It is {}: it needs {} cycles{}.", gap,
                     ratio_gap(1 / diff_.cycle_speedup->value, "more", "fewer"), clock);
  }

  std::string explanation(Verdict verdict) const {
    std::vector<std::string> sentences;
    if (diff_.cause || names_a_winner(verdict)) sentences.push_back(what_moved());
    if (other_operands_)
      sentences.push_back(formatted("Its operands changed: {}.", *other_operands_));
    if (diff_.cause && other_clock_) {
      sentences.push_back(formatted("It is judged by {}, as {}{}.", name_of(basis()), *other_clock_,
                                    sm_bound_ ? "" : ", and it is not known to be SM-bound"));
    } else if (diff_.cause == Cause::code && !other_operands_ && by_cycles() == Verdict::same) {
      sentences.push_back(
          formatted("On one card and equal operands, that is code that draws {} power.",
                    diff_.speedup->value > 1 ? "less" : "more"));
    }
    return joined(sentences, " ");
  }

  double margin_;
  bool must_conclude_;
  double spread_ = host_spread;
  std::optional<std::string> other_clock_;
  std::optional<std::string> other_operands_;
  std::optional<Estimate> sensitivity_;
  bool sm_bound_ = false;
  CaseDiff diff_;
};

}  // namespace

CaseDiff diff_case(const TimedCase& before, const TimedCase& after, const DiffRules& rules) {
  CaseDiff diff = CaseComparer(before, after, rules).decide();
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
  if (before.slowed_by_heat && after.slowed_by_heat)
    remark("Heat or the board slowed the card in both runs, and perhaps not equally");
  for (const Finding& each : after.doubts) {
    if (std::ranges::count(before.doubts, each.code, &Finding::code) == 0)
      remark(formatted("Only the new run has the finding {}", name_of(each.code)));
  }
  if (before.shared_device) remark("Another process used the GPU in the old run");
  if (after.shared_device) remark("Another process used the GPU in the new run");
  return diff;
}

}  // namespace perclock::internal
