#pragma once

#include <string>
#include <vector>

#include "bench/device/device.hpp"
#include "bench/engine/observer.hpp"
#include "bench/model/result.hpp"
#include "support/fake_kernel.hpp"

namespace perclock::internal {

inline constexpr KernelModel hot_gemm{};

/// The same cycles at a 15% higher sustained clock, as 90% zeros give.
inline constexpr KernelModel cool_gemm{.draw = draw_for_clock_ratio(1.15)};

constexpr Settings only(RegimeChoice regime, std::optional<double> budget_s = std::nullopt) {
  return {.regime = regime, .budget_s = budget_s};
}

/// The real plan, engine and analysis, on any device. The cases are named "a", "b" and so on.
Result run_workloads(Device& device, const std::vector<Workload*>& workloads,
                     const Settings& settings, const Observer& observer = {});
Result run_on(Device& device, const std::vector<KernelModel>& kernels, const Settings& settings,
              const Observer& observer = {});

/// The same on a fresh simulated GPU, which the settings' seed seeds too.
Result simulate(const std::vector<KernelModel>& kernels, const Settings& settings,
                const Observer& observer = {});

/// The result of analysing tests/fixtures/NAME.json again.
Result recorded(const std::string& name);

std::string result_to_json(const Result& result);
Result result_from_json(std::string_view text);

std::string read_file(const std::string& path);

/// The codes of its findings, each once.
std::vector<std::string> finding_codes(const Result& result);

}  // namespace perclock::internal
