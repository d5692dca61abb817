// Findings about speeds that are too good: beyond the hardware, or owed to the cache.

#include <optional>

#include "base/format.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/analysis/blocks.hpp"
#include "bench/analysis/comparison.hpp"
#include "bench/analysis/findings.hpp"
#include "bench/analysis/peaks.hpp"
#include "bench/model/wording.hpp"

namespace perclock::internal {
namespace {

constexpr double peak_tolerance = 1.02;

std::optional<Finding> too_many_flops(const Recording& recording, const Measurement& m) {
  const DeviceInfo& device = recording.environment.device;
  const Case& each = recording.cases[m.case_index];
  const Known<Peak> peak = each.description.arithmetic ? m.peak : highest_peak(device);
  if (!peak || !each.description.flops || !m.cycles) return std::nullopt;
  const double rate = *each.description.flops / m.cycles->value / *device.sm_count;
  if (rate <= peak->flop_per_clk_sm * peak_tolerance) return std::nullopt;
  return Finding{
      .code = FindingCode::above_peak,
      .subject = each.name,
      .message = formatted("{} would do {:.0f} FLOP per cycle per SM, and the peak is {:g} ({}).",
                           in_quotes(each.name), rate, peak->flop_per_clk_sm, peak->source),
      .advice =
          "Check the FLOPs and the type that you gave, and that the call does all its work. A "
          "sparse or 4-bit kernel can pass this peak honestly.",
      .evidence = {{"flop_per_clk_sm", rate}, {"peak_flop_per_clk_sm", peak->flop_per_clk_sm}}};
}

std::optional<Finding> too_many_bytes(const Recording& recording, const Measurement& m) {
  const Known<double>& peak = recording.environment.device.dram_bytes_per_s;
  if (!peak || !m.bytes_per_s || m.bytes_per_s->value <= *peak * peak_tolerance)
    return std::nullopt;
  const std::string& name = recording.cases[m.case_index].name;
  return Finding{
      .code = FindingCode::above_peak,
      .subject = name,
      .message = formatted("{} would move {} {}, and the GPU's memory can move {}.",
                           in_quotes(name), format_si(m.bytes_per_s->value, "B/s", 3),
                           when(m.regime), format_si(*peak, "B/s", 3)),
      .advice = "The data stayed in the cache, or the call moves fewer bytes than were counted.",
      .evidence = {{"bytes_per_s", m.bytes_per_s->value}, {"dram_bytes_per_s", *peak}}};
}

Finding owed_to_itself(const Recording& recording, const Measurement& m, double cold_s,
                       double warm_s) {
  const std::string& name = recording.cases[m.case_index].name;
  return {
      .code = FindingCode::cache_resident,
      .subject = name,
      .message = formatted(
          "{} finds its data in L2 {}: a lone call takes {} warm, and {} after a flush.",
          in_quotes(name), when(m.regime), format_si(warm_s, "s", 3), format_si(cold_s, "s", 3)),
      .advice = recording.settings.cache == Cache::warm
                    ? "Unless real calls find their data there too, measure with a cold cache."
                    : "For a cold figure, pass its arrays as inputs=, or give a list of callables "
                      "whose inputs together fill L2 three times."};
}

Finding owed_to_a_neighbour(const Case& each, double cold_s, double warm_s) {
  const std::string& name = each.name;
  if (each.description.cloned) {
    return {
        .code = FindingCode::cache_resident,
        .subject = name,
        .message = formatted("{} finds some data in L2: a call takes {} after others, and {} "
                             "after a flush.",
                             in_quotes(name), format_si(warm_s, "s", 3), format_si(cold_s, "s", 3)),
        .advice = "For a cold figure, put all that it reads among its inputs, weights included."};
  }
  return {
      .code = FindingCode::cache_resident,
      .subject = name,
      .message = formatted(
          "The callables of {} share data in L2: one takes {} after another, and {} after a flush.",
          in_quotes(name), format_si(warm_s, "s", 3), format_si(cold_s, "s", 3)),
      .advice =
          "For a cold figure, give each its own inputs, weights included. Lambdas that are "
          "made in a loop must bind them: lambda x=x: f(x)."};
}

}  // namespace

Findings find_above_peak(const Result& result) {
  const Recording& recording = result.recording;
  Findings findings;
  for (std::size_t i = 0; i < recording.cases.size(); ++i) {
    for (const auto test : {too_many_flops, too_many_bytes}) {
      // A case is reported for one regime only.
      std::optional<Finding> finding;
      for (const RegimeRun& run : recording.regimes) {
        if (auto found = test(recording, *find_measurement(result, i, run.regime))) finding = found;
      }
      if (finding && can_win(recording, i)) findings.push_back(*finding);
    }
  }
  return findings;
}

Findings find_cache_resident(const Result& result) {
  // Where nothing is cached, the two windows still differ by up to 0.3 µs.
  constexpr double least_gap_s = 0.5e-6;
  constexpr double least_gain = 1.05;
  const Recording& recording = result.recording;
  Findings findings;
  for (const Measurement& m : result.measurements) {
    const auto flushed = blocks_of(recording, m.case_index, m.regime, Phase::flushed);
    const auto primed = blocks_of(recording, m.case_index, m.regime, Phase::primed);
    if (flushed.empty() || primed.empty()) continue;
    const Case& each = recording.cases[m.case_index];
    const double cold_s = median_time_s(flushed);
    const double warm_s = median_time_s(primed);
    const bool warm = m.cache == Cache::warm;
    const int calls = warm ? each.description.copies : 1;
    if ((cold_s - warm_s) * calls < least_gap_s || cold_s < warm_s * least_gain) continue;
    findings.push_back(warm ? owed_to_itself(recording, m, cold_s, warm_s)
                            : owed_to_a_neighbour(each, cold_s, warm_s));
    findings.back().evidence = {{"cold_s", cold_s}, {"warm_s", warm_s}};
  }
  return findings;
}

}  // namespace perclock::internal
