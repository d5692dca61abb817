#include "bench/report/sections.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "base/format.hpp"
#include "bench/analysis/study_summary.hpp"
#include "bench/model/study_rows.hpp"
#include "bench/model/wording.hpp"

namespace perclock::internal {
namespace {

constexpr std::size_t brief_entries = 8;

// Findings of one code. Those with the same advice give it once.
void add_finding_group(Page& page, std::span<const Finding> all, Length length) {
  page.prose(std::string(name_of(all[0].code)), 2);
  const auto shown =
      all.first(length == Length::brief ? std::min(brief_entries, all.size()) : all.size());
  for (std::size_t i = 0; i < shown.size(); ++i) {
    page.prose(shown[i].message, 4);
    const bool last = i + 1 == shown.size();
    if (last && shown.size() < all.size())
      page.prose(formatted("And {} more.", all.size() - shown.size()), 4);
    if (last || shown[i + 1].advice != shown[i].advice) page.prose(shown[i].advice, 4);
  }
}

void add_finding_groups(Page& page, const std::vector<Finding>& findings, Length length) {
  if (findings.empty()) return;
  page.heading("Findings");
  for (auto first = findings.begin(); first != findings.end();) {
    const auto end = std::find_if(first, findings.end(),
                                  [&](const Finding& each) { return each.code != first->code; });
    add_finding_group(page, {first, end}, length);
    first = end;
  }
}

// Both regimes give one answer, to within a tenth of the gap.
bool is_a_small_disagreement(const Finding& finding) {
  if (finding.code != FindingCode::regimes_disagree) return false;
  const double sustained = std::log(finding.evidence.at("sustained_speedup"));
  return std::abs(std::log(finding.evidence.at("interleaved_speedup")) - sustained) <
         std::abs(sustained) / 10;
}

// Empty unless every case agreed with the first.
std::string agreement_sentence(const std::vector<Row>& rows) {
  const Check* worst = nullptr;
  for (const Row& row : rows) {
    const Check& check = row.its_case->check;
    if (check.wrong > 0 || row.measurement->outputs_checked == Checked::none) return "";
    if (check.tolerance && (worst == nullptr || check.largest_error > worst->largest_error))
      worst = &check;
  }
  if (worst == nullptr) return "";
  if (worst->largest_error.value_or(0) == 0) return "Outputs were checked, and agree exactly.";
  return formatted("Outputs were checked: the largest error is {:.2g}%, and the tolerance {:.2g}%.",
                   100 * worst->largest_error.value_or(0), 100 * worst->tolerance.value_or(0));
}

std::string checks_sentence(const Study& study) {
  if (std::string agreed = agreement_sentence(distinct_rows_of(study)); !agreed.empty())
    return agreed;
  constexpr auto ways =
      names_by_value<Checked>({{Checked::none, "not checked"},
                               {Checked::unpoisoned, "not verified, for want of memory to poison"},
                               {Checked::written, "checked only for unwritten elements"},
                               {Checked::values, "checked"}});
  std::map<Checked, std::set<std::string>> cases;
  for (const Row& row : distinct_rows_of(study))
    cases[row.measurement->outputs_checked].insert(in_quotes(row.its_case->name));
  std::vector<std::string> parts;
  for (const auto& [depth, names] : cases) {
    const std::string whose = names.size() > 3 ? counted(names.size(), "case")
                                               : listed(std::vector(names.begin(), names.end()));
    parts.push_back(formatted("{}{}", ways.at(static_cast<std::size_t>(depth)),
                              cases.size() > 1 ? " in " + whose : ""));
  }
  if (std::ranges::count(findings_of(study), FindingCode::wrong_output, &Finding::code) > 0)
    parts.emplace_back("some are wrong");
  return parts.empty() ? "" : "Outputs were " + joined(parts, "; ") + ".";
}

}  // namespace

void add_answer(Page& page, const Study& study) {
  for (const std::string& sentence : summarise(study)) page.answer(sentence);
  if (const std::string checks = checks_sentence(study); !checks.empty()) page.prose(checks);
  for (const std::string& note : notes_of(study)) page.prose("Note: " + note);
}

void add_failures(Page& page, const Study& study, Length length) {
  if (study.failures.empty()) return;
  page.heading("Failed");
  const std::size_t count = study.failures.size();
  const std::size_t shown = length == Length::brief ? std::min(3 * brief_entries, count) : count;
  for (const Failure& each : std::span(study.failures).first(shown)) {
    page.prose(each.name, 2);
    page.prose(each.message, 4);
  }
  if (shown < count)
    page.prose(formatted("And {} more, which the result file lists.", count - shown));
}

void add_findings(Page& page, const Study& study, Length length) {
  add_finding_groups(page, findings_of(study), length);
}

std::size_t add_main_findings(Page& page, const Study& study) {
  const bool is_sustained = std::ranges::all_of(study.groups, [&](const Group& group) {
    return deciding_regime(group.result) == Regime::sustained ||
           (study.job == Job::tune && &group != &study.groups.back());
  });
  std::vector<Finding> findings = findings_of(study);
  const std::size_t left_out = std::erase_if(findings, [&](const Finding& each) {
    return each.code == FindingCode::telemetry_disagrees || is_a_small_disagreement(each) ||
           (each.code == FindingCode::clock_not_shared && is_sustained);
  });
  add_finding_groups(page, findings, Length::brief);
  return left_out;
}

void add_fixed_clock(Page& page, const Study& study) {
  const FixedClock* lowest = nullptr;
  bool clock_matters = false;
  for (const auto& [experiment, result] : study.groups) {
    clock_matters |= has_finding(result, FindingCode::clock_explains_gap);
    if (result.fixed_clock &&
        (lowest == nullptr || result.fixed_clock->clock_mhz < lowest->clock_mhz))
      lowest = &*result.fixed_clock;
  }
  if (lowest == nullptr || !clock_matters) return;
  page.paragraph();
  page.prose(
      formatted("Every case held {0} MHz. To compare at that clock, an administrator can "
                "lock it; then add --expect-clock {0}. perclock changes no setting.",
                lowest->clock_mhz));
  page.literal(lowest->lock_command);
  page.literal(lowest->reset_command + "  # afterwards");
}

}  // namespace perclock::internal
