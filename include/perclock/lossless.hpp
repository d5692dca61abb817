#pragma once

// BF16 and FP8 weights, packed without loss, and a GEMM that decodes them as it reads them.
// docs/reference/kernels.md has the format and the figures. Each function throws InputError or
// DeviceError.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "perclock/error.hpp"
#include "perclock/nvfp4.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {
class PackedWeights;
struct PackedAccess;
}  // namespace perclock::internal

namespace perclock::lossless {

/// Weights of N×K in memory of their own. Copies share it, and any thread or stream may use them.
/// One copy must live until all work on them is done.
class PERCLOCK_API Packed {
 public:
  std::int64_t rows() const;
  std::int64_t columns() const;
  DType dtype() const;             ///< bf16 or e4m3
  std::size_t bytes() const;       ///< all of them: scales and side tables too
  bool is_compressed() const;      ///< false if they are stored uncompressed
  std::optional<int> gpu() const;  ///< empty if they lie on the host

  /// A copy of all N, or of the blocks' row by row; none for bf16. It waits for the GPU.
  std::vector<float> scales() const;

 private:
  friend internal::PackedAccess;
  Packed() = default;

  std::shared_ptr<const internal::PackedWeights> weights_;
};

struct PackOptions {
  /// For e4m3, multipliers in f32: N, one for each row; or a matrix of ⌈N/128⌉×⌈K/128⌉, one for
  /// each block. By default they are 1.
  std::optional<Array> scales = {};

  /// Without it the weights are kept as they are, and `linear` is a plain matvec.
  bool compress = true;
};

/// Onto the current GPU, from a bf16 or e4m3 matrix that lies there or on the host, and may be
/// freed afterwards. It waits for the stream. The GPU codes a matrix that lies there.
PERCLOCK_API Packed pack(const Array& weights, Stream stream, const PackOptions& options = {});

/// From and to the host's memory. It needs no GPU, and `linear` cannot use the result.
PERCLOCK_API Packed pack_on_host(const Array& weights, const PackOptions& options = {});

/// Writes the bits that were packed. `out` is contiguous, and lies where the weights do. On a GPU
/// it is aligned to 16 bytes, and this enqueues its work and returns.
PERCLOCK_API void unpack(const Packed& weights, const Array& out, Stream stream);

inline constexpr std::size_t workspace_alignment = 256;

struct LinearOptions {
  std::optional<Array> bias = {};  ///< N values of the output's type

  /// Scratch memory, for one stream at a time. It may be uninitialised. Without it, a call
  /// allocates what it needs from CUDA's stream-ordered pool, and `wgmma` does without stream-K.
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;

  std::string variant = "auto";               ///< or "mma", "wgmma" or "expand"
  std::optional<bool> dependent_launch = {};  ///< for `wgmma`, as in nvfp4::LinearOptions
};

/// out (M×N, contiguous, bf16 or f16) = x · weightsᵀ + bias. `x` is bf16, or for e4m3 weights also
/// f16. It enqueues its work and returns, so a graph can capture it. Arrays must be aligned to 16
/// bytes, and the weights' GPU must be the current one.
PERCLOCK_API void linear(const Array& x, const Packed& weights, const Array& out, Stream stream,
                         const LinearOptions& options = {});

using nvfp4::Choice;

/// What `linear` would do with these arguments. It looks only at their shapes, strides and types.
PERCLOCK_API Choice choose(const Array& x, const Packed& weights, const Array& out,
                           const LinearOptions& options = {});

/// That choice's. Unless a variant is forced, it is none up to M = 16.
PERCLOCK_API std::size_t workspace_bytes(const Array& x, const Packed& weights, const Array& out,
                                         const LinearOptions& options = {});

}  // namespace perclock::lossless
