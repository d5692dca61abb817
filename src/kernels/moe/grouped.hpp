#pragma once

// The grouped GEMMs, on the main loops of the dense one. Every launch but a layer's first is a
// dependent one, and that first follows all earlier work. So a kernel may read the weights and the
// routing before it waits for the one ahead of it.

#include <variant>

#include "kernels/fp4/kind.hpp"
#include "kernels/gemm/sm90_wgmma.hpp"
#include "kernels/moe/params.hpp"

namespace perclock::internal::experts {

using Format = std::variant<Fp4Kind, lossless::Kind>;

struct KernelTypes {
  Format format;
  DType x_type;
};

/// The most tokens in a group, for each of the two mma kernels and the two wgmma kernels.
inline constexpr int few_mma_tokens = 8;
inline constexpr int many_mma_tokens = 32;
inline constexpr int few_wgmma_tokens = 64;
inline constexpr int many_wgmma_tokens = 160;

inline constexpr int mma_rows = 32;          ///< of the weights, in a block
inline constexpr int many_wgmma_panels = 3;  ///< with a fourth warpgroup, which gives up registers

struct MmaGrid {
  int capacity = few_mma_tokens;
  int groups = 0;  ///< the most that there can be
  int warps = 0;   ///< which split K
};

/// Without `gemm.groups`, each slot of the routing is a group.
void launch_grouped_mma(const KernelTypes& types, const Fp4Gemm& gemm, const Routing& routing,
                        const MmaGrid& grid, Stream stream);
void launch_grouped_mma(const KernelTypes& types, const LosslessGemm& gemm, const Routing& routing,
                        const MmaGrid& grid, Stream stream);

/// A block's warps take `slots` of a token at once, and split the K of each `split` ways.
struct GemvGrid {
  int slots = 1;
  int split = 1;
};

/// The second GEMM of unsorted slots, which also adds them up. `gemm.out` has a row for each token.
void launch_down_gemv(const KernelTypes& types, const Fp4Gemm& gemm, const Routing& routing,
                      const GemvGrid& grid, Stream stream);

/// `plan.tokens` is the capacity of a group. The blocks stay, and claim one tile after another.
void launch_grouped_wgmma(const KernelTypes& types, const Fp4Gemm& gemm, const WgmmaPlan& plan,
                          Stream stream);
void launch_grouped_wgmma(const KernelTypes& types, const LosslessGemm& gemm, const WgmmaPlan& plan,
                          Stream stream);

/// On the current GPU, which must be sm_90.
void load_fp4_wgmma(int shared_bytes);
void load_lossless_wgmma(int shared_bytes);

}  // namespace perclock::internal::experts
