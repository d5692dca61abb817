#include "tools/workloads/lossless_gemm.hpp"

#include <utility>

#include "base/cuda/cublaslt.hpp"
#include "base/format.hpp"
#include "bench/model/enums.hpp"
#include "bench/workloads/gemm/checked_gemm.hpp"
#include "bench/workloads/gemm/problem_spec.hpp"
#include "formats/scalar.hpp"
#include "kernels/lossless/linear.hpp"

namespace perclock::internal {

PERCLOCK_ENUM(LosslessVariant, packed, plain, mma, wgmma, expand, no_loads, no_exceptions,
              no_conflicts, no_decoding)

namespace {

using lossless::Ablation;

Ablation ablation_of(LosslessVariant variant) {
  switch (variant) {
    case LosslessVariant::no_loads: return Ablation::loads;
    case LosslessVariant::no_exceptions: return Ablation::exceptions;
    case LosslessVariant::no_conflicts: return Ablation::conflicts;
    case LosslessVariant::no_decoding: return Ablation::decoding;
    default: return Ablation::none;
  }
}

DType weight_type(const GemmProblem& problem) {
  return problem.scaling == Scaling::none ? DType::bf16 : DType::e4m3;
}

class LosslessGemm final : public CheckedGemm {
 public:
  LosslessGemm(const GemmProblem& problem, LosslessVariant variant, BufferPool& pool,
               Description description)
      : CheckedGemm(problem, pool, std::move(description)),
        m_(static_cast<std::int64_t>(problem.shape.m)),
        n_(static_cast<std::int64_t>(problem.shape.n)),
        k_(static_cast<std::int64_t>(problem.shape.k)),
        without_(ablation_of(variant)) {
    const lossless::Image image = packed(variant);
    const lossless::Layout& layout = image.layout;
    if (without_ != Ablation::none && !layout.is_coded)
      throw InputError("packing does not shrink these weights, so there is nothing to leave out");
    Description& work = own_description();
    require_memory(DeviceKind::cuda, Buffer::footprint(layout.bytes(), work.copies));
    for (int copy = 0; copy < work.copies; ++copy) weights_.emplace_back(image, pool.stream());

    if (variant >= LosslessVariant::mma && variant <= LosslessVariant::expand)
      options_.variant = name_of(variant);
    const nvfp4::Choice choice = choose_linear(x(0), weights_[0], y(0), options_);
    options_.workspace_bytes = choice.workspace_bytes;
    if (options_.workspace_bytes > 0) {
      workspace_ = pool.scratch(options_.workspace_bytes);
      options_.workspace = workspace_->data(0);
    }
    if (choice.variant == "expand") pool.software()["cublaslt"] = cublaslt_version();
    work.bytes = layout.bytes() + bytes_of(DType::bf16, m_ * (n_ + k_));
    work.units = static_cast<double>(n_ * k_) / 64;
    work.diagnostic = without_ != Ablation::none;
    work.configuration = {{"layout", layout.is_coded ? "coded" : "plain"},
                          {"packed_bytes", static_cast<std::int64_t>(layout.bytes())},
                          {"plain_bytes", static_cast<std::int64_t>(layout.plain().bytes())},
                          {"variant", choice.variant},
                          {"plan", choice.plan},
                          {"reason", choice.reason}};
  }

  void launch(Stream stream, int copy) override {
    launch_linear(x(copy), weights_[copy], y(copy), options_, stream, without_);
  }

 private:
  lossless::Image packed(LosslessVariant variant) const {
    const DType type = weight_type(problem());
    const auto values = input(1).read_as<std::byte>(0, 0, bytes_of(type, n_ * k_));
    using enum lossless::Compress;
    return lossless::pack_image({values.data(), type, n_, k_, k_}, weight_scales(),
                                variant == LosslessVariant::plain ? never : if_smaller);
  }

  lossless::Scales weight_scales() const {
    if (problem().scaling == Scaling::none) return {};
    if (problem().scaling == Scaling::row)
      return lossless::fewest_scales(scales(Side::b).read_as<float>(0, 0, n_));
    const auto rows = static_cast<int>(n_);
    const auto columns = static_cast<int>(k_);
    const std::size_t blocks = lossless::scale_blocks(columns);
    const std::size_t pitch = sizeof(float) * round_up(blocks, 4);  // cuBLASLt's
    std::vector<float> grid;
    for (int row = 0; row < lossless::scale_blocks(rows); ++row)
      std::ranges::copy(scales(Side::b).read_as<float>(0, row * pitch, blocks),
                        std::back_inserter(grid));
    return lossless::scales_of_grid(grid, rows, columns);
  }

  Array x(int copy) const { return {input(0).data(copy), DType::bf16, {m_, k_}}; }
  Array y(int copy) const { return {output().data(copy), DType::bf16, {m_, n_}}; }

  std::int64_t m_;
  std::int64_t n_;
  std::int64_t k_;
  Ablation without_;
  LosslessOptions options_;
  std::optional<Buffer> workspace_;
  std::vector<PackedWeights> weights_;
};

GemmProblem read_lossless(const Spec& spec) {
  spec.allow_only({"dtype", "scaling", "shape", "variant", "operands", "a", "b"});
  Scaling scaling = spec.get("dtype", "bf16", [](std::string_view text) {
    if (lowercase(text) == "bf16") return Scaling::none;
    if (lowercase(text) == "e4m3") return Scaling::row;
    throw InputError("the type of weights is bf16, or e4m3 for FP8 with scales");
  });
  if (spec.has("scaling")) {
    scaling = spec.get("scaling", "row", [&](std::string_view text) {
      if (scaling == Scaling::none) throw InputError("only dtype=e4m3 has scales");
      return parse_name_among("scaling", text, {Scaling::row, Scaling::block});
    });
  }
  GemmProblem problem = read_problem(spec, {DType::bf16, scaling}, "1x19456x2560");
  spec.get("shape", shape_text(problem.shape), [&](std::string_view /*text*/) {
    const auto [m, n, k] = problem.shape;
    check_token_count(static_cast<std::int64_t>(m));
    check_packable(static_cast<std::int64_t>(n), static_cast<std::int64_t>(k));
  });
  check_files(problem);
  // The copies must overflow the cache even if no weight is an exception.
  const DType type = weight_type(problem);
  problem.least_share = lossless::tile_bytes(type) /
                        static_cast<double>(bytes_of(type, std::size_t{4} * lossless::tile_quads));
  return problem;
}

}  // namespace

Recipe lossless_recipe(const Spec& spec, const RecipeTarget& target) {
  const GemmProblem problem = read_lossless(spec);
  const LosslessVariant variant = spec.get("variant", "packed", [&](std::string_view text) {
    const auto chosen = parse_name<LosslessVariant>("variant", text);
    if (ablation_of(chosen) != Ablation::none && (problem.shape.m > 8 || problem.shape.k % 8 != 0))
      throw InputError("a diagnostic needs M up to 8, and K a multiple of 8");
    if (ablation_of(chosen) != Ablation::none && problem.scaling == Scaling::block)
      throw InputError("block scales have no diagnostics");
    return chosen;
  });
  if (target.kind == DeviceKind::host) throw InputError("lossless needs a GPU");
  std::vector<std::string> terms{"lossless", formatted("dtype={}", name_of(weight_type(problem))),
                                 "shape=" + shape_text(problem.shape)};
  if (problem.scaling == Scaling::block) terms.emplace_back("scaling=block");
  std::ranges::move(operand_terms(problem.a, problem.b), std::back_inserter(terms));
  terms.push_back(formatted("variant={}", name_of(variant)));
  return {.terms = terms, .build = [=](BufferPool& pool, Description description) {
            return std::make_unique<LosslessGemm>(problem, variant, pool, std::move(description));
          }};
}

}  // namespace perclock::internal
