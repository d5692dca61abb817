#pragma once

// A layer's experts as one buffer, which this does not own. Host and GPU use the same bytes. Each
// expert has the dense image of its gate_up, any biases of that as floats, and the same of its
// down. Lossless images are always coded, and their side lists follow the last expert, as one.

#include <optional>

#include "kernels/fp4/image.hpp"
#include "kernels/moe/grouped.hpp"

namespace perclock::internal::experts {

enum class Projection : std::uint8_t { gate_up, down };
constexpr auto names(Projection /*tag*/) {
  return names_by_value<Projection>({{Projection::gate_up, "gate_up"}, {Projection::down, "down"}});
}

inline constexpr std::array<Format, 5> all_formats{Fp4Kind::nvfp4, Fp4Kind::mxfp4,
                                                   lossless::Kind::bf16, lossless::Kind::fp8,
                                                   lossless::Kind::fp8_block};

Format parse_format(std::string_view name);
std::string_view format_name(const Format& format);

struct Layout {
  Format format;
  int experts = 0;
  int hidden = 0;
  int intermediate = 0;
  bool is_gated = true;
  bool has_biases = false;
  bool fits_bf16 = true;  ///< the type holds every decoded weight
  bool fits_f16 = true;
  std::size_t side_words = 0;

  bool is_lossless() const { return std::holds_alternative<lossless::Kind>(format); }
  int rows(Projection projection) const;
  int columns(Projection projection) const;
  packed::Layout fp4_matrix(Projection projection) const;
  lossless::Layout lossless_matrix(Projection projection) const;

  std::size_t offset(Projection projection) const;  ///< within an expert
  std::size_t biases(Projection projection) const;  ///< from the start of that matrix
  std::size_t expert_bytes() const;
  std::size_t side() const { return experts * expert_bytes(); }
  std::size_t bytes() const { return side() + sizeof(std::uint32_t) * side_words; }

  Stack<packed::Weights> fp4_stack(std::byte* image, Projection projection) const;
  Stack<lossless::Weights> lossless_stack(std::byte* image, Projection projection) const;
};

/// Throws InputError for sizes that the kernels cannot take.
Layout layout_of(const Format& format, std::int64_t experts, std::int64_t hidden,
                 std::int64_t intermediate, bool is_gated, bool has_biases);

/// Where one matrix lies.
struct Place {
  std::byte* image = nullptr;
  int expert = 0;
  Projection projection = Projection::gate_up;
  bool is_interleaved = false;  ///< whether the caller's gate_up is, as the tiles always are

  std::byte* start(const Layout& layout) const;
  packed::RowOrder order(const Layout& layout) const;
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
