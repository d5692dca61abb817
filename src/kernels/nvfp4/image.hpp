#pragma once

// Prepared weights as one piece of memory, whoever owns it. The host and a GPU hold the same bytes.

#include <functional>
#include <optional>

#include "kernels/nvfp4/card.hpp"
#include "kernels/nvfp4/packed.hpp"

namespace perclock::internal::packed {

/// The tiles come first, then a global scale for each row, and then any copy for FP4 tensor cores.
struct Layout {
  int rows = 0;
  int columns = 0;
  bool has_column_scales = false;  ///< the global scales are not all equal
  bool has_native = false;

  std::size_t scales() const { return Weights{nullptr, rows, columns}.bytes(); }
  std::size_t native() const { return round_up(scales() + sizeof(float) * rows, 256); }
  std::size_t bytes() const;
};

struct Image {
  Layout layout;
  std::byte* bytes = nullptr;
  std::optional<float> global_scale = {};  ///< if all are equal, and the host knows it

  Weights tiles() const { return {bytes, layout.rows, layout.columns}; }
  float* column_scales() const { return reinterpret_cast<float*>(bytes + layout.scales()); }
};

/// Memory of `bytes()`, where the weights lie, and aligned to 16 bytes.
using Allocate = std::function<std::byte*(const Layout&)>;

/// On the host, or on the current GPU, where it waits for the stream. It adds a native copy if a
/// variant of `native_card` can run one. Throws InputError for an unsound global scale.
Image pack_image(const nvfp4::Quantized& weights, const Card* native_card,
                 std::optional<Stream> stream, const Allocate& allocate);

}  // namespace perclock::internal::packed
