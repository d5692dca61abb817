#include <CLI/CLI.hpp>
#include <memory>

#include "analysis/diff.hpp"
#include "app/gate.hpp"
#include "cli/command.hpp"
#include "cli/delivery.hpp"

namespace perclock::internal {
namespace {

struct DiffFlags {
  std::vector<std::string> files;
  DiffRules rules;
};

ExitCode diff(DiffFlags flags, const Invocation& invocation) {
  if (flags.files.size() != 2)
    throw InputError("diff takes two result files, which --json writes: the old, and the new");
  flags.rules.margin = invocation.request.settings.margin;
  const Delivery delivery(invocation.outputs, flags.files);
  const RunTimes before = load_times(flags.files[0]);
  const Diff found = diff_runs(before, load_times(flags.files[1]), flags.rules);
  delivery.deliver(listing_of(found));
  return found.passes() ? ExitCode::done : ExitCode::failed_check;
}

}  // namespace

void add_diff_command(CLI::App& app, Invocation& invocation) {
  const auto flags = std::make_shared<DiffFlags>();
  CLI::App& command = *app.add_subcommand(
      "diff",
      "A regression gate: did the code, the clock or the operands change between two runs?");
  command.add_option("files", flags->files, "The old result file, and the new one; or nvbench's")
      ->type_name("");
  add_setting_flag(command, invocation, "--margin", "PERCENT",
                   "Smaller differences count as the same (default 0.5%)");
  add_flag(
      command, "--spread", "PERCENT",
      "How far separate runs of one code lie apart in time (default 1% to 5%, by how they ran)",
      [flags](const std::string& text) { flags->rules.spread = parse_spread(text); });
  command
      .add_option_function<std::vector<std::string>>(
          "--allow",
          [flags](const std::vector<std::string>& lists) {
            for (const std::string& list : lists) allow(flags->rules, list);
          },
          "What need not fail the gate: missing (cases), incomplete (runs), unlike (GPUs or work), "
          "inconclusive (noisy cases)")
      ->type_name("LIST")
      ->allow_extra_args(false);
  add_output_flags(command, invocation);
  add_output_flag(command, invocation, "--markdown", Format::markdown,
                  "Write a report for a pull request");
  command.footer(R"(It exits with 1 if the gate fails.

Examples:
  perclock diff old.json new.json
  perclock diff old.json new.json --margin 2% --markdown comment.md
  perclock diff old.json new.json --allow missing,unlike --json diff.json)");
  command.callback([flags, &invocation] {
    invocation.action = [flags, &invocation] { return diff(*flags, invocation); };
  });
}

}  // namespace perclock::internal
