#include "formats/weights.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "core/format.hpp"
#include "core/sizes.hpp"
#include "formats/mx.hpp"
#include "formats/nvfp4.hpp"

namespace perclock::internal {
namespace {

// What follows a weight's name in those of the tensors that serve it.
constexpr auto companions = name_list("_scale", "_scales", ".scales", "_scale_2", "_scale_inv",
                                      "_global_scale", "_zero_point", "_shape", "_g_idx",
                                      "_weight_scale", "_weight_scale_2", "_input_scale");

// Scales of activations and of the KV cache, which belong to no weight.
constexpr auto others_scales = name_list("input_scale", "input_global_scale", "output_scale",
                                         "pre_quant_scale", "q_scale", "k_scale", "v_scale");

bool is_float(const StoredTensor& x) {
  return x.dtype == "BF16" || x.dtype == "F16" || x.dtype == "F32";
}

bool is_e8m0(const StoredTensor* x) {
  return x != nullptr && (x->dtype == "U8" || x->dtype == "F8_E8M0");
}

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

std::string without(const std::string& name, std::string_view ending) {
  return name.ends_with(ending) ? name.substr(0, name.size() - ending.size()) : name;
}

bool has_blocks(const StoredTensor& codes) {
  return (codes.name.ends_with("_blocks") || codes.name.ends_with(".blocks")) &&
         codes.dtype == "U8" && codes.shape.size() >= 2 && codes.shape.back() == mx_block / 2;
}

std::string weight_name(const StoredTensor& codes) {
  if (has_blocks(codes)) return codes.name.substr(0, codes.name.size() - std::size("blocks"));
  return codes.name.ends_with("weight_packed") ? without(codes.name, "_packed") : codes.name;
}

std::string describe(const StoredTensor& tensor) {
  return formatted("{} is {} {}", in_quotes(tensor.name), tensor.dtype, shape_text(tensor.shape));
}

// Whether scales have a shape that some library gives to a grid of them for each matrix.
bool is_grid(const Extents& scales, Extents weight, std::uint64_t rows, std::uint64_t columns) {
  weight.resize(std::max<std::size_t>(weight.size(), 2) - 2);
  const auto ends_in = [&](const Extents& last) {
    Extents whole = weight;
    whole.insert(whole.end(), last.begin(), last.end());
    return scales == whole;
  };
  return ends_in({rows, columns}) || ends_in({rows, 1, columns, 1}) ||
         (columns == 1 && ends_in({rows})) ||
         (rows == 1 && columns == 1 && (ends_in({}) || product(scales) == 1));
}

class Assembly {
 public:
  Assembly(const Checkpoint& checkpoint, const StoredTensor& codes)
      : checkpoint_(checkpoint),
        weight_{.name = weight_name(codes), .shape = codes.shape, .codes = &codes} {}

  Known<Weight> weight() && {
    const StoredTensor& codes = *weight_.codes;
    if (is_float(codes)) {
      weight_.format = parse_name<WeightFormat>("type", codes.dtype);
      return std::move(weight_);
    }
    // ModelOpt names the scales so where it keeps a model's own [experts, K, N].
    if (companion("_weight_scale") != nullptr)
      return Unknown{"a stack of experts whose K is not its last axis"};
    if (codes.dtype == "F8_E4M3") {
      as_fp8();
    } else if (codes.dtype != "U8" || codes.shape.empty()) {
      return Unknown{"unknown type " + codes.dtype};
    } else if (!as_fp4()) {
      return Unknown{"unknown type: U8 without the scales of NVFP4 or MXFP4"};
    }
    const std::string layer = without(weight_.name, "weight");
    for (const char* const name : {"input_scale", "input_global_scale"}) {
      const StoredTensor* const scale = checkpoint_.find(layer + name);
      if (scale != nullptr && is_float(*scale)) weight_.input_scale = scale;
    }
    return std::move(weight_);
  }

 private:
  const StoredTensor* companion(const char* ending) const {
    return checkpoint_.find(weight_.name + ending);
  }

  const StoredTensor* require(const char* ending, const char* what) {
    const StoredTensor* const tensor = companion(ending);
    if (tensor == nullptr)
      weight_.faults.push_back(
          formatted("the {} {} is missing", what, in_quotes(weight_.name + ending)));
    return tensor;
  }

  void take_block_scales(const char* ending, std::uint64_t block) {
    const StoredTensor* const scales = require(ending, "scale");
    if (weight_.columns() % block != 0) {
      weight_.faults.push_back(
          formatted("K is {}, and no multiple of {}", weight_.columns(), block));
      return;
    }
    if (scales == nullptr) return;
    Extents expected = weight_.shape;
    expected.back() /= block;
    const bool is_e4m3 = weight_.format == WeightFormat::nvfp4 && scales->dtype == "F8_E4M3";
    if (scales->shape != expected || !(is_e4m3 || is_e8m0(scales))) {
      weight_.faults.push_back(formatted("{}, and not a byte for each {} elements, in {}",
                                         describe(*scales), block, shape_text(expected)));
      return;
    }
    weight_.scales = scales;
    weight_.scale_columns = block;
  }

  void take_global_scale(bool divides) {
    const StoredTensor* const scale =
        require(divides ? "_global_scale" : "_scale_2", "global scale");
    if (scale == nullptr) return;
    const std::uint64_t count = product(scale->shape);
    const bool fits =
        count == 1 || count == weight_.rows() || count * weight_.matrix_rows() == weight_.rows();
    if (!fits || !is_float(*scale)) {
      weight_.faults.push_back(describe(*scale) +
                               ", and not a float for the tensor, each matrix or each row");
      return;
    }
    weight_.global_scale = scale;
    weight_.global_scale_divides = divides;
  }

  bool as_fp4() {
    Extents& shape = weight_.shape;
    shape.back() *= 2;
    weight_.format = WeightFormat::mxfp4;
    if (has_blocks(*weight_.codes)) {
      shape.pop_back();
      shape.back() *= mx_block;
      take_block_scales(weight_.codes->name.ends_with(".blocks") ? ".scales" : "_scales", mx_block);
      return true;
    }
    const StoredTensor* const scales = companion("_scale");
    const bool divides = weight_.name != weight_.codes->name;  // compressed-tensors
    const bool has_global = companion(divides ? "_global_scale" : "_scale_2") != nullptr;
    if (!has_global && is_e8m0(scales)) {
      take_block_scales("_scale", mx_block);
      return weight_.scales != nullptr;
    }
    if (!has_global && (scales == nullptr ? !divides : scales->dtype != "F8_E4M3")) return false;
    weight_.format = WeightFormat::nvfp4;
    take_block_scales("_scale", nvfp4_block);
    take_global_scale(divides);
    return true;
  }

  void as_fp8() {
    const char* const ending = companion("_scale_inv") != nullptr ? "_scale_inv" : "_scale";
    if (is_e8m0(companion(ending)) && !weight_.shape.empty() &&
        product(companion(ending)->shape) * mx_block == product(weight_.shape)) {
      weight_.format = WeightFormat::mxfp8;
      take_block_scales(ending, mx_block);
      return;
    }
    weight_.format = WeightFormat::fp8;
    const StoredTensor* const scales = require(ending, "scale");
    if (scales == nullptr) return;
    const std::uint64_t rows = std::max<std::uint64_t>(weight_.matrix_rows(), 1);
    const std::uint64_t columns = std::max<std::uint64_t>(weight_.columns(), 1);
    const std::array<std::array<std::uint64_t, 2>, 5> blocks{
        {{rows, columns}, {1, columns}, {128, 128}, {1, 128}, {64, 64}}};
    for (const auto [high, wide] : blocks) {
      if ((is_float(*scales) || is_e8m0(scales)) &&
          is_grid(scales->shape, weight_.shape, divide_up(rows, high), divide_up(columns, wide))) {
        weight_.scales = scales;
        weight_.scale_rows = high;
        weight_.scale_columns = wide;
        return;
      }
    }
    weight_.faults.push_back(describe(*scales) +
                             ", and not a scale for the tensor, each row or each block");
  }

  const Checkpoint& checkpoint_;
  Weight weight_;
};

Known<Weight> weight_of(const Checkpoint& checkpoint, const StoredTensor& tensor) {
  const std::string_view part = last_part(tensor.name);
  if (part.starts_with("weight") && std::ranges::count(companions, part.substr(6)) > 0)
    return Unknown{"its weight is not here; give the whole model's folder"};
  return Assembly(checkpoint, tensor).weight();
}

}  // namespace

Weights weights_of(const Checkpoint& checkpoint) {
  std::set<const StoredTensor*> serving;
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    const std::string name = weight_name(tensor);
    // Beside a plain tensor "x", an "x_scale" may be a parameter in its own right.
    if (is_float(tensor) && last_part(name) != "weight") continue;
    for (const std::string_view ending : companions)
      serving.insert(checkpoint.find(name + std::string(ending)));
  }
  Weights weights;
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    if (serving.contains(&tensor) || std::ranges::count(others_scales, last_part(tensor.name)) > 0)
      continue;
    if (const Known<Weight> weight = weight_of(checkpoint, tensor)) {
      weights.known.push_back(*weight);
    } else {
      weights.skipped.push_back({tensor.name, tensor.dtype, tensor.shape, weight.reason()});
    }
  }
  std::ranges::sort(weights.known, {}, &Weight::name);
  return weights;
}

Weight find_weight(const Checkpoint& checkpoint, const std::string& name) {
  const Weights weights = weights_of(checkpoint);
  const auto refusal = [&](const std::string& cause) {
    return InputError(formatted("{}: {}", checkpoint.files().front().string(), cause));
  };
  auto found = std::ranges::find(weights.known, name, &Weight::name);
  if (found == weights.known.end()) {
    found = std::ranges::find_if(weights.known, [&](const Weight& each) {
      return name.empty() ? weights.known.size() == 1
                          : each.name == name + ".weight" || each.codes->name == name;
    });
  }
  if (found != weights.known.end()) {
    if (found->faults.empty()) return *found;
    throw refusal(formatted("weight {}: {}", in_quotes(found->name), joined(found->faults, "; ")));
  }
  const auto skipped = std::ranges::find_if(weights.skipped, [&](const SkippedTensor& each) {
    return each.name == name || each.name == name + ".weight";
  });
  if (skipped != weights.skipped.end()) throw refusal(in_quotes(name) + ": " + skipped->reason);
  std::vector<std::string_view> all;
  for (const Weight& each : weights.known) all.emplace_back(each.name);
  const std::optional<std::string_view> meant = nearest(name, all);
  throw refusal(formatted(
      "{}; {}",
      name.empty() ? formatted("name one of its {} weights", all.size())
                   : "it has no weight " + in_quotes(name),
      meant ? formatted("did you mean {}?", in_quotes(*meant)) : "perclock inspect lists them"));
}

}  // namespace perclock::internal
