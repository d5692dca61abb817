#include "tools/common/command.hpp"

#include <memory>

#include "base/format.hpp"
#include "base/units.hpp"
#include "tools/common/output_writer.hpp"
#include "tools/common/python_handover.hpp"
#include "tools/judge/judgement.hpp"

namespace perclock::internal {
namespace {

std::string device_text(const DeviceChoice& choice) {
  if (!choice.gpu) return "host";
  const int* const index = std::get_if<int>(&*choice.gpu);
  return index != nullptr ? formatted("cuda:{}", *index) : std::get<std::string>(*choice.gpu);
}

ExitCode judge(JudgeRequest request, const Invocation& invocation) {
  if (request.files.size() < 2)
    throw InputError("judge takes a problem's file, and then one for each submission");
  if (!invocation.judge) hand_over_to_python(invocation.request.command, "judge needs");
  request.options["device"] = device_text(invocation.request.device);
  for (const auto& [key, value] : invocation.settings) request.options[key] = value;
  const OutputWriter writer(invocation.outputs, request.files);
  const Judgement found = judgement_from_json(invocation.judge(request));
  writer.write(listing_of(found));
  if (!found.complete) return ExitCode::interrupted;
  const bool accepts_all = std::ranges::all_of(
      found.submissions, [](const Submission& x) { return x.speedup.has_value(); });
  return accepts_all ? ExitCode::done : ExitCode::failed_check;
}

void add_judge_command(CLI::App& app, Invocation& invocation) {
  const auto request = std::make_shared<JudgeRequest>();
  CLI::App& command =
      add_command(app, "judge", "Check and rank machine-written kernels against a reference");
  add_words(command, "files", request->files, "The problem, and then the submissions");
  add_device_flag(command, invocation, "cuda:N (default cuda:0), a GPU's UUID, or host");
  add_setting_flag(command, invocation, "margin",
                   "Smaller differences are ties (default 1%, and 5% on the host)");
  add_setting_flag(command, invocation, "budget", "The most time for timing each (default 1s)");
  add_setting_flag(command, invocation, "seed",
                   "Seeds the inputs and weights (default: a new one)");
  const auto add_option = [&](const std::string& key, const char* value, const char* help,
                              auto check) {
    add_flag(command, ("--" + key).c_str(), value, help, [=](const std::string& text) {
      check(text);
      request->options[key] = text;
    });
  };
  add_option("timeout", "TIME", "For each, with its compilation (default 3min)", parse_seconds);
  add_option("memory", "BYTES", "For each, such as 8GB (default: half of the host's and the GPU's)",
             parse_bytes);
  add_option("tolerance", "PERCENT", "The typical error allowed (default: by the reference's own)",
             parse_percent);
  add_output_flags(command, invocation);
  set_footer(
      command,
      R"(A problem is KernelBench's, or has reference(*inputs) and make_inputs(seed). A submission then has
ModelNew, or kernel(*inputs). It exits with 1 if any is rejected.
It is no security sandbox: a submission runs with your rights.

Examples:
  perclock judge problem.py first.py second.py
  perclock judge problem.py first.py --timeout 30s --json -)");
  set_action(command, invocation, [request, &invocation] { return judge(*request, invocation); });
}

}  // namespace

Tool judge_tool() {
  const auto read = [](const JsonNode& file) { return listing_of(read_judgement(file)); };
  return {add_judge_command, StoredFormat{judge_schema, read}};
}

}  // namespace perclock::internal
