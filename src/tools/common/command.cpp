#include "tools/common/command.hpp"

#include <CLI/CLI.hpp>
#include <memory>

#include "base/format.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "bench/run/expand.hpp"
#include "bench/workloads/extensions.hpp"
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

std::string workload_help() {
  std::string text = "Workloads are written kind,key=value,... and any can take name=LABEL:\n";
  for (const WorkloadKind& kind : workload_kinds()) {
    std::string_view label = kind.name;
    for (const std::string_view line : split(kind.help, '\n'))
      text += formatted("  {:<13}{}\n", std::exchange(label, ""), line);
  }
  return text +
         R"(Operand kinds: normal, uniform, sign, integers, codes, constant, zeros, zeros:SHARE, denormal,
               file:PATH#TENSOR (from a checkpoint), file:PATH.npy
)";
}

CLI::App& add_command(CLI::App& app, const char* name, const char* summary) {
  return *app.add_subcommand(name, summary);
}

void set_footer(CLI::App& command, Text text) { command.footer(text); }

void add_words(CLI::App& command, const char* name, std::string& word, const char* help) {
  command.add_option(name, word, help)->type_name("");
}

void add_words(CLI::App& command, const char* name, std::vector<std::string>& words,
               const char* help) {
  command.add_option(name, words, help)->type_name("");
}

void add_switch(CLI::App& command, const char* flag, bool& is_set, const char* help) {
  CLI::Option* const option = command.add_flag(flag, is_set, help != nullptr ? help : "");
  if (help == nullptr) option->group("");
}

void add_list_flag(CLI::App& command, const char* flag, const char* value, const char* help,
                   std::vector<std::string>& values, char delimiter) {
  command.add_option(flag, values, help)
      ->type_name(value)
      ->delimiter(delimiter)
      ->allow_extra_args(false);
}

void on_parsed(CLI::App& command, const std::function<void()>& complete) {
  command.callback(complete);
}

void set_action(CLI::App& command, Invocation& invocation,
                const std::function<ExitCode()>& action) {
  command.callback([&invocation, action] { invocation.action = action; });
}

void add_flag(CLI::App& app, const char* flag, const char* value, const char* help,
              const std::function<void(Text)>& store) {
  const auto store_or_explain = [flag = std::string(flag), store](Text text) {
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

void add_setting_flag(CLI::App& app, Invocation& invocation, const char* key, const char* help) {
  const auto store = [&invocation, key = std::string(key)](Text text) {
    apply_setting(invocation.request.settings, key, text);
    invocation.request.cache_given |= key == "cache";
    invocation.settings.emplace_back(key, text);
  };
  for_each_setting([&](const SettingNames& names, const auto&...) {
    if (std::string_view(key) != names.key || names.value == nullptr) return;
    add_flag(app, ("--" + joined(split(key, '_'), "-")).c_str(), names.value,
             help != nullptr ? help : names.help, store);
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

void add_details_switch(CLI::App& app, bool& details) {
  add_switch(app, "--details", details, "Print every regime, every finding and the method");
}

void add_common_flags(CLI::App& app, Invocation& invocation) {
  add_device_flag(app, invocation,
                  "cuda:N (default cuda:0), a GPU's UUID, host, or all GPUs at once");
  for_each_setting([&](const SettingNames& names, const auto&...) {
    add_setting_flag(app, invocation, names.key);
  });
  const auto read_peaks = [&](Text path) {
    invocation.request.peaks = load_peaks(path);
    invocation.peak_path = path;
    invocation.inputs.push_back(path);
  };
  app.add_option_function<std::string>("--peak", read_peaks,
                                       "Take efficiency against what perclock peak measured")
      ->type_name("FILE")
      ->take_last();
  add_details_switch(app, invocation.details);
  add_output_flags(app, invocation);
}

void add_design_flags(CLI::App& app, Invocation& invocation, Job job) {
  const auto axes = std::make_shared<std::vector<std::string>>();
  add_words(app, "workloads", invocation.workloads, "One, or several to cross with the keys");
  add_list_flag(app, "--over", "KEY=V1,V2,...", "A key and its values; several make a grid", *axes);
  add_switch(app, "--dry-run", invocation.dry_run,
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
