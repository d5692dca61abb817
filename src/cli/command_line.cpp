#include "cli/command_line.hpp"

#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bench/run/provenance.hpp"
#include "cli/ranks.hpp"
#include "cli/tools.hpp"
#include "perclock/error.hpp"
#include "tools/audit/audit.hpp"
#include "tools/common/command.hpp"
#include "tools/common/execute.hpp"
#include "tools/common/python_handover.hpp"
#include "tools/common/resource_limits.hpp"

namespace perclock::internal {
namespace {

constexpr const char* overview =
    R"(With no command, perclock runs an audit, on the CPU if there is no GPU.
Each command has its own --help.

Examples:
  perclock
  perclock measure gemm,dtype=bf16,shape=4096x4096x8192
  perclock compare gemm,algo=0 gemm,algo=1 --json result.json
  perclock run operands --html operands.html

Exit codes: 0 done; 1 a wrong output or a regression; 2 bad usage or input; 3 the device or
environment failed; 130 interrupted.)";

// For the first argument that nothing accepted, the nearest flag or command that would have been.
std::string explain_extra(const CLI::App& app) {
  const CLI::App& command = app.get_subcommands().empty() ? app : *app.get_subcommands().front();
  const std::string extra = app.remaining(/*recurse=*/true).front();
  std::vector<std::string> known;
  if (extra.starts_with('-')) {
    for (const CLI::Option* const option : command.get_options()) {
      if (option->nonpositional()) known.push_back(option->get_name());
    }
  } else if (&command == &app) {
    for (const CLI::App* const each : app.get_subcommands({})) known.push_back(each->get_name());
  } else {
    return formatted("unexpected {}; see perclock {} --help", in_quotes(extra), command.get_name());
  }
  return unknown_choice(extra.starts_with('-') ? "flag" : "command", extra,
                        std::vector<std::string_view>(known.begin(), known.end()));
}

ExitCode run(const std::vector<std::string>& command, const ScriptLoader& load_script,
             const PythonJudge& judge) {
  Invocation invocation{.request = {.load_script = load_script, .command = command},
                        .judge = judge};
  Request& request = invocation.request;

  CLI::App app("Is your kernel faster, or was it the clock?", "perclock");
  app.get_formatter()->enable_footer_formatting(false);  // it would reflow the examples
  app.set_version_flag("--version", "perclock " + version());
  app.require_subcommand(0, 1);
  add_common_flags(app, invocation);
  for (const Tool& tool : tools()) {
    if (tool.add_commands != nullptr) tool.add_commands(app, invocation);
  }
  app.footer(overview);
  try {
    app.parse(std::vector<std::string>(command.rbegin(), command.rend() - 1));
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
    return ExitCode::done;
  } catch (const CLI::ExtrasError&) {
    if (app.remaining() == std::vector<std::string>{"help"}) {
      std::fputs(app.help().c_str(), stdout);
      return ExitCode::done;
    }
    throw InputError(explain_extra(app));
  } catch (const CLI::ParseError& error) {
    throw InputError(error.what());
  }

  if (invocation.all_devices) return execute_on_all_gpus(invocation);
  name_outputs(invocation);
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  if (chosen.empty() || chosen[0]->get_option_no_throw("--device") != nullptr)
    take_local_gpu(invocation);
  if (invocation.action) return invocation.action();
  // Only here: anywhere else a broken driver must fail a CI job, not time the CPU.
  if (app.get_subcommands().empty()) {
    if (!invocation.device_given) fall_back_to_host(request);
    plan_audit(request, "gemm", {});
  }
  for (const std::string& workload : invocation.workloads) request.cases.push_back({workload});
  if (needs_python(request) || (needs_python(invocation.study) && !invocation.dry_run))
    prepare_for_scripts(request);
  if (!is_study(request.job)) return execute(invocation);
  invocation.study.common = request;
  if (request.job == Job::tune && !invocation.study.objective)
    invocation.study.objective = Objective::time;
  return execute_study(invocation);
}

int fail(ExitCode code, const char* message) {
  report_error(message);
  return static_cast<int>(code);
}

}  // namespace

int run_command_line(const std::vector<std::string>& command, const ScriptLoader& load_script,
                     const PythonJudge& judge) {
  const ResourceLimitGuard guard;
  try {
    return static_cast<int>(run(command, load_script, judge));
  } catch (const InputError& error) {
    return fail(ExitCode::bad_input, printable(error.what()).c_str());
  } catch (const std::exception& error) {
    if (const char* const message = lack_of_memory_in(std::current_exception()))
      return fail(ExitCode::environment_failed, message);
    return fail(ExitCode::environment_failed, printable(error.what()).c_str());
  }
}

}  // namespace perclock::internal
