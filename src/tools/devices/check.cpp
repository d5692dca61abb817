#include "tools/devices/check.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "bench/run/job.hpp"
#include "bench/workloads/catalog.hpp"
#include "kernels/fp4/device_caps.hpp"
#include "kernels/moe/image.hpp"
#include "tools/devices/timer_check.hpp"

namespace perclock::internal {
namespace {

using Specs = std::vector<std::string>;

std::unique_ptr<Workload> build_warm(const Device& device, const std::string& spec) {
  BufferPool pool(device.info(), {.cache = Cache::warm});
  return build_workload(read_recipe(spec, device.info().kind), pool);
}

std::vector<DeviceCheck> time_known_work(int gpu) {
  Request request{.job = Job::compare,
                  .device = {gpu},
                  .settings = {.regime = RegimeChoice::interleaved, .budget_s = 2}};
  for (const int steps : timer_check_steps)
    request.cases.push_back({formatted("spin,steps={}", steps)});
  const Result result = run_job(request);
  if (result.recording.stop) throw DeviceError(result.recording.stop->message);
  return judge_timer(result);
}

// The host can only be late, so the window that comes closest counts.
DeviceCheck time_against_host(Device& device) {
  const auto chain = build_warm(device, "spin,steps=50000000");
  device.run_once(*chain, 0);
  const EnqueueWindow window = device.prepare({.workload = chain.get(), .launch = Launch::gated});
  std::pair<double, double> best_s{0, 1};
  for (int attempt = 0; attempt < 3; ++attempt) {
    const double start_s = device.now_s();
    window();
    const double window_s = device.collect().at(0).elapsed_s;
    const double host_s = device.now_s() - start_s;
    if (window_s / host_s > best_s.first / best_s.second) best_s = {window_s, host_s};
  }
  return judge_timer_rate(best_s.first, best_s.second);
}

// Every tile that a kernel has, on weights that are ragged in every tile of theirs.
Specs fp4_specs(Fp4Kind kind, Variant variant) {
  Specs specs;
  for (const char* const dtype : {"bf16", "f16", "e2m1"}) {
    if (kind == Fp4Kind::mxfp4 && std::string_view(dtype) == "e2m1") continue;
    for (const char* const size :
         {"1x840", "1x12296", "13x840", "29x840", "61x840", "125x840", "300x840"}) {
      specs.push_back(formatted("{},dtype={},shape={}x1312,variant={}", name_of(kind), dtype, size,
                                name_of(variant)));
    }
  }
  return specs;
}

// A native variant's check is the one that it must pass in every process that would use it.
DeviceCheck check_variant(Device& device, std::string name, Fp4Kind kind, Variant variant) {
  const std::shared_ptr<const DeviceCaps> card = current_device_caps(is_native(variant));
  if (card->unavailable.contains(variant)) {
    return {std::move(name),
            card->failed.contains(variant) ? CheckOutcome::failed : CheckOutcome::skipped,
            card->unavailable.at(variant)};
  }
  if (is_native(variant))
    return {std::move(name), CheckOutcome::passed, "every output has the bits that mma gives"};
  return check_workloads(device, std::move(name), fp4_specs(kind, variant));
}

// Each kernel that the dispatcher has on this GPU.
Specs moe_specs(const experts::Format& format) {
  const bool has_blocks = format == experts::Format(lossless::Kind::fp8_block);
  Specs specs;
  for (const char* const dtype : {"bf16", "f16"}) {
    for (const int tokens : {1, 9, 70, 600}) {
      specs.push_back(
          formatted("moe,format={},dtype={},tokens={},experts=8,top_k=2,hidden={},intermediate={}",
                    experts::format_name(format), dtype, tokens, has_blocks ? 384 : 416,
                    has_blocks ? 256 : 224));
    }
    if (format == experts::Format(lossless::Kind::bf16)) break;
  }
  return specs;
}

Specs lossless_specs(const char* dtype, std::initializer_list<int> token_counts,
                     const char* coded) {
  Specs specs;
  for (const int tokens : token_counts) {
    for (const char* const weights : {"1024x2048", "1001x1337"}) {
      for (const char* const variant : {coded, "plain"}) {
        specs.push_back(
            formatted("lossless,dtype={},shape={}x{},variant={}", dtype, tokens, weights, variant));
      }
    }
  }
  return specs;
}

Specs quantize_specs() {
  Specs specs;
  for (const char* const dtype : {"bf16", "f16", "f32"}) {
    for (const char* const layout : {"rows", "128x4"})
      specs.push_back(formatted("quantize,dtype={},shape=300x1312,scale_layout={}", dtype, layout));
  }
  return specs;
}

// Those that `gemm` can run, of the ones that cuBLASLt accepts.
Specs gemm_specs(const std::vector<GemmOffer>& offers) {
  Specs specs{"grouped,groups=3,shape=200x256x384",
              "grouped,groups=3,shape=200x256x384,variant=single"};
  for (const GemmOffer& offer : offers) {
    if (offer.layout != "nt" || offer.algorithms.optional() <= 0) continue;
    if (offer.accumulate == "f16" || offer.dtype == "e5m2") continue;
    specs.push_back(formatted("gemm,dtype={},shape=1024,layout=nt,scaling={}", offer.dtype,
                              offer.scaling == "tensor" ? "none" : offer.scaling));
  }
  return specs;
}

// Collects one GPU's checks. A kernel fault ends the context, so later checks are not at fault.
class Checklist {
 public:
  explicit Checklist(const OnCheck& on_check) : on_check_(on_check) {}

  void run(const std::string& name, const std::function<std::vector<DeviceCheck>()>& check) {
    if (fatal_) {
      skip(name, formatted("the GPU was unusable after {}", *fatal_));
      return;
    }
    on_check_(name);
    try {
      std::ranges::move(check(), std::back_inserter(checks_));
    } catch (const DeviceError& error) {
      checks_.push_back({name, CheckOutcome::failed, error.what()});
    }
    if (cudaDeviceSynchronize() == cudaSuccess) return;
    fatal_ = name;
    checks_.back().outcome = CheckOutcome::failed;
  }

  void skip(const std::string& name, std::string reason) {
    checks_.push_back({name, CheckOutcome::skipped, std::move(reason)});
  }

  std::vector<DeviceCheck> finish() && { return std::move(checks_); }

 private:
  const OnCheck& on_check_;
  std::vector<DeviceCheck> checks_;
  std::optional<std::string> fatal_;
};

}  // namespace

DeviceCheck check_workloads(Device& device, std::string name, const Specs& workloads) {
  Check all;
  for (const std::string& spec : workloads) {
    const auto failure = [&](const std::string& cause) {
      return DeviceCheck{name, CheckOutcome::failed, formatted("{}: {}", spec, cause)};
    };
    try {
      const std::unique_ptr<Workload> workload = build_warm(device, spec);
      workload->poison_outputs();
      device.run_once(*workload, 0);
      all += workload->check_outputs(0);
    } catch (const std::runtime_error& error) {
      return failure(error.what());
    }
    if (all.first_wrong) return failure(*all.first_wrong);
  }
  return {std::move(name), all.elements > 0 ? CheckOutcome::passed : CheckOutcome::failed,
          formatted("{} values in {} cases", all.elements, workloads.size())};
}

std::vector<DeviceCheck> check_gpu(const SurveyedGpu& gpu, const OnCheck& on_check) {
  if (!gpu.environment)
    return {{"opening the GPU", CheckOutcome::failed, gpu.environment.reason()}};
  const std::unique_ptr<Device> device = open_cuda_device(gpu.index);
  Checklist list(on_check);
  const auto run = [&](const std::string& name, const Specs& specs, bool needs_library = false) {
    if (needs_library && !gpu.gemms) {
      list.skip(name, gpu.gemms.reason());
    } else {
      list.run(name, [&] { return std::vector{check_workloads(*device, name, specs)}; });
    }
  };

  list.run("timer", [&] { return time_known_work(gpu.index); });
  list.run("timer", [&] { return std::vector{time_against_host(*device)}; });
  run("spin, read and copy", {"spin", "read,bytes=8MB", "copy,bytes=8MB"});
  run("gemm and grouped", gpu.gemms ? gemm_specs(*gpu.gemms) : Specs{}, /*needs_library=*/true);
  run("quantize", quantize_specs());
  for (const char* const dtype : {"bf16", "e4m3"}) {
    Specs fused = lossless_specs(dtype, {1, 13}, "packed");
    fused.push_back(formatted("lossless,dtype={},shape=70x1024x2048", dtype));
    run(formatted("lossless {}, fused", dtype), fused);
    run(formatted("lossless {}, expanded", dtype), lossless_specs(dtype, {300}, "expand"),
        /*needs_library=*/true);
  }
  run("lossless e4m3, block scales", lossless_specs("e4m3,scaling=block", {1, 13, 300}, "packed"));
  for (const Fp4Kind kind : {Fp4Kind::nvfp4, Fp4Kind::mxfp4}) {
    for (std::size_t i = 0; i < variant_count; ++i) {
      const auto variant = static_cast<Variant>(i);
      if (kind == Fp4Kind::nvfp4 ? variant == Variant::fma : is_native(variant)) continue;
      const std::string name = formatted("{} {}", name_of(kind), name_of(variant));
      list.run(name, [&] { return std::vector{check_variant(*device, name, kind, variant)}; });
    }
  }
  for (const experts::Format& format : experts::all_formats)
    run(formatted("{} experts", experts::format_name(format)), moe_specs(format));
  return std::move(list).finish();
}

}  // namespace perclock::internal
