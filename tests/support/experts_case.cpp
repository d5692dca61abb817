#include "support/experts_case.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numbers>

#include "base/format.hpp"
#include "formats/scalar.hpp"
#include "support/dense_weights.hpp"

namespace perclock::internal {
namespace {

using moe::Activation;

template <class T>
T* kept_on_gpu(const std::vector<T>& values, std::vector<DeviceMemory>& memory) {
  return static_cast<T*>(
      memory.emplace_back(copy_to_device(values.data(), values.size() * sizeof(T))).get());
}

// Its outputs are a few times the size of its inputs, so that the clamps act on some.
HostFp4 random_expert(int rows, int columns, bool is_mx, bool interleaved, std::mt19937& random) {
  HostFp4 matrix = random_nvfp4(rows, columns, {0x30, 0x35, 0x38, 0x3B, 0xB9}, random);
  const double size = 1 / std::sqrt(columns);
  if (is_mx) {
    const int top = 127 + std::ilogb(size) + 1;
    return with_mx_weights({matrix}, top - 2, top, random).weights;
  }
  std::uniform_real_distribution<float> scale(0.5, 2);
  const std::array halves{scale(random), scale(random)};
  matrix.global_scales.clear();
  for (int row = 0; row < rows; ++row)
    matrix.global_scales.push_back(static_cast<float>(size) *
                                   halves.at(interleaved ? row % 2 : 2 * row / rows));
  return matrix;
}

double rounding_error(DType type, double value, double error) {
  return error + unit_roundoff(type) * (std::abs(value) + error) +
         (type == DType::f16 ? 0x1p-25 : 0);
}

double gate_of(Activation activation, double gate) {
  if (activation == Activation::gelu) return gate * std::erfc(-gate / std::numbers::sqrt2) / 2;
  if (activation == Activation::gelu_tanh) {
    const double inner = std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * std::pow(gate, 3));
    return gate * (1 + std::tanh(inner)) / 2;
  }
  return gate / (1 + std::exp(-gate * (activation == Activation::silu ? 1 : 1.702)));
}

}  // namespace

int ExpertsCase::rows_of(int side) const {
  return side == 1 ? sizes_.hidden
                   : (sizes_.activation == Activation::relu2 ? 1 : 2) * sizes_.intermediate;
}

ExpertsCase::ExpertsCase(const ExpertsSizes& sizes, std::mt19937& random)
    : sizes_(sizes), gate_up_(sizes.experts), down_(sizes.experts) {
  std::array<std::vector<float>, 2> biases;
  for (int i = 0; i < 2 * sizes.experts; ++i) {
    std::vector<float>& own = matrix_at(i).biases;
    own.resize(rows_of(i % 2));
    if (sizes.has_biases)
      std::ranges::generate(own, [&] { return std::normal_distribution<float>()(random); });
    biases.at(i % 2).insert(biases.at(i % 2).end(), own.begin(), own.end());
  }
  std::vector<DeviceMemory> memory;
  moe::PrepareOptions options{.activation = sizes.activation, .interleaved = sizes.interleaved};
  if (sizes.has_biases) {
    options.gate_up_bias =
        Array{kept_on_gpu(biases[0], memory), DType::f32, {sizes.experts, rows_of(0)}};
    options.down_bias = Array{biases[1].data(), DType::f32, {sizes.experts, rows_of(1)}};
  }
  prepared_ = std::make_unique<moe::Prepared>(
      sizes.lossless_kind ? draw_lossless(*sizes.lossless_kind, options, random)
                          : draw_fp4(options, random));
}

moe::Prepared ExpertsCase::draw_fp4(const moe::PrepareOptions& options, std::mt19937& random) {
  std::vector<DeviceMemory> memory;
  std::array<std::vector<nvfp4::Quantized>, 2> nv;
  std::array<std::vector<mxfp4::Quantized>, 2> mx;
  for (int i = 0; i < 2 * sizes_.experts; ++i) {
    const int side = i % 2;
    const HostFp4 made =
        random_expert(rows_of(side), columns_of(side), sizes_.is_mx, sizes_.interleaved, random);
    for (std::int64_t at = 0; at < made.rows * made.columns; ++at)
      matrix_at(i).values.push_back(made.value(at / made.columns, at % made.columns));
    const mxfp4::Quantized& view = mx.at(side).emplace_back(
        mxfp4::Quantized{made.rows, made.columns, kept_on_gpu(made.codes, memory),
                         kept_on_gpu(made.scales, memory)});
    nv.at(side).push_back({view.rows, view.columns, view.codes, view.scales,
                           kept_on_gpu(made.global_scales, memory), nvfp4::ScaleLayout::rows,
                           true});
  }
  return sizes_.is_mx ? moe::prepare(mx[0], mx[1], nullptr, options)
                      : moe::prepare(nv[0], nv[1], nullptr, options);
}

// Every third matrix lies on the host. Heavy tails, and a tiny weight, give every kind of tile.
moe::Prepared ExpertsCase::draw_lossless(lossless::Kind kind, const moe::PrepareOptions& options,
                                         std::mt19937& random) {
  std::vector<DeviceMemory> memory;
  std::deque<DenseWeights> kept;
  std::array<std::vector<moe::LosslessMatrix>, 2> given;
  for (int i = 0; i < 2 * sizes_.experts; ++i) {
    DenseWeights& made = kept.emplace_back(
        dense_weights(type_of(kind), i % 5 == 0 ? Fill::heavy_tails : Fill::gaussian,
                      rows_of(i % 2), columns_of(i % 2), random));
    made.set(i % made.rows, 0, 1);
    // Smaller scales would make FP16's activations subnormal.
    if (kind == lossless::Kind::fp8_block) draw_block_scales(made, random, 2);
    matrix_at(i).values = made.values();
    moe::LosslessMatrix& matrix =
        given.at(i % 2).emplace_back(moe::LosslessMatrix{made.array(), made.options().scales});
    if (i % 3 != 0) matrix.weights.data = kept_on_gpu(made.bytes, memory);
  }
  return moe::prepare_lossless(given[0], given[1], nullptr, options);
}

RoutedTokens ExpertsCase::tokens(std::vector<std::int64_t> ids, int top_k, DType type,
                                 std::mt19937& random) const {
  RoutedTokens made{top_k, type, std::move(ids)};
  std::normal_distribution<float> normal;
  made.x.resize(made.count() * sizes_.hidden);
  made.weights.resize(made.ids.size());
  std::ranges::generate(made.x, [&] { return rounded(type, normal(random)); });
  std::ranges::generate(made.weights, [&] { return normal(random); });
  return made;
}

std::vector<std::uint16_t> ExpertsCase::run(const RoutedTokens& tokens,
                                            const std::string& variant) const {
  const std::int64_t count = tokens.count();
  const std::int64_t hidden = sizes_.hidden;
  const std::int64_t stride = hidden + 8;
  std::vector<std::uint16_t> x(count * stride, 0xFFFF);
  for (std::int64_t i = 0; i < count * hidden; ++i)
    x[i / hidden * stride + i % hidden] = encode(tokens.type, tokens.x[i]);
  std::vector<std::uint16_t> bits(count * hidden, 0xFFFF);
  std::vector<DeviceMemory> memory;
  moe::ForwardOptions options{variant};
  options.workspace_bytes = moe::choose(*prepared_, count, tokens.top_k, options).workspace_bytes;
  options.workspace = kept_on_gpu(std::vector<std::uint8_t>(options.workspace_bytes, 0xFF), memory);
  const Array y{kept_on_gpu(bits, memory), tokens.type, {count, hidden}};
  moe::forward({kept_on_gpu(x, memory), tokens.type, {count, hidden}, {stride, 1}}, *prepared_,
               {kept_on_gpu(tokens.ids, memory), DType::int64, {count, tokens.top_k}},
               {kept_on_gpu(tokens.weights, memory), DType::f32, {count, tokens.top_k}}, y, nullptr,
               options);
  check_cuda(cudaMemcpy(bits.data(), y.data, 2 * bits.size(), cudaMemcpyDefault),
             "running experts");
  return bits;
}

std::vector<ExpertsCase::Bounded> ExpertsCase::product(const Matrix& matrix,
                                                       const std::vector<Bounded>& x) {
  const double summing = static_cast<double>(x.size() + 8) * 0x1p-23;
  std::vector<Bounded> sums;
  const double* weight = matrix.values.data();
  for (const double bias : matrix.biases) {
    Bounded sum{bias, summing * std::abs(bias)};
    for (const auto& [value, error] : x) {
      sum.value += *weight * value;
      sum.error += std::abs(*weight++) * (error + summing * (std::abs(value) + error));
    }
    sums.push_back(sum);
  }
  return sums;
}

ExpertsCase::Bounded ExpertsCase::activated(const std::vector<Bounded>& sums, int column) const {
  if (sizes_.activation == Activation::relu2) {
    const double up = std::max(sums[column].value, 0.0);
    return {up * up, std::pow(up + sums[column].error, 2) * (1 + 0x1p-23) - up * up};
  }
  Bounded gate = sums[sizes_.interleaved ? 2 * column : column];
  Bounded up = sums[sizes_.interleaved ? 2 * column + 1 : sizes_.intermediate + column];
  if (sizes_.activation == Activation::clamped_swiglu) {
    gate.value = std::min(gate.value, 7.0);
    up.value = std::clamp(up.value, -7.0, 7.0) + 1;
  }
  const double opened = gate_of(sizes_.activation, gate.value);
  // No gate is steeper than 1.13.
  const double error = 1.13 * gate.error + 0x1p-20 * std::abs(gate.value);
  return {opened * up.value, error * (std::abs(up.value) + up.error) + std::abs(opened) * up.error};
}

std::vector<ExpertsCase::Bounded> ExpertsCase::output_of(const RoutedTokens& tokens,
                                                         std::int64_t token) const {
  std::vector<Bounded> x;
  for (int i = 0; i < sizes_.hidden; ++i) x.push_back({tokens.x[token * sizes_.hidden + i]});
  std::vector<Bounded> y(sizes_.hidden);
  for (std::int64_t slot = token * tokens.top_k; slot < (token + 1) * tokens.top_k; ++slot) {
    const std::int64_t expert = tokens.ids[slot];
    if (expert < 0 || expert >= sizes_.experts) continue;
    const std::vector<Bounded> sums = product(gate_up_[expert], x);
    std::vector<Bounded> hidden;
    for (int column = 0; column < sizes_.intermediate; ++column) {
      const auto [value, error] = activated(sums, column);
      hidden.push_back({value, rounding_error(tokens.type, value, error)});
    }
    const double weight = tokens.weights[slot];
    auto sum = y.begin();
    for (const auto& [value, error] : product(down_[expert], hidden)) {
      sum->value += weight * value;
      sum++->error += std::abs(weight) * (rounding_error(tokens.type, value, error) +
                                          tokens.top_k * 0x1p-23 * std::abs(value));
    }
  }
  return y;
}

std::string ExpertsCase::first_wrong(const RoutedTokens& tokens,
                                     const std::vector<std::uint16_t>& bits) const {
  double errors = 0;
  double values = 0;
  for (std::int64_t token = 0, at = 0; token < tokens.count(); ++token) {
    for (const auto& [value, error] : output_of(tokens, token)) {
      const double found = decode(tokens.type, bits[at++]);
      if (std::isnan(found) || std::abs(found - value) > rounding_error(tokens.type, value, error))
        return formatted("output {} is {}, not {} ± {}", at - 1, found, value, error);
      errors += std::pow(found - value, 2);
      values += std::pow(value, 2);
    }
  }
  // The bound is for the worst case. Three roundings add up to far less.
  const double share = std::sqrt(errors / values);
  return share > 2 * unit_roundoff(tokens.type) ? formatted("the error's norm is {}", share) : "";
}

}  // namespace perclock::internal
