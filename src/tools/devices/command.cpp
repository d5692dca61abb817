#include "tools/common/command.hpp"

#include <algorithm>
#include <filesystem>
#include <memory>

#include "base/format.hpp"
#include "tools/common/console.hpp"
#include "tools/common/output_writer.hpp"
#include "tools/devices/survey.hpp"

namespace perclock::internal {
namespace {

std::string unused_check_file() {
  std::string name = "perclock-check.json";
  for (int number = 2; std::filesystem::exists(name); ++number)
    name = formatted("perclock-check-{}.json", number);
  return name;
}

ExitCode run_checks(const Invocation& invocation) {
  const Request& request = invocation.request;
  std::map<Format, std::string> outputs = invocation.outputs;
  const auto [file, is_ours] = outputs.try_emplace(Format::json, unused_check_file());
  const OutputWriter writer(outputs);
  GpuSurvey survey = survey_gpus(request.device.gpu, request.command);
  {
    ProgressLine progress;
    check_gpus(survey, [&](const std::string& name) { progress.update("checking " + name); });
  }
  Listing listing = listing_of(survey);
  if (is_ours) {
    listing.page.paragraph();
    listing.page.prose(formatted("To report this, attach {}.", file->second));
  }
  writer.write(listing);
  return std::ranges::count(survey.gpus.front().checks, CheckOutcome::failed,
                            &DeviceCheck::outcome) > 0
             ? ExitCode::failed_check
             : ExitCode::done;
}

void add_devices_command(CLI::App& app, Invocation& invocation) {
  const auto check = std::make_shared<bool>();
  CLI::App& command =
      add_command(app, "devices",
                  "Each GPU, its telemetry and its GEMMs; with --check, a test of perclock on it");
  add_switch(command, "--check", *check,
             "Test the timer and every kernel on one GPU, and write perclock-check.json");
  add_device_flag(command, invocation, "Only this one: cuda:N or a GPU's UUID");
  add_output_flags(command, invocation);
  set_footer(command, R"(Examples:
  perclock devices
  perclock devices --check
  perclock devices --csv gemms.csv
  perclock devices --device cuda:1 --json -)");
  set_action(command, invocation, [check, &invocation] {
    const Request& request = invocation.request;
    if (!request.device.gpu) throw InputError("devices lists GPUs; leave --device host out");
    if (*check) return run_checks(invocation);
    const OutputWriter writer(invocation.outputs);
    writer.write(listing_of(
        survey_gpus(invocation.device_given ? request.device.gpu : std::nullopt, request.command)));
    return ExitCode::done;
  });
}

}  // namespace

Tool devices_tool() {
  return {add_devices_command, StoredFormat{devices_schema, read_devices_file}};
}

}  // namespace perclock::internal
