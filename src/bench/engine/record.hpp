#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/known.hpp"
#include "bench/device/device.hpp"
#include "bench/engine/observer.hpp"
#include "bench/engine/plan.hpp"
#include "bench/model/recording.hpp"

namespace perclock::internal {

struct NamedWorkload {
  std::string name;
  Workload* workload = nullptr;
  std::optional<double> window_s;
};

/// Gives a power-hungry workload for clock sensitivity, or the reason why there is none.
using BuildHeater = std::function<Known<Workload*>()>;

/// Carries out a plan, adding cases, windows and telemetry to `recording`, whose settings it obeys.
/// An interrupt or a failure ends it early and sets `recording.stop`. It loses no window, but for
/// those still queued when a device failed. It throws InputError if the cases do not suit the plan.
void record(Device& device, Plan plan, const std::vector<NamedWorkload>& cases,
            const BuildHeater& build_heater, const Observer& observer, Recording& recording);

}  // namespace perclock::internal
