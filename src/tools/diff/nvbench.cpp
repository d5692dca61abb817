#include "tools/diff/nvbench.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bench/store/json_fields.hpp"

namespace perclock::internal {
namespace {

// nvbench writes null for an empty list.
std::vector<JsonNode> list_in(JsonNode object, const char* key) {
  return object[key].is_null() ? std::vector<JsonNode>() : object[key].items();
}

// Empty unless it could be a measured amount. nvbench stores numbers as strings, and "inf" for the
// noise of too few samples.
std::optional<double> number_in(const Json& value) {
  double number = NAN;
  if (value.is_number()) number = value.get<double>();
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    std::from_chars(text.data(), text.data() + text.size(), number);
  }
  const bool is_amount = number == 0 || (number >= 1e-15 && number <= 1e20);
  return is_amount ? std::optional(number) : std::nullopt;
}

class Summaries {
 public:
  explicit Summaries(JsonNode state) : summaries_(list_in(state, "summaries")) {}

  std::optional<double> operator[](std::string_view tag) const {
    for (const JsonNode summary : summaries_) {
      if (summary["tag"].text() != tag) continue;
      for (const JsonNode datum : list_in(summary, "data")) {
        if (datum["name"].text() == "value") return number_in(datum["value"].json());
      }
    }
    return std::nullopt;
  }

 private:
  std::vector<JsonNode> summaries_;
};

std::optional<NvbenchFigure> figure_of(const Summaries& summaries, NvbenchTime which) {
  const bool on_cpu = which == NvbenchTime::cpu;
  const auto get = [&](std::string_view tail) {
    return summaries[formatted("nv/{}/{}", on_cpu ? "cpu_only" : name_of(which), tail)];
  };
  const std::string time = on_cpu ? "time/cpu/" : "time/gpu/";
  const double mean_s = get(time + "mean").value_or(0);
  const double samples = get("sample_size").value_or(0);
  if (mean_s == 0 || samples < 1 || samples > 1e15) return std::nullopt;
  return NvbenchFigure{.mean_s = mean_s,
                       .samples = static_cast<std::uint64_t>(samples),
                       .noise = get(time + "stdev/relative"),
                       .clock_hz = get("sm_clock_rate/mean"),
                       .bytes_per_s = get("bw/global/bytes_per_second"),
                       .items_per_s = get("bw/item_rate")};
}

DeviceInfo device_of(JsonNode file, JsonNode id) {
  const auto wanted = JsonReader::decoded<int>(id);
  for (const JsonNode device : list_in(file, "devices")) {
    if (JsonReader::decoded<int>(device["id"]) != wanted) continue;
    device.expect_within(positive_count, {"sm_version", "number_of_sms"});
    return {.kind = DeviceKind::cuda,
            .name = device["name"].text(),
            .compute_capability = JsonReader::decoded<int>(device["sm_version"]) / 10,
            .sm_count = JsonReader::decoded<int>(device["number_of_sms"])};
  }
  id.refuse("devices has no such id");
}

// A benchmark's first device is left out of the name, so that runs on two cards match.
std::string name_of_state(JsonNode benchmark, JsonNode state) {
  std::string axes = state["name"].text();
  const std::vector<JsonNode> devices = list_in(benchmark, "devices");
  if (axes.starts_with("Device=") && !devices.empty() &&
      devices[0].json() == state["device"].json())
    axes.erase(0, axes.find(' '));
  const std::string& name = benchmark["name"].text();
  return axes.empty() ? name : formatted("{} {}", name, trimmed(axes));
}

NvbenchState read_state(JsonNode file, JsonNode benchmark, JsonNode state) {
  NvbenchState found{.name = name_of_state(benchmark, state), .device = {.name = "the CPU"}};
  // A state without a device still says that it ran on device 0.
  if (!list_in(benchmark, "devices").empty()) found.device = device_of(file, state["device"]);
  if (state["is_skipped"].flag()) {
    // nvbench skips a state that throws, too. A Python benchmark's traceback follows its message.
    constexpr std::string_view thrown = "Unexpected error: ";
    std::string reason = state["skip_reason"].text();
    reason.resize(std::min(reason.size(), reason.find('\n')));
    if (reason.starts_with(thrown)) {
      found.failure = reason.substr(thrown.size());
    } else {
      found.skipped = reason;
    }
    return found;
  }
  const Summaries summaries(state);
  for (const NvbenchTime which : {NvbenchTime::cold, NvbenchTime::batch, NvbenchTime::cpu}) {
    if (const auto figure = figure_of(summaries, which)) found.figures.emplace(which, *figure);
  }
  if (found.figures.empty()) found.failure = "nvbench recorded no time";
  return found;
}

}  // namespace

NvbenchRun read_nvbench_run(const JsonNode& file) {
  const JsonNode meta = file["meta"];
  if (const int major = JsonReader::decoded<int>(meta["version"]["json"]["major"]); major != 1) {
    throw InputError(
        formatted("it is version {} of nvbench's JSON, and this perclock reads 1", major));
  }
  NvbenchRun run{.command = JsonReader::decoded<std::vector<std::string>>(meta["argv"])};
  std::map<std::string, int> uses;
  for (const JsonNode benchmark : list_in(file, "benchmarks")) {
    for (const JsonNode each : list_in(benchmark, "states")) {
      NvbenchState& state = run.states.emplace_back(read_state(file, benchmark, each));
      if (const int use = ++uses[state.name]; use > 1) state.name += formatted(" #{}", use);
      if (state.device.kind == DeviceKind::cuda &&
          std::ranges::count(run.device_names, state.device.name) == 0)
        run.device_names.push_back(state.device.name);
    }
  }
  return run;
}

}  // namespace perclock::internal
