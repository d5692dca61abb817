// What a reader who was not there needs: the inputs, the machine, and the result's limits.

#include <algorithm>
#include <set>
#include <vector>

#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/model/study_rows.hpp"
#include "bench/report/sections.hpp"

namespace perclock::internal {
namespace {

std::string for_a_shell(const std::string& word) {
  constexpr std::string_view plain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_=+,.:/%@";
  if (!word.empty() && word.find_first_not_of(plain) == std::string::npos) return word;
  return "'" + joined(split(word, '\''), R"('\'')") + "'";
}

std::string number(const std::optional<double>& value) {
  return value ? formatted("{:.3g}", *value) : "";
}

}  // namespace

void add_operands(Page& page, const Study& study) {
  struct Entry {
    const Case* its_case;
    const OperandRecord* operand;
    const OperandContents* held;
  };
  std::vector<Entry> entries;
  std::set<std::pair<std::string, std::string>> seen;
  for (const Row& row : distinct_rows_of(study)) {
    if (!seen.emplace(row.its_case->name, row.its_case->description.workload).second) continue;
    for (const OperandRecord& each : row.its_case->description.operands)
      entries.push_back({row.its_case, &each, &each.contents});
  }
  if (entries.empty()) return;
  page.heading("Operands, as read back from the device");
  page.table({
      column(
          "case", entries, [](const Entry& e) { return e.its_case->name; }, true),
      column(
          "operand", entries, [](const Entry& e) { return e.operand->name; }, true),
      column(
          "type", entries, [](const Entry& e) { return name_of(e.operand->dtype); }, true),
      column(
          "filled with", entries, [](const Entry& e) { return e.operand->generator.value_or(""); },
          true),
      column("elements", entries, [](const Entry& e) { return formatted("{}", e.held->elements); }),
      column("zeros", entries, [](const Entry& e) { return format_percent(e.held->zero_share); }),
      column("mean", entries, [](const Entry& e) { return number(e.held->mean); }),
      column("spread", entries, [](const Entry& e) { return number(e.held->spread); }),
      column("bit entropy", entries,
             [](const Entry& e) { return formatted("{:.2f}", e.held->bit_entropy); }),
      column(
          "fingerprint", entries, [](const Entry& e) { return e.held->fingerprint; }, true),
  });
}

void add_environment(Page& page, const Study& study) {
  if (!study.groups.empty()) add_environment(page, study.groups[0].result.recording.environment);
}

void add_environment(Page& page, const Environment& environment, std::string heading) {
  const DeviceInfo& device = environment.device;
  std::vector<std::pair<std::string, std::string>> facts{{"device", device.name}};
  if (device.uuid) facts.emplace_back("UUID", *device.uuid);
  if (device.compute_capability)
    facts.emplace_back("architecture", formatted("sm_{}", *device.compute_capability));
  facts.emplace_back("memory", format_si(static_cast<double>(device.memory_bytes), "B", 3));
  facts.emplace_back("last cache", format_si(static_cast<double>(device.cache_bytes), "B", 3));
  facts.insert(facts.end(), environment.software.begin(), environment.software.end());
  if (environment.revision) facts.emplace_back("revision", *environment.revision);
  facts.emplace_back("machine", environment.hostname);
  facts.emplace_back("started", environment.started);

  page.heading(std::move(heading));
  page.table({column(
                  "what", facts, [](const auto& fact) { return fact.first; }, true),
              column("value", facts, [](const auto& fact) { return fact.second; }, true)});
  add_command(page, environment.command);
}

void add_command(Page& page, const std::vector<std::string>& command) {
  std::vector<std::string> words;
  std::ranges::transform(command, std::back_inserter(words), for_a_shell);
  if (!words.empty()) page.literal(joined(words, " "));
}

void add_limits(Page& page, const Study& study) {
  const std::vector<Row> rows = distinct_rows_of(study);
  if (rows.empty()) return;
  const auto any = [&](auto test) { return std::ranges::any_of(rows, test); };
  const auto ran = [&](Regime regime) {
    return any([&](const Row& row) { return row.measurement->regime == regime; });
  };
  const bool on_gpu = rows[0].result->recording.environment.device.kind == DeviceKind::cuda;
  const auto say_if = [&](bool applies, const char* sentence) {
    if (applies) page.prose(sentence, 2);
  };

  page.heading("What this does not show");
  say_if(true,
         "Another device, or another day. The intervals cover the noise within this run alone.");
  say_if(
      on_gpu,
      "Other operand values, or another power limit. Either can move the clock, and so the speed.");
  say_if(!on_gpu, "A GPU. This measured one thread of a CPU.");
  say_if(on_gpu && !ran(Regime::sustained),
         "The sustained speed. Under a power limit it can be far lower, and rank cases otherwise.");
  say_if(ran(Regime::sustained),
         "Minutes of load. Seconds settle the power controller, but not the heat sink.");
  say_if(ran(Regime::sustained) && !ran(Regime::interleaved) && rows.size() > 1,
         "Which case is faster at one clock. The interleaved regime answers that.");
  say_if(any([](const Row& row) { return row.measurement->cache == Cache::warm; }),
         "The cost of cold data, for the cases that ran with a warm cache.");
  say_if(on_gpu && any([](const Row& row) { return row.its_case->launch != Launch::direct; }),
         "What the host spends on launches. The GPU never waited for it.");
  say_if(any([](const Row& row) { return row.measurement->outputs_checked != Checked::values; }),
         "That every output is right. The values of some cases were not checked.");
  say_if(study.groups.size() > study.experiments.size(),
         "Direct comparisons between all cases. They ran in groups, each with the baseline, so "
         "compare two by their speedups, not their times.");
}

}  // namespace perclock::internal
