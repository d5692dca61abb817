#pragma once

// The keys of the workload `moe`, and the routing that they mean.

#include <string>
#include <vector>

#include "bench/workloads/operands/generator.hpp"
#include "bench/workloads/spec.hpp"
#include "kernels/moe/plan.hpp"

namespace perclock::internal {

PERCLOCK_ENUM(RoutingKind, uniform, skewed)

struct MoeProblem {
  std::string model;
  experts::Layout layout;
  moe::Activation activation = moe::Activation::silu;
  int tokens = 0;
  int top_k = 0;
  RoutingKind routing = RoutingKind::uniform;
  DType dtype = DType::bf16;
  std::optional<experts::Variant> variant;
  Generator a;
  Generator b;
};

MoeProblem read_moe(const Spec& spec);
std::vector<std::string> terms_of(const MoeProblem& problem);

/// Each token's distinct experts, the same in every run. Those that it touches are numbered from 0.
std::vector<std::int32_t> route_tokens(const MoeProblem& problem);

}  // namespace perclock::internal
