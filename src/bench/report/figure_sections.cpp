// The tables of figures.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <vector>

#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/analysis/pairs.hpp"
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

using Pairs = std::vector<std::optional<Pair>>;

template <class Format>
Column estimates(const char* heading, const Pairs& pairs, Known<Estimate> Comparison::* field,
                 Format format) {
  return column(heading, pairs, [&](const std::optional<Pair>& pair) {
    return pair && pair->comparison.*field ? format(*(pair->comparison.*field)) : std::string();
  });
}

Column verdicts(const Pairs& pairs) {
  const auto verdict = [](const std::optional<Pair>& pair) {
    return pair ? name_of(pair->comparison.verdict) : "";
  };
  return column("verdict", pairs, verdict, true);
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

std::string mhz(const Estimate& x) { return format_mhz(x.value); }
std::string throughput(const Row& row) { return format_throughput(*row.measurement); }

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
      estimates("clock", rows, &M::clock_hz, mhz),
      column("throughput", rows, throughput),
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
      column("error", rows,
             [](const Row& row) {
               const std::optional<double>& error = row.its_case->check.largest_error;
               return error ? formatted("{:.3g}%", 100 * *error) : "";
             }),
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

void add_comparisons(Page& page, const Study& study, const Rows& all) {
  using C = Comparison;
  const Pairs all_pairs = pairs_of(study, all);
  std::set<std::string> baselines;
  Rows rows;
  Pairs pairs;
  for (std::size_t i = 0; const std::optional<Pair>& pair : all_pairs) {
    const Row& row = all[i++];
    if (!pair || !pair->comparison.speedup) continue;
    baselines.insert(pair->baseline);
    rows.push_back(row);
    pairs.push_back(pair);
  }
  if (rows.empty()) return;
  const Column cycles = estimates("cycles", pairs, &C::cycle_speedup, ratio);
  page.heading(formatted(
      "Against {}{}", baselines.size() == 1 ? in_quotes(*baselines.begin()) : "each one's baseline",
      cycles.cells[0].empty() ? "" : " (speedup = cycles × clock)"));
  const auto baseline = [](const std::optional<Pair>& pair) { return pair ? pair->baseline : ""; };
  page.table({
      names(rows),
      baselines.size() > 1 ? column("baseline", pairs, baseline, true) : Column{},
      column(
          "regime", rows, [](const Row& row) { return name_of(row.measurement->regime); }, true),
      estimates("speedup", pairs, &C::speedup, ratio),
      estimates("95%", pairs, &C::speedup, plus_minus),
      cycles,
      estimates("clock", pairs, &C::clock_ratio, ratio),
      verdicts(pairs),
  });
}

// Of the limit that it comes nearer to.
std::string share_of_peak(const Row& row) {
  const auto share = [](const Known<Estimate>& x) { return x ? x->value : 0; };
  const double compute = share(row.measurement->efficiency);
  const double memory = share(row.measurement->dram_share);
  if (compute == 0 && memory == 0) return "";
  return format_percent(std::max(compute, memory)) + (compute > memory ? " compute" : " DRAM");
}

// The one text that all rows have; or else nothing, and a column for it.
template <class Cell>
std::string common(const char* heading, const Rows& rows, Cell cell, Columns& own) {
  Column each = column(heading, rows, cell, true);
  if (std::ranges::count(each.cells, each.cells[0]) == std::ssize(rows))
    return each.cells[0] + ", ";
  own.push_back(std::move(each));
  return "";
}

void add_overview_table(Page& page, const Study& study, Rows rows, const std::string& title) {
  using M = Measurement;
  std::erase_if(rows, [](const Row& row) { return !is_deciding(row) || !row.measurement->time_s; });
  if (rows.empty()) return;
  std::vector<Position> positions = positions_of(study, rows);
  Pairs pairs = pairs_of(study, rows);
  const bool has_sizes = !positions[0].size.empty();
  if (has_sizes && !is_over_sizes(study)) {
    // Size by size, in the order in which they first come.
    std::map<std::string, std::size_t> first;
    std::vector<std::pair<std::size_t, std::size_t>> order;
    for (const Position& each : positions)
      order.emplace_back(first.try_emplace(terms_of(each.size), order.size()).first->second,
                         order.size());
    std::ranges::sort(order);
    const Rows before = rows;
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = before[order[i].second];
    positions = positions_of(study, rows);
    pairs = first.size() < rows.size() ? pairs_of(study, rows) : Pairs(rows.size());
  }
  const bool compares = std::ranges::any_of(pairs, &std::optional<Pair>::has_value);
  const auto unless = [](bool left_out, const Column& each) { return left_out ? Column{} : each; };
  const bool shows_power =
      !compares || study.job == Job::audit || study.objective == Objective::energy;

  Columns columns{
      column(
          "size", positions, [](const Position& x) { return terms_of(x.size); }, true),
      column(
          "case", positions, [](const Position& x) { return x.series; }, true),
      estimates("time", rows, &M::time_s, si("s")),
      unless(compares, estimates("95%", rows, &M::time_s, plus_minus)),
      unless(has_sizes, estimates("cycles", rows, &M::cycles, si(""))),
      unless(has_sizes, estimates("clock", rows, &M::clock_hz, mhz)),
      column("throughput", rows, throughput),
      unless(study.job == Job::audit, column("of peak", rows, share_of_peak)),
      unless(!shows_power || has_sizes, estimates("power", rows, &M::power_w, si("W", 3))),
      unless(!shows_power || has_sizes || study.job == Job::audit,
             estimates("energy", rows, &M::energy_j, si("J", 3))),
      estimates("speedup", pairs, &Comparison::speedup, ratio),
      estimates("95%", pairs, &Comparison::speedup, plus_minus),
      verdicts(pairs),
  };
  const auto regime = [](const Row& row) { return in_words(row.measurement->regime); };
  const auto cache = [](const Row& row) {
    return formatted("{} cache", name_of(row.measurement->cache));
  };
  const std::string way = common("regime", rows, regime, columns);
  const std::string state = common("cache", rows, cache, columns);
  page.heading(formatted("{}{}, {}{}per call", title,
                         rows[0].result->recording.environment.device.name, way, state));
  page.table(std::move(columns));
}

Rows rows_in(const Rows& all, const Experiment& experiment) {
  Rows rows = all;
  std::erase_if(rows, [&](const Row& row) { return row.experiment != &experiment; });
  return rows;
}

}  // namespace

void add_overview(Page& page, const Study& study) {
  const Rows all = distinct_rows_of(study);
  if (is_over_sizes(study)) {
    add_overview_table(page, study, all, "");
    return;
  }
  for (std::size_t i = 0; i < study.experiments.size(); ++i) {
    const Experiment& experiment = study.experiments[i];
    if (study.job == Job::tune && (all.empty() || all.back().experiment != &experiment)) continue;
    add_overview_table(page, study, rows_in(all, experiment),
                       study.experiments.size() > 1 ? title_of(study, i) + ": " : "");
  }
}

void add_figures(Page& page, const Study& study) {
  const Rows all = distinct_rows_of(study);
  for (std::size_t i = 0; i < study.experiments.size(); ++i) {
    const Rows rows = rows_in(all, study.experiments[i]);
    const std::string title = study.experiments.size() > 1 ? title_of(study, i) + ": " : "";
    for (const Regime regime : {Regime::interleaved, Regime::sustained, Regime::from_idle}) {
      add_measurements(page, study, rows, regime, title);
    }
    add_comparisons(page, study, rows);
  }
}

}  // namespace perclock::internal
