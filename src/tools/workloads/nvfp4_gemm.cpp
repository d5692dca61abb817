#include "tools/workloads/nvfp4_gemm.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.hpp"
#include "bench/workloads/gemm/checked_gemm.hpp"
#include "bench/workloads/gemm/problem_spec.hpp"
#include "kernels/nvfp4/arguments.hpp"
#include "kernels/nvfp4/device_caps.hpp"
#include "kernels/nvfp4/linear.hpp"

namespace perclock::internal {
namespace {

LinearProblem linear_problem(const GemmProblem& problem) {
  const auto [m, n, k] = problem.shape;
  const DType dtype = problem.arithmetic.dtype;
  return {static_cast<int>(m), static_cast<int>(n), static_cast<int>(k), dtype, output_type(dtype)};
}

class Nvfp4Gemm final : public CheckedGemm {
 public:
  Nvfp4Gemm(const GemmProblem& problem, const std::string& variant, BufferPool& pool,
            Description description)
      : CheckedGemm(problem, pool, std::move(description)),
        shape_(linear_problem(problem)),
        global_scales_(DeviceKind::cuda, 2 * sizeof(float), 1),
        options_{.variant = variant} {
    const std::array<float, 2> scales{1, static_cast<float>(problem.output_scale)};
    move_bytes(DeviceKind::cuda, global_scales_.data(0), scales.data(), sizeof scales);
    Description& work = own_description();
    const packed::Weights layout{nullptr, shape_.n, shape_.k};
    require_memory(DeviceKind::cuda, Buffer::footprint(layout.bytes(), work.copies));
    for (int copy = 0; copy < work.copies; ++copy)
      weights_.push_back(
          prepare_weights(quantized(Side::b, copy), pool.stream(), {.native = shape_.is_w4a4()}));

    const nvfp4::Choice choice = choose_linear(x(0), *weights_[0], y(0), options_);
    if (choice.workspace_bytes > 0) {
      workspace_ = pool.scratch(choice.workspace_bytes);
      options_.workspace = workspace_->data(0);
      options_.workspace_bytes = choice.workspace_bytes;
      pool.software()["cublaslt"] =
          weights_[0]->caps().cublaslt_handle ? cublaslt_version() : "none";
    }
    work.configuration = {
        {"variant", choice.variant}, {"plan", choice.plan}, {"reason", choice.reason}};
    // Efficiency is against the peak of the tensor cores that really run.
    if (!is_native(parse_name<Variant>("variant", choice.variant)))
      work.arithmetic = {shape_.y_type, DType::f32};
  }

  void launch(Stream stream, int copy) override {
    launch_linear(x(copy), *weights_[copy], y(copy), options_, stream);
  }

 private:
  nvfp4::Quantized quantized(Side side, int copy) const {
    const bool is_a = side == Side::a;
    return {is_a ? shape_.m : shape_.n,
            shape_.k,
            reinterpret_cast<std::uint8_t*>(input(is_a ? 0 : 1).data(copy)),
            reinterpret_cast<std::uint8_t*>(scales(side).data(copy)),
            reinterpret_cast<float*>(global_scales_.data(0)) + (is_a ? 0 : 1),
            nvfp4::ScaleLayout::tiles_128x4};
  }

  nvfp4::Activations x(int copy) const {
    if (shape_.is_w4a4()) return quantized(Side::a, copy);
    return Array{input(0).data(copy), shape_.x_type, {shape_.m, shape_.k}};
  }

  Array y(int copy) const { return {output().data(copy), shape_.y_type, {shape_.m, shape_.n}}; }

  LinearProblem shape_;
  Buffer global_scales_;
  nvfp4::LinearOptions options_;
  std::optional<Buffer> workspace_;
  std::vector<std::shared_ptr<const PreparedWeights>> weights_;
};

GemmProblem read_nvfp4(const Spec& spec) {
  spec.allow_only({"dtype", "shape", "variant", "operands", "a", "b", "scales"});
  const DType dtype = spec.get("dtype", "bf16", [](std::string_view text) {
    constexpr auto types = name_list("bf16", "f16", "e2m1");
    if (std::ranges::count(types, lowercase(text)) == 0)
      throw InputError("the type of activations is bf16 or f16 (W4A16), or e2m1 for NVFP4 (W4A4)");
    return parse_name<DType>("type", text);
  });
  GemmProblem problem = read_problem(spec, {dtype, Scaling::nvfp4}, "16x8192x8192");
  problem.output_scale = 0x1p-9;  // quantized weights reach 2688, and their sums must fit FP16
  spec.get("shape", shape_text(problem.shape), [&](std::string_view /*text*/) {
    const auto [m, n, k] = problem.shape;
    check_extents(static_cast<std::int64_t>(m), static_cast<std::int64_t>(n),
                  static_cast<std::int64_t>(k));
  });
  check_files(problem);
  return problem;
}

}  // namespace

Recipe nvfp4_recipe(const Spec& spec, const RecipeTarget& target) {
  const GemmProblem problem = read_nvfp4(spec);
  const std::optional<Variant> forced = spec.get("variant", "auto", parse_variant);
  const std::string variant(forced ? name_of(*forced) : "auto");
  if (target.kind == DeviceKind::host) throw InputError("nvfp4 needs a GPU");
  std::vector<std::string> terms = terms_of(problem);
  terms[0] = "nvfp4";
  std::erase_if(terms, [](const std::string& term) {
    return term == "scaling=nvfp4" || term == "layout=nt";
  });
  terms.push_back("variant=" + variant);
  return {.terms = terms, .build = [=](BufferPool& pool, Description description) {
            return std::make_unique<Nvfp4Gemm>(problem, variant, pool, std::move(description));
          }};
}

LinearProblem nvfp4_problem(const Spec& spec) { return linear_problem(read_nvfp4(spec)); }

std::vector<std::string> nvfp4_variants(const Spec& spec, const RecipeTarget& /*target*/) {
  const LinearProblem problem = nvfp4_problem(spec);
  std::vector<std::string> usable{"auto"};
  for (std::size_t i = 0; i < variant_count; ++i) {
    const auto variant = static_cast<Variant>(i);
    if (!why_unsupported(variant, problem, current_device_caps(problem.is_w4a4())->unavailable))
      usable.emplace_back(name_of(variant));
  }
  return usable;
}

}  // namespace perclock::internal
