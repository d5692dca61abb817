#pragma once

// NVFP4: a 4-bit code for each element, an 8-bit scale for each 16 along a row, and a global scale.
// docs/nvfp4.md gives the rule of rounding.

#include <cstddef>
#include <cstdint>
#include <variant>

#include "perclock/error.hpp"
#include "perclock/types.hpp"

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

// These two enqueue their work on the current GPU and return. They neither allocate nor wait, so a
// graph can capture them. `codes` and `scales` must be aligned to 16 bytes.

/// Writes all of `out`. `input` is a bf16, f16 or f32 matrix whose rows may lie any way apart.
PERCLOCK_API void quantize(const Array& input, const Quantized& out, Stream stream,
                           const GlobalScale& global_scale = {});

/// `out` takes rows × columns values, row-major.
PERCLOCK_API void dequantize(const Quantized& input, float* out, Stream stream);

// The same bytes, from and to the host's memory. They need no GPU.
PERCLOCK_API void quantize_on_host(const Array& input, const Quantized& out,
                                   const GlobalScale& global_scale = {});
PERCLOCK_API void dequantize_on_host(const Quantized& input, float* out);

}  // namespace perclock::nvfp4
