#include <algorithm>
#include <functional>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/report/sections.hpp"
#include "tools/devices/survey.hpp"

namespace perclock::internal {
namespace {

std::string describe(const SurveyedGpu& gpu) {
  if (!gpu.environment)
    return formatted("cuda:{} cannot be used: {}.", gpu.index, gpu.environment.reason());
  const DeviceInfo& device = gpu.environment->device;
  std::string text = formatted("cuda:{} is {}: sm_{}, {} SMs and {}.", gpu.index, device.name,
                               device.compute_capability.optional().value_or(0),
                               device.sm_count.optional().value_or(0),
                               format_si(static_cast<double>(device.memory_bytes), "B", 3));
  if (!gpu.gemms) return text + " cuBLASLt could not be asked: " + gpu.gemms.reason() + ".";
  std::vector<std::string> scalings;
  for (const GemmOffer& offer : *gpu.gemms) {
    if (offer.scaling != "none" && offer.algorithms.optional() > 0 &&
        std::ranges::count(scalings, offer.scaling) == 0) {
      scalings.push_back(offer.scaling);
    }
  }
  return text + formatted(" cuBLASLt accepts {} scaling on it.",
                          scalings.empty() ? "no" : listed(scalings));
}

void add_telemetry(Page& page, const SurveyedGpu& gpu) {
  page.heading(formatted("Telemetry of cuda:{}", gpu.index));
  if (!gpu.telemetry) {
    page.prose("None: " + gpu.telemetry.reason() + ".");
    return;
  }
  Column names{"field", {}, true};
  Column values{"now", {}, true};
  const auto add = [&](const char* name, const std::string& value) {
    names.cells.emplace_back(name);
    values.cells.push_back(value);
  };
  const auto sampled = [&](const char* name, const char* key, auto field, auto format) {
    const Telemetry& telemetry = *gpu.telemetry;
    for (const TelemetrySample& sample : telemetry.samples) {
      if (const auto& value = sample.*field) return add(name, format(*value));
    }
    const auto reason = telemetry.unknown.find(key);
    add(name, "not offered" + (reason != telemetry.unknown.end() ? ": " + reason->second : ""));
  };
  const auto in = [](const char* unit) {
    return [unit](double x) { return format_si(x, unit, 3); };
  };
  sampled("SM clock", "sm_clock_hz", &TelemetrySample::sm_clock_hz, format_mhz);
  sampled("memory clock", "memory_clock_hz", &TelemetrySample::memory_clock_hz, format_mhz);
  sampled("power", "power_w", &TelemetrySample::power_w, in("W"));
  sampled("energy counter", "energy_j", &TelemetrySample::energy_j, in("J"));
  sampled("temperature", "temperature_c", &TelemetrySample::temperature_c,
          [](double x) { return formatted("{:.0f} °C", x); });
  sampled("event reasons", "event_reasons", &TelemetrySample::event_reasons,
          [](std::uint64_t x) { return formatted("{:#x}", x); });
  sampled("other processes", "other_processes", &TelemetrySample::other_processes,
          [](int x) { return std::to_string(x); });
  const Known<double>& limit = gpu.environment->device.power_limit_w;
  add("power limit", limit ? in("W")(*limit) : "not offered: " + limit.reason());
  page.table({names, values});
  if (gpu.telemetry->board_wide) page.prose("Under MIG these figures are the whole board's.");
}

void add_gemms(Page& page, const SurveyedGpu& gpu) {
  if (!gpu.gemms) return;
  std::vector<Column> columns{{"type", {}, true}, {"accumulate", {}, true}, {"scaling", {}, true}};
  for (const GemmOffer& offer : *gpu.gemms) {
    auto layout = std::ranges::find(columns, offer.layout, &Column::heading);
    if (layout == columns.end()) layout = columns.insert(layout, {offer.layout});
    const std::size_t row = layout->cells.size();
    const std::optional<int> count = offer.algorithms.optional();
    layout->cells.push_back(count ? std::to_string(*count) : "");
    if (count == 0) layout->cells.back() = "no";
    if (row < columns[0].cells.size()) continue;
    columns[0].cells.push_back(offer.dtype);
    columns[1].cells.push_back(offer.accumulate);
    columns[2].cells.push_back(offer.scaling);
  }
  for (Column& each : columns) each.cells.resize(columns[0].cells.size());
  page.heading(
      formatted("cuBLASLt's algorithms for a 4096³ GEMM on cuda:{}, by layout", gpu.index));
  page.table(columns);
}

std::vector<Column> sheet_of(const GpuSurvey& survey) {
  Column indices{"gpu"};
  std::vector<GemmOffer> offers;
  for (const SurveyedGpu& gpu : survey.gpus) {
    if (gpu.gemms) offers.insert(offers.end(), gpu.gemms->begin(), gpu.gemms->end());
    indices.cells.resize(offers.size(), std::to_string(gpu.index));
  }
  return {indices,
          column("dtype", offers, std::mem_fn(&GemmOffer::dtype), true),
          column("accumulate", offers, std::mem_fn(&GemmOffer::accumulate), true),
          column("scaling", offers, std::mem_fn(&GemmOffer::scaling), true),
          column("layout", offers, std::mem_fn(&GemmOffer::layout), true),
          column("algorithms", offers, [](const GemmOffer& x) {
            return x.algorithms ? std::to_string(*x.algorithms) : "";
          })};
}

std::string describe_checks(const SurveyedGpu& gpu) {
  const auto count = [&](CheckOutcome outcome) {
    return std::ranges::count(gpu.checks, outcome, &DeviceCheck::outcome);
  };
  std::vector<std::string> failed;
  for (const DeviceCheck& check : gpu.checks) {
    if (check.outcome == CheckOutcome::failed) failed.push_back(in_quotes(check.name));
  }
  return formatted("{} checks passed, {} were skipped, and {} failed.", count(CheckOutcome::passed),
                   count(CheckOutcome::skipped), failed.empty() ? "none" : listed(failed));
}

std::vector<Column> columns_of(const std::vector<DeviceCheck>& checks) {
  return {column("check", checks, std::mem_fn(&DeviceCheck::name), true),
          column(
              "outcome", checks, [](const DeviceCheck& x) { return name_of(x.outcome); }, true),
          column("detail", checks, std::mem_fn(&DeviceCheck::detail), true)};
}

}  // namespace

Listing listing_of(const GpuSurvey& survey) {
  std::vector<std::string> summary = survey.notes;
  for (const SurveyedGpu& gpu : survey.gpus) {
    if (!gpu.checks.empty()) summary.push_back(describe_checks(gpu));
    summary.push_back(describe(gpu));
  }
  Listing listing{.title = "Devices", .sheet = sheet_of(survey), .json = to_json(survey, summary)};
  for (const std::string& sentence : summary) listing.page.answer(sentence);
  for (const SurveyedGpu& gpu : survey.gpus) {
    if (!gpu.checks.empty()) {
      listing.sheet = columns_of(gpu.checks);
      listing.page.heading(formatted("Checks of cuda:{}", gpu.index));
      listing.page.table(listing.sheet);
    }
    if (!gpu.environment) continue;
    Page& page = gpu.checks.empty() ? listing.page : listing.details;
    add_environment(page, *gpu.environment, formatted("cuda:{}", gpu.index));
    add_telemetry(page, gpu);
    add_gemms(page, gpu);
  }
  return listing;
}

}  // namespace perclock::internal
