#include "support/runs.hpp"

#include <deque>
#include <fstream>
#include <sstream>

#include "bench/analysis/analyse.hpp"
#include "bench/engine/plan.hpp"
#include "bench/engine/record.hpp"
#include "bench/store/study_json.hpp"
#include "support/fake_gpu.hpp"
#include "support/simulated_gpu.hpp"

namespace perclock::internal {

Result run_workloads(Device& device, const std::vector<Workload*>& workloads,
                     const Settings& settings, const Observer& observer) {
  std::vector<NamedWorkload> cases;
  for (Workload* const workload : workloads) {
    const std::size_t i = cases.size();
    cases.push_back(
        {i < 26 ? std::string(1, static_cast<char>('a' + i)) : std::to_string(i), workload});
  }
  Recording recording{.job = cases.size() == 1 ? Job::measure : Job::compare,
                      .environment = {.device = device.info()},
                      .settings = settings};
  FakeKernel fake_heater({.cycles = 280e3});
  const bool is_fake = dynamic_cast<FakeGpu*>(&device) != nullptr;
  record(
      device, plan_run(recording.job, cases.size(), device.info().kind, settings), cases,
      [&] { return is_fake ? Known<Workload*>(&fake_heater) : Unknown{"no heater"}; }, observer,
      recording);
  return analyse(std::move(recording));
}

Result run_on(Device& device, const std::vector<KernelModel>& kernels, const Settings& settings,
              const Observer& observer) {
  std::deque<FakeKernel> owners;
  std::vector<Workload*> workloads;
  for (const KernelModel& model : kernels) workloads.push_back(&owners.emplace_back(model));
  return run_workloads(device, workloads, settings, observer);
}

Result simulate(const std::vector<KernelModel>& kernels, const Settings& settings,
                const Observer& observer) {
  SimulatedGpu gpu(settings.seed);
  return run_on(gpu, kernels, settings, observer);
}

std::string read_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string result_to_json(const Result& result) { return study_to_json(study_of(result)); }

Result result_from_json(std::string_view text) { return study_from_json(text).groups.at(0).result; }

Result recorded(const std::string& name) {
  return result_from_json(read_file("tests/fixtures/" + name + ".json"));
}

std::vector<std::string> finding_codes(const Result& result) {
  std::vector<std::string> codes;
  for (const Finding& finding : result.findings) {
    const std::string code(name_of(finding.code));
    if (codes.empty() || codes.back() != code) codes.push_back(code);
  }
  return codes;
}

}  // namespace perclock::internal
