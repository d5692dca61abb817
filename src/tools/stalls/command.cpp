#include "tools/common/command.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <tuple>

#include "base/files.hpp"
#include "base/format.hpp"
#include "bench/model/wording.hpp"
#include "bench/run/options.hpp"
#include "bench/workloads/catalog.hpp"
#include "tools/common/console.hpp"
#include "tools/common/output_writer.hpp"
#include "tools/common/python_handover.hpp"
#include "tools/stalls/ncu_csv.hpp"
#include "tools/stalls/profiler.hpp"
#include "tools/stalls/regions.hpp"
#include "tools/stalls/stalls.hpp"

namespace perclock::internal {
namespace {

// An autotuner launches many kernels of one name.
void number_namesakes(std::vector<KernelCapture>& kernels) {
  std::map<std::string, int> left;
  for (const KernelCapture& each : kernels) ++left[each.name];
  const std::map<std::string, int> all = left;
  for (KernelCapture& each : kernels) {
    const int count = all.at(each.name);
    if (count > 1) each.name = formatted("[{}] {}", count - --left[each.name], each.name);
  }
}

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
  const OutputWriter writer(invocation.outputs, invocation.inputs);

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
    writer.write(listing_of(profile_from(source, csv, flags.choice)));
  } catch (const InputError& error) {
    throw InputError(source + ": " + error.what());
  }
  return ExitCode::done;
}

void add_stalls_command(CLI::App& app, Invocation& invocation) {
  const auto flags = std::make_shared<StallsFlags>();
  CLI::App& command =
      add_command(app, "stalls", "Where a kernel's warps wait: before, in or after its main loop");
  add_words(command, "target", flags->words, "A workload; or, after --, a command");
  using Text = const std::string&;
  add_flag(command, "--from", "FILE", "Read a CSV of Nsight Compute's source page; needs no GPU",
           [flags](Text text) { flags->from = text; });
  add_flag(command, "--keep", "FILE", "Save that CSV", [flags](Text text) { flags->keep = text; });
  add_flag(command, "--kernel", "TEXT", "Only the kernels whose name holds this",
           [flags](Text text) { flags->choice.kernel = text; });
  add_flag(command, "--loop", "OFFSET", "Take the loop around this offset as the main one",
           [flags](Text text) { flags->choice.loop_offset = parse_offset(text); });
  add_switch(command, inner_flag, flags->under_profiler, nullptr);
  add_device_flag(command, invocation);
  add_setting_flag(command, invocation, "seed", "Seeds the operands (default 0)");
  add_output_flags(command, invocation);
  set_footer(command, R"(It needs Nsight Compute, and the permission to read the GPU's counters.

Examples:
  perclock stalls gemm,dtype=bf16,shape=4096
  perclock stalls --kernel attention --keep capture.csv -- python3 bench.py
  perclock stalls --from capture.csv --loop 0x8d0)");
  set_action(command, invocation, [flags, &invocation] { return stalls(*flags, invocation); });
}

}  // namespace

StallProfile profile_from(std::string source, std::string_view csv, const StallsChoice& choice) {
  StallProfile profile{std::move(source)};
  std::vector<std::string> names;
  std::vector<KernelCapture> kernels = read_ncu_csv(csv);
  number_namesakes(kernels);
  for (const KernelCapture& each : kernels) names.push_back(short_name({each.name}));
  std::erase_if(kernels, [&](const KernelCapture& each) {
    return each.name.find(choice.kernel.value_or("")) == std::string::npos;
  });
  if (kernels.empty()) {
    throw InputError(formatted("no kernel's name holds {}; it has {}",
                               in_quotes(choice.kernel.value_or("")), listed(names)));
  }
  if (choice.loop_offset && kernels.size() > 1)
    throw InputError("--loop is for one kernel; choose with --kernel from " + listed(names));
  for (const KernelCapture& each : kernels)
    profile.kernels.push_back(locate_stalls(each, choice.loop_offset));
  std::ranges::sort(profile.kernels, std::greater(),
                    [](const KernelStalls& each) { return std::tie(each.executed, each.name); });
  return profile;
}

void call_for_profiler(const Request& request) {
  const Recipe recipe = recipe_of(request.cases.front(), request);
  const std::unique_ptr<Device> device = open_device(request.device, request.stream);
  // Nsight Compute empties the caches itself, so one copy is enough.
  BufferPool pool(
      device->info(), {.cache = Cache::warm, .seed = request.settings.seed}, [] {},
      device->stream());
  const std::unique_ptr<Workload> workload = build_workload(recipe, pool);
  device->run_once(*workload, 0);
  workload->set_up(device->stream());
  in_profiled_range([&] { workload->launch(device->stream(), 0); });
}

Tool stalls_tool() { return {add_stalls_command, StoredFormat{stalls_schema, read_stalls_file}}; }

}  // namespace perclock::internal
