#include "bench/report/method_section.hpp"

#include <algorithm>
#include <set>
#include <span>
#include <variant>

#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/model/wording.hpp"

namespace perclock::internal {
namespace {

std::string settings_of(const Recording& recording) {
  const bool gated = std::ranges::count(recording.cases, Launch::gated, &Case::launch) > 0;
  // Each case's own line says if it ran warm.
  const bool stays_warm = std::ranges::any_of(recording.cases, [&](const Case& each) {
    return !recording.regimes.empty() && recording.settings.cache == Cache::cold &&
           cache_state(recording, each.description, recording.regimes.back().regime) == Cache::warm;
  });
  return formatted("{}{} and seed {}",
                   stays_warm ? "each case's own cache state"
                              : formatted("a {} cache", name_of(recording.settings.cache)),
                   gated ? ", gated launches" : "", recording.settings.seed);
}

std::string device_line(const Recording& recording) {
  const DeviceInfo& device = recording.environment.device;
  std::vector<std::string> facts{device.name};
  if (device.sm_count) facts.push_back(formatted("{} SMs", *device.sm_count));
  if (device.power_limit_w) facts.push_back(formatted("{:.0f} W limit", *device.power_limit_w));
  if (device.start_temperature_c) {
    facts.push_back(formatted("{:.0f} °C at the start", *device.start_temperature_c));
  }
  if (recording.telemetry && recording.telemetry->board_wide) {
    facts.emplace_back("a MIG instance (power and energy are the whole board's)");
  }
  return formatted("Measured on {}, with {}:", joined(facts, ", "), settings_of(recording));
}

std::string configuration_line(const Description& work) {
  const auto text = [&](const char* key) {
    return std::get<std::string>(work.configuration.at(key));
  };
  if (work.configuration.contains("algo")) return "algo=" + text("algo");
  if (work.configuration.contains("variant")) {
    return formatted("{}{}, because {}", text("variant"),
                     text("plan").empty() ? "" : " (" + text("plan") + ")", text("reason"));
  }
  if (work.configuration.contains("simd")) return text("library") + " with " + text("simd");
  return "";
}

// What sets a case's timing apart from the line above it.
std::string conditions_line(const Result& result, std::size_t index) {
  const Case& each = result.recording.cases[index];
  std::vector<std::string> facts;
  if (each.description.user_buffers && each.description.copies > 1) {
    facts.push_back(formatted("{} {} in turn", each.description.copies,
                              each.description.cloned ? "clones of its inputs" : "callables"));
  }
  const Measurement* const sustained = find_measurement(result, index, Regime::sustained);
  if (sustained != nullptr && sustained->cache != result.recording.settings.cache) {
    facts.emplace_back("back to back when sustained, with a warm cache");
  }
  if (each.launch == Launch::traced) facts.emplace_back("timed by its kernels' own durations");
  if (each.eager) {
    facts.push_back(formatted("{} a call on the host, {}", format_si(each.eager->host_s, "s", 3),
                              each.launch == Launch::direct ? "included" : "left out"));
  }
  return joined(facts, "; ");
}

// One row for each distinct launch, the longest first.
void add_kernels(Page& page, const Trace& trace) {
  constexpr std::size_t most_rows = 4;
  struct Row {
    std::string launch;
    int count = 0;
    double total_s = 0;
  };
  std::vector<Row> rows;
  for (const Kernel& kernel : trace.kernels) {
    const std::string launch = describe_launch(kernel);
    const auto found = std::ranges::find(rows, launch, &Row::launch);
    Row& row = found != rows.end() ? *found : rows.emplace_back(Row{launch});
    ++row.count;
    row.total_s += kernel.duration_s;
  }
  std::ranges::sort(rows, std::greater(), &Row::total_s);
  for (const Row& row : std::span(rows).first(std::min(most_rows, rows.size()))) {
    page.prose(formatted("{} in {}{}", format_si(row.total_s, "s", 3),
                         row.count > 1 ? formatted("{} × ", row.count) : "", row.launch),
               4);
  }
  if (rows.size() > most_rows) page.prose(formatted("and {} more", rows.size() - most_rows), 4);
}

void add_cases(Page& page, const Result& result) {
  const Recording& recording = result.recording;
  // An audit's cases differ in their operands alone, and a study's in what their names say.
  const std::size_t shown =
      recording.job == Job::compare || recording.job == Job::tune ? recording.cases.size() : 1;
  std::string last;
  for (std::size_t i = 0; i < shown; ++i) {
    const Case& each = recording.cases[i];
    const std::string& workload = each.description.workload;
    const bool needs_name = each.description.user_code && each.name != workload;
    page.literal(needs_name ? in_quotes(each.name) + ": " + workload : workload);
    const std::string how = configuration_line(each.description);
    if (std::exchange(last, how) != how && !how.empty()) page.literal("  ran as " + how);
    if (const std::string line = conditions_line(result, i); !line.empty()) page.prose(line, 4);
    if (each.trace) add_kernels(page, *each.trace);
  }
}

// Those that ran otherwise than the first.
void add_other_experiments(Page& page, const Study& study) {
  const auto way_of = [](const Recording& x) {
    return std::pair(settings_of(x), x.cases.at(0).description.workload);
  };
  const Group& first = study.groups.front();
  std::set<std::size_t> seen{first.experiment};
  for (const auto& [experiment, result] : study.groups) {
    if (result.measurements.empty() || !seen.insert(experiment).second) continue;
    if (way_of(result.recording) == way_of(first.result.recording)) continue;
    page.prose(
        formatted("{}, with {}:", title_of(study, experiment), settings_of(result.recording)));
    add_cases(page, result);
  }
}

std::optional<std::string> why_sharing_is_unknown(const Recording& recording) {
  if (!recording.telemetry) return recording.telemetry.reason();
  const auto found = recording.telemetry->unknown.find("other_processes");
  if (found == recording.telemetry->unknown.end()) return std::nullopt;
  return found->second;
}

std::optional<std::string> trace_footnote(const Recording& recording, const Measurement& m) {
  const Case& each = recording.cases[m.case_index];
  if (m.kernel_s) {
    return formatted("A kernel's own time is from one call on a rested GPU, with a {} cache.",
                     name_of(m.cache));
  }
  if (each.trace || recording.stop || recording.environment.device.kind == DeviceKind::host)
    return {};
  return formatted("Kernel names are unknown: {}.", each.trace.reason());
}

// Where the tables' efficiencies come from, and why they have gaps.
void add_footnotes(Page& page, const Result& result, std::set<std::string>& said) {
  const auto say_once = [&](const std::string& sentence) {
    if (said.insert(sentence).second) page.prose(sentence);
  };
  const bool on_gpu = result.recording.environment.device.kind == DeviceKind::cuda;
  for (const Measurement& m : result.measurements) {
    if (!m.time_s) continue;
    if (const auto reason = on_gpu ? why_sharing_is_unknown(result.recording) : std::nullopt) {
      say_once("Whether another process shared the GPU was not checked: " + *reason + ".");
    }
    if (const auto footnote = trace_footnote(result.recording, m)) say_once(*footnote);
    if (!m.cycles) say_once("Cycles and clock are unknown: " + m.cycles.reason() + ".");
    if (m.peak) {
      say_once(formatted("Efficiency is against {:g} FLOP per cycle per SM ({}).",
                         m.peak->flop_per_clk_sm, m.peak->source));
    } else if (on_gpu && m.flops_per_s) {
      say_once("Efficiency is unknown: " + m.peak.reason() + ".");
    }
    if (m.regime == Regime::sustained && !m.energy_j) {
      say_once("Energy is unknown: " + m.energy_j.reason() + ".");
    }
  }
}

}  // namespace

void add_method(Page& page, const Study& study) {
  if (study.groups.empty() || study.groups[0].result.measurements.empty()) return;
  const Result& shown =
      (study.job == Job::tune ? study.groups.back() : study.groups.front()).result;
  page.paragraph();
  page.prose(device_line(shown.recording));
  add_cases(page, shown);
  if (study.job != Job::tune && !is_over_sizes(study)) add_other_experiments(page, study);
  if (study.groups.size() > study.experiments.size()) {
    page.prose(
        formatted("The cases ran in {} groups. Each speedup is against the baseline's turns in the "
                  "same group.",
                  study.groups.size()));
  }
  std::set<std::string> said;
  for (const Group& group : study.groups) add_footnotes(page, group.result, said);
}

}  // namespace perclock::internal
