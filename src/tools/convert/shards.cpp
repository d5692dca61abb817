#include "tools/convert/shards.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <span>

#include "base/files.hpp"
#include "base/format.hpp"
#include "formats/mxfp4.hpp"
#include "formats/nvfp4.hpp"
#include "formats/scalar.hpp"
#include "formats/weight_values.hpp"
#include "tools/convert/new_folder.hpp"

namespace perclock::internal {
namespace {

constexpr std::uint64_t piece_elements = std::uint64_t{1} << 22U;

// Gives the weight's values in the order in which they are written, in whole blocks.
void for_each_piece(const ConvertStep& step,
                    const std::function<void(std::span<const float>)>& use) {
  const Weight& weight = step.weight;
  const std::uint64_t elements = product(weight.shape);
  const bool streams =
      is_float(*step.tensor) && !step.transposes && weight.pre_quant_scale == nullptr;
  const std::vector<float> whole = streams ? std::vector<float>() : decode_weight(weight);
  std::vector<float> piece;
  for (std::uint64_t first = 0; first < elements; first += piece.size()) {
    piece.resize(std::min(piece_elements, elements - first));
    if (streams) {
      const std::uint64_t width = bytes_of(weight.element);
      read_floats(
          {read_bytes(*step.tensor, first * width, piece.size() * width).data(), weight.element}, 0,
          0, piece);
    } else {
      const std::uint64_t rows = weight.rows();
      for (std::uint64_t at = first; float& value : piece) {
        value = whole[step.transposes ? at % rows * weight.columns() + at / rows : at];
        ++at;
      }
    }
    use(piece);
  }
}

struct Squares {
  double of_errors = 0;
  double of_values = 0;
};

class StepWriter {
 public:
  StepWriter(const Checkpoint& checkpoint, const ConvertPlan& plan,
             const std::function<void(std::uint64_t)>& on_written)
      : checkpoint_(checkpoint), plan_(plan), on_written_(on_written) {
    for (const ConvertStep& step : plan.steps) {
      if (step.action == ConvertStep::Action::quantize)
        groups_[scale_group_of(step.layer())].steps.push_back(&step);
    }
  }

  void write(const ConvertStep& step, ShardWriter& shard) {
    shard_ = &shard;
    switch (step.action) {
      case ConvertStep::Action::copy: copy(step); break;
      case ConvertStep::Action::quantize: quantize(step); break;
      case ConvertStep::Action::keep_fp4: keep_fp4(step); break;
      case ConvertStep::Action::to_bf16: to_bf16(step); break;
    }
  }

  const LayerErrors& errors() const { return errors_; }

 private:
  struct ScaleGroup {
    std::vector<const ConvertStep*> steps;
    std::optional<float> global_scale;
  };

  template <class Value>
  void append(const StoredTensor& tensor, const std::vector<Value>& values) {
    shard_->append(tensor.name, std::as_bytes(std::span(values)));
    on_written_(values.size() * sizeof(Value));
  }

  // compressed-tensors stores a divisor, and ModelOpt a multiplier.
  void append_scale(const StoredTensor& tensor, float scale, bool divides) {
    append(
        tensor,
        std::vector{divides == (plan_.dialect == Dialect::compressed_tensors) ? scale : 1 / scale});
  }

  void copy(const ConvertStep& step) {
    for (std::uint64_t first = 0; first < step.tensor->bytes; first += piece_elements)
      append(step.made[0], read_bytes(*step.tensor, first, piece_elements));
  }

  void to_bf16(const ConvertStep& step) {
    for_each_piece(step, [&](std::span<const float> values) {
      std::vector<__nv_bfloat16> rounded(values.size());
      std::ranges::transform(values, rounded.begin(), [](float x) { return __float2bfloat16(x); });
      append(step.made[0], rounded);
    });
  }

  void keep_fp4(const ConvertStep& step) {
    const Weight& weight = step.weight;
    if (plan_.target == WeightFormat::mxfp4) {
      const Mxfp4Weight stored = load_as_mxfp4(checkpoint_, weight, /*quantize=*/false);
      append(step.made[0], stored.codes);
      append(step.made[1], stored.scales);
      return;
    }
    const Nvfp4Weight stored = load_as_nvfp4(checkpoint_, weight, /*quantize=*/false);
    append(step.made[0], stored.codes);
    append(step.made[1], stored.scales);
    append_scale(step.made[2], read_values(*weight.global_scale)[0], weight.global_scale_divides);
    if (!plan_.has_input_scales) return;
    append_scale(step.made[3], read_values(*weight.input_scale)[0],
                 weight.input_scale->name.ends_with("global_scale"));
  }

  // It also refuses values that are not finite.
  float global_scale_of(const ConvertStep& step) {
    ScaleGroup& group = groups_.at(scale_group_of(step.layer()));
    if (group.global_scale) return *group.global_scale;
    float amax = 0;
    for (const ConvertStep* const member : group.steps) {
      for_each_piece(*member, [&](std::span<const float> values) {
        const AbsMax own = abs_max_of(values);
        if (!own.is_finite) {
          throw InputError(
              formatted("{}: weight {}: it holds NaN or infinity; --skip copies it as it is",
                        member->tensor->file->string(), in_quotes(member->weight.name)));
        }
        amax = std::max(amax, own.largest);
        on_written_(0);
      });
    }
    // Under a power of two, the search finds the scales that hold MXFP4 exactly. The largest is
    // 256.
    const float power = std::ldexp(1.0F, amax > 0 ? std::ilogb(amax) - 10 : 0);
    const bool is_mx = std::ranges::all_of(group.steps, [](const ConvertStep* member) {
      return member->weight.format == WeightFormat::mxfp4;
    });
    return group.global_scale.emplace(is_mx && std::isnormal(power) ? power
                                                                    : shared_global_scale(amax));
  }

  // Blocks never cross rows, so a piece counts as one long row.
  void quantize(const ConvertStep& step) {
    float global_scale = global_scale_of(step);
    const bool is_mx = plan_.target == WeightFormat::mxfp4;
    Squares squares;
    for_each_piece(step, [&](std::span<const float> values) {
      const std::int64_t count = std::ssize(values);
      std::vector<std::uint8_t> codes(count / 2);
      std::vector<std::uint8_t> scales(count / (is_mx ? mx_block : nvfp4_block));
      std::vector<float> rounded(count);
      const Matrix input{values.data(), DType::f32, 1, count, count};
      if (is_mx) {
        const mxfp4::Quantized quantized{1, count, codes.data(), scales.data()};
        quantize_mxfp4(input, quantized, mxfp4::BlockScales::search);
        dequantize_mxfp4(quantized, rounded.data());
      } else {
        const nvfp4::Quantized quantized{1, count, codes.data(), scales.data(), &global_scale};
        quantize_nvfp4(input, quantized, global_scale, nvfp4::BlockScales::search);
        dequantize_nvfp4(quantized, rounded.data());
      }
      for (std::size_t i = 0; const double value : values) {
        const double error = rounded[i++] - value;
        squares.of_errors += error * error;
        squares.of_values += value * value;
      }
      append(step.made[0], codes);
      append(step.made[1], scales);
    });
    if (!is_mx) append_scale(step.made[2], global_scale, /*divides=*/false);
    errors_[step.layer()] =
        squares.of_values == 0 ? 0 : std::sqrt(squares.of_errors / squares.of_values);
  }

  const Checkpoint& checkpoint_;
  const ConvertPlan& plan_;
  const std::function<void(std::uint64_t)>& on_written_;
  std::map<std::string, ScaleGroup> groups_;
  ShardWriter* shard_ = nullptr;
  LayerErrors errors_;
};

// A layer's tensors stay together.
std::vector<std::span<const ConvertStep>> split_into_shards(std::span<const ConvertStep> steps,
                                                            std::uint64_t most_bytes) {
  std::vector<std::span<const ConvertStep>> shards;
  while (!steps.empty()) {
    std::size_t count = 1;
    for (std::uint64_t bytes = steps[0].bytes(); count < steps.size(); ++count) {
      bytes += steps[count].bytes();
      if (bytes > most_bytes) break;
    }
    shards.push_back(steps.first(count));
    steps = steps.subspan(count);
  }
  return shards;
}

}  // namespace

LayerErrors write_shards(const Checkpoint& checkpoint, const ConvertPlan& plan,
                         std::uint64_t shard_bytes, const std::filesystem::path& folder,
                         const std::function<void(std::uint64_t)>& on_written) {
  const auto shards = split_into_shards(plan.steps, shard_bytes);
  StepWriter writer(checkpoint, plan, on_written);
  std::map<std::string, std::string> weight_map;
  std::uint64_t total_bytes = 0;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string file =
        shards.size() == 1 ? "model.safetensors"
                           : formatted("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    std::vector<StoredTensor> tensors;
    for (const ConvertStep& step : shards[i]) {
      std::ranges::copy(step.made, std::back_inserter(tensors));
      total_bytes += step.bytes();
    }
    for (const StoredTensor& tensor : tensors) weight_map[tensor.name] = file;
    ShardWriter shard(folder / file, std::move(tensors));
    for (const ConvertStep& step : shards[i]) writer.write(step, shard);
    shard.finish();
  }
  if (shards.size() > 1) {
    const nlohmann::json index{{"metadata", {{"total_size", total_bytes}}},
                               {"weight_map", weight_map}};
    write_atomically(folder / "model.safetensors.index.json", index.dump(2) + "\n");
  }
  return writer.errors();
}

}  // namespace perclock::internal
