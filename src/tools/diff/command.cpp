#include "tools/common/command.hpp"

#include <memory>

#include "tools/common/output_writer.hpp"
#include "tools/diff/diff.hpp"
#include "tools/diff/regression_check.hpp"

namespace perclock::internal {
namespace {

struct DiffFlags {
  std::vector<std::string> files;
  std::vector<std::string> allowed;
  DiffRules rules;
};

ExitCode diff(DiffFlags flags, const Invocation& invocation) {
  for (const std::string& list : flags.allowed) allow(flags.rules, list);
  if (flags.files.size() != 2)
    throw InputError("diff takes two result files, which --json writes: the old, and the new");
  flags.rules.margin = invocation.request.settings.margin;
  const OutputWriter writer(invocation.outputs, flags.files);
  const RunTimes before = load_times(flags.files[0]);
  const Diff found = diff_runs(before, load_times(flags.files[1]), flags.rules);
  writer.write(listing_of(found));
  return found.passes() ? ExitCode::done : ExitCode::failed_check;
}

void add_diff_command(CLI::App& app, Invocation& invocation) {
  const auto flags = std::make_shared<DiffFlags>();
  CLI::App& command = add_command(
      app, "diff",
      "A regression check: did the code, the clock or the operands change between two runs?");
  add_words(command, "files", flags->files, "The old result file, and the new one; or nvbench's");
  add_setting_flag(command, invocation, "margin");
  add_flag(
      command, "--spread", "PERCENT",
      "How far separate runs of one code lie apart in time (default 1% to 5%, by how they ran)",
      [flags](const std::string& text) { flags->rules.spread = parse_spread(text); });
  add_list_flag(command, "--allow", "LIST",
                "What need not fail the regression check: missing (cases), incomplete (runs), "
                "unlike (GPUs or work), inconclusive (noisy cases)",
                flags->allowed);
  add_output_flags(command, invocation);
  add_output_flag(command, invocation, "--markdown", Format::markdown,
                  "Write a report for a pull request");
  set_footer(command, R"(It exits with 1 if the regression check fails.

Examples:
  perclock diff old.json new.json
  perclock diff old.json new.json --margin 2% --markdown comment.md
  perclock diff old.json new.json --allow missing,unlike --json diff.json)");
  set_action(command, invocation, [flags, &invocation] { return diff(*flags, invocation); });
}

}  // namespace

Tool diff_tool() { return {add_diff_command, StoredFormat{diff_schema, read_diff_file}}; }

}  // namespace perclock::internal
