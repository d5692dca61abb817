// Where the time of a call of many kernels goes.

#include <algorithm>
#include <span>

#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/model/study_rows.hpp"
#include "bench/model/wording.hpp"
#include "bench/report/sections.hpp"

namespace perclock::internal {
namespace {

struct Part {
  std::string name;
  std::optional<int> calls;
  double total_s = 0;
};

// Kernels of one name together, the longest first.
std::vector<Part> parts_of(const Trace& trace, std::size_t most) {
  std::vector<Part> parts;
  for (const Kernel& kernel : trace.kernels) {
    const std::string name = short_name(kernel);
    const auto found = std::ranges::find(parts, name, &Part::name);
    Part& part = found != parts.end() ? *found : parts.emplace_back(Part{name});
    part.calls = part.calls.value_or(0) + 1;
    part.total_s += kernel.duration_s;
  }
  if (trace.transfers > 0 && trace.transfers_s)
    parts.push_back({"(copies and fills)", trace.transfers, *trace.transfers_s});
  std::ranges::sort(parts, std::greater(), &Part::total_s);
  if (parts.size() > most) {
    Part rest{formatted("({} more)", parts.size() - most + 1), 0};
    for (const Part& each : std::span(parts).subspan(most - 1)) {
      rest.calls = rest.calls.value_or(0) + each.calls.value_or(0);
      rest.total_s += each.total_s;
    }
    parts.resize(most);
    parts.back() = rest;
  }
  // Where nothing queued the launches, a gap is the host's, and is left out of the time.
  if (trace.gaps_s && trace.escaped == 0) parts.push_back({"(gaps)", std::nullopt, *trace.gaps_s});
  return parts;
}

std::string host_sentence(const Case& each, double gpu_s) {
  const std::string host = format_si(each.eager->host_s, "s", 3);
  if (each.eager->waits) return "It waits for the GPU, so its gaps are the host's.";
  if (each.eager->host_s < 0.8 * gpu_s)
    return formatted("The GPU is the limit: the host launches a call in {}.", host);
  return formatted("In a plain loop the host {} the limit: it needs {} to launch a call.",
                   each.eager->host_s > 1.25 * gpu_s ? "is" : "is close to being", host);
}

void add_step(Page& page, const Row& row, const std::string& whose, Length length) {
  constexpr std::size_t brief_parts = 24;
  const Case& each = *row.its_case;
  const std::vector<Part> parts =
      parts_of(*each.trace, length == Length::brief ? brief_parts : SIZE_MAX);
  double total_s = 0;
  for (const Part& part : parts) total_s += part.total_s;
  if (total_s <= 0) return;
  page.heading(formatted("One traced call{}, on a rested GPU", whose));
  page.table({
      column(
          "kernel", parts, [](const Part& x) { return x.name; }, true),
      column("calls", parts,
             [](const Part& x) { return x.calls ? formatted("{}", *x.calls) : ""; }),
      column("time", parts, [](const Part& x) { return format_si(x.total_s, "s", 3); }),
      column("share", parts, [&](const Part& x) { return format_percent(x.total_s / total_s); }),
  });
  if (each.launch == Launch::graph && each.trace->gaps_s)
    page.prose(
        "Those are the gaps of plain launches. The time above is a graph's, whose gaps are "
        "shorter.");
  if (each.eager && row.measurement->time_s)
    page.prose(host_sentence(each, row.measurement->time_s->value));
}

}  // namespace

void add_steps(Page& page, const Study& study, Length length) {
  const bool is_lone = study.job == Job::measure;
  if (!is_lone && (length == Length::brief || study.job != Job::compare)) return;
  for (const Row& row : distinct_rows_of(study)) {
    const Known<Trace>& trace = row.its_case->trace;
    if (is_deciding(row) && trace && trace->kernels.size() > 1)
      add_step(page, row, is_lone ? "" : " of " + in_quotes(row.its_case->name), length);
  }
}

}  // namespace perclock::internal
