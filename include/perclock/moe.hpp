#pragma once

// A mixture-of-experts layer on NVFP4, MXFP4 or lossless weights, from the router's choice to the
// summed output. docs/reference/experts.md describes it.

#include <vector>

#include "perclock/mxfp4.hpp"

namespace perclock::internal {
struct PreparedExperts;
struct ExpertsAccess;
}  // namespace perclock::internal

namespace perclock::moe {

enum class Activation : std::uint8_t {
  silu,            ///< silu(gate) × up
  gelu,            ///< gelu(gate) × up, by erf
  gelu_tanh,       ///< the same, by tanh
  clamped_swiglu,  ///< gpt-oss's: gate × sigmoid(alpha × gate) × (up + 1)
  relu2,           ///< relu(up)², without a gate
};

struct PrepareOptions {
  Activation activation = Activation::silu;

  /// The gate is first clamped to at most this, and up to ± this. 7 for clamped_swiglu.
  std::optional<float> limit = {};
  std::optional<float> alpha = {};  ///< only for clamped_swiglu, where it is 1.702

  /// The rows of `gate_up` and its bias are gate, up, gate, up and so on, as in gpt-oss.
  bool interleaved = false;

  // A row for each expert: contiguous bf16, f16 or f32, on the GPU or the host.
  std::optional<Array> gate_up_bias = {};
  std::optional<Array> down_bias = {};
};

/// A layer's experts, in memory of their own on one GPU. Copies share it, and any thread or stream
/// may use them. One copy must live until all work on them is done.
class PERCLOCK_API Prepared {
 public:
  std::int64_t experts() const;
  std::int64_t hidden() const;
  std::int64_t intermediate() const;
  std::size_t bytes() const;  ///< on the GPU
  int gpu() const;            ///< which must be the current one in `forward`

 private:
  friend internal::ExpertsAccess;
  Prepared() = default;

  std::shared_ptr<const internal::PreparedExperts> experts_;
};

// From a matrix of each expert on the current GPU, which may be freed afterwards. `gate_up` is
// 2I×H with the gate's rows first, or I×H for relu2, and `down` is H×I. Both wait for the stream.
PERCLOCK_API Prepared prepare(const std::vector<nvfp4::Quantized>& gate_up,
                              const std::vector<nvfp4::Quantized>& down, Stream stream,
                              const PrepareOptions& options = {});
PERCLOCK_API Prepared prepare(const std::vector<mxfp4::Quantized>& gate_up,
                              const std::vector<mxfp4::Quantized>& down, Stream stream,
                              const PrepareOptions& options = {});

/// A bf16 or e4m3 matrix, on the current GPU or the host.
struct LosslessMatrix {
  Array weights;
  std::optional<Array> scales = {};  ///< as in lossless::PackOptions
};

/// Packs them without loss. All have one type, and all or none have block scales.
PERCLOCK_API Prepared prepare_lossless(const std::vector<LosslessMatrix>& gate_up,
                                       const std::vector<LosslessMatrix>& down, Stream stream,
                                       const PrepareOptions& options = {});

struct ForwardOptions {
  std::string variant = "auto";  ///< or "gemv", "mma" or "wgmma"

  /// Scratch memory, for one stream at a time. It may be uninitialised. Without it, a call
  /// allocates what it needs from CUDA's stream-ordered pool.
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

/// out[t] = Σₖ weights[t, k] × expert ids[t, k] of x[t]. An id that names no expert, such as −1,
/// skips its slot. It enqueues its work and returns, so a graph can capture it, and be replayed
/// with any routing. Throws InputError or DeviceError.
///
/// `x` and `out` are T×H, both bf16 or (but for bf16 weights) both f16, and aligned to 16 bytes.
/// Only `x` may have a row stride, of a multiple of 8. `ids` (int32 or int64) and `weights` (bf16,
/// f16 or f32) are T×top_k.
PERCLOCK_API void forward(const Array& x, const Prepared& experts, const Array& ids,
                          const Array& weights, const Array& out, Stream stream,
                          const ForwardOptions& options = {});

using nvfp4::Choice;
using nvfp4::workspace_alignment;

/// What `forward` would do, and the workspace that it needs for any routing of this shape.
PERCLOCK_API Choice choose(const Prepared& experts, std::int64_t tokens, std::int64_t top_k,
                           const ForwardOptions& options = {});

}  // namespace perclock::moe
