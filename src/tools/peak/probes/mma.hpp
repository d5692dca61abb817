#pragma once

// The workload `mma`: one tensor-core instruction in a loop, with one block on each SM.

#include <cuda_runtime_api.h>

#include "bench/workloads/recipe.hpp"
#include "bench/workloads/spec.hpp"
#include "tools/peak/probes/code.hpp"

namespace perclock::internal {

struct ProbeLaunch {
  int sms = 0;
  int warps = 0;
  int chains = 0;
  int trips = 0;
  Generator a;
  Generator b;
};

class ProbeWorkload final : public BufferedWorkload {
 public:
  ProbeWorkload(BufferPool& pool, const Probe& probe, LoadedCode code, const ProbeLaunch& shape,
                Description description);

  void launch(Stream stream, int copy) override;
  Check check_outputs(int copy) const override;

  /// Of the timed trips of the last call on copy 0, from the first warp's start to the last one's
  /// end: the mean of the SMs'.
  double cycles() const;

 private:
  const Probe& probe_;
  LoadedCode code_;
  ProbeLaunch shape_;
  int per_trip_;
  int shared_bytes_;
  cudaKernel_t kernel_ = nullptr;
};

Recipe mma_recipe(const Spec& spec, const RecipeTarget& target);

}  // namespace perclock::internal
