#include "kernels/moe/prepared.hpp"

struct perclock::internal::ExpertsAccess {
  static const PreparedExperts& of(const moe::Prepared& prepared) { return *prepared.experts_; }

  template <class Matrix, class Given>
  static moe::Prepared prepare(const std::vector<Given>& gate_up, const std::vector<Given>& down,
                               Stream stream, const moe::PrepareOptions& options) {
    moe::Prepared prepared;
    prepared.experts_ = std::make_shared<const PreparedExperts>(
        prepare_experts(std::vector<Matrix>(gate_up.begin(), gate_up.end()),
                        std::vector<Matrix>(down.begin(), down.end()), stream, options));
    return prepared;
  }
};

namespace perclock::moe {

using internal::ExpertsAccess;

std::int64_t Prepared::experts() const { return experts_->layer.layout.experts; }
std::int64_t Prepared::hidden() const { return experts_->layer.layout.hidden; }
std::int64_t Prepared::intermediate() const { return experts_->layer.layout.intermediate; }
std::size_t Prepared::bytes() const { return experts_->layer.layout.bytes(); }
int Prepared::gpu() const { return experts_->device; }

Prepared prepare(const std::vector<nvfp4::Quantized>& gate_up,
                 const std::vector<nvfp4::Quantized>& down, Stream stream,
                 const PrepareOptions& options) {
  return ExpertsAccess::prepare<internal::Fp4Matrix>(gate_up, down, stream, options);
}

Prepared prepare(const std::vector<mxfp4::Quantized>& gate_up,
                 const std::vector<mxfp4::Quantized>& down, Stream stream,
                 const PrepareOptions& options) {
  return ExpertsAccess::prepare<internal::Fp4Matrix>(gate_up, down, stream, options);
}

Prepared prepare_lossless(const std::vector<LosslessMatrix>& gate_up,
                          const std::vector<LosslessMatrix>& down, Stream stream,
                          const PrepareOptions& options) {
  return ExpertsAccess::prepare<LosslessMatrix>(gate_up, down, stream, options);
}

void forward(const Array& x, const Prepared& experts, const Array& ids, const Array& weights,
             const Array& out, Stream stream, const ForwardOptions& options) {
  internal::launch_experts(x, ExpertsAccess::of(experts), ids, weights, out, stream, options);
}

Choice choose(const Prepared& experts, std::int64_t tokens, std::int64_t top_k,
              const ForwardOptions& options) {
  return internal::choose_experts(ExpertsAccess::of(experts), tokens, top_k, options);
}

}  // namespace perclock::moe
