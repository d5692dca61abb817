#include "workloads/gemm/lossless_gemm.hpp"

#include <utility>

#include "core/format.hpp"
#include "formats/scalar.hpp"
#include "kernels/lossless/linear.hpp"
#include "runtime/cublaslt.hpp"
#include "workloads/gemm/checked_gemm.hpp"
#include "workloads/gemm/problem_spec.hpp"

namespace perclock::internal {
namespace {

using lossless::Knockout;

enum class Way : std::uint8_t { packed, plain, no_loads, no_exceptions, no_conflicts, no_decoding };
constexpr auto names(Way /*tag*/) {
  return name_list("packed", "plain", "no_loads", "no_exceptions", "no_conflicts", "no_decoding");
}

Knockout knockout_of(Way way) {
  switch (way) {
    case Way::no_loads: return Knockout::loads;
    case Way::no_exceptions: return Knockout::exceptions;
    case Way::no_conflicts: return Knockout::conflicts;
    case Way::no_decoding: return Knockout::decoding;
    default: return Knockout::none;
  }
}

DType weight_type(const GemmProblem& problem) {
  return problem.scaling == Scaling::row ? DType::e4m3 : DType::bf16;
}

class LosslessGemm final : public CheckedGemm {
 public:
  LosslessGemm(const GemmProblem& problem, Way way, Workshop& workshop, Description description)
      : CheckedGemm(problem, workshop, std::move(description)),
        m_(static_cast<std::int64_t>(problem.shape.m)),
        n_(static_cast<std::int64_t>(problem.shape.n)),
        k_(static_cast<std::int64_t>(problem.shape.k)),
        without_(knockout_of(way)) {
    const lossless::Image image = packed(way);
    const lossless::Layout& layout = image.layout;
    if (without_ != Knockout::none && !layout.is_coded)
      throw InputError("packing does not shrink these weights, so there is nothing to leave out");
    Description& work = own_description();
    require_memory(DeviceKind::cuda, Buffer::footprint(layout.bytes(), work.copies));
    for (int copy = 0; copy < work.copies; ++copy) weights_.emplace_back(image, workshop.stream());

    options_.workspace_bytes = workspace_bytes(x(0), weights_[0], y(0), options_);
    if (options_.workspace_bytes > 0) {
      workspace_ = workshop.scratch(options_.workspace_bytes);
      options_.workspace = workspace_->data(0);
      workshop.software()["cublaslt"] = cublaslt_version();
    }
    work.bytes = layout.bytes() + bytes_of(DType::bf16, m_ * (n_ + k_));
    work.units = static_cast<double>(n_ * k_) / 64;
    work.diagnostic = without_ != Knockout::none;
    work.configuration = {{"layout", layout.is_coded ? "coded" : "plain"},
                          {"packed_bytes", static_cast<std::int64_t>(layout.bytes())},
                          {"plain_bytes", static_cast<std::int64_t>(layout.plain().bytes())}};
  }

  void launch(Stream stream, int copy) override {
    launch_linear(x(copy), weights_[copy], y(copy), options_, stream, without_);
  }

 private:
  lossless::Image packed(Way way) const {
    const DType type = weight_type(problem());
    const auto values = input(1).read_as<std::byte>(0, 0, bytes_of(type, n_ * k_));
    const auto factors =
        type == DType::e4m3 ? scales(Side::b).read_as<float>(0, 0, n_) : std::vector<float>();
    const auto pack = way == Way::plain ? lossless::plain_image : lossless::pack_image;
    return pack({values.data(), type, n_, k_, k_}, factors.data());
  }

  Array x(int copy) const { return {input(0).data(copy), DType::bf16, {m_, k_}}; }
  Array y(int copy) const { return {output().data(copy), DType::bf16, {m_, n_}}; }

  std::int64_t m_;
  std::int64_t n_;
  std::int64_t k_;
  Knockout without_;
  LosslessOptions options_;
  std::optional<Buffer> workspace_;
  std::vector<PackedWeights> weights_;
};

GemmProblem read_lossless(const Spec& spec) {
  spec.allow_only({"dtype", "shape", "variant", "operands", "a", "b"});
  const Scaling scaling = spec.get("dtype", "bf16", [](std::string_view text) {
    if (lowercase(text) == "bf16") return Scaling::none;
    if (lowercase(text) == "e4m3") return Scaling::row;
    throw InputError("the type of weights is bf16, or e4m3 for FP8 with a scale for each row");
  });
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

Recipe lossless_recipe(const Spec& spec, DeviceKind device) {
  const GemmProblem problem = read_lossless(spec);
  const Way way = spec.get("variant", "packed", [&](std::string_view text) {
    const auto chosen = parse_name<Way>("variant", text);
    if (knockout_of(chosen) != Knockout::none && (problem.shape.m > 8 || problem.shape.k % 8 != 0))
      throw InputError("a diagnostic needs M up to 8, and K a multiple of 8");
    return chosen;
  });
  if (device == DeviceKind::host) throw InputError("lossless needs a GPU");
  std::vector<std::string> terms{"lossless", formatted("dtype={}", name_of(weight_type(problem))),
                                 "shape=" + shape_text(problem.shape)};
  std::ranges::move(operand_terms(problem.a, problem.b), std::back_inserter(terms));
  terms.push_back(formatted("variant={}", name_of(way)));
  return {.terms = terms, .build = [=](Workshop& workshop, Description description) {
            return std::make_unique<LosslessGemm>(problem, way, workshop, std::move(description));
          }};
}

}  // namespace perclock::internal
