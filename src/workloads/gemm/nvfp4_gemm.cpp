#include <utility>

#include "kernels/nvfp4/linear.hpp"
#include "kernels/nvfp4/self_check.hpp"
#include "workloads/gemm/backends.hpp"
#include "workloads/gemm/checked_gemm.hpp"

namespace perclock::internal {
namespace {

class Nvfp4Gemm final : public CheckedGemm {
 public:
  Nvfp4Gemm(const GemmProblem& problem, const std::string& variant, Workshop& workshop,
            Description description)
      : CheckedGemm(problem, workshop, std::move(description)),
        shape_(linear_problem(problem)),
        global_scales_(DeviceKind::cuda, 2 * sizeof(float), 1),
        options_{.variant = variant} {
    const std::array<float, 2> scales{1, static_cast<float>(problem.output_scale)};
    move_bytes(DeviceKind::cuda, global_scales_.data(0), scales.data(), sizeof scales);
    for (int copy = 0; copy < this->description().copies; ++copy)
      weights_.push_back(prepare_weights(quantized(Side::b, copy), workshop.stream()));

    const nvfp4::Choice choice = choose_linear(x(0), *weights_[0], y(0), options_);
    if (choice.workspace_bytes > 0) {
      workspace_ = workshop.scratch(choice.workspace_bytes);
      options_.workspace = workspace_->data(0);
      options_.workspace_bytes = choice.workspace_bytes;
      workshop.software()["cublaslt"] = weights_[0]->card().library ? cublaslt_version() : "none";
    }
    Description& work = own_description();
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

}  // namespace

LinearProblem linear_problem(const GemmProblem& problem) {
  const auto [m, n, k] = problem.shape;
  const DType dtype = problem.arithmetic.dtype;
  return {static_cast<int>(m), static_cast<int>(n), static_cast<int>(k), dtype, output_type(dtype)};
}

std::unique_ptr<Workload> make_nvfp4_gemm(const GemmProblem& problem, const std::string& variant,
                                          Workshop& workshop, Description description) {
  return std::make_unique<Nvfp4Gemm>(problem, variant, workshop, std::move(description));
}

std::vector<std::string> usable_nvfp4_variants(const GemmProblem& problem) {
  std::vector<std::string> usable;
  for (std::size_t i = 0; i < variant_count; ++i) {
    const auto variant = static_cast<Variant>(i);
    if (!obstacle_to(variant, linear_problem(problem), current_card()->absences))
      usable.emplace_back(name_of(variant));
  }
  return usable;
}

}  // namespace perclock::internal
