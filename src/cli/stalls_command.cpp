#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <filesystem>
#include <memory>

#include "app/options.hpp"
#include "app/stalls.hpp"
#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/delivery.hpp"
#include "cli/python_handover.hpp"
#include "io/input_file.hpp"
#include "io/output_file.hpp"
#include "runtime/profiler.hpp"

namespace perclock::internal {
namespace {

constexpr const char* inner_flag = "--under-profiler";
constexpr std::size_t most_csv_bytes = std::size_t{256} << 20U;

struct StallsFlags {
  std::vector<std::string> words;
  std::optional<std::string> from;
  std::optional<std::string> keep;
  StallsChoice choice;
  bool under_profiler = false;
};

std::uint64_t parse_offset(const std::string& text) {
  std::uint64_t offset = 0;
  const char* const end = text.data() + text.size();
  if (lowercase(text).starts_with("0x")) {
    const auto [stop, error] = std::from_chars(text.data() + 2, end, offset, 16);
    if (error == std::errc() && stop == end) return offset;
  }
  throw InputError("expected an offset as the table of loops gives it, such as 0x1a0");
}

// This program again, which then makes one call of the workload.
Profiled own_call(Request& request, const std::string& workload) {
  if (!request.device.gpu) throw InputError("stalls needs a GPU; stalls --from needs none");
  if (lowercase(workload).ends_with(".csv") && workload.find('=') == std::string::npos)
    throw InputError("to read a capture, write --from " + workload);
  request.cases = {{workload}};
  if (needs_python(request)) prepare_for_scripts(request);
  recipe_of(request.cases.front(), request);
  gpu_index(*request.device.gpu);
  std::vector<std::string> command = this_command();
  // Python finds its environment by the name under which it was started.
  if (!request.load_script) command.front() = std::filesystem::read_symlink("/proc/self/exe");
  command.emplace_back(inner_flag);
  return {.command = command, .marks_its_range = true};
}

ExitCode stalls(const StallsFlags& flags, Invocation& invocation) {
  Request& request = invocation.request;
  const bool is_command = std::ranges::count(request.command, "--") > 0;
  if (flags.from.has_value() != flags.words.empty() || (flags.words.size() > 1 && !is_command))
    throw InputError("stalls takes one workload, or -- COMMAND, or --from FILE.csv");
  if (flags.from && flags.keep)
    throw InputError("--keep saves a new capture, and --from makes none");
  if (is_command && invocation.device_given)
    throw InputError(
        "a command chooses its own GPU; set CUDA_VISIBLE_DEVICES in place of --device");

  Profiled target{flags.words};
  if (!flags.from && !is_command) target = own_call(request, flags.words.front());
  if (flags.under_profiler) {
    call_for_profiler(request);
    return ExitCode::done;
  }
  if (flags.keep) check_writable(*flags.keep);
  if (const auto& capture = flags.from ? flags.from : flags.keep) invocation.inputs = {*capture};
  const Delivery delivery(invocation.outputs, invocation.inputs);

  std::string csv;
  if (flags.from) {
    csv = read_input(*flags.from, most_csv_bytes);
  } else {
    target.kernel = flags.choice.kernel;
    catch_stop_signals();
    try {
      csv = capture_samples(target);
    } catch (const DeviceError&) {
      if (stop_signal_caught()) return ExitCode::interrupted;
      throw;
    }
    if (flags.keep) save_or_rescue(*flags.keep, csv);
  }
  const std::string source = flags.from.value_or(joined(flags.words, " "));
  try {
    delivery.deliver(listing_of(profile_from(source, csv, flags.choice)));
  } catch (const InputError& error) {
    throw InputError(source + ": " + error.what());
  }
  return ExitCode::done;
}

}  // namespace

void add_stalls_command(CLI::App& app, Invocation& invocation) {
  const auto flags = std::make_shared<StallsFlags>();
  CLI::App& command = *app.add_subcommand(
      "stalls", "Where a kernel's warps wait: before, in or after its main loop");
  command.add_option("target", flags->words, "A workload; or, after --, a command")->type_name("");
  using Text = const std::string&;
  add_flag(command, "--from", "FILE", "Read a CSV of Nsight Compute's source page; needs no GPU",
           [flags](Text text) { flags->from = text; });
  add_flag(command, "--keep", "FILE", "Save that CSV", [flags](Text text) { flags->keep = text; });
  add_flag(command, "--kernel", "TEXT", "Only the kernels whose name holds this",
           [flags](Text text) { flags->choice.kernel = text; });
  add_flag(command, "--loop", "OFFSET", "Take the loop around this offset as the main one",
           [flags](Text text) { flags->choice.loop_offset = parse_offset(text); });
  command.add_flag(inner_flag, flags->under_profiler)->group("");
  add_device_flag(command, invocation);
  add_setting_flag(command, invocation, "--seed", "N", "Seeds the operands (default 0)");
  add_output_flags(command, invocation);
  command.footer(R"(It needs Nsight Compute, and the permission to read the GPU's counters.

Examples:
  perclock stalls gemm,dtype=bf16,shape=4096
  perclock stalls --kernel attention --keep capture.csv -- python3 bench.py
  perclock stalls --from capture.csv --loop 0x8d0)");
  command.callback([flags, &invocation] {
    invocation.action = [flags, &invocation] { return stalls(*flags, invocation); };
  });
}

}  // namespace perclock::internal
