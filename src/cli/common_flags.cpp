
#include <CLI/CLI.hpp>
#include <limits>

#include "cli/command.hpp"
#include "core/format.hpp"
#include "core/names.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

using Text = const std::string&;

template <class Store>
void add_flag(CLI::App& app, const char* flag, const char* value, const char* help, Store store) {
  const auto store_or_explain = [flag, store](Text text) {
    try {
      store(text);
    } catch (const InputError& error) {
      throw InputError(formatted("{} {}: {}", flag, text, error.what()));
    }
  };
  app.add_option_function<std::string>(flag, store_or_explain, help)->type_name(value)->take_last();
}

// In many tools --json is a switch, and here it would swallow the flag or workload after it.
std::string parse_json_path(Text text) {
  const bool is_workload = text.find(',') < text.find('=') && text.find('=') != std::string::npos;
  if (text.starts_with("--") || (is_workload && !text.ends_with(".json"))) {
    throw InputError("expected a file name, or - for standard output");
  }
  return text;
}

}  // namespace

const char* const workload_help =
    R"(Workloads are written kind,key=value,... and any can take name=LABEL:
  gemm         dtype=bf16|f16|tf32|f32|f64|e4m3|int8  shape=MxNxK|N  layout=nt|nn|tn|tt
               accumulate=f32|f16  algo=RANK|CONFIG  workspace=32MiB  operands=|a=|b=KIND
  read, copy   bytes=1GB  dtype=TYPE  operands=KIND
  spin         steps=N
  so           path=LIBRARY  operands=KIND, and the plug-in's own keys (see perclock/plugin.h)
  py           file=SCRIPT  fn=FUNCTION  operands=KIND, and the function's own arguments
Operand kinds: normal, uniform, sign, integers, codes, constant, zeros, zeros:SHARE, denormal
)";

void add_common_flags(CLI::App& app, Invocation& invocation) {
  Settings& settings = invocation.request.settings;
  add_flag(app, "--device", "DEVICE", "cuda:N (default cuda:0), a GPU's UUID, or host",
           [&](Text text) {
             invocation.request.device = parse_device(text);
             invocation.device_given = true;
           });
  add_flag(app, "--regime", "REGIME",
           "interleaved (all at one clock), sustained (each alone) or both",
           [&](Text text) { settings.regime = parse_name<RegimeChoice>("regime", text); });
  add_flag(app, "--budget", "TIME", "Measure for this long, such as 0.3s (default: until precise)",
           [&](Text text) { settings.budget_s = checked_budget_s(parse_seconds(text)); });
  add_flag(app, "--calls", "N", "Time exactly this many calls of each case, interleaved",
           [&](Text text) {
             settings.calls = checked_calls(static_cast<double>(parse_count(text, 1, 100'000)));
           });
  add_flag(app, "--margin", "PERCENT", "Smaller differences count as the same (default 0.5%)",
           [&](Text text) { settings.margin = checked_margin(parse_percent(text)); });
  add_flag(app, "--cache", "STATE", "cold (default) or warm, for every call", [&](Text text) {
    settings.cache = parse_name<Cache>("cache state", text);
    invocation.request.cache_given = true;
  });
  add_flag(app, "--seed", "N", "Seeds the operands and the run order (default 0)", [&](Text text) {
    settings.seed = parse_count(text, 0, std::numeric_limits<std::uint64_t>::max());
  });
  add_flag(
      app, "--expect-clock", "MHZ", "Check that every window ran at this locked clock",
      [&](Text text) { settings.expect_clock_hz = checked_clock_hz(1e6 * parse_number(text)); });
  add_flag(app, "--launch", "HOW", "graph or gated (default: graph, where it can be captured)",
           [&](Text text) { settings.launch = parse_launch(text); });
  add_flag(app, "--json", "FILE", "Write the result file; with -, it alone goes to standard output",
           [&](Text text) { invocation.json_path = parse_json_path(text); });
}

}  // namespace perclock::internal
