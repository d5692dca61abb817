#pragma once

// Prepared weights as one buffer, which this does not own. Host and GPU use the same bytes.

#include <functional>
#include <optional>

#include "base/units.hpp"
#include "kernels/fp4/device_caps.hpp"
#include "kernels/gemm/tiles.hpp"

namespace perclock::internal::packed {

/// The tiles come first, then a global scale for each row, and then any copy for FP4 tensor cores.
struct Layout {
  int rows = 0;
  int columns = 0;
  bool has_column_scales = false;  ///< the global scales are not all equal
  bool has_native = false;
  Fp4Kind kind = Fp4Kind::nvfp4;
  bool fits_bf16 = true;  ///< the type holds every decoded weight
  bool fits_f16 = true;

  const TileFormat& format() const { return format_of(kind); }
  std::size_t scales() const { return format().weights(nullptr, rows, columns).bytes(); }
  std::size_t native() const { return round_up(scales() + sizeof(float) * rows, 256); }
  std::size_t bytes() const;
};

struct Image {
  Layout layout;
  std::byte* bytes = nullptr;
  std::optional<float> global_scale = {};  ///< if all are equal, and the host knows it

  Weights tiles() const { return layout.format().weights(bytes, layout.rows, layout.columns); }
  float* column_scales() const { return reinterpret_cast<float*>(bytes + layout.scales()); }
};

/// Returns `bytes()` bytes, aligned to 16, on the same device as the weights.
using Allocate = std::function<std::byte*(const Layout&)>;

/// Packs on the host or, with a stream, on the current GPU, and synchronizes. It adds a native copy
/// if `native_caps` has a kernel for one. Throws InputError for an invalid global scale.
Image pack_image(const Fp4Matrix& weights, const DeviceCaps* native_caps,
                 std::optional<Stream> stream, const Allocate& allocate, RowOrder order = {});

/// Restores the values. It neither allocates nor synchronizes.
void unpack_image(const Image& image, const Fp4Matrix& out, std::optional<Stream> stream,
                  RowOrder order = {});

}  // namespace perclock::internal::packed
