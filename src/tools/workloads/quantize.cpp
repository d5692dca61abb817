#include "tools/workloads/quantize.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/workloads/recipe.hpp"
#include "formats/nvfp4.hpp"
#include "formats/scalar.hpp"
#include "kernels/nvfp4/quantize.hpp"
#include "tools/workloads/cast.hpp"

namespace perclock::internal {
namespace {

struct Problem {
  ScaleGrid grid;
  DType dtype = DType::bf16;
  Generator generator;
  std::optional<float> global_scale;
  bool via_f16 = false;

  std::size_t columns() const { return grid.columns * nvfp4_block; }
  std::size_t elements() const { return grid.blocks() * nvfp4_block; }

  // The output holds the codes, the scales and the global scale, each aligned to 16 bytes.
  std::size_t scales_at() const { return round_up(elements() / 2, 16); }
  std::size_t global_scale_at() const { return scales_at() + round_up(grid.bytes(), 16); }
};

class Quantize final : public BufferedWorkload {
 public:
  Quantize(BufferPool& pool, const Problem& problem, Description description)
      : BufferedWorkload(pool,
                         {{{"a", problem.generator, problem.dtype, problem.elements()}},
                          problem.global_scale_at() + sizeof(float)},
                         std::move(description)),
        problem_(problem),
        device_(pool.device()),
        expected_global_scale_(problem.global_scale ? *problem.global_scale : computed_scale()) {
    if (problem.via_f16) halves_ = pool.scratch(problem.elements() * bytes_of(DType::f16));
  }

  void launch(Stream stream, int copy) override {
    const auto columns = static_cast<std::int64_t>(problem_.columns());
    Matrix from{input(0).data(copy), problem_.dtype, static_cast<std::int64_t>(problem_.grid.rows),
                columns, columns};
    if (halves_) {
      launch_bf16_to_f16(stream, from.data, halves_->data(0), problem_.elements());
      from.data = halves_->data(0);
      from.dtype = DType::f16;
    }
    auto* const bytes = reinterpret_cast<std::uint8_t*>(output().data(copy));
    const nvfp4::Quantized to{from.rows,
                              columns,
                              bytes,
                              bytes + problem_.scales_at(),
                              reinterpret_cast<float*>(bytes + problem_.global_scale_at()),
                              problem_.grid.layout};
    nvfp4::GlobalScale global_scale;
    if (problem_.global_scale) global_scale = *problem_.global_scale;
    if (device_ == DeviceKind::cuda) {
      launch_nvfp4_quantize(from, to, global_scale, stream);
    } else {
      quantize_nvfp4(from, to, global_scale);
    }
  }

  // Blocks spread evenly from the first to the last.
  Check check_outputs(int copy) const override {
    Check check = check_equal(
        "the global scale", output().read_as<std::uint32_t>(copy, problem_.global_scale_at(), 1)[0],
        std::bit_cast<std::uint32_t>(expected_global_scale_));
    const std::size_t last = problem_.grid.blocks() - 1;
    const std::size_t steps = std::min<std::size_t>(last, 127);
    for (std::size_t i = 0; i <= steps; ++i)
      check += check_block(copy, i * last / std::max<std::size_t>(steps, 1));
    return check;
  }

 private:
  float as_quantized(float value) const {
    return problem_.via_f16 ? __half2float(__float2half_rn(value)) : value;
  }

  float computed_scale() const {
    float largest = 0;
    std::vector<float> values;
    input(0).read_all([&](std::span<const std::byte> piece) {
      values.resize(piece.size() / bytes_of(problem_.dtype));
      read_floats({piece.data(), problem_.dtype}, 0, 0, values);
      for (float& value : values) value = as_quantized(value);
      largest = std::max(largest, abs_max_of(values).largest);
    });
    return nvfp4_global_scale(largest) == 0 ? 1 : nvfp4_global_scale(largest);
  }

  Check check_block(int copy, std::size_t block) const {
    std::vector<float> values;
    for (const double value :
         input(0).values(copy, problem_.dtype, block * nvfp4_block, 1, nvfp4_block))
      values.push_back(as_quantized(static_cast<float>(value)));
    std::uint64_t codes = 0;
    std::uint8_t scale = 0;
    float global_scale = 0;
    quantize_nvfp4({values.data(), DType::f32, 1, nvfp4_block},
                   {1, nvfp4_block, reinterpret_cast<std::uint8_t*>(&codes), &scale, &global_scale},
                   expected_global_scale_);

    const ScaleGrid& grid = problem_.grid;
    const std::size_t at =
        problem_.scales_at() + grid.offset(block / grid.columns, block % grid.columns);
    Check check = check_equal(formatted("the scale of block {}", block),
                              output().read_as<std::uint8_t>(copy, at, 1)[0], scale);
    check += check_equal(formatted("the word of codes of block {}", block),
                         output().read_as<std::uint64_t>(copy, block * sizeof codes, 1)[0], codes);
    return check;
  }

  Problem problem_;
  DeviceKind device_;
  float expected_global_scale_;
  std::optional<Buffer> halves_;
};

ScaleGrid parse_shape(std::string_view text, ScaleLayout layout) {
  const std::string lower = lowercase(text);
  const std::vector<std::string_view> parts = split(lower, 'x');
  if (parts.size() > 2) throw InputError("expected MxK, or one number for a square");
  const auto extent = [](std::string_view part) {
    return static_cast<std::int64_t>(
        parse_count(part, 1, std::numeric_limits<std::int32_t>::max()));
  };
  return nvfp4_grid(extent(parts.front()), extent(parts.back()), layout);
}

DType parse_input_type(std::string_view text) {
  return matrix_of({.dtype = parse_name<DType>("type", text), .shape = {0, 0}}).dtype;
}

std::optional<float> parse_global_scale(std::string_view text) {
  if (lowercase(text) == "auto") return std::nullopt;
  const auto scale = static_cast<float>(parse_number(text));
  if (!is_valid_scale(scale)) throw InputError("expected auto, or a positive FP32 number");
  return scale;
}

}  // namespace

Recipe quantize_recipe(const Spec& spec, const RecipeTarget& target) {
  spec.allow_only({"shape", "dtype", "global_scale", "scale_layout", "via", "operands"});
  using Text = std::string_view;
  const bool on_gpu = target.kind == DeviceKind::cuda;
  const ScaleLayout layout = spec.get("scale_layout", "rows", [](Text text) {
    return parse_name<ScaleLayout>("scale layout", text);
  });
  Problem problem{.dtype = spec.get("dtype", "bf16", parse_input_type),
                  .global_scale = spec.get("global_scale", "auto", parse_global_scale)};
  problem.generator = spec.get("operands", "normal",
                               [&](Text text) { return parse_generator(text, problem.dtype); });
  const std::optional<TensorFile>& file = problem.generator.file;
  std::string usual_shape = on_gpu ? "8192" : "256";
  if (file) usual_shape = formatted("{}x{}", file->rows, file->columns);
  problem.grid =
      spec.get("shape", usual_shape, [&](Text text) { return parse_shape(text, layout); });
  if (file) require_rows(*file, problem.grid.rows, problem.columns());
  problem.via_f16 = spec.get("via", "none", [&](Text text) {
    if (lowercase(text) == "none") return false;
    if (lowercase(text) == "f16" && on_gpu && problem.dtype == DType::bf16) return true;
    throw InputError("expected none; or f16, for bf16 on a GPU");
  });

  return {.terms = {"quantize", formatted("dtype={}", name_of(problem.dtype)),
                    formatted("shape={}x{}", problem.grid.rows, problem.columns()),
                    problem.global_scale ? formatted("global_scale={}", *problem.global_scale)
                                         : "global_scale=auto",
                    formatted("scale_layout={}", name_of(layout)),
                    problem.via_f16 ? "via=f16" : "via=none",
                    "operands=" + to_string(problem.generator)},
          .build = [problem](BufferPool& pool, Description description) {
            return std::make_unique<Quantize>(pool, problem, std::move(description));
          }};
}

}  // namespace perclock::internal
