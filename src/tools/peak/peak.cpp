#include "tools/peak/peak.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "base/format.hpp"
#include "bench/run/provenance.hpp"
#include "tools/peak/disassembler.hpp"
#include "tools/peak/probes/code.hpp"
#include "tools/peak/probes/memory_probes.hpp"
#include "tools/peak/probes/source.hpp"
#include "tools/peak/probes/sweep.hpp"
#include "tools/peak/result.hpp"

namespace perclock::internal {
namespace {

using OnStep = std::function<void(const std::string& step)>;

PeakResult describe_all(const std::vector<std::string>& names, const Arch& arch) {
  std::vector<const Probe*> named;
  for (const std::string& name : names) named.push_back(&find_probe(name));
  PeakResult result{.arch = to_string(arch)};
  for (const Probe& probe : all_probes()) {
    if (named.empty() || std::ranges::count(named, &probe) > 0)
      result.probes.push_back(describe_probe(probe, arch));
  }
  if (arch.capability >= 100 && arch.capability < 120)
    result.notes.emplace_back("The fastest instruction here is tcgen05, which has no probe.");
  return result;
}

Known<std::vector<LoopCount>> count_loops(const ProbeResult& described, const std::string& cubin) {
  const Probe& probe = find_probe(described.name);
  return disassemble(cubin).transform([&](const Disassembly& kernels) {
    std::vector<LoopCount> counts;
    for (const int chains : chain_counts(probe)) {
      counts.push_back(count_loop(kernels.at(kernel_name(chains)), described.opcode.value_or(""),
                                  probe.is_control ? 1 : 2));
      counts.back().chains = chains;
    }
    return counts;
  });
}

// Each probe's cubin, or an empty one. Compiling and disassembling are most of a sweep's time.
std::vector<std::string> compile_all(PeakResult& result, const Arch& arch, const OnStep& on_step) {
  nvrtc_version();  // without the library, this is no probe's fault
  std::vector<std::string> cubins(result.probes.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&](bool reports) {
    for (std::size_t i = next++; i < cubins.size(); i = next++) {
      ProbeResult& probe = result.probes[i];
      if (reports) on_step("compiling " + probe.name);
      if (probe.reason) continue;
      try {
        cubins[i] = compile_probe(find_probe(probe.name), arch);
      } catch (const DeviceError& error) {
        probe.status = ProbeStatus::unsupported;
        probe.reason = error.what();
        continue;
      }
      probe.sass = count_loops(probe, cubins[i]);
    }
  };
  std::vector<std::future<void>> helpers;
  for (unsigned i = 1; i < std::min(std::thread::hardware_concurrency(), 16U); ++i)
    helpers.push_back(std::async(std::launch::async, work, false));
  try {
    work(true);
  } catch (...) {
    next = cubins.size();
    throw;
  }
  for (std::future<void>& helper : helpers) helper.get();
  return cubins;
}

std::optional<std::string> why_uncounted(const PeakResult& result) {
  for (const ProbeResult& probe : result.probes) {
    if (!probe.reason && !probe.sass) return probe.sass.reason();
  }
  return std::nullopt;
}

bool saw_others(const Known<Telemetry>& telemetry) {
  return telemetry && std::ranges::any_of(telemetry->samples, [](const TelemetrySample& sample) {
           return sample.other_processes > 0;
         });
}

void measure_rates(const PeakRequest& request, Device& device, const OnStep& on_step,
                   PeakResult& result) {
  const std::vector<std::string> cubins = compile_all(result, current_arch(), on_step);
  if (const auto reason = why_uncounted(result))
    result.notes.push_back("The SASS was not counted, so the rates may be too high: " + *reason +
                           ".");

  const std::uint64_t seed = request.common.settings.seed;
  BufferPool pool(device.info(), {.cache = Cache::warm, .seed = seed});
  device.start_telemetry();
  for (std::size_t i = 0; i < cubins.size(); ++i) {
    on_step("sweeping " + result.probes[i].name);
    if (!cubins[i].empty()) sweep_probe(pool, cubins[i], result.probes[i]);
  }
  on_step("reading memory");
  if (request.names.empty()) result.memory = probe_memory(device.info(), seed);
  result.shared_device = saw_others(device.stop_telemetry());
}

// The card's own instructions for 16-bit and 8-bit floats, and for NVFP4.
bool is_headline(const ProbeResult& probe, const PeakResult& result) {
  const auto leads_in = [](const ProbeResult& each, DType dtype) {
    return each.fastest_for == Arithmetic{dtype};
  };
  if (probe.name == "mma.bf16") {
    return std::ranges::none_of(result.probes, [&](const ProbeResult& other) {
      return &other != &probe && leads_in(other, DType::bf16);
    });
  }
  return leads_in(probe, DType::bf16) || leads_in(probe, DType::e4m3) || probe.name == "mma.nvfp4";
}

Request sustained_request(const ProbeResult& probe, const ProbeRun& best, Request request) {
  constexpr double cycles_a_call = 2e6;
  const double trips = static_cast<double>(best.instructions) /
                       per_trip(find_probe(probe.name), current_arch()) * cycles_a_call /
                       best.cycles;
  const std::string workload = formatted("mma,op={},warps={},chains={},trips={:.0f}", probe.name,
                                         best.warps, best.chains, std::max(trips, 1.0));
  request.cases = {{workload, probe.name + ", random"},
                   {workload + ",operands=zeros", probe.name + ", zeros"}};
  return request;
}

}  // namespace

PeakResult list_probes(const std::vector<std::string>& names, const Arch& arch, bool count_sass) {
  PeakResult result = describe_all(names, arch);
  if (!count_sass) return result;
  compile_all(result, arch, [](const std::string& /*step*/) {});
  if (const auto reason = why_uncounted(result)) throw DeviceError(*reason);
  return result;
}

PeakResult run_peak(const PeakRequest& request, const Observer& observer) {
  for (const std::string& name : request.names) find_probe(name);
  if (!request.common.device.gpu) throw InputError("peak needs a GPU; peak --list needs none");
  Request turn = request.common;
  turn.job = Job::compare;
  turn.settings.regime = RegimeChoice::sustained;
  turn.settings.cache = Cache::warm;
  turn.settings.budget_s = turn.settings.budget_s.value_or(shortest_sustained_budget_s(2));
  plan_run(turn.job, 2, DeviceKind::cuda, turn.settings);
  const OnStep on_step = [&](const std::string& step) {
    request.on_step(step);
    if (observer.stop_requested()) throw Interrupted();
  };

  const std::unique_ptr<Device> device = open_device(request.common.device);
  PeakResult result = describe_all(request.names, current_arch());
  result.environment = describe_environment(*device, request.common.command);
  result.environment->software["nvrtc"] = nvrtc_version();
  try {
    measure_rates(request, *device, on_step, result);
    for (const ProbeResult& probe : result.probes) {
      const bool wanted = request.sustain && (!request.names.empty() || is_headline(probe, result));
      if (!wanted || !rates_of(probe, /*zeros=*/false).flop_per_clk_sm) continue;
      on_step("sustaining " + probe.name);
      const Result& run = result.sustained.emplace_back(
          run_job(sustained_request(probe, *best_run(probe), turn), observer));
      result.shared_device |= has_finding(run, FindingCode::shared_device);
      result.stop = run.recording.stop;
      if (result.stop) break;
    }
  } catch (const Interrupted& interrupt) {
    result.stop = {Stop::Cause::interrupted, interrupt.what()};
  } catch (const DeviceError& error) {
    result.stop = {Stop::Cause::failed, error.what()};
  }
  return result;
}

}  // namespace perclock::internal
