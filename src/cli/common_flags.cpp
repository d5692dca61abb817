#include <CLI/CLI.hpp>
#include <memory>

#include "app/expand.hpp"
#include "cli/command.hpp"
#include "core/format.hpp"
#include "core/names.hpp"
#include "core/text.hpp"
#include "io/listing_json.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

using Text = const std::string&;

// In many tools --json is a switch, and here it would swallow the flag or workload after it.
std::string parse_output_path(Text text) {
  const bool is_workload = text.find(',') < text.find('=') && text.find('=') != std::string::npos;
  if (text.starts_with("--") ||
      (is_workload && !text.ends_with(".json") && format_of(text) == Format::json)) {
    throw InputError("expected a file name, or - for standard output");
  }
  return text;
}

}  // namespace

const char* const workload_help =
    R"(Workloads are written kind,key=value,... and any can take name=LABEL:
  gemm         dtype=bf16|f16|tf32|f32|f64|e4m3|int8  shape=MxNxK|N  layout=nt|nn|tn|tt
               accumulate=f32|f16  algo=RANK|CONFIG  workspace=32MiB  operands=|a=|b=KIND
               scaling=row|block|mxfp8|nvfp4  scales=KIND
  grouped      groups=8 or rows=M1:M2:...  and gemm's keys; shape is that of one group
  read, copy   bytes=1GB  dtype=TYPE  operands=KIND
  spin         steps=N
  mma          op=PROBE (see peak --list)  warps=8  chains=4  trips=1000  operands=|a=|b=KIND
  quantize     shape=MxK|N  dtype=bf16|f16|f32  global_scale=auto|NUMBER  scale_layout=rows|128x4
               via=f16  operands=KIND
  nvfp4        shape=MxNxK  dtype=bf16|f16|e2m1  variant=auto|mma|wgmma|expand|...
               operands=|a=|b=|scales=KIND
  lossless     shape=MxNxK  dtype=bf16|e4m3  variant=packed|plain  operands=|a=|b=KIND
               diagnostics: variant=no_loads|no_exceptions|no_conflicts|no_decoding
  so           path=LIBRARY  operands=KIND, and the plug-in's own keys (see perclock/plugin.h)
  py           file=SCRIPT  fn=FUNCTION  operands=KIND, and the function's own arguments
Operand kinds: normal, uniform, sign, integers, codes, constant, zeros, zeros:SHARE, denormal,
               file:PATH#TENSOR (from a checkpoint), file:PATH.npy
)";

void add_flag(CLI::App& app, const char* flag, const char* value, const char* help,
              const std::function<void(Text)>& store) {
  const auto store_or_explain = [flag, store](Text text) {
    try {
      store(text);
    } catch (const InputError& error) {
      throw InputError(formatted("{} {}: {}", flag, text, error.what()));
    }
  };
  app.add_option_function<std::string>(flag, store_or_explain, help)->type_name(value)->take_last();
}

void add_device_flag(CLI::App& app, Invocation& invocation, const char* help) {
  add_flag(app, "--device", "DEVICE", help, [&](Text text) {
    invocation.all_devices = lowercase(trimmed(text)) == "all";
    invocation.request.device = invocation.all_devices ? DeviceChoice{} : parse_device(text);
    invocation.device_given = true;
  });
}

void add_setting_flag(CLI::App& app, Invocation& invocation, const char* flag, const char* value,
                      const char* help) {
  add_flag(app, flag, value, help,
           [&invocation, key = joined(split(flag + 2, '-'), "_")](Text text) {
             apply_setting(invocation.request.settings, key, text);
             invocation.request.cache_given |= key == "cache";
             invocation.settings.emplace_back(key, text);
           });
}

void add_output_flag(CLI::App& app, Invocation& invocation, const char* flag, Format format,
                     const char* help) {
  add_flag(app, flag, "FILE", help, [&invocation, format](Text text) {
    invocation.outputs[format] = parse_output_path(text);
  });
}

void add_output_flags(CLI::App& app, Invocation& invocation) {
  add_output_flag(app, invocation, "--json", Format::json,
                  "Write the result file; with -, it alone goes to standard output");
  add_output_flag(app, invocation, "--html", Format::html,
                  "Write a report, in one file that works offline");
  add_output_flag(app, invocation, "--csv", Format::csv, "Write the figures as a table");
}

void add_common_flags(CLI::App& app, Invocation& invocation) {
  const auto add_setting = [&](const char* flag, const char* value, const char* help) {
    add_setting_flag(app, invocation, flag, value, help);
  };
  add_device_flag(app, invocation,
                  "cuda:N (default cuda:0), a GPU's UUID, host, or all GPUs at once");
  add_setting("--regime", "REGIME",
              "interleaved (all at one clock), sustained (each alone) or both");
  add_setting("--budget", "TIME", "Measure for this long, such as 0.3s (default: until precise)");
  add_setting("--calls", "N", "Time exactly this many calls of each case, interleaved");
  add_setting("--margin", "PERCENT", "Smaller differences count as the same (default 0.5%)");
  add_setting("--cache", "STATE", "cold (default) or warm, for every call");
  add_setting("--seed", "N", "Seeds the operands and the run order (default 0)");
  add_setting("--expect-clock", "MHZ", "Check that every window ran at this locked clock");
  add_setting("--launch", "HOW", "graph or gated (default: graph, where it can be captured)");
  const auto read_peaks = [&](Text path) {
    invocation.request.peaks = load_peaks(path);
    invocation.peak_path = path;
    invocation.inputs.push_back(path);
  };
  app.add_option_function<std::string>("--peak", read_peaks,
                                       "Take efficiency against what perclock peak measured")
      ->type_name("FILE")
      ->take_last();
  add_output_flags(app, invocation);
}

void add_design_flags(CLI::App& app, Invocation& invocation, Job job) {
  const auto axes = std::make_shared<std::vector<std::string>>();
  app.add_option("workloads", invocation.workloads, "One, or several to cross with the keys")
      ->type_name("");
  app.add_option("--over", *axes, "A key and its values; several make a grid")
      ->type_name("KEY=V1,V2,...")
      ->allow_extra_args(false);
  app.add_flag("--dry-run", invocation.dry_run,
               "List the cases and the expected time, and run none");
  app.callback([axes, job, &invocation] {
    Request& request = invocation.request;
    request.job = job;
    Design design{.workloads = std::exchange(invocation.workloads, {}),
                  .settings = request.settings,
                  .cache_given = request.cache_given};
    if (design.workloads.empty())
      throw InputError(formatted("{} takes a workload, such as gemm,shape=4096", name_of(job)));
    if (job == Job::sweep && axes->empty() && design.workloads.size() == 1) {
      throw InputError("sweep needs something to vary, such as --over operands=normal,zeros");
    }
    for (Text text : *axes) {
      try {
        design.axes.push_back(parse_axis(text));
      } catch (const InputError& error) {
        throw InputError(formatted("--over {}: {}", text, error.what()));
      }
    }
    invocation.study.designs = {design};
  });
}

}  // namespace perclock::internal
