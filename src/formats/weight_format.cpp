// Tells a layer's format from the types and shapes of its tensors, and from its config.

#include "formats/weight_format.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/format.hpp"
#include "base/units.hpp"
#include "formats/mx.hpp"
#include "formats/nvfp4.hpp"
#include "formats/weight_layout.hpp"

namespace perclock::internal {
namespace {

using BlockSize = std::pair<std::uint64_t, std::uint64_t>;  // rows and columns

// A transposed matrix must fit in memory while it is transposed back.
constexpr std::uint64_t most_transposed_bytes = std::uint64_t{1} << 30U;

bool is_e8m0(const StoredTensor* x) {
  return x != nullptr && (x->dtype == "U8" || x->dtype == "F8_E8M0");
}

Extents stack_of(Extents shape) {
  shape.resize(std::max<std::size_t>(shape.size(), 2) - 2);
  return shape;
}

Extents transposed(Extents shape) {
  if (shape.size() == 3) std::swap(shape[1], shape[2]);
  return shape;
}

// Whether scales have a shape that some library gives to a grid of them for each matrix.
bool is_grid(const Extents& scales, const Extents& weight, std::uint64_t rows,
             std::uint64_t columns) {
  const auto ends_in = [&](const Extents& last) {
    Extents whole = stack_of(weight);
    whole.insert(whole.end(), last.begin(), last.end());
    return scales == whole;
  };
  return ends_in({rows, columns}) || ends_in({rows, 1, columns, 1}) ||
         (columns == 1 && ends_in({rows})) ||
         (rows == 1 && columns == 1 && (ends_in({}) || product(scales) == 1));
}

class Assembly {
 public:
  Assembly(const Checkpoint& checkpoint, const StoredTensor& codes, bool expects_scales)
      : layer_(checkpoint, codes),
        expects_scales_(expects_scales && layer_.marker() == nullptr),
        weight_{.name = weight_name(codes), .shape = codes.shape, .codes = &codes} {}

  Known<Weight> weight(const StatedLayout& stated) && {
    take_format();
    take_pre_quant_scale();
    std::ranges::move(layer_.unsupported_entries(weight_), std::back_inserter(reasons_));
    if (reasons_.empty() && weight_.faults.empty()) {
      if (auto reason = settle_layout(weight_, layer_, stated))
        reasons_.push_back(*std::move(reason));
    }
    if (!reasons_.empty()) return Unknown{joined(reasons_, "; ")};
    weight_.tensors = layer_.tensors();
    return std::move(weight_);
  }

 private:
  void take_format() {
    const StoredTensor& codes = layer_.codes();
    if (is_float(codes)) {
      weight_.format = parse_name<WeightFormat>("type", codes.dtype);
      weight_.element = parse_name<DType>("type", codes.dtype);
      return;
    }
    scales_ = layer_.take_scale();
    weight_.input_scale = layer_.input_scale();
    // Older files for ComfyUI store FP8 as U8.
    const std::string marked =
        codes.dtype == "U8" && layer_.marker() != nullptr ? layer_.marker()->format : "";
    if (codes.dtype == "F8_E4M3" || marked == "float8_e4m3fn" || marked == "mxfp8") {
      as_fp8(DType::e4m3);
    } else if (codes.dtype == "F8_E5M2" || marked == "float8_e5m2") {
      as_fp8(DType::e5m2);
    } else {
      global_scale_ = layer_.take_global_scale();
      if (!as_fp4()) reasons_.push_back(other_format());
    }
    if (weight_.is_transposed && matrix_bytes(weight_) > most_transposed_bytes)
      reasons_.emplace_back("a matrix of a transposed stack may have at most 1 GiB");
  }

  std::string other_format() const {
    const StoredTensor& codes = layer_.codes();
    const bool has_floats = scales_ != nullptr && is_float(*scales_);
    if (has_floats && codes.dtype == "U8" && codes.shape.size() == 2 &&
        scales_->shape.size() == 2 && scales_->shape[0] == 2 * codes.shape[0])
      return "it is INT4, two rows to a byte, as ModelOpt's W4A16_AWQ and W4A8_AWQ are";
    const bool is_integer = codes.dtype.starts_with('I') || codes.dtype.starts_with('U');
    if (is_integer && (has_floats || codes.name.ends_with("qweight")))
      return formatted("it is quantized to integers, stored as {}", printable(codes.dtype));
    if (scales_ == nullptr) return "unknown type " + printable(codes.dtype);
    return formatted("unknown format: {}, and {}", describe(codes), describe(*scales_));
  }

  void miss(const char* what, const char* ending) {
    weight_.faults.push_back(
        formatted("the {} {} is missing", what, in_quotes(weight_.name + ending)));
  }

  // ModelOpt names the scales so where it keeps a model's own [experts, K, N].
  bool is_modelopt_stack() const {
    return scales_ != nullptr && weight_.shape.size() == 3 &&
           scales_->name == weight_.name + "_weight_scale";
  }

  Extents scales_shape() const {
    return weight_.is_transposed ? transposed(scales_->shape) : scales_->shape;
  }

  // A byte for each `block` elements of a row. False if the scales' shape is another.
  bool take_block_scales(std::uint64_t block) {
    if (weight_.shape.empty() || block == 0 || weight_.columns() % block != 0) return false;
    const std::uint64_t blocks = weight_.columns() / block;
    Extents shape = scales_shape();
    if (shape.size() == 1 && weight_.shape.size() == 2) {  // tiles, in one flat array
      const ScaleGrid tiles{weight_.matrix_rows(), blocks, ScaleLayout::tiles_128x4};
      if (shape[0] == tiles.bytes()) shape = {tiles.padded_rows(), tiles.padded_columns()};
    }
    if (shape.size() != weight_.shape.size() || stack_of(shape) != stack_of(weight_.shape))
      return false;
    const ScaleGrid stored{shape.size() < 2 ? 1 : shape[shape.size() - 2], shape.back()};
    if (!holds_block_scales(stored.rows, stored.columns, weight_.matrix_rows(), blocks))
      return false;
    weight_.scales = scales_;
    weight_.scale_columns = block;
    weight_.scale_grid = stored;
    return true;
  }

  bool as_fp4() {
    const StoredTensor& codes = layer_.codes();
    const bool is_f4 = codes.dtype == "F4";  // whose shape counts elements
    if (codes.shape.empty() ||
        (is_f4 ? codes.shape.back() % 2 != 0 : codes.dtype != "U8" && codes.dtype != "I8"))
      return false;
    weight_.element = DType::e2m1;
    // Codes are packed along the axis on which the scales are fewer.
    weight_.is_transposed = !is_f4 && is_modelopt_stack() && scales_->shape.size() == 3 &&
                            scales_->shape.back() == codes.shape.back();
    if (weight_.is_transposed) weight_.shape = transposed(codes.shape);
    if (!is_f4) weight_.shape.back() *= 2;
    if (has_blocks(codes)) {
      weight_.shape.pop_back();
      weight_.shape.back() *= mx_block;
    }
    if (scales_ == nullptr) return as_fp4_without_scales();
    if (global_scale_ == nullptr && is_e8m0(scales_)) {
      weight_.format = WeightFormat::mxfp4;
      if (is_modelopt_stack() && !weight_.is_transposed) {
        reasons_.emplace_back("it is an MXFP4 stack of [experts, K, N] whose blocks run along N");
        return true;
      }
      return take_block_scales(mx_block);
    }
    if (scales_->dtype != "F8_E4M3" && scales_->dtype != "U8") return false;
    weight_.format = WeightFormat::nvfp4;
    take_nvfp4_scales();
    take_global_scale();
    return true;
  }

  bool as_fp4_without_scales() {
    const StoredTensor& codes = layer_.codes();
    if (has_blocks(codes)) {
      weight_.format = WeightFormat::mxfp4;
      miss("scale", codes.name.ends_with(".blocks") ? ".scales" : "_scales");
    } else if (global_scale_ != nullptr) {
      weight_.format = WeightFormat::nvfp4;
      miss("scale", "_scale");
    } else if (codes.dtype == "F4") {
      weight_.format = WeightFormat::fp4;
      if (expects_scales_) miss("scale", "_scale");
    } else {
      return false;
    }
    return true;
  }

  void take_nvfp4_scales() {
    const std::uint64_t columns = weight_.columns();
    if (columns % nvfp4_block != 0) {
      weight_.faults.push_back(formatted("K is {}, and no multiple of {}", columns, nvfp4_block));
      return;
    }
    if (take_block_scales(nvfp4_block)) return;
    const std::set<std::uint64_t>& declared = layer_.config().group_sizes;
    const std::uint64_t stored_blocks = scales_->shape.empty() ? 0 : scales_shape().back();
    const auto takes = [&](std::uint64_t block) {
      return block % nvfp4_block == 0 && take_block_scales(block);
    };
    if (std::ranges::any_of(declared, takes)) return;
    if (!declared.empty()) {
      weight_.faults.push_back(formatted("{}, and not a byte for each group_size elements of {}",
                                         describe(*scales_), shape_text(weight_.shape)));
    } else if (stored_blocks == 0 || columns % stored_blocks != 0 ||
               !takes(columns / stored_blocks)) {
      reasons_.push_back(
          formatted("{}, and perclock reads a scale for each 16, 32, ... elements "
                    "in a row of {}",
                    describe(*scales_), shape_text(weight_.shape)));
    }
  }

  void take_global_scale() {
    if (global_scale_ == nullptr) {
      miss("global scale", weight_.name == layer_.codes().name ? "_scale_2" : "_global_scale");
      return;
    }
    const Extents& shape = global_scale_->shape;
    const std::uint64_t count = product(shape);
    const std::uint64_t matrices = product(stack_of(weight_.shape));
    // Fused experts have one for the gate's rows, and one for those of the up projection.
    const bool has_halves = weight_.shape.size() == 3 && shape == Extents{matrices, 2} &&
                            weight_.matrix_rows() % 2 == 0 &&
                            !layer_.config().interleaves_gate_and_up;
    const bool fits = count == 1 || count == matrices || count == weight_.rows() || has_halves;
    if (!fits || !is_float(*global_scale_)) {
      reasons_.push_back(describe(*global_scale_) +
                         ", and perclock cannot tell which rows each global scale serves");
      return;
    }
    weight_.global_scale = global_scale_;
    weight_.global_scale_divides = global_scale_->name.ends_with("_global_scale");
  }

  void as_fp8(DType element) {
    const bool is_e4m3 = element == DType::e4m3;
    weight_.element = element;
    weight_.format = is_e4m3 ? WeightFormat::fp8 : WeightFormat::fp8_e5m2;
    if (scales_ == nullptr) {
      if (!expects_scales_ || weight_.shape.size() < 2) return;
      if (layer_.config().blocks.empty()) {
        miss("scale", "_scale");
      } else {  // by DeepSeek's name, or by compressed-tensors'
        weight_.faults.push_back(formatted("the scale {} or {} is missing",
                                           in_quotes(weight_.name + "_scale_inv"),
                                           in_quotes(weight_.name + "_scale")));
      }
      return;
    }
    if (is_e8m0(scales_) && !is_modelopt_stack() && take_block_scales(mx_block)) {
      weight_.format = is_e4m3 ? WeightFormat::mxfp8 : WeightFormat::mxfp8_e5m2;
      return;
    }
    weight_.is_transposed = is_modelopt_stack();
    if (weight_.is_transposed) weight_.shape = transposed(weight_.shape);
    const std::set<BlockSize> blocks = fp8_blocks();
    if (blocks.size() == 1) {
      weight_.scales = scales_;
      std::tie(weight_.scale_rows, weight_.scale_columns) = *blocks.begin();
    } else if (blocks.empty()) {
      reasons_.push_back(formatted(
          "{}, and not a scale for the tensor, each row or each block {}", describe(*scales_),
          layer_.config().blocks.empty()
              ? "of a usual size; a config's weight_block_size gives another"
              : "of the size that the config gives"));
    } else {
      reasons_.push_back(describe(*scales_) + ", which fits several of the config's block sizes");
    }
  }

  // The blocks that explain the scales' shape, from the first source that has any.
  std::set<BlockSize> fp8_blocks() const {
    if (!is_float(*scales_) && !is_e8m0(scales_)) return {};
    const std::uint64_t rows = std::max<std::uint64_t>(weight_.matrix_rows(), 1);
    const std::uint64_t columns = std::max<std::uint64_t>(weight_.columns(), 1);
    const QuantConfig& config = layer_.config();
    std::vector<std::set<BlockSize>> sources{{{rows, columns}}, {{1, columns}}};
    if (!weight_.is_transposed) {
      std::set<BlockSize>& declared = sources.emplace_back(config.blocks);
      for (const std::uint64_t size : config.group_sizes)
        declared.insert({{1, size}, {size, size}});
      if (config.blocks.empty())
        sources.insert(sources.end(), {{{128, 128}}, {{1, 128}}, {{64, 64}}});
    }
    std::set<BlockSize> fitting;
    for (const std::set<BlockSize>& source : sources) {
      for (const auto& [high, wide] : source) {
        const BlockSize block{std::min(high, rows), std::min(wide, columns)};
        if (is_grid(scales_shape(), weight_.shape, divide_up(rows, block.first),
                    divide_up(columns, block.second)))
          fitting.insert(block);
      }
      if (!fitting.empty()) break;
    }
    return fitting;
  }

  void take_pre_quant_scale() {
    const StoredTensor* const scale = layer_.take_pre_quant_scale();
    if (scale == nullptr || !reasons_.empty()) return;
    // A stack of floats, or a convolution, need not have its inputs along its last axis.
    const bool has_k_last = weight_.shape.size() == 2 || weight_.element == DType::e2m1;
    if (has_k_last && is_float(*scale) && product(scale->shape) == weight_.columns() &&
        !scale->shape.empty() && scale->shape.back() == weight_.columns()) {
      weight_.pre_quant_scale = scale;
    } else {
      reasons_.push_back(formatted("{}, and not a float for each column of a matrix of {}",
                                   describe(*scale), shape_text(weight_.shape)));
    }
  }

  Layer layer_;
  bool expects_scales_;
  Weight weight_;
  const StoredTensor* scales_ = nullptr;
  const StoredTensor* global_scale_ = nullptr;
  std::vector<std::string> reasons_;  ///< why it is not known
};

}  // namespace

Known<Weight> assemble_weight(const Checkpoint& checkpoint, const StoredTensor& codes,
                              const StatedLayout& stated, bool expects_scales) {
  return Assembly(checkpoint, codes, expects_scales).weight(stated);
}

}  // namespace perclock::internal
