#pragma once

// NVFP4: a 4-bit code for each element, an 8-bit scale for each 16 along a row, and a global scale.
// docs/reference/kernels.md gives the rule of rounding, and describes the GEMM.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "perclock/error.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {
class PreparedWeights;
struct PreparedAccess;
}  // namespace perclock::internal

namespace perclock::nvfp4 {

enum class ScaleLayout : std::uint8_t {
  rows,         ///< row-major, as checkpoints hold them
  tiles_128x4,  ///< as cuBLASLt and CUTLASS read them, padded with zeros
};

/// A view of the caller's memory. A value is code × (scale × global scale).
struct Quantized {
  std::int64_t rows = 0;
  std::int64_t columns = 0;        ///< a multiple of 16
  std::uint8_t* codes = nullptr;   ///< two to a byte, the even column in the low half
  std::uint8_t* scales = nullptr;  ///< E4M3
  float* global_scale = nullptr;
  ScaleLayout scale_layout = ScaleLayout::rows;
  bool global_scale_per_row = false;  ///< as fused layers have; `quantize` makes only one
};

// The sizes to allocate. Both throw InputError for a shape that NVFP4 cannot have.
PERCLOCK_API std::size_t code_bytes(std::int64_t rows, std::int64_t columns);
PERCLOCK_API std::size_t scale_bytes(std::int64_t rows, std::int64_t columns,
                                     ScaleLayout layout = ScaleLayout::rows);

/// Computed from the input (the default), a number, or one that lies where the input does.
using GlobalScale = std::variant<std::monostate, float, const float*>;

/// How a block's scale is chosen. `abs_max` gives ModelOpt's bytes. `search` tries eight scales,
/// and keeps the one with the least squared error: on real weights, 8.1% in place of 9.5%.
enum class BlockScales : std::uint8_t { abs_max, search };

// These two enqueue their work on the current GPU and return. They neither allocate nor wait, so a
// graph can capture them. `codes` and `scales` must be aligned to 16 bytes.

/// Writes all of `out`. `input` is a bf16, f16 or f32 matrix with any row stride.
PERCLOCK_API void quantize(const Array& input, const Quantized& out, Stream stream,
                           const GlobalScale& global_scale = {},
                           BlockScales block_scales = BlockScales::abs_max);

/// `out` takes rows × columns values, row-major.
PERCLOCK_API void dequantize(const Quantized& input, float* out, Stream stream);

// The same bytes, from and to the host's memory. They need no GPU.
PERCLOCK_API void quantize_on_host(const Array& input, const Quantized& out,
                                   const GlobalScale& global_scale = {},
                                   BlockScales block_scales = BlockScales::abs_max);
PERCLOCK_API void dequantize_on_host(const Quantized& input, float* out);

/// Weights of N×K, repacked for `linear` in memory of their own on one GPU. Copies share it, and
/// any thread or stream may use them. One copy must live until all work on them is done.
class PERCLOCK_API Prepared {
 public:
  std::int64_t rows() const;
  std::int64_t columns() const;
  std::size_t bytes() const;  ///< on the GPU
  int gpu() const;            ///< which must be the current one in `linear`

 private:
  friend internal::PreparedAccess;
  Prepared() = default;

  std::shared_ptr<const internal::PreparedWeights> weights_;
};

struct PrepareOptions {
  /// On a card with FP4 tensor cores, keep a second copy for them. Only NVFP4 activations use it.
  bool native = false;
};

/// From weights on the current GPU, which may be freed afterwards. It waits for the stream.
PERCLOCK_API Prepared prepare(const Quantized& weights, Stream stream,
                              const PrepareOptions& options = {});

/// M×K: bf16 or f16, with rows a multiple of 8 elements apart; or NVFP4 with one global scale.
using Activations = std::variant<Array, Quantized>;

inline constexpr std::size_t workspace_alignment = 256;

struct LinearOptions {
  std::optional<Array> bias = {};  ///< N values of the output's type
  std::string variant = "auto";

  /// Scratch memory, for one stream at a time. It may be uninitialised. Without it, a variant
  /// allocates what it needs from CUDA's stream-ordered pool, and W4A16 does without stream-K.
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;

  /// From sm_90: whether `mma` and `wgmma` start, and may fetch weights into L2, before the kernel
  /// ahead of them has ended. It is always safe, but pays only if that kernel releases its
  /// dependents early. By default they do so in a graph, straight after another of these GEMMs.
  std::optional<bool> dependent_launch = {};
};

/// out (M×N, contiguous, bf16 or f16) = x · weightsᵀ + bias. It enqueues its work and returns, so a
/// graph can capture it. Arrays must be aligned to 16 bytes. Throws InputError or DeviceError.
PERCLOCK_API void linear(const Activations& x, const Prepared& weights, const Array& out,
                         Stream stream, const LinearOptions& options = {});

struct Choice {
  std::string variant;
  std::string plan = {};  ///< how it cuts the problem up; empty for a library's kernel
  std::string reason;
  std::size_t workspace_bytes = 0;  ///< that it needs
};

/// What `linear` would do with these arguments. It looks only at their shapes and types.
PERCLOCK_API Choice choose(const Activations& x, const Prepared& weights, const Array& out,
                           const LinearOptions& options = {});

}  // namespace perclock::nvfp4
