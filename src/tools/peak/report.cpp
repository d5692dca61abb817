#include <algorithm>
#include <cmath>
#include <functional>

#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/analysis/peaks.hpp"
#include "bench/model/wording.hpp"
#include "bench/report/sections.hpp"
#include "tools/peak/result.hpp"

namespace perclock::internal {
namespace {

using Probes = std::vector<ProbeResult>;
using Sentences = std::vector<std::string>;

Probes those(const Probes& all, const std::function<bool(const ProbeResult&)>& wanted) {
  Probes some;
  std::ranges::copy_if(all, std::back_inserter(some), wanted);
  return some;
}

std::string fixed(const Known<double>& value, int decimals = 1) {
  return value ? formatted("{:.{}f}", *value, decimals) : "";
}

std::string si(const Known<Estimate>& figure, std::string_view unit, int digits = 4) {
  return figure ? format_si(figure->value, unit, digits) : "";
}

// Such as "32 HMMA".
std::string sass_of(const ProbeResult& probe) {
  if (!probe.sass || probe.sass->empty()) return "";
  const int least = std::ranges::min(*probe.sass, {}, &LoopCount::per_trip).per_trip;
  return formatted("{} {}", least, probe.opcode.value_or(""));
}

const ProbeResult* find_probe(const PeakResult& result, std::string_view name) {
  const auto found = std::ranges::find(result.probes, name, &ProbeResult::name);
  return found == result.probes.end() ? nullptr : &*found;
}

void describe_rates(const PeakResult& result, const DeviceInfo& device, Sentences& sentences) {
  const ProbeResult* lead = nullptr;
  double widest_gap = 0;
  for (const ProbeResult& probe : result.probes) {
    const Known<double> rate = rates_of(probe, /*zeros=*/false).flop_per_clk_sm;
    const Known<double> on_zeros = rates_of(probe, /*zeros=*/true).flop_per_clk_sm;
    if (!rate || !on_zeros) continue;
    widest_gap = std::max(widest_gap, std::abs(*on_zeros / *rate - 1));
    if (lead == nullptr || probe.fastest_for == Arithmetic{DType::bf16}) lead = &probe;
  }
  if (lead == nullptr) return;
  const double rate = *rates_of(*lead, /*zeros=*/false).flop_per_clk_sm;
  const Known<Peak> nominal =
      lead->fastest_for ? nominal_peak(device, *lead->fastest_for) : Unknown{};
  sentences.push_back(formatted("{} does {:.0f} FLOP per cycle per SM with {}{}.", device.name,
                                rate, lead->name,
                                nominal ? formatted(", which is {} of its nominal peak",
                                                    format_percent(rate / nominal->flop_per_clk_sm))
                                        : ""));
  sentences.push_back(formatted("Zero operands change the rate per cycle by at most {}.",
                                format_percent(widest_gap)));
}

void describe_sustained(const Result& run, Sentences& sentences) {
  const Comparison* const c = find_comparison(run, 1, Regime::sustained);
  if (c == nullptr || !c->speedup || c->verdict == Verdict::invalid) return;
  const Measurement& random = *find_measurement(run, 0, Regime::sustained);
  const Measurement& zeros = *find_measurement(run, 1, Regime::sustained);
  const std::string& name = run.recording.cases[0].name;
  sentences.push_back(formatted("Sustained, {} gives {} on random operands, and {} on zeros{}.",
                                name.substr(0, name.find(',')), si(random.flops_per_s, "FLOPS"),
                                si(zeros.flops_per_s, "FLOPS"),
                                names_a_winner(c->verdict) && c->clock_ratio
                                    ? formatted(", which hold a {} clock",
                                                ratio_gap(c->clock_ratio->value, "higher", "lower"))
                                    : ""));
}

Sentences summarise(const PeakResult& result) {
  Sentences sentences;
  if (result.stop) sentences.push_back("Incomplete: " + result.stop->message + ".");
  if (result.shared_device)
    sentences.emplace_back("Another process used the GPU, so these rates may be too low.");
  if (result.environment) {
    describe_rates(result, result.environment->device, sentences);
    for (const Result& run : result.sustained) describe_sustained(run, sentences);
  } else {
    const auto count = [&](ProbeStatus status) {
      return std::ranges::count(result.probes, status, &ProbeResult::status);
    };
    sentences.push_back(formatted("Probes on {}: {} native, {} emulated and {} unsupported.",
                                  result.arch, count(ProbeStatus::native),
                                  count(ProbeStatus::emulated), count(ProbeStatus::unsupported)));
  }
  for (const ProbeResult& probe : result.probes) {
    const std::optional<std::string> defect = defect_of(probe);
    if (defect && !probe.is_control)
      sentences.push_back(formatted("{} has no rate, because {}.", probe.name, *defect));
  }
  for (const std::string& note : result.notes) sentences.push_back("Note: " + note);
  return sentences;
}

template <class Cell>
Column of_best_run(const char* heading, const Probes& probes, Cell cell) {
  return column(heading, probes, [&](const ProbeResult& probe) {
    const ProbeRun* const best = best_run(probe);
    return best != nullptr && !defect_of(probe) ? cell(probe, *best) : std::string();
  });
}

std::string lone_sm_rate(const ProbeResult& probe, const ProbeRun& /*best*/) {
  const auto run = std::ranges::find(probe.runs, 1, &ProbeRun::sms);
  return run == probe.runs.end() ? "" : fixed(claimed_rate(probe, *run));
}

Column of_rates(const char* heading, const Probes& probes, Known<double> ProbeRates::* figure,
                bool zeros, int decimals = 1) {
  return column(heading, probes, [&](const ProbeResult& probe) {
    return fixed(rates_of(probe, zeros).*figure, decimals);
  });
}

Column names_of(const Probes& probes) {
  return column("probe", probes, std::mem_fn(&ProbeResult::name), true);
}

Column statuses_of(const Probes& probes) {
  return column(
      "status", probes, [](const ProbeResult& probe) { return name_of(probe.status); }, true);
}

void add_probes(Page& page, const PeakResult& result) {
  const Probes probes = those(
      result.probes, [](const ProbeResult& each) { return !each.reason && !each.is_control; });
  if (probes.empty()) return;
  const Column sass = column("in the loop", probes, sass_of, true);
  if (!result.environment) {
    page.heading("Supported");
    page.table({names_of(probes), statuses_of(probes), sass,
                column("PTX", probes, std::mem_fn(&ProbeResult::ptx), true)});
    return;
  }
  page.heading("FLOP per cycle per SM, and latency in cycles");
  page.table({names_of(probes), statuses_of(probes),
              of_rates("random", probes, &ProbeRates::flop_per_clk_sm, false),
              of_rates("zeros", probes, &ProbeRates::flop_per_clk_sm, true),
              of_best_run("one SM", probes, lone_sm_rate),
              of_best_run("warps×chains", probes,
                          [](const ProbeResult& /*probe*/, const ProbeRun& best) {
                            return formatted("{}×{}", best.warps, best.chains);
                          }),
              of_rates("latency", probes, &ProbeRates::latency_cycles, false),
              of_rates("on zeros", probes, &ProbeRates::latency_cycles, true), sass});
  if (std::ranges::any_of(probes, &ProbeResult::sparse))
    page.prose("Sparse rates are dense-equivalent: they count the zeros that are skipped.");
  if (std::ranges::count(probes, ProbeStatus::emulated, &ProbeResult::status) > 0)
    page.prose("An emulated rate includes the emulation.");
}

void add_control(Page& page, const PeakResult& result) {
  const ProbeResult* const control = find_probe(result, "control");
  if (control == nullptr || sass_of(*control).empty()) return;
  page.heading("Control");
  page.prose(
      formatted("Given mma.bf16 in two identical chains of zeros that it can see, the compiler "
                "left {} of {}.",
                sass_of(*control), control->expected_per_trip.value_or(0)));
  if (const ProbeRun* const best = best_run(*control)) {
    page.prose(
        formatted("A benchmark that did not count them would report {:.0f} FLOP per cycle per SM.",
                  claimed_rate(*control, *best)));
  }
}

void add_sustained(Page& page, const PeakResult& result) {
  struct Line {
    std::string name;
    Measurement m;
  };
  std::vector<Line> lines;
  for (const Result& run : result.sustained) {
    if (has_finding(run, FindingCode::wrong_output)) continue;
    for (const Measurement& m : run.measurements)
      lines.push_back({run.recording.cases[m.case_index].name, m});
  }
  if (lines.empty()) return;
  page.heading("Sustained");
  page.table(
      {column("case", lines, std::mem_fn(&Line::name), true),
       column("throughput", lines, [](const Line& x) { return si(x.m.flops_per_s, "FLOPS"); }),
       column("95%", lines,
              [](const Line& x) { return x.m.flops_per_s ? plus_minus(*x.m.flops_per_s) : ""; }),
       column("clock", lines,
              [](const Line& x) { return x.m.clock_hz ? format_mhz(x.m.clock_hz->value) : ""; }),
       column("power", lines, [](const Line& x) { return si(x.m.power_w, "W", 3); })});
  for (const Result& run : result.sustained) {
    for (const Finding& finding : run.findings) {
      using enum FindingCode;
      if (finding.code == wrong_output || finding.code == not_settled)
        page.prose(formatted("{}: {}", name_of(finding.code), finding.message));
    }
  }
}

void add_memory(Page& page, const std::vector<MemoryProbe>& probes) {
  if (probes.empty()) return;
  page.heading("Memory reads");
  const auto of = [&](const char* heading, Known<double> MemoryProbe::* figure) {
    return column(heading, probes, [&](const MemoryProbe& x) { return fixed(x.*figure); });
  };
  page.table(
      {column("probe", probes, std::mem_fn(&MemoryProbe::name), true),
       column("size", probes,
              [](const MemoryProbe& x) { return format_si(static_cast<double>(x.bytes), "B", 3); }),
       column("bandwidth", probes,
              [](const MemoryProbe& x) {
                return x.bytes_per_s ? format_si(*x.bytes_per_s, "B/s", 3) : "";
              }),
       of("B/clk/SM", &MemoryProbe::bytes_per_clk_sm),
       of("lookups/clk/SM", &MemoryProbe::lookups_per_clk_sm),
       of("latency, cycles", &MemoryProbe::latency_cycles)});
  for (const MemoryProbe& each : probes) {
    if (each.check.wrong > 0)
      page.prose(formatted("{} has no rate: {}.", each.name, each.bytes_per_clk_sm.reason()));
  }
}

void add_unsupported(Page& page, const PeakResult& result) {
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const ProbeResult& probe : result.probes) {
    if (probe.reason) by_reason[*probe.reason].push_back(probe.name);
  }
  if (!by_reason.empty()) page.heading("Unsupported on " + result.arch);
  for (const auto& [reason, names] : by_reason)
    page.prose(formatted("{}: {}", joined(names, ", "), reason), 2);
}

void add_sweeps(Page& page, const Probes& probes) {
  for (const ProbeResult& probe : probes) {
    if (probe.runs.empty() || defect_of(probe)) continue;
    const auto of = [&](const char* heading, int ProbeRun::* count) {
      return column(heading, probe.runs,
                    [&](const ProbeRun& x) { return std::to_string(x.*count); });
    };
    page.heading("Sweep of " + probe.name);
    page.literal(probe.ptx);
    page.table({column(
                    "operands", probe.runs,
                    [](const ProbeRun& x) { return x.zeros ? "zeros" : "random"; }, true),
                of("SMs", &ProbeRun::sms), of("warps", &ProbeRun::warps),
                of("chains", &ProbeRun::chains),
                column("FLOP/clk/SM", probe.runs,
                       [&](const ProbeRun& x) { return fixed(claimed_rate(probe, x)); })});
  }
}

std::vector<Column> sheet_of(const Probes& probes) {
  return {
      column("name", probes, std::mem_fn(&ProbeResult::name), true),
      statuses_of(probes),
      of_rates("flop_per_clk_sm", probes, &ProbeRates::flop_per_clk_sm, false, 3),
      of_rates("zeros_flop_per_clk_sm", probes, &ProbeRates::flop_per_clk_sm, true, 3),
      of_rates("latency_cycles", probes, &ProbeRates::latency_cycles, false, 3),
      of_rates("zeros_latency_cycles", probes, &ProbeRates::latency_cycles, true, 3),
      column("sass", probes, sass_of, true),
      column("ptx", probes, std::mem_fn(&ProbeResult::ptx), true),
      column(
          "reason", probes,
          [](const ProbeResult& x) { return x.reason.value_or(defect_of(x).value_or("")); }, true)};
}

}  // namespace

Listing listing_of(const PeakResult& result) {
  const Sentences summary = summarise(result);
  Listing listing{.title = "Ceilings of " +
                           (result.environment ? result.environment->device.name : result.arch),
                  .sheet = sheet_of(result.probes),
                  .json = to_json(result, summary)};
  for (const std::string& sentence : summary) listing.page.answer(sentence);
  add_probes(listing.page, result);
  add_control(listing.page, result);
  add_sustained(listing.page, result);
  add_memory(listing.page, result.memory);
  add_unsupported(listing.page, result);
  if (result.environment) add_environment(listing.details, *result.environment);
  add_sweeps(listing.details, result.probes);
  return listing;
}

}  // namespace perclock::internal
