#include "support/simulated_study.hpp"

#include <deque>

#include "bench/analysis/analyse.hpp"
#include "bench/engine/record.hpp"
#include "support/fake_gpu.hpp"

namespace perclock::internal {

StudyRequest simulated_study(Job job, Device& gpu, std::vector<Axis> axes, KernelOf kernel_of,
                             const Settings& settings) {
  const auto run = [&gpu, kernel_of = std::move(kernel_of)](const Request& request,
                                                            const Observer& observer) {
    std::deque<FakeKernel> kernels;
    std::vector<NamedWorkload> cases;
    for (const CaseRequest& each : request.cases) {
      const std::string name = each.name.value_or("");
      observer.on_case(cases.size());
      const FakeCase made = kernel_of(name);
      FakeKernel& kernel = kernels.emplace_back(made.model, Description{.flops = made.flops});
      if (made.is_wrong) kernel.calls_before_it_stops_writing = 1;
      cases.push_back({name, &kernel, each.window_s});
    }
    Recording recording{.job = request.job,
                        .environment = {.device = gpu.info()},
                        .settings = request.settings,
                        .candidates = request.candidates};
    Plan plan = cases[0].window_s
                    ? plan_from_idle(request.settings)
                    : plan_run(request.job, cases.size(), DeviceKind::cuda, request.settings);
    plan.shortcuts = request.shortcuts;
    record(gpu, plan, cases, no_heater, observer, recording);
    return analyse(std::move(recording));
  };
  return {.common = {.job = job, .device = parse_device("cuda:0")},
          .designs = {{.axes = std::move(axes), .settings = settings}},
          .objective = job == Job::tune ? std::optional(Objective::time) : std::nullopt,
          .make_case = [](const StudyCase& /*planned*/) { return "spin"; },
          .run = run,
          .require_device = [](const DeviceChoice& /*choice*/) {}};
}

std::vector<std::string> numbers(int count) {
  std::vector<std::string> all;
  for (int i = 0; i < count; ++i) all.push_back(std::to_string(i));
  return all;
}

std::vector<std::string> members_of(const Study& study) {
  std::vector<std::string> groups;
  for (const Group& group : study.groups) {
    std::vector<std::string> names;
    for (const Case& each : group.result.recording.cases) names.push_back(each.name);
    groups.push_back(joined(names, " "));
  }
  return groups;
}

}  // namespace perclock::internal
