#include "bench/run/job.hpp"

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>

#include "base/text.hpp"
#include "bench/analysis/analyse.hpp"
#include "bench/engine/plan.hpp"
#include "bench/engine/record.hpp"
#include "bench/run/provenance.hpp"
#include "bench/workloads/catalog.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

constexpr std::string_view heater_workload = "gemm,dtype=bf16,shape=4096,operands=normal";

// Builds the hot GEMM that lowers the clock. If that fails, only clock sensitivity is lost.
Known<Workload*> build_heater(Environment& environment, std::unique_ptr<Workload>& owner) {
  const DeviceInfo& device = environment.device;
  try {
    BufferPool pool(device, {.cache = Cache::warm});
    owner = build_workload(read_recipe(heater_workload, device.kind), pool);
    environment.software.merge(pool.software());
    return owner.get();
  } catch (const std::runtime_error& error) {
    return Unknown{std::string("the hot GEMM that it needs failed: ") + error.what()};
  }
}

std::vector<MeasuredPeak> peaks_of(const DeviceInfo& device, const MeasuredPeaks& given) {
  if (given.device_name == device.name) return given.peaks;
  throw InputError("the peaks are those of " + given.device_name + ", and this is " + device.name +
                   "; run perclock peak here, or leave them out");
}

// A callable can be made cold only by a flush before each call, and a CPU's takes milliseconds.
Settings settings_for(const Request& request, const std::vector<Recipe>& recipes) {
  Settings settings = request.settings;
  if (!request.cache_given && kind_of(request.device) == DeviceKind::host &&
      std::ranges::any_of(recipes, &Recipe::is_callable)) {
    settings.cache = Cache::warm;
  }
  return settings;
}

}  // namespace

Recipe recipe_of(const CaseRequest& wanted, const Request& request) {
  const DeviceKind kind = kind_of(request.device);
  Recipe recipe;
  if (const auto* const text = std::get_if<std::string>(&wanted.work)) {
    recipe = read_recipe(*text, recipe_target(request.device), request.load_script);
  } else {
    const auto& callable = std::get<Callable>(wanted.work);
    try {
      recipe = callable_recipe(callable, kind);
    } catch (const InputError& error) {
      throw InputError(in_quotes(wanted.name.value_or(callable.label)) + ": " + error.what());
    }
  }
  if (wanted.name) recipe.name = wanted.name;
  return recipe;
}

bool needs_python(const Request& request) {
  return std::ranges::any_of(request.cases, [](const CaseRequest& each) {
    const auto* const text = std::get_if<std::string>(&each.work);
    return text != nullptr && is_script(*text);
  });
}

Result run_job(const Request& request, const Observer& observer) {
  std::vector<Recipe> recipes;
  for (const CaseRequest& each : request.cases) recipes.push_back(recipe_of(each, request));
  const Settings settings = settings_for(request, recipes);
  const bool has_windows = !request.cases.empty() && request.cases.front().window_s;
  // A race has its own limits on time, and so none on its cases.
  const std::size_t planned = request.shortcuts.race ? 2 : recipes.size();
  Plan plan = has_windows ? plan_from_idle(settings)
                          : plan_run(request.job, planned, kind_of(request.device), settings);
  plan.shortcuts = request.shortcuts;
  const std::vector<std::string> names = case_names(recipes);

  // Recursive, because a kernel's first call may tune itself through do_bench.
  static std::recursive_mutex one_at_a_time;
  const std::scoped_lock turn(one_at_a_time);
  const std::unique_ptr<Device> device = open_device(request.device, request.stream);
  Recording recording{.job = request.job,
                      .environment = describe_environment(*device, request.command),
                      .settings = settings,
                      .candidates = request.candidates,
                      .notes = request.notes};
  if (request.peaks) recording.measured_peaks = peaks_of(device->info(), *request.peaks);
  const auto checkpoint = [&] {
    observer.on_progress(recording);
    if (observer.stop_requested()) throw Interrupted();
  };

  BufferPool pool(device->info(), settings, checkpoint, device->stream());
  std::vector<std::unique_ptr<Workload>> workloads;
  std::vector<NamedWorkload> cases;
  try {
    for (const Recipe& recipe : recipes) {
      const std::size_t index = cases.size();
      observer.on_case(index);
      workloads.push_back(build_workload(recipe, pool));
      cases.push_back({names[index], workloads.back().get(), request.cases[index].window_s});
    }
  } catch (const Interrupted& interrupt) {
    recording.stop = {Stop::Cause::interrupted, interrupt.what()};
    return analyse(std::move(recording));
  }
  recording.environment.software.merge(pool.software());

  std::unique_ptr<Workload> heater;
  const BuildHeater build = [&] { return build_heater(recording.environment, heater); };
  record(*device, plan, cases, build, observer, recording);
  return analyse(std::move(recording));
}

}  // namespace perclock::internal
