// The tables of figures.

#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/analysis/summary.hpp"
#include "bench/model/study_rows.hpp"
#include "bench/model/wording.hpp"
#include "bench/report/sections.hpp"

namespace perclock::internal {
namespace {

using Rows = std::vector<Row>;
using Columns = std::vector<Column>;

template <class Format>
Column estimates(const char* heading, const Rows& rows, Known<Estimate> Measurement::* field,
                 Format format) {
  return column(heading, rows, [&](const Row& row) {
    const Known<Estimate>& figure = row.measurement->*field;
    return figure ? format(*figure) : std::string();
  });
}

template <class Format>
Column estimates(const char* heading, const Rows& rows, Known<Estimate> Comparison::* field,
                 Format format) {
  return column(heading, rows, [&](const Row& row) {
    return row.comparison && row.comparison->*field ? format(*(row.comparison->*field))
                                                    : std::string();
  });
}

auto si(const char* unit, int digits = 4) {
  return [=](const Estimate& x) { return format_si(x.value, unit, digits); };
}

std::string ratio(const Estimate& x) {
  return x.value >= 0.1 && x.value < 10 ? formatted("{:.4f}", x.value)
                                        : formatted("{:.4g}", x.value);
}

Column names(const Rows& rows) {
  return column("case", rows, [](const Row& row) { return row.its_case->name; }, true);
}

// What the kernel does with a cycle, whatever clock it holds.
std::string per_mhz(const Row& row) {
  const Measurement& m = *row.measurement;
  return m.flops_per_s && m.clock_hz
             ? format_si(m.flops_per_s->value / m.clock_hz->value * 1e6, "FLOPS")
             : "";
}

Columns measurement_columns(const Rows& rows, bool with_per_mhz) {
  using M = Measurement;
  return {
      names(rows),
      estimates("time", rows, &M::time_s, si("s")),
      estimates("95%", rows, &M::time_s, plus_minus),
      estimates("cycles", rows, &M::cycles, si("")),
      estimates("clock", rows, &M::clock_hz, [](const Estimate& x) { return format_mhz(x.value); }),
      column("throughput", rows,
             [](const Row& row) { return format_throughput(*row.measurement); }),
      with_per_mhz ? column("per MHz", rows, per_mhz) : Column{},
      estimates("efficiency", rows, &M::efficiency,
                [](const Estimate& x) { return format_percent(x.value); }),
      estimates("cycles/unit", rows, &M::cycles_per_unit,
                [](const Estimate& x) { return formatted("{:#.4g}", x.value); }),
      column("DRAM floor", rows,
             [](const Row& row) {
               const Known<double>& floor = row.measurement->dram_floor_per_unit;
               return floor ? formatted("{:#.4g}", *floor) : "";
             }),
      estimates("power", rows, &M::power_w, si("W", 3)),
      estimates("energy", rows, &M::energy_j, si("J", 3)),
  };
}

std::string blocks_in(const Rows& rows) {
  const auto blocks = [](const Row& row) { return row.measurement->blocks; };
  const auto [least, most] = std::ranges::minmax(rows, {}, blocks);
  const bool as_range = least.group != most.group && blocks(least) != blocks(most);
  return formatted("{}{}", as_range ? formatted("{} to ", blocks(least)) : "",
                   counted(blocks(most), "block"));
}

void add_measurements(Page& page, const Study& study, Rows rows, Regime regime,
                      const std::string& title) {
  std::erase_if(rows, [&](const Row& row) { return row.measurement->regime != regime; });
  if (std::ranges::none_of(rows, [](const Row& row) { return row.measurement->blocks > 0; }))
    return;
  std::string way = in_words(regime);
  if (title.empty()) way = uppercase(way.substr(0, 1)) + way.substr(1);
  page.heading(formatted("{}{}, {}, per call", title, way, blocks_in(rows)));
  page.table(measurement_columns(rows, study.job == Job::sweep || study.job == Job::run));
}

void add_comparisons(Page& page, const Rows& all) {
  using C = Comparison;
  std::set<std::string> shown;
  for (const Row& first : all) {
    const std::string& baseline = first.result->recording.cases[0].name;
    if (!shown.insert(baseline).second) continue;
    Rows rows = all;
    std::erase_if(rows, [&](const Row& row) {
      return !row.comparison || !row.comparison->speedup ||
             row.result->recording.cases[0].name != baseline;
    });
    if (rows.empty()) continue;
    page.heading(formatted("Against {}{}", in_quotes(baseline),
                           rows[0].comparison->cycle_speedup ? " (speedup = cycles × clock)" : ""));
    page.table({
        names(rows),
        column(
            "regime", rows, [](const Row& row) { return name_of(row.comparison->regime); }, true),
        estimates("speedup", rows, &C::speedup, ratio),
        estimates("95%", rows, &C::speedup, plus_minus),
        estimates("cycles", rows, &C::cycle_speedup, ratio),
        estimates("clock", rows, &C::clock_ratio, ratio),
        column(
            "verdict", rows, [](const Row& row) { return name_of(row.comparison->verdict); }, true),
    });
  }
}

}  // namespace

void add_figures(Page& page, const Study& study) {
  const Rows all = distinct_rows_of(study);
  for (std::size_t i = 0; i < study.experiments.size(); ++i) {
    Rows rows = all;
    std::erase_if(rows, [&](const Row& row) { return row.experiment != &study.experiments[i]; });
    const std::string title = study.experiments.size() > 1 ? title_of(study, i) + ": " : "";
    for (const Regime regime : {Regime::interleaved, Regime::sustained, Regime::from_idle}) {
      add_measurements(page, study, rows, regime, title);
    }
    add_comparisons(page, rows);
  }
}

}  // namespace perclock::internal
