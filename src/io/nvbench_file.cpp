#include "io/nvbench_file.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/format.hpp"
#include "core/text.hpp"
#include "io/result_json.hpp"

namespace perclock::internal {
namespace {

// nvbench writes null for an empty list.
const Json::array_t& list_in(const Json& object, const char* key) {
  static const Json::array_t none;
  const Json& list = object.at(key);
  return list.is_null() ? none : list.get_ref<const Json::array_t&>();
}

// Empty unless it is finite and not negative. nvbench stores numbers as strings, and "inf" for the
// noise of too few samples.
std::optional<double> number_in(const Json& value) {
  double number = NAN;
  if (value.is_number()) number = value.get<double>();
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    std::from_chars(text.data(), text.data() + text.size(), number);
  }
  return std::isfinite(number) && number >= 0 ? std::optional(number) : std::nullopt;
}

class Summaries {
 public:
  explicit Summaries(const Json& state) : summaries_(list_in(state, "summaries")) {}

  std::optional<double> operator[](std::string_view tag) const {
    for (const Json& summary : summaries_) {
      if (summary.at("tag").get_ref<const std::string&>() != tag) continue;
      for (const Json& datum : list_in(summary, "data")) {
        if (datum.at("name") == "value") return number_in(datum.at("value"));
      }
    }
    return std::nullopt;
  }

 private:
  const Json::array_t& summaries_;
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

DeviceInfo device_of(const Json& file, const Json& id) {
  for (const Json& device : list_in(file, "devices")) {
    if (device.at("id") != id) continue;
    return {.kind = DeviceKind::cuda,
            .name = device.at("name").get<std::string>(),
            .compute_capability = device.at("sm_version").get<int>() / 10,
            .sm_count = device.at("number_of_sms").get<int>()};
  }
  throw InputError(formatted("a state ran on device {}, which it does not list", id.dump()));
}

// A benchmark's first device is left out of the name, so that runs on two cards match.
std::string name_of_state(const Json& benchmark, const Json& state) {
  std::string axes = state.at("name").get<std::string>();
  const Json::array_t& devices = list_in(benchmark, "devices");
  if (axes.starts_with("Device=") && !devices.empty() && devices[0] == state.at("device"))
    axes.erase(0, axes.find(' '));
  const std::string name = benchmark.at("name").get<std::string>();
  return axes.empty() ? name : formatted("{} {}", name, trimmed(axes));
}

NvbenchState read_state(const Json& file, const Json& benchmark, const Json& state) {
  NvbenchState found{.name = name_of_state(benchmark, state), .device = {.name = "the CPU"}};
  // A state without a device still says that it ran on device 0.
  if (!list_in(benchmark, "devices").empty()) found.device = device_of(file, state.at("device"));
  if (state.at("is_skipped").get<bool>()) {
    // nvbench skips a state that throws, too. A Python benchmark's traceback follows its message.
    constexpr std::string_view thrown = "Unexpected error: ";
    std::string reason = state.at("skip_reason").get<std::string>();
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

NvbenchRun read_run(const Json& file) {
  const Json& meta = file.at("meta");
  if (const int major = meta.at("version").at("json").at("major").get<int>(); major != 1) {
    throw InputError(
        formatted("it is version {} of nvbench's JSON, and this perclock reads 1", major));
  }
  NvbenchRun run{.command = meta.at("argv").get<std::vector<std::string>>()};
  std::map<std::string, int> uses;
  for (const Json& benchmark : list_in(file, "benchmarks")) {
    for (const Json& each : list_in(benchmark, "states")) {
      NvbenchState& state = run.states.emplace_back(read_state(file, benchmark, each));
      if (const int use = ++uses[state.name]; use > 1) state.name += formatted(" #{}", use);
      if (state.device.kind == DeviceKind::cuda &&
          std::ranges::count(run.device_names, state.device.name) == 0)
        run.device_names.push_back(state.device.name);
    }
  }
  return run;
}

}  // namespace

std::optional<NvbenchRun> nvbench_from_json(std::string_view text) {
  // Most files are ours, and can be large, so these are not parsed twice.
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  if (!has("\"nvbench\"") || has("\"perclock/1\"")) return std::nullopt;
  std::optional<NvbenchRun> run;
  read_json(text, "nvbench", [&](const Json& file) {
    if (file.contains("/meta/version/nvbench"_json_pointer)) run = read_run(file);
  });
  return run;
}

}  // namespace perclock::internal
