#pragma once

// A layer's experts as one buffer, which this does not own. Host and GPU use the same bytes. Each
// expert has the dense image of its gate_up, any biases of that as floats, and the same of its
// down.

#include <optional>

#include "kernels/fp4/image.hpp"
#include "kernels/moe/params.hpp"

namespace perclock::internal::experts {

enum class Projection : std::uint8_t { gate_up, down };
constexpr auto names(Projection /*tag*/) {
  return names_by_value<Projection>({{Projection::gate_up, "gate_up"}, {Projection::down, "down"}});
}

struct Layout {
  Fp4Kind kind = Fp4Kind::nvfp4;
  int experts = 0;
  int hidden = 0;
  int intermediate = 0;
  bool is_gated = true;
  bool has_biases = false;
  bool fits_bf16 = true;  ///< the type holds every decoded weight
  bool fits_f16 = true;

  packed::Layout matrix(Projection projection) const;
  std::size_t offset(Projection projection) const;  ///< within an expert
  std::size_t expert_bytes() const;
  std::size_t bytes() const { return experts * expert_bytes(); }
  Stack stack(std::byte* image, Projection projection) const;
};

/// Throws InputError for sizes that the kernels cannot take.
Layout layout_of(Fp4Kind kind, std::int64_t experts, std::int64_t hidden, std::int64_t intermediate,
                 bool is_gated, bool has_biases);

/// Where one matrix lies.
struct Place {
  std::byte* image = nullptr;
  int expert = 0;
  Projection projection = Projection::gate_up;
  bool is_interleaved = false;  ///< whether the caller's gate_up is, as the tiles always are
};

/// Checks the matrix's format and shape, which needs no GPU.
void check_matrix(const Layout& layout, const Place& place, const Fp4Matrix& matrix);

// These work on the host or, with a stream, on the current GPU, and synchronize. Biases are floats,
// one for each row.

/// Notes in `layout` if a type cannot hold these weights.
void pack_matrix(Layout& layout, const Place& place, const Fp4Matrix& matrix,
                 std::optional<Stream> stream);

/// NVFP4 gets a global scale for each row.
void unpack_matrix(const Layout& layout, const Place& place, const Fp4Matrix& out,
                   std::optional<Stream> stream);

void pack_biases(const Layout& layout, const Place& place, const std::vector<float>& biases,
                 std::optional<Stream> stream);

}  // namespace perclock::internal::experts
