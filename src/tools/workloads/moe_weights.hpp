#pragma once

// The weights of the `moe` workload. All the experts come from one operand, each from further on.

#include <array>
#include <vector>

#include "bench/workloads/buffer.hpp"
#include "kernels/moe/lossless/image.hpp"
#include "tools/workloads/moe_problem.hpp"

namespace perclock::internal {

std::uint64_t elements_of(const experts::Layout& layout, experts::Projection projection);

/// Of the operand.
std::uint64_t source_elements(const experts::Layout& layout);

/// Each matrix is scaled down, so that a layer keeps the size of its input, as a trained one does.
class MoeWeights {
 public:
  /// `source` lies on the GPU, and must outlive this.
  MoeWeights(const MoeProblem& problem, const Buffer& source);

  void pack(experts::Layout& layout, const experts::Place& place, experts::SideList& side) const;

  /// Row-major.
  std::vector<float> values(int expert, experts::Projection projection) const;

 private:
  Fp4Matrix quantized(int expert, experts::Projection projection) const;
  std::vector<float> fp8_scales(int expert, experts::Projection projection) const;

  experts::Layout layout_;
  DType dtype_;
  const std::byte* source_;

  /// For FP4: a global scale, and then the values, codes and scales of one matrix.
  Buffer matrix_;

  // For lossless weights: the operand in their type, by projection; and what E4M3 has divided it
  // by.
  std::array<std::vector<std::uint8_t>, 2> stored_;
  float fp8_scale_ = 1;
};

}  // namespace perclock::internal
