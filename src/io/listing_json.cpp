// docs/result-file.md lists these formats.

#include "io/listing_json.hpp"

#include "analysis/analyse.hpp"
#include "analysis/probe_rates.hpp"
#include "core/format.hpp"
#include "io/input_file.hpp"
#include "io/listing_checks.hpp"
#include "io/result_json.hpp"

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

void fields(auto& visit, Is<GemmOffer> auto& x) {
  visit("dtype", x.dtype);
  visit("accumulate", x.accumulate);
  visit("scaling", x.scaling);
  visit("layout", x.layout);
  visit("algorithms", x.algorithms);
}

void fields(auto& visit, Is<DeviceCheck> auto& x) {
  visit("name", x.name);
  visit("outcome", x.outcome);
  visit("detail", x.detail);
}

void fields(auto& visit, Is<SurveyedGpu> auto& x) {
  visit("index", x.index);
  visit("environment", x.environment);
  visit("telemetry", x.telemetry);
  visit("gemms", x.gemms);
  visit.added("checks", x.checks);
}

void fields(auto& visit, Is<GpuSurvey> auto& x) {
  visit("notes", x.notes);
  visit("gpus", x.gpus);
}

void fields(auto& visit, Is<Wavefronts> auto& x) {
  visit("wavefronts", x.actual);
  visit("ideal", x.ideal);
}

void fields(auto& visit, Is<RegionSamples> auto& x) {
  visit("region", x.region);
  visit("instructions", x.instructions);
  visit("samples", x.samples);
  visit("reasons", x.reasons);
}

void fields(auto& visit, Is<LoopSamples> auto& x) {
  visit("offset", x.offset);
  visit("instructions", x.instructions);
  visit("depth", x.depth);
  visit("holds_main_loop", x.holds_main_loop);
  visit("region", x.region);
  visit("trips", x.trips);
  visit("samples", x.samples);
  visit("tensor_executed", x.tensor_executed);
}

void fields(auto& visit, Is<Hotspot> auto& x) {
  visit("offset", x.offset);
  visit("sass", x.text);
  visit("region", x.region);
  visit("samples", x.counts.samples);
  visit("executed", x.counts.executed);
  visit("shared", x.counts.shared);
  visit("reasons", x.counts.reasons);
}

void fields(auto& visit, Is<KernelStalls> auto& x) {
  visit("name", x.name);
  visit("samples", x.samples);
  visit("executed", x.executed);
  visit("tensor_executed", x.tensor_executed);
  visit("main_loop", x.main_loop);
  visit("regions", x.regions);
  visit("loops", x.loops);
  visit("hottest", x.hottest);
  visit("shared", x.shared);
  visit("conflicts", x.conflicts);
}

void fields(auto& visit, Is<StallProfile> auto& x) {
  visit("source", x.source);
  visit("kernels", x.kernels);
}

void fields(auto& visit, Is<WeightFacts> auto& x) {
  visit("name", x.name);
  visit("format", x.format);
  visit("shape", x.shape);
  visit("elements", x.elements);
  visit("zeros", x.zeros);
  visit("groups_2of4", x.groups_2of4);
  visit("extra_zeros_2of4", x.extra_zeros_2of4);
  visit("groups_4of8", x.groups_4of8);
  visit("extra_zeros_4of8", x.extra_zeros_4of8);
  visit("entropy_bits", x.entropy_bits);
  visit("packed_bytes", x.packed_bytes);
  visit("packed_share", x.packed_share);
  visit("histogram", x.histogram);
  visit("faults", x.faults);
}

void fields(auto& visit, Is<SkippedTensor> auto& x) {
  visit("name", x.name);
  visit("dtype", x.dtype);
  visit("shape", x.shape);
  visit("reason", x.reason);
}

void fields(auto& visit, Is<Inspection> auto& x) {
  visit("path", x.path);
  visit("files", x.files);
  visit("files_left_out", x.files_left_out);
  visit("patterns", x.patterns);
  visit("stop", x.stop);
  visit("total", x.total);
  visit("tensors", x.tensors);
  visit("skipped", x.skipped);
}

void fields(auto& visit, Is<DiffRules> auto& x) {
  visit("margin", x.margin);
  visit("spread", x.spread);
  visit("allowed", x.allowed);
}

void fields(auto& visit, Is<DiffSide> auto& x) {
  visit("source", x.source);
  visit.added("tool", x.tool);
  visit("device", x.device);
  visit("hostname", x.hostname);
  visit("started", x.started);
  visit("stop", x.stop);
}

void fields(auto& visit, Is<CaseDiff> auto& x) {
  visit("name", x.name);
  visit("change", x.change);
  visit("fails", x.fails);
  visit("cause", x.cause);
  visit("judged_by", x.judged_by);
  visit("regime", x.regime);
  visit.added("nvbench_time", x.nvbench_time);
  visit("explanation", x.explanation);
  visit("old_time_s", x.old_time_s);
  visit("new_time_s", x.new_time_s);
  visit("speedup", x.speedup);
  visit("cycle_speedup", x.cycle_speedup);
  visit("clock_ratio", x.clock_ratio);
}

void fields(auto& visit, Is<Diff> auto& x) {
  visit("old", x.before);
  visit("new", x.after);
  visit("rules", x.rules);
  visit("objections", x.objections);
  visit("cases", x.cases);
}

void fields(auto& visit, Is<CardFigures> auto& x) {
  visit("file", x.file);
  visit("hostname", x.hostname);
  visit("rank", x.rank);
  visit("uuid", x.uuid);
  visit("time_s", x.time_s);
  visit.added("time_low_s", x.time_low_s);
  visit.added("time_high_s", x.time_high_s);
  visit("slowdown", x.slowdown);
  visit("is_slow", x.is_slow);
  visit("cause", x.cause);
  visit("explanation", x.explanation);
  visit("cycles", x.cycles);
  visit("clock_hz", x.clock_hz);
  visit("clock_sensitivity", x.clock_sensitivity);
  visit("power_limit_w", x.power_limit_w);
  visit("temperature_c", x.temperature_c);
  visit("slowed_by_heat", x.slowed_by_heat);
  visit("shared", x.shared);
}

void fields(auto& visit, Is<Ranking> auto& x) {
  visit("model", x.model);
  visit("name", x.name);
  visit("regime", x.regime);
  visit("median_s", x.median_s);
  visit("threshold", x.threshold);
  visit("cards", x.cards);
}

void fields(auto& visit, Is<FileProblem> auto& x) {
  visit("file", x.file);
  visit("reason", x.reason);
}

void fields(auto& visit, Is<Fleet> auto& x) {
  visit("source", x.source);
  visit("files", x.files);
  visit("missing_ranks", x.missing_ranks);
  visit("problems", x.problems);
  visit("rankings", x.rankings);
}

namespace {

constexpr std::string_view fleet_schema = "perclock-fleet/1";
constexpr std::string_view diff_schema = "perclock-diff/1";
constexpr std::string_view peak_schema = "perclock-peak/1";
constexpr std::string_view devices_schema = "perclock-devices/1";
constexpr std::string_view stalls_schema = "perclock-stalls/1";
constexpr std::string_view inspect_schema = "perclock-inspect/1";

template <class T>
JsonWriter start_file(std::string_view schema, const T& value,
                      const std::vector<std::string>& summary) {
  JsonWriter write;
  write("schema", schema);
  write("summary", summary);
  fields(write, value);
  return write;
}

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

template <class T, void (*Validate)(JsonNode)>
T read_checked(JsonNode file) {
  auto value = JsonReader::decoded<T>(file);
  Validate(file);
  return value;
}

PeakResult read_peak(JsonNode file) {
  auto result = JsonReader::decoded<PeakResult>(file);
  JsonReader{file}("probes", result.probes);
  check_peak_file(file);
  for (const JsonNode run : file["sustained"].items())
    result.sustained.push_back(analyse(read_recording(run)));
  return result;
}

// Without parsing it, since a study's file can be large. A tool may have sorted the keys.
bool mentions(std::string_view text, std::string_view schema) {
  const std::string quoted = formatted("\"{}", schema.substr(0, schema.find('/') + 1));
  for (auto at = text.find(quoted); at != std::string::npos; at = text.find(quoted, at + 1)) {
    const std::size_t key_end = text.substr(0, at).find_last_not_of(" \t\r\n:");
    if (text.substr(0, key_end + 1).ends_with("\"schema\"")) return true;
  }
  return false;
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

std::string to_json(const GpuSurvey& survey, const std::vector<std::string>& summary) {
  return pretty(start_file(devices_schema, survey, summary).finish());
}

std::string to_json(const StallProfile& profile, const std::vector<std::string>& summary) {
  return pretty(start_file(stalls_schema, profile, summary).finish());
}

std::string to_json(const Inspection& inspection, const std::vector<std::string>& summary) {
  JsonWriter write = start_file(inspect_schema, inspection, summary);
  write("complete", !inspection.stop);
  return pretty(std::move(write).finish());
}

std::string to_json(const Diff& diff, const std::vector<std::string>& summary) {
  JsonWriter write = start_file(diff_schema, diff, summary);
  write("passes", diff.passes());
  return pretty(std::move(write).finish());
}

std::string to_json(const Fleet& fleet, const std::vector<std::string>& summary) {
  return pretty(start_file(fleet_schema, fleet, summary).finish());
}

std::optional<Listing> listing_from_json(std::string_view text) {
  std::optional<Listing> listing;
  const auto attempt = [&](std::string_view schema, auto read) {
    if (mentions(text, schema))
      read_result_file(text, [&](JsonNode file) { listing = listing_of(read(file)); }, schema);
  };
  attempt(peak_schema, read_peak);
  attempt(devices_schema, read_checked<GpuSurvey, check_devices_file>);
  attempt(stalls_schema, read_checked<StallProfile, check_stalls_file>);
  attempt(inspect_schema, read_checked<Inspection, check_inspect_file>);
  attempt(diff_schema, read_checked<Diff, check_diff_file>);
  attempt(fleet_schema, read_checked<Fleet, check_fleet_file>);
  return listing;
}

MeasuredPeaks load_peaks(const std::filesystem::path& path) {
  const std::string text = read_input(path, most_result_bytes);
  try {
    if (!mentions(text, peak_schema)) throw InputError("it is not from perclock peak --json");
    PeakResult result;
    read_result_file(text, [&](JsonNode file) { result = read_peak(file); }, peak_schema);
    if (!result.environment) throw InputError("it is a list of probes, none of which ran");
    std::vector<MeasuredPeak> peaks = measured_peaks(result);
    if (peaks.empty()) {
      throw InputError(
          "none of its probes can stand in for a peak. One must be the card's fastest instruction "
          "for its type, have its SASS counted, and not be disturbed by another process");
    }
    return {result.environment->device.name, std::move(peaks)};
  } catch (const InputError& error) {
    throw InputError(path.string() + ": " + error.what());
  }
}

}  // namespace perclock::internal
