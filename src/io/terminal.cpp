#include "io/terminal.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/format.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "io/page.hpp"
#include "io/summary.hpp"
#include "io/terminal_method.hpp"

namespace perclock::internal {
namespace {

template <class Row, class Format>
Column estimates(const char* heading, const std::vector<Row>& rows, Known<Estimate> Row::* field,
                 Format format) {
  return column(heading, rows, [&](const Row& row) {
    return (row.*field) ? format(*(row.*field)) : std::string();
  });
}

auto si(const char* unit, int digits = 4) {
  return [=](const Estimate& x) { return format_si(x.value, unit, digits); };
}

std::string plus_minus(const Estimate& x) {
  if (!has_interval(x)) return "";
  const double factor = std::exp(relative_half_width(x));
  return factor < 1.5 ? "±" + format_percent(factor - 1) : formatted("×÷{:.2g}", factor);
}

std::string ratio(const Estimate& x) {
  return x.value >= 0.1 && x.value < 10 ? formatted("{:.4f}", x.value)
                                        : formatted("{:.4g}", x.value);
}

template <class Row>
std::vector<Row> in_regime(const std::vector<Row>& all, Regime regime) {
  std::vector<Row> rows;
  std::ranges::copy_if(all, std::back_inserter(rows),
                       [&](const Row& row) { return row.regime == regime; });
  return rows;
}

void add_measurements(Page& page, const Result& result, const RegimeRun& run) {
  using M = Measurement;
  const std::vector<M> rows = in_regime(result.measurements, run.regime);
  const int blocks = std::ranges::max(rows, {}, &M::blocks).blocks;
  if (blocks == 0) return;
  page.paragraph();
  page.prose(formatted(
      "{}, {} block{}, per call:", run.regime == Regime::sustained ? "Sustained" : "Interleaved",
      blocks, blocks == 1 ? "" : "s"));
  page.table({
      column(
          "case", rows, [&](const M& m) { return result.recording.cases[m.case_index].name; },
          true),
      estimates("time", rows, &M::time_s, si("s")),
      estimates("95%", rows, &M::time_s, plus_minus),
      estimates("cycles", rows, &M::cycles, si("")),
      estimates("clock", rows, &M::clock_hz, [](const Estimate& x) { return format_mhz(x.value); }),
      column("throughput", rows, format_throughput),
      estimates("efficiency", rows, &M::efficiency,
                [](const Estimate& x) { return format_percent(x.value); }),
      estimates("cycles/unit", rows, &M::cycles_per_unit,
                [](const Estimate& x) { return formatted("{:#.4g}", x.value); }),
      estimates("power", rows, &M::power_w, si("W", 3)),
      estimates("energy", rows, &M::energy_j, si("J", 3)),
  });
}

void add_comparisons(Page& page, const Result& result) {
  using C = Comparison;
  std::vector<C> rows = result.comparisons;
  std::erase_if(rows, [](const C& c) { return !c.speedup; });
  if (rows.empty()) return;
  const std::vector<Case>& cases = result.recording.cases;
  page.paragraph();
  page.prose(formatted("Against {}{}:", in_quotes(cases[0].name),
                       rows.front().cycle_speedup ? " (speedup = cycles × clock)" : ""));
  page.table({
      column(
          "case", rows, [&](const C& c) { return cases[c.candidate].name; }, true),
      column(
          "regime", rows, [](const C& c) { return name_of(c.regime); }, true),
      estimates("speedup", rows, &C::speedup, ratio),
      estimates("95%", rows, &C::speedup, plus_minus),
      estimates("cycles", rows, &C::cycle_speedup, ratio),
      estimates("clock", rows, &C::clock_ratio, ratio),
      column(
          "verdict", rows, [](const C& c) { return name_of(c.verdict); }, true),
  });
}

// Findings come grouped by code. A group gives its advice once.
void add_findings(Page& page, const std::vector<Finding>& findings) {
  if (findings.empty()) return;
  page.paragraph();
  page.prose("Findings:");
  for (std::size_t i = 0; i < findings.size(); ++i) {
    const Finding& finding = findings[i];
    if (i == 0 || findings[i - 1].code != finding.code) {
      page.prose(std::string(name_of(finding.code)), 2);
    }
    page.prose(finding.message, 4);
    if (i + 1 == findings.size() || findings[i + 1].advice != finding.advice) {
      page.prose(finding.advice, 4);
    }
  }
}

void add_fixed_clock(Page& page, const Result& result) {
  const bool clock_matters =
      std::ranges::any_of(std::array{FindingCode::clock_explains_gap, FindingCode::regimes_disagree,
                                     FindingCode::not_settled},
                          [&](FindingCode code) { return has_finding(result, code); });
  if (!result.fixed_clock || !clock_matters) return;
  page.paragraph();
  page.prose(
      formatted("Every case held {0} MHz. To compare at that clock, an administrator can "
                "lock it; then add --expect-clock {0}. perclock changes no setting.",
                result.fixed_clock->clock_mhz));
  page.literal(result.fixed_clock->lock_command);
  page.literal(result.fixed_clock->reset_command + "  # afterwards");
}

}  // namespace

std::string render_for_terminal(const Result& result, std::optional<std::size_t> width) {
  Page page(width);
  for (const std::string& sentence : summarise(result)) page.prose(sentence);
  for (const std::string& note : result.recording.notes) page.prose("Note: " + note);
  for (const RegimeRun& run : result.recording.regimes) add_measurements(page, result, run);
  add_comparisons(page, result);
  add_findings(page, result.findings);
  add_fixed_clock(page, result);
  add_method(page, result);
  return page.text();
}

}  // namespace perclock::internal
