#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bench/model/wording.hpp"
#include "bench/report/report.hpp"
#include "bench/report/sections.hpp"
#include "tools/diff/nvbench.hpp"

namespace perclock::internal {
namespace {

using States = std::vector<NvbenchState>;

// A column of `format(figure)`, which is empty where a state has no such time.
template <class Format>
Column figures(const char* heading, const States& states, NvbenchTime which, Format format) {
  return column(heading, states, [&](const NvbenchState& state) {
    const auto found = state.figures.find(which);
    return found == state.figures.end() ? std::string() : format(found->second);
  });
}

template <class Format>
auto part(std::optional<double> NvbenchFigure::* field, Format format) {
  return [=](const NvbenchFigure& x) { return x.*field ? format(*(x.*field)) : std::string(); };
}

std::string samples_of(const NvbenchFigure& x) { return std::to_string(x.samples); }

std::vector<Column> state_table(const NvbenchRun& run, const States& timed) {
  using enum NvbenchTime;
  const auto time = [](const NvbenchFigure& x) { return format_si(x.mean_s, "s"); };
  const auto noise = part(&NvbenchFigure::noise, format_percent);
  const auto rate = [](const char* unit) { return [=](double x) { return format_si(x, unit); }; };
  const bool has_several = run.device_names.size() > 1;
  return {column(
              "case", timed, [](const NvbenchState& x) { return x.name; }, true),
          column(
              "device", timed,
              [&](const NvbenchState& x) { return has_several ? x.device.name : ""; }, true),
          figures("cold", timed, cold, time),
          figures("noise", timed, cold, noise),
          figures("samples", timed, cold, samples_of),
          figures("clock", timed, cold, part(&NvbenchFigure::clock_hz, format_mhz)),
          figures("batch", timed, batch, time),
          figures("bandwidth", timed, cold, part(&NvbenchFigure::bytes_per_s, rate("B/s"))),
          figures("items", timed, cold, part(&NvbenchFigure::items_per_s, rate("/s"))),
          figures("CPU only", timed, cpu, time),
          figures("its noise", timed, cpu, noise)};
}

std::vector<Column> state_sheet(const States& states) {
  using enum NvbenchTime;
  const auto exact = [](double x) { return formatted("{}", x); };
  const auto time = [&](const NvbenchFigure& x) { return exact(x.mean_s); };
  const auto noise = part(&NvbenchFigure::noise, exact);
  const auto words = [&](const char* heading, auto cell) {
    return column(heading, states, cell, true);
  };
  return {words("name", [](const NvbenchState& x) { return x.name; }),
          words("device", [](const NvbenchState& x) { return x.device.name; }),
          figures("cold_time_s", states, cold, time),
          figures("cold_noise", states, cold, noise),
          figures("cold_samples", states, cold, samples_of),
          figures("cold_clock_hz", states, cold, part(&NvbenchFigure::clock_hz, exact)),
          figures("cold_bytes_per_s", states, cold, part(&NvbenchFigure::bytes_per_s, exact)),
          figures("cold_items_per_s", states, cold, part(&NvbenchFigure::items_per_s, exact)),
          figures("batch_time_s", states, batch, time),
          figures("batch_samples", states, batch, samples_of),
          figures("cpu_time_s", states, cpu, time),
          figures("cpu_noise", states, cpu, noise),
          figures("cpu_samples", states, cpu, samples_of),
          words("skipped", [](const NvbenchState& x) { return x.skipped.value_or(""); }),
          words("failure", [](const NvbenchState& x) { return x.failure.value_or(""); })};
}

// The cold time is nvbench's main figure. Calls in a batch find L2 warm and hide their launches, so
// a batch that is slower all the same shows that the kernel cannot keep that figure up.
std::optional<std::string> batch_warning(const States& timed) {
  constexpr double notable_gap = 1.03;
  double widest = notable_gap;
  std::optional<std::string> warning;
  for (const NvbenchState& state : timed) {
    if (!state.figures.contains(NvbenchTime::cold) || !state.figures.contains(NvbenchTime::batch))
      continue;
    const double gap =
        state.figures.at(NvbenchTime::batch).mean_s / state.figures.at(NvbenchTime::cold).mean_s;
    if (gap <= widest) continue;
    widest = gap;
    warning = formatted(
        "{} is {} in a batch than in single cold calls, so it may not keep up its cold time.",
        in_quotes(state.name), speed_gap(1 / gap));
  }
  return warning;
}

}  // namespace

Listing listing_of(const NvbenchRun& run) {
  States timed;
  std::ranges::copy_if(run.states, std::back_inserter(timed),
                       [](const NvbenchState& x) { return !x.figures.empty(); });
  const std::string where = run.device_names.empty() ? "" : " on " + listed(run.device_names);
  Listing listing{.title = "nvbench" + where, .sheet = state_sheet(run.states)};
  Page& page = listing.page;
  page.answer(formatted("nvbench timed {} of {}{}.", timed.size(),
                        counted(run.states.size(), "case"), where));
  if (const auto warning = batch_warning(timed)) page.answer(*warning);
  if (!timed.empty()) {
    page.heading("Mean time a call");
    page.table(state_table(run, timed));
  }
  if (timed.size() < run.states.size()) page.heading("Not timed");
  for (const NvbenchState& each : run.states) {
    if (each.failure)
      page.prose(formatted("{} failed: {}.", in_quotes(each.name), *each.failure), 2);
    if (each.skipped)
      page.prose(formatted("{} was skipped: {}.", in_quotes(each.name), *each.skipped), 2);
  }
  page.heading("What nvbench's file lacks");
  for (const char* const lack :
       {"Cycles, so a change in time cannot be split into the code and the clock.",
        "Sustained figures. Its batches are short, and it drops cold samples whose clock is low.",
        "The operands' values, which move the clock, and any check of the outputs.",
        "Which card it was, with its power limit, its heat and its other processes."})
    page.prose(lack, 2);
  page.paragraph();
  add_command(page, run.command);
  return listing;
}

}  // namespace perclock::internal
