#include "tools/common/stored.hpp"

#include "bench/analysis/analyse.hpp"
#include "bench/workloads/extensions.hpp"
#include "tools/peak/result.hpp"

namespace perclock::internal {

void fields(auto& visit, Is<LoopCount> auto& x) {
  visit("chains", x.chains);
  visit("per_trip", x.per_trip);
  visit("instructions", x.instructions);
  visit("mnemonic", x.mnemonic);
}

void fields(auto& visit, Is<ProbeRun> auto& x) {
  visit("zeros", x.zeros);
  visit("sms", x.sms);
  visit("warps", x.warps);
  visit("chains", x.chains);
  visit("instructions", x.instructions);
  visit("cycles", x.cycles);
}

void fields(auto& visit, Is<ProbeResult> auto& x) {
  visit("name", x.name);
  visit("ptx", x.ptx);
  visit("status", x.status);
  visit("reason", x.reason);
  visit("sparse", x.sparse);
  visit("control", x.is_control);
  visit("fastest_for", x.fastest_for);
  visit("opcode", x.opcode);
  visit("expected_per_trip", x.expected_per_trip);
  visit("flop_per_warp", x.flop_per_warp);
  visit("sass", x.sass);
  visit("check", x.check);
  visit("runs", x.runs);
}

void fields(auto& visit, Is<MemoryProbe> auto& x) {
  visit("name", x.name);
  visit("bytes", x.bytes);
  visit("bytes_per_s", x.bytes_per_s);
  visit("bytes_per_clk_sm", x.bytes_per_clk_sm);
  visit("lookups_per_clk_sm", x.lookups_per_clk_sm);
  visit("latency_cycles", x.latency_cycles);
  visit("check", x.check);
}

// All but its probes and its sustained runs, which gain derived figures.
void fields(auto& visit, Is<PeakResult> auto& x) {
  visit("stop", x.stop);
  visit("notes", x.notes);
  visit("arch", x.arch);
  visit("environment", x.environment);
  visit("shared_device", x.shared_device);
  visit("memory", x.memory);
}

namespace {

Json probe_json(const ProbeResult& probe, bool ran) {
  JsonWriter write;
  if (ran) {
    write("name", probe.name);
    const ProbeRates random = rates_of(probe, /*zeros=*/false);
    const ProbeRates zeros = rates_of(probe, /*zeros=*/true);
    write("flop_per_clk_sm", random.flop_per_clk_sm);
    write("latency_cycles", random.latency_cycles);
    write("zeros_flop_per_clk_sm", zeros.flop_per_clk_sm);
    write("zeros_latency_cycles", zeros.latency_cycles);
  }
  fields(write, probe);
  return std::move(write).finish();
}

void check_probe(JsonNode probe) {
  probe.expect_within(positive_amount, {"flop_per_warp"});
  probe.expect_within(any_count, {"expected_per_trip"});
  for (const JsonNode loop : known_items(probe["sass"]))
    loop.expect_within(any_count, {"chains", "per_trip", "instructions"});
  for (const JsonNode run : probe["runs"].items()) {
    expect_known_beside(probe, "flop_per_warp", "runs");
    run.expect_within(positive_count, {"sms", "warps", "chains"});
    run.expect_within({1e-3, 1e20}, {"instructions", "cycles"});
  }
}

PeakResult read_peak(JsonNode file) {
  auto result = JsonReader::decoded<PeakResult>(file);
  JsonReader{file}("probes", result.probes);
  if (const auto environment = file.find_value("environment")) check_environment(*environment);
  for (const JsonNode probe : file["probes"].items()) check_probe(probe);
  for (const JsonNode probe : file["memory"].items()) {
    probe.expect_within(
        any_amount, {"bytes_per_s", "bytes_per_clk_sm", "lookups_per_clk_sm", "latency_cycles"});
  }
  for (const JsonNode run : file["sustained"].items())
    result.sustained.push_back(analyse(read_recording(run)));
  return result;
}

}  // namespace

std::string to_json(const PeakResult& result, const std::vector<std::string>& summary) {
  std::vector<Json> probes;
  for (const ProbeResult& each : result.probes)
    probes.push_back(probe_json(each, result.environment.has_value()));
  std::vector<Json> sustained;
  for (const Result& each : result.sustained)
    sustained.push_back(result_json(each, /*raw_data=*/true));
  JsonWriter write = start_file(peak_schema, result, summary);
  write("complete", !result.stop);
  write("probes", probes);
  write("sustained", sustained);
  return pretty(std::move(write).finish());
}

Listing read_peak_file(const JsonNode& file) { return listing_of(read_peak(file)); }

MeasuredPeaks load_peaks(const std::filesystem::path& path) {
  MeasuredPeaks found;
  read_result_file(path, [&](JsonNode file) {
    if (!is_version_of(file, peak_schema)) throw InputError("it is not from perclock peak --json");
    expect_schema(file, peak_schema);
    const PeakResult result = read_peak(file);
    if (!result.environment) throw InputError("it is a list of probes, none of which ran");
    found = {result.environment->device.name, measured_peaks(result)};
    if (found.peaks.empty()) {
      throw InputError(
          "none of its probes can stand in for a peak. One must be the card's fastest instruction "
          "for its type, have its SASS counted, and not be disturbed by another process");
    }
  });
  return found;
}

}  // namespace perclock::internal
