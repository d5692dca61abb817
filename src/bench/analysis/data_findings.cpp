// Findings about what the cases read and wrote.

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/analysis/findings.hpp"
#include "bench/analysis/operand_differences.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

// Why these values are unlike any real workload's, if they are.
std::optional<std::string> degeneracy(const OperandRecord& operand) {
  const OperandContents& held = operand.contents;
  constexpr double nearly_all = 0.95;
  if (held.nan_share > 0)
    return held.nan_share < 1e-4 ? "some NaNs" : format_percent(held.nan_share) + " NaNs";
  if (held.zero_share == 1) return "only zeros";
  // Scales have few values by nature, and their padding can outnumber them.
  if (operand.generator && operand.name.ends_with(scales_suffix)) return std::nullopt;
  if (held.zero_share >= nearly_all) return format_percent(held.zero_share) + " zeros";
  if (held.denormal_share >= nearly_all) return format_percent(held.denormal_share) + " denormals";

  // The user's lengths, indices and masks have few values by nature, and so has a small buffer.
  const bool is_mask = operand.dtype == DType::uint8 && held.mean <= 1;
  const bool counts = is_integer(operand.dtype) && bytes_of(operand.dtype) > 1;
  if (!operand.generator && (is_mask || counts)) return std::nullopt;
  const int few = std::min(32, 1 << std::min(format_of(operand.dtype).bits / 2, 8));
  if (held.distinct_values > few || held.elements < 4 * static_cast<std::uint64_t>(few)) {
    return std::nullopt;
  }
  if (held.distinct_values == 1) return "one constant";
  return formatted("only {} distinct values", held.distinct_values);
}

// Collects remarks on a case's operands. Operands with the same remark are listed together.
class Remarks {
 public:
  void add(const OperandRecord& operand, const std::string& remark) {
    const auto same = std::ranges::find(groups_, remark, &Group::remark);
    (same == groups_.end() ? groups_.emplace_back(Group{remark, {}}) : *same)
        .operands.push_back(operand.name);
    evidence_[operand.name + ".zero_share"] = operand.contents.zero_share;
    evidence_[operand.name + ".nan_share"] = operand.contents.nan_share;
    evidence_[operand.name + ".bit_entropy"] = operand.contents.bit_entropy;
    evidence_[operand.name + ".distinct_values"] = operand.contents.distinct_values;
  }

  bool empty() const { return groups_.empty(); }
  const std::map<std::string, double>& evidence() const { return evidence_; }

  std::string text() const {
    std::vector<std::string> parts;
    for (const Group& group : groups_) {
      parts.push_back(formatted("{} (operand{} {})", group.remark,
                                group.operands.size() > 1 ? "s" : "", listed(group.operands)));
    }
    return joined(parts, "; ");
  }

 private:
  struct Group {
    std::string remark;
    std::vector<std::string> operands;
  };
  std::vector<Group> groups_;
  std::map<std::string, double> evidence_;
};

}  // namespace

Findings find_wrong_output(const Result& result) {
  Findings findings;
  for (const Case& each : result.recording.cases) {
    if (!each.check.first_wrong) continue;
    findings.push_back(
        {.code = FindingCode::wrong_output,
         .subject = each.name,
         .message =
             each.description.user_code
                 ? formatted("{} failed its check: {}.", in_quotes(each.name),
                             *each.check.first_wrong)
                 : formatted("{} got {} of {} checked elements wrong: {}.", in_quotes(each.name),
                             each.check.wrong, each.check.elements, *each.check.first_wrong),
         .advice = "The speed of a wrong result means nothing. Fix the output first.",
         .evidence = {{"wrong", each.check.wrong}, {"elements", each.check.elements}}});
  }
  return findings;
}

Findings find_outputs_differ(const Result& result) {
  const std::vector<Case>& cases = result.recording.cases;
  const auto held = [](const OperandRecord& operand) { return operand.contents.fingerprint; };
  Findings findings;
  for (const Case& each : cases) {
    if (!each.check.difference) continue;
    // On other operands, another result is no news.
    if (!std::ranges::equal(each.description.operands, cases[0].description.operands, {}, held,
                            held))
      continue;
    findings.push_back(
        {.code = FindingCode::outputs_differ,
         .subject = each.name,
         .message = formatted("{} returns other values: {}.", in_quotes(each.name),
                              *each.check.difference),
         .advice = "If they should agree, one is wrong. Pass inputs=, and perclock checks them."});
  }
  return findings;
}

Findings find_diagnostic(const Result& result) {
  Findings findings;
  for (const Case& each : result.recording.cases) {
    if (!each.description.diagnostic) continue;
    findings.push_back(
        {.code = FindingCode::diagnostic,
         .subject = each.name,
         .message = in_quotes(each.name) + " leaves out work on purpose, so its output is wrong.",
         .advice = "Read from it what that work costs, and never quote it as a speed."});
  }
  return findings;
}

Findings find_operands_differ(const Result& result) {
  const Job job = result.recording.job;
  if (job == Job::audit) return {};  // it varies them on purpose
  // So may a sweep, but not those that the user filled.
  const bool is_sweep = job == Job::sweep || job == Job::run;
  const std::vector<Case>& cases = result.recording.cases;
  Findings findings;
  for (std::size_t candidate = 1; candidate < cases.size(); ++candidate) {
    const std::vector<OperandRecord>& baseline = cases[0].description.operands;
    Remarks remarks;
    const std::vector<OperandRecord>& ours = cases[candidate].description.operands;
    for (std::size_t i = 0; i < ours.size(); ++i) {
      const OperandRecord* const theirs = counterpart(ours, i, baseline);
      if (theirs == nullptr || (is_sweep && ours[i].generator && theirs->generator)) continue;
      if (const auto remark = difference(ours[i], *theirs)) remarks.add(ours[i], *remark);
    }
    if (remarks.empty()) continue;
    findings.push_back(
        {.code = FindingCode::operands_differ,
         .subject = cases[candidate].name,
         .message =
             formatted("The operands of {} differ from those of {}: {}.",
                       in_quotes(cases[candidate].name), in_quotes(cases[0].name), remarks.text()),
         .advice =
             "Values change power, and so speed. To compare code, give both the same operands.",
         .evidence = remarks.evidence()});
  }
  return findings;
}

Findings find_degenerate_operands(const Result& result) {
  Findings findings;
  for (const Case& each : result.recording.cases) {
    Remarks remarks;
    std::uint64_t elements = 0;
    for (const OperandRecord& operand : each.description.operands)
      elements += operand.contents.elements;
    for (const OperandRecord& operand : each.description.operands) {
      // Inputs include a norm's weights and the like, too small to move the power.
      if (each.description.cloned && 100 * operand.contents.elements < elements) continue;
      if (const auto remark = degeneracy(operand)) remarks.add(operand, *remark);
    }
    if (remarks.empty()) continue;
    const bool generated = each.description.operands.front().generator.has_value();
    findings.push_back(
        {.code = FindingCode::degenerate_operands,
         .subject = each.name,
         .message = formatted("{} reads {}.", in_quotes(each.name), remarks.text()),
         .advice =
             generated
                 ? "Such values are a diagnostic, not a workload. Quote speeds from realistic ones."
                 : "That is how an uninitialised or zeroed tensor looks, and it draws less power "
                   "than real data. Fill it with realistic values.",
         .evidence = remarks.evidence()});
  }
  return findings;
}

}  // namespace perclock::internal
