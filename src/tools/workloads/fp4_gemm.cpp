#include "tools/workloads/fp4_gemm.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bench/workloads/gemm/checked_gemm.hpp"
#include "bench/workloads/gemm/problem_spec.hpp"
#include "kernels/fp4/arguments.hpp"
#include "kernels/fp4/device_caps.hpp"
#include "kernels/fp4/linear.hpp"

namespace perclock::internal {
namespace {

LinearProblem linear_problem(const GemmProblem& problem) {
  const auto [m, n, k] = problem.shape;
  const DType dtype = problem.arithmetic.dtype;
  return {.m = static_cast<int>(m),
          .n = static_cast<int>(n),
          .k = static_cast<int>(k),
          .x_type = dtype,
          .y_type = output_type(dtype),
          .kind = problem.scaling == Scaling::mxfp4 ? Fp4Kind::mxfp4 : Fp4Kind::nvfp4};
}

class Fp4Gemm final : public CheckedGemm {
 public:
  Fp4Gemm(const GemmProblem& problem, const std::string& variant, BufferPool& pool,
          Description description)
      : CheckedGemm(problem, pool, std::move(description)),
        shape_(linear_problem(problem)),
        global_scales_(DeviceKind::cuda, 2 * sizeof(float), 1),
        // A repeat that overlaps the last would hide part of a call, and warm its weights.
        options_{.variant = variant, .dependent_launch = false} {
    const std::array<float, 2> scales{1, static_cast<float>(problem.output_scale)};
    move_bytes(DeviceKind::cuda, global_scales_.data(0), scales.data(), sizeof scales);
    Description& work = own_description();
    const packed::Weights layout = format_of(shape_.kind).weights(nullptr, shape_.n, shape_.k);
    require_memory(DeviceKind::cuda, Buffer::footprint(layout.bytes(), work.copies));
    for (int copy = 0; copy < work.copies; ++copy)
      weights_.push_back(
          prepare_weights(weights(copy), pool.stream(), {.native = shape_.is_w4a4()}));

    const nvfp4::Choice choice = choose_linear(x(0), *weights_[0], y(0), options_);
    if (choice.workspace_bytes > 0) {
      workspace_ = pool.scratch(choice.workspace_bytes);
      options_.workspace = workspace_->data(0);
      options_.workspace_bytes = choice.workspace_bytes;
    }
    if (choice.plan.empty()) {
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

  Fp4Matrix weights(int copy) const {
    const nvfp4::Quantized view = quantized(Side::b, copy);
    if (shape_.kind == Fp4Kind::nvfp4) return view;
    return mxfp4::Quantized{view.rows, view.columns, view.codes, view.scales};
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

GemmProblem read_fp4(const Spec& spec) {
  spec.allow_only({"dtype", "shape", "variant", "operands", "a", "b", "scales"});
  const auto kind = parse_name<Fp4Kind>("workload", spec.kind());
  const bool is_mx = kind == Fp4Kind::mxfp4;
  const DType dtype = spec.get("dtype", "bf16", [&](std::string_view text) {
    if (is_mx && lowercase(text) != "bf16" && lowercase(text) != "f16")
      throw InputError("the type of activations is bf16 or f16");
    constexpr auto types = name_list("bf16", "f16", "e2m1");
    if (std::ranges::count(types, lowercase(text)) == 0)
      throw InputError("the type of activations is bf16 or f16 (W4A16), or e2m1 for NVFP4 (W4A4)");
    return parse_name<DType>("type", text);
  });
  GemmProblem problem =
      read_problem(spec, {dtype, is_mx ? Scaling::mxfp4 : Scaling::nvfp4}, "16x8192x8192");
  if (!is_mx) problem.output_scale = 0x1p-9;  // its weights reach 2688, and sums must fit FP16
  spec.get("shape", shape_text(problem.shape), [&](std::string_view /*text*/) {
    const auto [m, n, k] = problem.shape;
    check_extents(static_cast<std::int64_t>(m), static_cast<std::int64_t>(n),
                  static_cast<std::int64_t>(k), kind);
  });
  check_files(problem);
  return problem;
}

}  // namespace

Recipe fp4_recipe(const Spec& spec, const RecipeTarget& target) {
  const GemmProblem problem = read_fp4(spec);
  const std::optional<Variant> forced = spec.get("variant", "auto", parse_variant);
  const std::string variant(forced ? name_of(*forced) : "auto");
  if (target.kind == DeviceKind::host) throw InputError(formatted("{} needs a GPU", spec.kind()));
  std::vector<std::string> terms = terms_of(problem);
  terms[0] = spec.kind();
  std::erase_if(terms, [](const std::string& term) {
    return term.starts_with("scaling=") || term == "layout=nt";
  });
  terms.push_back("variant=" + variant);
  return {.terms = terms, .build = [=](BufferPool& pool, Description description) {
            return std::make_unique<Fp4Gemm>(problem, variant, pool, std::move(description));
          }};
}

LinearProblem fp4_problem(const Spec& spec) { return linear_problem(read_fp4(spec)); }

std::vector<std::string> fp4_variants(const Spec& spec, const RecipeTarget& /*target*/) {
  const LinearProblem problem = fp4_problem(spec);
  std::vector<std::string> usable{"auto"};
  for (std::size_t i = 0; i < variant_count; ++i) {
    const auto variant = static_cast<Variant>(i);
    if (variant != Variant::fma &&
        !why_unsupported(variant, problem, current_device_caps(problem.is_w4a4())->unavailable))
      usable.emplace_back(name_of(variant));
  }
  return usable;
}

}  // namespace perclock::internal
